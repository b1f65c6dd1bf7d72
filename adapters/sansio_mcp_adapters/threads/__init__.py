"""Blocking I/O and a bounded pool of threads."""

from .server import serve

__all__ = ["serve"]
