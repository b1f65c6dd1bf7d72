"""Serving on threads."""

import os
from functools import partial

from sansio_mcp import App, Misuse
from sansio_mcp.app.channel import LineChannel

from .. import environment, signals, stdio
from .runtime import Runtime


def serve(app: App, listen: str = "stdio") -> None:
    """Serve until the client is done, or until SIGINT or SIGTERM."""
    environment.prepare(app, "threads")
    if listen != "stdio":
        raise Misuse(f"Cannot listen on {listen!r}.")
    runtime = Runtime(app.settings.limits)
    reading, writing = stdio.claim()
    with signals.on_stop(runtime.stop):
        read, write = partial(os.read, reading, stdio.READ_SIZE), partial(stdio.write_all, writing)
        runtime.attach(partial(LineChannel, app), read, write, closed=runtime.stop)
        runtime.keep()


main = serve
