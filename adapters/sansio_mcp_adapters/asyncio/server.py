"""Serving on asyncio."""

import asyncio
import os
from functools import partial
from typing import Any

from sansio_mcp import App, Misuse
from sansio_mcp.app.channel import LineChannel

from .. import environment, signals, stdio
from .runtime import Link, Runtime


async def serve(app: App, listen: str = "stdio") -> None:
    """Serve until the client is done, or until cancelled."""
    environment.prepare(app)
    if listen != "stdio":
        raise Misuse(f"Cannot listen on {listen!r}.")
    async with Runtime(app.settings.limits) as runtime:
        await _serve_stdio(Link(runtime, partial(LineChannel, app)))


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


def main(app: App, listen: str, **options: Any) -> None:
    async def until_stopped() -> None:
        serving = asyncio.create_task(serve(app, listen, **options))
        with signals.on_stop(partial(serving.get_loop().call_soon_threadsafe, serving.cancel)):
            await asyncio.wait([serving])
        if not serving.cancelled():
            serving.result()

    asyncio.run(until_stopped())
