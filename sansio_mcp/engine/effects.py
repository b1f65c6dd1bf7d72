"""The one thing that pure code asks of a runtime: to call a function for it."""

from collections.abc import Callable, Generator
from typing import Any, Final, Literal, TypeAlias, TypeVar

import msgspec

T = TypeVar("T")

Mode: TypeAlias = Literal["inline", "thread", "async"]
INLINE: Final = "inline"
THREAD: Final = "thread"
ASYNC: Final = "async"


class Run(msgspec.Struct):
    """Yielded by a generator, which is then sent the function's result or thrown its exception.

    `mode` says whether the function never blocks, may block, or must be awaited.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    mode: Mode = THREAD


Steps: TypeAlias = Generator[Run, Any, T]
