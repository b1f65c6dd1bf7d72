"""An attribute that is made on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    """As `functools.cached_property`, for an object that every request uses.

    That one touches the object's `__dict__`, after which Python 3.11 reads each of its attributes several times as
    slowly. On a tool and its signature, this cost a tenth of a small call.
    """

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make, self.__doc__ = make, make.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = self._make(instance)
        setattr(instance, self._make.__name__, value)
        return value
