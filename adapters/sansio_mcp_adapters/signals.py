"""SIGINT and SIGTERM as a request to stop a server, and Ctrl-C as a client's KeyboardInterrupt at a safe moment."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in conversions that cost ten times as much
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

# Not empty while a Ctrl-C is held back.
pressed: list[None] = []
_main = threading.main_thread().ident


@contextmanager
def on_stop(stop: Callable[[], object]) -> Iterator[None]:
    """`stop` runs between two steps of the main thread, so it must take no lock. Other threads get no signals."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: stop()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _note(*_: object) -> None:
    if pressed:
        raise KeyboardInterrupt
    pressed.append(None)


def held(function: F) -> F:
    """Ctrl-C is held back until the function returns or calls `longest_wait`, unless it is pressed twice.

    Raised just anywhere, it would leave locks taken and state half changed, and finalizers and C code would drop it.
    A handler that the program has installed is left alone.
    """
    get, install, default, sigint = _signal.getsignal, _signal.signal, signal.default_int_handler, _signal.SIGINT

    @wraps(function)
    def holding(*args: Any) -> Any:
        if get(sigint) is not default or threading.get_ident() != _main:
            return function(*args)
        install(sigint, _note)
        try:
            return function(*args)
        except KeyboardInterrupt:
            pressed.clear()
            raise
        finally:
            if (meanwhile := install(sigint, default)) is not _note:
                install(sigint, meanwhile)
            if pressed:
                pressed.clear()
                raise KeyboardInterrupt

    return cast(F, holding)


def longest_wait() -> float:
    """Raises a Ctrl-C that is held back. Otherwise, how long this thread may block before it asks again."""
    if threading.get_ident() != _main:
        return 3600.0
    if pressed:
        raise KeyboardInterrupt
    return 0.05


def _forked() -> None:
    global _main
    _main = threading.get_ident()
    if _signal.getsignal(signal.SIGINT) is _note:
        pressed.clear()
        signal.signal(signal.SIGINT, signal.default_int_handler)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forked)
