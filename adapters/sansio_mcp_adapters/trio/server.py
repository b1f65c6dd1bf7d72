"""What is trio's own. anyio has no task that outlives its caller, and no call from a thread that does not wait."""

from collections.abc import Callable, Coroutine
from contextvars import copy_context
from typing import Any

import trio

from sansio_mcp import App
from sansio_mcp.wire.errors import log_failure

from ..anyio.server import until_stopped
from ..looping import Call


def spawn(function: Callable[..., Coroutine[Any, Any, None]], *args: Any) -> Call:
    scope = trio.CancelScope()
    try:
        trio.lowlevel.spawn_system_task(_within, scope, function, args, name="sansio-mcp", context=copy_context())
    except RuntimeError:
        pass  # trio.run is ending, as after Ctrl-C, and raising would make that an internal error
    return scope.cancel


async def _within(scope: trio.CancelScope, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
    try:
        with scope:
            await function(*args)
    except trio.Cancelled:
        raise
    except BaseException as error:  # from a system task, it would end the whole program
        log_failure("a task", error)


def caller() -> Callable[[Call], object]:
    return trio.lowlevel.current_trio_token().run_sync_soon


def main(app: App, listen: Any, **options: Any) -> None:
    trio.run(until_stopped, app, listen, options)
