"""anyio, on either of its backends."""

from functools import partial
from typing import TYPE_CHECKING

from .. import lazy
from .server import serve, serve_messages

__all__ = ["connect", "connect_messages", "serve", "serve_messages"]

if TYPE_CHECKING:
    from .client import connect, connect_messages
else:
    __getattr__ = partial(lazy.from_client, __name__)
