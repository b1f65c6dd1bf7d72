"""Agent Skills, served as resources with a manifest, and verified by the client that reads them."""

from .manifest import InvalidSkill, Skill
from .server import Skills

__all__ = ["InvalidSkill", "Skill", "Skills"]
