"""Two families under one base: errors that cross the wire, and errors that happened here."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from logging import Logger

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
# The older era's code; the engine sends it as INVALID_PARAMS from 2026-07-28 on.
RESOURCE_NOT_FOUND = -32002
# Our own, so outside the range that JSON-RPC reserves: the request has not run, and may be sent again later.
TOO_MANY_REQUESTS = 429
UNAVAILABLE = 503


class McpError(Exception):
    """The base of every error of this library. `code` is stable; `message` is for people."""

    code: int | str

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class RpcError(McpError):
    """A JSON-RPC error, received from the peer or to be sent to it."""

    code: int

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data

    def to_wire(self) -> dict[str, Any]:
        """As the `error` member of a JSON-RPC reply."""
        error = {"code": self.code, "message": self.message}
        return error if self.data is None else {**error, "data": self.data}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.message, self.data)

    def __repr__(self) -> str:
        return f"RpcError({self.code}, {self.message!r})"


class PeerError(RpcError):
    """An RpcError that was received. One that escapes a handler is masked like any other exception."""

    @classmethod
    def from_wire(cls, error: object) -> "PeerError":
        if isinstance(error, Mapping) and type(error.get("code")) is int:
            return cls(error["code"], str(error.get("message", "")), error.get("data"))
        return cls(INTERNAL_ERROR, "The peer sent an error with no integer code.", error)


def unavailable() -> RpcError:
    """What a peer is told of a store that is down. Its address and the cause are for the log."""
    return RpcError(UNAVAILABLE, "This needs the server's store, which is unavailable; try again shortly.")


class LocalError(McpError):
    """Something that happened on this side. Its code is a string, so it is never mistaken for the peer's."""

    code: str


class RequestTimeout(LocalError, TimeoutError):
    """No reply came in time. The request may have run."""

    code = "timeout"


class ConnectionClosed(LocalError):
    """The peer is gone, or the client has been closed."""

    code = "closed"


class LimitExceeded(LocalError):
    """A bound was reached. The message names its field of `Limits`."""

    code = "limit"


class MissingCapability(LocalError):
    """The server does not offer what was asked of it."""

    code = "missing_capability"


class InvalidMessage(LocalError):
    """The peer sent something that the protocol does not allow."""

    code = "invalid_message"


class Misuse(LocalError):
    """The calling program made a mistake, such as answering twice. Nothing was changed."""

    code = "misuse"


class MissingExtra(LocalError, ImportError):
    """A feature needs a package that is not installed. The message names the extra that has it."""

    code = "missing_extra"

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f"{feature} needs the {extra!r} extra; install sansio-mcp with [{extra}].")


def logger() -> "Logger":
    import logging  # only now, because a server that has nothing to say should not pay for it at start

    return logging.getLogger("sansio_mcp")


def log_failure(label: str, error: BaseException) -> None:
    """Log an exception with its traceback, to the logger `sansio_mcp`."""
    logger().error("Error in %s", label, exc_info=error)
