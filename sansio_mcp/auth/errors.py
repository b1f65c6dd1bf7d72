"""What authorization raises, and how a peer's words get into it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote_plus

from ..wire.errors import LocalError


class OAuthError(LocalError):
    """`code` is the OAuth error code, such as "invalid_grant", or one of ours for a refusal made on this side."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.message)


class SignInRequired(OAuthError):
    """Send the user's browser to `url`, then pass the address that it comes back to to `finish`."""

    def __init__(self, url: str) -> None:
        super().__init__("sign_in_required", "The user must sign in; redirect their browser to this error's url.")
        self.url = url

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.url,)


def refusal(who: str, reply: Mapping[str, Any], default: str, secrets: Iterable[str] = ()) -> OAuthError:
    """The error that a peer reported. Peers echo what they were sent, and their text may reach a terminal."""
    code, detail = str(reply.get("error") or default), str(reply.get("error_description") or "")
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        for spelling in (secret, quote_plus(secret)):
            detail = detail.replace(spelling, "[hidden]")
        code = default if len(secret) > 7 and secret in code else code
    code = code if re.fullmatch(r"[\w.-]{1,64}", code, re.ASCII) else default
    detail = "".join(letter if letter.isprintable() else " " for letter in detail[:400])
    return OAuthError(code, f"{who} answered {code}" + (f": {detail}" if detail else "."))
