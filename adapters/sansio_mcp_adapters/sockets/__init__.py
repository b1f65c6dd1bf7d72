"""One thread and a selector. It can be stepped from another loop."""

from functools import partial
from typing import TYPE_CHECKING

from .. import lazy
from .server import Server, serve

__all__ = ["Server", "connect", "serve"]

if TYPE_CHECKING:
    from .client import connect
else:
    __getattr__ = partial(lazy.from_client, __name__)
