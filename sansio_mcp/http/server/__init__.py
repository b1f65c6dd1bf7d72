"""The server's side of Streamable HTTP. An `Endpoint` opens an `Exchange` for each request; bindings move the bytes."""

from .endpoint import Endpoint
from .exchange import Exchange

__all__ = ["Endpoint", "Exchange"]
