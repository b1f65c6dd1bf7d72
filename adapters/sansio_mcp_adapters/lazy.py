"""A runtime's client is loaded on first use, so that a server does not pay for it."""

from importlib import import_module
from typing import Any


def from_client(package: str, name: str) -> Any:
    if name not in ("connect", "connect_messages"):
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return getattr(import_module(f"{package}.client"), name)
