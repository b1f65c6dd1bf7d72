"""Which `Host` and `Origin` a server answers to. This is what keeps web pages away from a local server."""

import re
from collections.abc import Iterable

from ...wire.errors import Misuse
from ...wire.http import is_loopback

_AUTHORITY = r"(?P<name>[a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::\d{1,5})?"


class Sites:
    """A host is a name, a name and port, `*.suffix` or `*`. An origin is a scheme and a host, or `*`."""

    def __init__(self, hosts: Iterable[str], origins: Iterable[str]) -> None:
        self._hosts = _listed(hosts, "allowed_hosts", rf"(\*\.)?{_AUTHORITY}", "app.example")
        self._origins = _listed(origins, "allowed_origins", rf"[a-z][a-z0-9+.-]*://(\*\.)?{_AUTHORITY}", "https://a.b")

    def objection(self, raw_host: bytes, raw_origin: bytes | None) -> str | None:
        """Why a request with these headers is refused, or None."""
        host = raw_host.decode("latin-1").lower()
        name = _name(host)
        named = bool(name) and any(_fits(host, it) or _fits(name, it) for it in self._hosts)
        if not (named or is_loopback(name) or "*" in self._hosts):
            return f"Host {host[:200]!r} is not allowed; add it to allowed_hosts (--allow-host)."
        if raw_origin is None or "*" in self._origins:
            return None
        origin = raw_origin.decode("latin-1").lower()
        scheme, _, page = origin.partition("://")
        # Under `*` any name can be pointed at us, so a page of that name is not thereby our own.
        own = (named and page == host) or (is_loopback(name) and is_loopback(_name(page)))
        if (own and scheme in ("http", "https")) or (_name(page) and any(_fits(origin, it) for it in self._origins)):
            return None
        return f"Origin {origin[:200]!r} is not allowed; add it to allowed_origins (--allow-origin)."


def _name(authority: str) -> str:
    found = re.fullmatch(_AUTHORITY, authority, re.ASCII)
    return found["name"] if found else ""


def _fits(value: str, allowed: str) -> bool:
    before, wildcard, after = allowed.partition("*.")
    return value.startswith(before) and value.endswith(f".{after}") if wildcard else value == allowed


def _listed(values: Iterable[str], setting: str, form: str, example: str) -> list[str]:
    listed = [value.lower().removesuffix("/") for value in ([values] if isinstance(values, str) else values)]
    # Django and cookies write a domain and all below it with a leading dot.
    listed = [each for it in listed for each in ([it[1:], f"*{it}"] if it.startswith(".") else [it])]
    for value in listed:
        if value != "*" and not re.fullmatch(form, value):
            raise Misuse(f"{setting} has {value!r}; write each like {example!r}.")
    return listed
