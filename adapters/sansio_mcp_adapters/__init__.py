"""Bindings of `sansio_mcp` to the world. Each runtime is a module here; `run` picks one."""

from .launch import run

__all__ = ["run"]
