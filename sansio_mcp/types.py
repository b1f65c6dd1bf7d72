"""The protocol's values, under the name that users import."""

from .wire.types import *  # noqa: F403
