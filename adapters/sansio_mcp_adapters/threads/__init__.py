"""Blocking I/O and a bounded pool of threads."""

from typing import TYPE_CHECKING, Any

from .server import serve

__all__ = ["connect", "serve"]

if TYPE_CHECKING:
    from .client import connect
else:

    def __getattr__(name: str) -> Any:
        # Loaded on first use, so that a server does not pay for the client.
        if name != "connect":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .client import connect

        return connect
