"""Running a server as the whole program."""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Unpack

from sansio_mcp import Misuse

from .pool import let_handlers_end

if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractAsyncContextManager

    from sansio_mcp import App

    from .listening import Options

RUNTIMES = ("auto", "asyncio", "anyio", "trio", "threads", "sockets")


def run(
    app: "App",
    listen: str | int = "stdio",
    *,
    runtime: str = "auto",
    workers: int = 1,
    lifespan: "Callable[[App], AbstractAsyncContextManager[None]] | None" = None,
    **options: "Unpack[Options]",
) -> None:
    """Serve until the client is done, or until SIGINT or SIGTERM. `options` are those of `serve`."""
    if runtime not in RUNTIMES:
        raise Misuse(f"runtime= is one of {', '.join(RUNTIMES)}, not {runtime!r}.")
    if runtime == "auto":
        runtime = "threads" if listen == "stdio" and not (app.async_handlers or lifespan) else "asyncio"
    main = import_module(f"{__package__}.{runtime}.server").main
    if lifespan:
        if runtime != "asyncio":
            raise Misuse(f"lifespan= needs runtime='asyncio'; on {runtime}, put `serve` in a `with` block of your own.")
        main = partial(main, lifespan=lifespan)
    if workers == 1:
        main(app, listen, **options)
        return let_handlers_end()
    if workers < 1 or listen == "stdio":
        raise Misuse("workers= (--workers) is 1 or more, and more than 1 needs a port or URL as listen= (--listen).")
    from tempfile import TemporaryDirectory
    from urllib.parse import quote

    from .listening import Listener
    from .workers import supervise

    # Workers leave by os._exit, so only this process removes the folder.
    with TemporaryDirectory(prefix="sansio-mcp-") as folder:
        if app.replicas is None:
            app.use_store(f"sqlite://{quote(folder)}/store.db")
        listener = Listener(app, listen, **options)
        listener.announce()
        supervise(workers, lambda: main(app, listener), listener.close)
