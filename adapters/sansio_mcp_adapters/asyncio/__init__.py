"""asyncio, on its native protocols."""

from .server import serve

__all__ = ["serve"]
