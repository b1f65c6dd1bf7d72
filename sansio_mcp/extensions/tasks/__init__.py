"""Tools that outlive their request: the tasks extension, and the form that tasks had in 2025-11-25."""

from .server import Tasks

__all__ = ["Tasks"]
