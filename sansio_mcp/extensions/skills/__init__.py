"""Agent Skills, served as resources with a manifest, and verified by the client that reads them."""

from typing import TYPE_CHECKING, Any

from .manifest import InvalidSkill, Skill
from .server import Skills

__all__ = ["InvalidSkill", "Skill", "Skills", "get_skill", "list_skills", "read_skill"]

if TYPE_CHECKING:
    from .client import get_skill, list_skills, read_skill
else:

    def __getattr__(name: str) -> Any:
        # Loaded on first use, so that a server does not pay for the client.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import client

        return getattr(client, name)
