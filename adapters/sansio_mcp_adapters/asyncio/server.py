"""Serving on asyncio."""

import asyncio
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from sansio_mcp import App
from sansio_mcp.app.channel import LineChannel

from .. import ends, environment, signals
from ..looping import AwaitedLink
from .runtime import Link, Runtime

if TYPE_CHECKING:
    from ..listening import Listener, Options


serve_messages = Runtime.serve_messages


async def serve(app: App, listen: Any = "stdio", **options: Unpack["Options"]) -> None:
    """Serve until the one client is done, or until cancelled. A listener then finishes its open calls first."""
    environment.prepare(app)
    environment.check_options(listen, options)
    async with Runtime(app.settings.limits) as runtime:
        if not ends.is_single(listen):
            from ..listening import listener_for

            return await _accept(app, runtime, listener_for(app, listen, options))
        if awaited := ends.awaited(listen):
            return await AwaitedLink(runtime, partial(LineChannel, app)).run(awaited)
        (stream, written), done = ends.pollable(listen), asyncio.Event()
        closed = partial(runtime.in_thread, written, done.set) if written else done.set
        try:
            await Link(runtime, partial(LineChannel, app), closed).attach(stream)
            await done.wait()
        finally:
            if listen == "stdio":
                app.shared.stop()


async def finish_tasks(app: App) -> None:
    """Take up no more, and give those that are running until Limits.stop_time."""
    app.shared.stop()
    with suppress(TimeoutError):
        async with asyncio.timeout(app.settings.limits.stop_time):
            while app.shared.replays:
                await asyncio.sleep(0.02)


class _TurnedAway(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


async def _accept(app: App, runtime: Runtime, listener: "Listener") -> None:
    def accept() -> asyncio.Protocol:
        open_channel = listener.admit()
        return _TurnedAway() if open_channel is None else Link(runtime, open_channel, listener.release)

    server = await runtime.loop.create_server(accept, sock=listener.socket, backlog=listener.backlog)
    try:
        listener.announce()
        await runtime.loop.create_future()
    finally:
        listener.unlink()
        server.close()
        runtime.drain(app, (drained := asyncio.Event()).set)
        await drained.wait()


def main(app: App, listen: Any, lifespan: Any = nullcontext, **options: Any) -> None:
    async def until_stopped() -> None:
        async with lifespan(app):
            serving = asyncio.create_task(serve(app, listen, **options))
            with signals.on_stop(partial(serving.get_loop().call_soon_threadsafe, serving.cancel)):
                await asyncio.wait([serving])
        if not serving.cancelled():
            serving.result()

    asyncio.run(until_stopped())
