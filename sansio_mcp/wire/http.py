"""HTTP messages as plain values. Header names are always lower case."""

import re
from collections.abc import Mapping

import attrs

_LOOPBACK = r"localhost\.?|127(\.\d{1,3}){3}|\[?(::|(0{1,4}:){7})0{0,3}1\]?"


def is_loopback(host: str) -> bool:
    """Whether a name or an address, in lower case and with no port, can only be this machine."""
    return re.fullmatch(_LOOPBACK, host, re.ASCII) is not None


@attrs.frozen
class HttpRequest:
    """An HTTP request as a plain value, with its header names in lower case."""

    method: str
    url: str
    # Headers and bodies carry credentials, so they stay out of reprs.
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    body: bytes = attrs.field(default=b"", repr=False)
    # On a server, the path under which the host has mounted the endpoint. The host says it, so no client can.
    mount: str = attrs.field(default="", kw_only=True, repr=False)
    # For a URL that a stranger chose: the most of its reply to read, all of which must come within Limits.issuer_time.
    reply_size: int | None = attrs.field(default=None, kw_only=True, repr=False)


@attrs.frozen
class HttpResponse:
    """A whole HTTP response as a plain value."""

    status: int
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    body: bytes = attrs.field(default=b"", repr=False)
