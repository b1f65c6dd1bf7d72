"""trio: the anyio adapter, on tasks of trio's own."""

from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from sansio_mcp.wire.errors import MissingExtra

from .. import lazy

if not (find_spec("trio") and find_spec("anyio")):
    raise MissingExtra("The trio runtime", "trio")

from ..anyio import serve, serve_messages

__all__ = ["connect", "connect_messages", "serve", "serve_messages"]

if TYPE_CHECKING:
    from ..anyio import connect, connect_messages
else:
    __getattr__ = partial(lazy.from_client, "sansio_mcp_adapters.anyio")
