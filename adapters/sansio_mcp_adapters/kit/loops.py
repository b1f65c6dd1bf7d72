"""Finding the event loop that is running, without importing one that is not."""

import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from sansio_mcp import Limits
from sansio_mcp.work.effects import nothing
from sansio_mcp.work.jobs import Job

from .pump import Runtime


def running_loop() -> tuple[str, Any] | None:
    """The adapter for the loop that runs on this thread, and an object that stands for that loop."""
    try:
        return "trio", sys.modules["trio"].lowlevel.current_trio_token()
    except (KeyError, AttributeError, RuntimeError):
        pass
    try:
        return "asyncio", sys.modules["asyncio"].get_running_loop()
    except (KeyError, AttributeError, RuntimeError):
        return None


def is_alive(runtime: Runtime) -> bool:
    """From any thread: False once its loop is known to have ended."""
    try:
        runtime.call_soon_threadsafe(nothing)
    except RuntimeError:
        return False
    return True


def running_runtime(limits: Limits) -> Runtime | None:
    """A new Runtime on the asyncio or trio loop that runs on this thread, if one does."""
    if (found := running_loop()) is None:
        return None
    runtime: Runtime = import_module(f"sansio_mcp_adapters.{found[0]}").Runtime(limits)
    return runtime


async def run_on_asyncio(job: Job) -> None:
    """Carry out an async job in this task, on behalf of a runtime whose threads may interrupt it."""
    import asyncio

    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None

    def interrupt() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(task.cancel)

    await job.run_async(interrupt)
