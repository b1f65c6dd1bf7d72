"""The names that only `headers=` may set, and where its values go."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

# Documents often list a credential as a plain parameter, with no security scheme.
_SECRET = re.compile(r"(.*[-_])?(api[-_]?key|(api|auth|access|bearer|private|security|session)[-_]?token)", re.I)
_SECRET_HEADER = re.compile(r"(x-)?token|(.*-)?(authorization|secret|password|(secret|subscription|auth)-key)", re.I)
# With one of these, an argument could choose the route, the host, or how the request is read.
_STEERING_HEADER = re.compile(
    r"accept(-encoding)?|content-(type|length)|cookie|host|connection|transfer-encoding|te|upgrade|expect|forwarded"
    r"|x-forwarded-.*|x-real-ip|x-(original|rewrite)-ur[il]|x-(http-)?method(-override)?",
    re.I,
)


class Reserved:
    """The parameters that never become a tool's arguments."""

    def __init__(self, security_schemes: Iterable[Mapping[str, Any]], fixed_headers: Iterable[str]) -> None:
        keys = [scheme for scheme in security_schemes if scheme.get("type") == "apiKey"]
        # The place and the name of each API key.
        self.keys = [(str(scheme.get("in")), str(scheme.get("name"))) for scheme in keys]
        self._folded = {(place, name.lower()) for place, name in self.keys}
        self._folded |= {("header", name) for name in fixed_headers}

    def has(self, place: str, name: str) -> bool:
        if place == "path":
            return False
        if place == "header" and (_SECRET_HEADER.fullmatch(name) or _STEERING_HEADER.fullmatch(name)):
            return True
        return (place, name.lower()) in self._folded or _SECRET.fullmatch(name) is not None
