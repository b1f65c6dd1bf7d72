"""Taking secrets out of messages before they are saved."""

import base64
import re
from collections.abc import Iterator
from json import dumps
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from ..wire import json

HIDDEN = "[hidden]"

_WORDS = r"token|secrets?|passw(?:or)?ds?|passphrase|credentials?|authorization|cookies?"
# Most things that are called a key, such as an issue's, are no secret. In an environment variable they are.
_KEYS = r"(?:api|access|private|secret|signing|encryption|license)[-_]?keys?|(?-i:_KEY)|[-_](?:pass|pat|pwd)"
_NAME = f"{_WORDS}|{_KEYS}"
_SECRET_NAME = re.compile(rf"(?:{_NAME})$", re.IGNORECASE)
# Sealed state is opaque to a client, and may hold anything that the server was told.
_SEALED = "requestState"
# In a schema, these hold values of the property that they describe.
_SAMPLES = ("default", "const", "examples")
# Secrets inside text. In each pattern, the last group that matches is the secret.
_IN_TEXT = [
    re.compile(pattern)
    for pattern in (
        rf"""(?i)(?:{_NAME})\\*["']\s*:\s*\\*(?:"((?:[^"\\\n]|\\[^"]|\\"(?![,}}]))+)|'([^'\n]+))""",
        rf"""(?i)(?:{_NAME})=["']?([^\s"'&\\]+)""",
        # After a colon there may be prose, as in a docstring, so a plain word is left.
        rf"""(?i)(?:{_NAME}): +["']?(?:(?:Bearer|Basic) )?(?![a-z]*[.,;)]?(?:\s|$))([^\s"'\\]{{6,}})""",
        r"\b(?:Bearer|Basic) +((?=[\w.~+/=-]{0,200}[\d=_])[\w.~+/=-]{8,})",
        r"://[^\s/:@]*:([^\s/@]+)@",
        r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        r"(?<![\w-])((?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|npm_)[\w-]{16,})",
        r"(?<![\w+/-])((?:AKIA|AIza)[\w-]{16,})",  # but not where base64 happens to spell it
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----([^-]+)",
    )
]
# A shorter value that is found in one place is hidden only there, since elsewhere it may be an ordinary word.
_DISTINCT = 8


def hide(messages: list[Any], secrets: list[str]) -> list[Any]:
    """A copy without these secrets, or any that a name or a shape gives away, wherever else they are repeated."""
    found = {it for message in messages for it in _found_in(message) if len(it) >= _DISTINCT}
    # A password that is a plain word, such as "password", must not take a schema's keys with it.
    in_keys = _any_of({*secrets, *(it for it in found if not it.isalpha())})
    in_values = _any_of({*secrets, *found})

    def without(value: Any, place: _Place) -> Any:
        if isinstance(value, dict):
            return {in_keys.sub(HIDDEN, key): without(it, place.of(key, it)) for key, it in value.items()}
        if isinstance(value, list):
            return [without(it, place) for it in value]
        if not isinstance(value, str) or not value:
            return value
        if place.is_secret:
            return HIDDEN
        value = in_values.sub(HIDDEN, value)
        for pattern in _IN_TEXT:
            value = pattern.sub(_hide_group, value)
        return value

    return [without(message, _TOP) for message in messages]


class _Place(NamedTuple):
    """Where a value stands in a message."""

    key: str = ""
    is_secret: bool = False
    describes_secret: bool = False  # it is the schema of one, of which only the samples are secret

    def of(self, key: str, value: Any) -> "_Place":
        """The place of a member."""
        if self.is_secret or key == _SEALED or (self.describes_secret and key in _SAMPLES):
            return _Place(key, is_secret=True)
        if key == "progressToken" or not _SECRET_NAME.search(key):
            return _Place(key)
        if self.key in ("properties", "$defs", "definitions", "inputRequests") and isinstance(value, dict):
            return _Place(key, describes_secret=True)
        return _Place(key, is_secret=True)


_TOP = _Place()


def _found_in(value: Any, place: _Place = _TOP) -> Iterator[str]:
    if isinstance(value, dict):
        for key, it in value.items():
            yield from _found_in(it, place.of(key, it))
    elif isinstance(value, list):
        for it in value:
            yield from _found_in(it, place)
    elif isinstance(value, str):
        if place.is_secret:
            yield value
        yield from (match[match.lastindex or 0] for pattern in _IN_TEXT for match in pattern.finditer(value))


def _any_of(secrets: set[str]) -> re.Pattern[str]:
    spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
    # The longest first, since one may hold another. HIDDEN stands for itself, so that no secret is found inside it.
    return re.compile("|".join(map(re.escape, sorted({HIDDEN, *spellings}, key=len, reverse=True))))


def _spellings(secret: str) -> set[str]:
    """As it is, inside JSON text, in a URL, and in base64 at each of the three alignments."""
    escaped = json.encode(secret)[1:-1].decode()
    spellings = {
        secret,
        escaped,
        dumps(secret)[1:-1],
        json.encode(escaped)[1:-1].decode(),
        quote(secret, safe=""),
        quote_plus(secret),
    }
    data = secret.encode()
    for skip in range(3) if len(data) >= _DISTINCT else ():
        spellings.add(base64.b64encode(data[skip : skip + (len(data) - skip) // 3 * 3]).decode())
    return spellings


def _hide_group(match: re.Match[str]) -> str:
    start, end = match.span(match.lastindex or 0)
    return match.string[match.start() : start] + HIDDEN + match.string[end : match.end()]


def fits(recorded: Any, value: Any) -> bool:
    """Whether a value is the recorded one, with any text where that has HIDDEN."""
    if isinstance(recorded, dict) and isinstance(value, dict):
        return recorded.keys() == value.keys() and all(fits(it, value[key]) for key, it in recorded.items())
    if isinstance(recorded, list) and isinstance(value, list):
        return len(recorded) == len(value) and all(map(fits, recorded, value))
    if isinstance(recorded, str) and isinstance(value, str) and HIDDEN in recorded:
        return re.fullmatch(".*".join(map(re.escape, recorded.split(HIDDEN))), value, re.DOTALL) is not None
    return bool(recorded == value) and isinstance(recorded, bool) == isinstance(value, bool)
