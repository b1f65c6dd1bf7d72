"""Serving on anyio."""

from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from sansio_mcp import App
from sansio_mcp.app.channel import LineChannel

from .. import ends, environment, signals
from ..looping import AwaitedLink
from ..polling import Serving
from .runtime import Runtime

if TYPE_CHECKING:
    from ..listening import Options

serve_messages = Runtime.serve_messages


async def serve(app: App, listen: Any = "stdio", **options: Unpack["Options"]) -> None:
    """Serve until the one client is done, or until cancelled. A listener then finishes its open calls first."""
    await until_stopped(app, listen, options, by_signals=False)


async def until_stopped(app: App, listen: Any, options: Any, by_signals: bool = True) -> None:
    environment.check_options(listen, options)
    environment.prepare(app)
    async with Runtime(app.settings.limits) as runtime:
        if awaited := ends.awaited(listen):
            return await AwaitedLink(runtime, partial(LineChannel, app)).run(awaited)
        done = runtime.event()
        serving = Serving(runtime, app, listen, options, done.set)
        try:
            with signals.on_stop(partial(runtime.call_from_thread, serving.stop)) if by_signals else nullcontext():
                await done.wait()
        except BaseException:
            serving.stop()
            await runtime.outwait(done)
            raise
        finally:
            serving.close()


def main(app: App, listen: Any, **options: Any) -> None:
    import anyio

    anyio.run(until_stopped, app, listen, options)
