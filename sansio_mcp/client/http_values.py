"""Addresses, headers and replies, and what carries a request."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, Protocol
from urllib.parse import quote, urljoin, urlsplit

from ..engine.limits import Limits
from ..http.values import HttpRequest
from ..wire.errors import ConnectionClosed, LimitExceeded, LocalError, Misuse
from ..work.scheduler import Operation

_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
# Headers that are passed on from another request may have these, which would change how ours is read.
_FRAMING = ("content-length", "transfer-encoding", "upgrade")
_NAME = re.compile(r"[!#-'*+.^-`|~\w-]+", re.ASCII)
_VALUE = re.compile(r"[\t -~]*")


class HttpError(LocalError):
    """The server replied with this HTTP status, and with no answer."""

    code = "http"

    def __init__(self, message: str, status: int = 0, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


class Unreachable(ConnectionClosed):
    """No connection could be made."""


class Origin(NamedTuple):
    secure: bool
    host: str
    port: int

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.address.removesuffix(":443" if self.secure else ":80")

    def __str__(self) -> str:
        return f"{'https' if self.secure else 'http'}://{self.authority}"


@lru_cache(maxsize=64)
def split(url: str) -> tuple[Origin, str]:
    """A URL's origin, and its path and query as a request line has them."""
    try:
        parts = urlsplit(url)
        if parts.scheme not in _PORTS or not parts.hostname:
            raise ValueError("it needs a scheme and a host")
        if parts.username is not None:
            raise ValueError("credentials go in auth= or headers=")
        host = parts.hostname if parts.hostname.isascii() else parts.hostname.encode("idna").decode()
        origin = Origin(_PORTS[parts.scheme] == 443, host, parts.port or _PORTS[parts.scheme])
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        return origin, quote(target, safe="%/?:@!$&'()*+,;=[]")
    except ValueError as error:
        raise Misuse(f"The URL cannot be used: {error}.") from None


def same_origin(base: str, reference: str, what: str, status: int = 0) -> str:
    """Resolve a URL that the server gave. Another origin would be sent the user's headers and arguments."""
    try:
        if split(url := urljoin(base, reference))[0] == split(base)[0]:
            return url
    except (Misuse, ValueError):
        pass
    raise HttpError(f"{what} {reference[:300]!r}, which is another origin; connect to that if you trust it.", status)


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not _NAME.fullmatch(name):
            raise Misuse(f"{name!r} is not a header name.")
        if not isinstance(value, str) or not _VALUE.fullmatch(value):
            raise Misuse(f"The value of the header {name} must be a string of printable ASCII.")
    return {name.lower(): value.strip() for name, value in headers.items() if name.lower() not in _FRAMING}


def are_valid(headers: Mapping[str, str]) -> bool:
    return all(headers) and bool(_NAME.fullmatch("".join(headers)) and _VALUE.fullmatch("".join(headers.values())))


class Reply(Protocol):
    """A response whose body has yet to be read. Always close it."""

    status: int
    headers: Mapping[str, str]

    def read(self) -> Operation[bytes]:
        """Empty at its end. Raises ConnectionClosed if it is cut short."""

    def skip(self) -> bool:
        """Drop as much of the body as has arrived. False if there may be more to wait for."""

    def close(self) -> None: ...


class Carrier(Protocol):
    def send(self, request: HttpRequest) -> Operation[Reply]:
        """Follows no redirect, and sends nothing twice."""

    def close(self) -> None: ...


def read_body(reply: Reply, limits: Limits) -> Operation[bytes]:
    body = bytearray()
    while data := (yield from reply.read()):
        body += data
        if len(body) > limits.message_size:
            raise LimitExceeded(limits.exceeded("message_size", "The server's reply"))
    return bytes(body)
