"""The Model Context Protocol as a state machine with no I/O. `sansio_mcp_adapters` binds it to the world."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import types
from .engine.events import (
    Call,
    Cancelled,
    Closed,
    Error,
    Event,
    InputRequired,
    Notification,
    Request,
    Response,
    StreamChunk,
)
from .engine.limits import Limits
from .wire.errors import (
    ConnectionClosed,
    InvalidMessage,
    LimitExceeded,
    LocalError,
    McpError,
    MissingCapability,
    Misuse,
    RequestTimeout,
    RpcError,
)

if TYPE_CHECKING:
    from .app.app import App
    from .app.context import Context
    from .app.entries import Cache
    from .app.handler import ToolError
    from .app.marks import prompt, resource, tool
    from .engine.client import ClientConnection
    from .engine.server import ServerConnection

# Loaded on first use, so that a server does not pay for the client, nor a client for the app.
_HOMES = {
    "App": "app.app",
    "Cache": "app.entries",
    "ClientConnection": "engine.client",
    "Context": "app.context",
    "ServerConnection": "engine.server",
    "ToolError": "app.handler",
    "prompt": "app.marks",
    "resource": "app.marks",
    "tool": "app.marks",
}

__all__ = [
    "App", "Cache", "Call", "Cancelled", "ClientConnection", "Closed", "ConnectionClosed", "Context", "Error", "Event",
    "InputRequired", "InvalidMessage", "LimitExceeded", "Limits", "LocalError", "McpError", "MissingCapability",
    "Misuse", "Notification", "Request", "RequestTimeout", "Response", "RpcError", "ServerConnection", "StreamChunk",
    "ToolError", "prompt", "resource", "tool", "types",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
