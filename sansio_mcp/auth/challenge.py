"""Reading `WWW-Authenticate` (RFC 9110, section 11.6.1), and lists of scopes."""

import re
from collections.abc import Iterable

# A scheme, or a parameter with its quoted or bare value. Bare URLs are not tokens, but servers send them.
_PART = re.compile(r'([^\s,="]++)(?:\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"?|([^\s,]*+)))?')


def read_challenge(header: str, scheme: str) -> dict[str, str]:
    """The parameters of the challenge for `scheme`, with those it lacks taken from the other OAuth scheme."""
    challenges: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for match in _PART.finditer(header):
        name, quoted, bare = match.groups()
        if quoted is None and bare is None:
            parameters = challenges.setdefault(name.lower(), {})
        else:
            parameters.setdefault(name.lower(), bare if quoted is None else re.sub(r"\\(.)", r"\1", quoted))
    return challenges.get("dpop", {}) | challenges.get("bearer", {}) | challenges.get(scheme.lower(), {})


def scope_list(scopes: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((scopes if isinstance(scopes, str) else " ".join(scopes)).split()))
