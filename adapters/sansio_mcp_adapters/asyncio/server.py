"""Serving on asyncio."""

import asyncio
import os
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from sansio_mcp import App
from sansio_mcp.app.channel import LineChannel, OpenChannel

from .. import environment, signals, stdio
from .runtime import Link, Runtime

if TYPE_CHECKING:
    from ..listening import Listener, Options


async def serve(app: App, listen: "str | int | Listener" = "stdio", **options: Unpack["Options"]) -> None:
    """Serve until a stdio client is done, or until cancelled. On a socket, open calls are then finished first."""
    environment.prepare(app)
    environment.check_options(listen, options)
    async with Runtime(app.settings.limits) as runtime:
        if listen == "stdio":
            return await _serve_stdio(Link(runtime, partial(LineChannel, app)))
        from ..listening import listener_for

        await _serve_socket(runtime, listener_for(app, listen, options))


class _Accepted(Link):
    def __init__(self, runtime: Runtime, open_channel: OpenChannel, listener: "Listener") -> None:
        super().__init__(runtime, open_channel)
        self._release = listener.release

    def connection_lost(self, error: Exception | None) -> None:
        self._release()
        super().connection_lost(error)


class _TurnedAway(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


async def _serve_socket(runtime: Runtime, listener: "Listener") -> None:
    def accept() -> asyncio.Protocol:
        open_channel = listener.admit()
        return _TurnedAway() if open_channel is None else _Accepted(runtime, open_channel, listener)

    server = await runtime.loop.create_server(accept, sock=listener.socket, backlog=listener.backlog)
    try:
        listener.announce()
        await runtime.loop.create_future()
    finally:
        server.close()
        links = list(runtime.links)
        for link in links:
            link.carry_out(link.channel.shut_down())
        with suppress(TimeoutError):
            async with asyncio.timeout(listener.limits.stop_time):
                for link in links:
                    await link.closed.wait()


async def _serve_stdio(link: Link) -> None:
    loop = asyncio.get_running_loop()
    if stdio.are_pipes():
        reading, writing = stdio.claim()
        await loop.connect_write_pipe(lambda: link, os.fdopen(writing, "wb", 0))
        await loop.connect_read_pipe(link.reading_half, os.fdopen(reading, "rb", 0))
        await link.closed.wait()
    else:
        bridged, wait_for_output = stdio.bridge()
        await loop.connect_accepted_socket(lambda: link, bridged)
        await link.closed.wait()
        await link.runtime.in_thread(wait_for_output)


def main(app: App, listen: "str | int | Listener", **options: Any) -> None:
    async def until_stopped() -> None:
        serving = asyncio.create_task(serve(app, listen, **options))
        with signals.on_stop(partial(serving.get_loop().call_soon_threadsafe, serving.cancel)):
            await asyncio.wait([serving])
        if not serving.cancelled():
            serving.result()

    asyncio.run(until_stopped())
