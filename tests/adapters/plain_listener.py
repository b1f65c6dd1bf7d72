"""Usage: plain_listener.py URL. Plain handlers on `run`'s default listener."""

import asyncio
import sys
import threading

from sansio_mcp import App, Context, Limits
from sansio_mcp_adapters import run

app = App("plain", limits=Limits(keep_alive_time=0.2, header_time=60))
everyone = threading.Barrier(8)
cancelled = threading.Event()


@app.tool
def thread() -> str:
    return threading.current_thread().name


@app.tool
def meet() -> int:
    return everyone.wait(20)


@app.tool
def stay(ctx: Context) -> None:
    ctx.progress(1)
    while not ctx.cancelled:
        cancelled.wait(0.01)
    cancelled.set()


@app.tool
def stay_silent() -> None:
    threading.Event().wait(60)


@app.tool
def was_cancelled() -> bool:
    return cancelled.wait(20)


@app.tool
def add_async_tools() -> None:
    @app.tool
    async def loop() -> int:
        await asyncio.sleep(0)
        return id(asyncio.get_running_loop())

    @app.tool
    async def interrupt() -> None:
        raise KeyboardInterrupt

    @app.tool
    async def exit_in_a_task() -> None:
        async def leave() -> None:
            sys.exit(1)

        await asyncio.create_task(leave())

    @app.tool
    async def stay_async(ctx: Context) -> None:
        try:
            ctx.progress(1)
            await asyncio.sleep(60)
        finally:
            cancelled.set()


run(app, sys.argv[1])
