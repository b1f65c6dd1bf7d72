"""Serving on threads."""

import os
from functools import partial
from typing import TYPE_CHECKING, Unpack

from sansio_mcp import App
from sansio_mcp.app.channel import LineChannel

from .. import environment, signals, stdio
from .runtime import Runtime

if TYPE_CHECKING:
    from ..listening import Listener, Options


def serve(app: App, listen: "str | int | Listener" = "stdio", **options: Unpack["Options"]) -> None:
    """Serve until a stdio client is done, or until SIGINT or SIGTERM."""
    environment.prepare(app, "threads")
    environment.check_options(listen, options)
    runtime = Runtime(app.settings.limits)
    if listen != "stdio":
        from ..listening import listener_for
        from .accepting import serve_socket

        return serve_socket(runtime, listener_for(app, listen, options))
    reading, writing = stdio.claim()
    with signals.on_stop(runtime.stop):
        read, write = partial(os.read, reading, stdio.READ_SIZE), partial(stdio.write_all, writing)
        runtime.attach(partial(LineChannel, app), read, write, closed=runtime.stop)
        runtime.keep()


main = serve
