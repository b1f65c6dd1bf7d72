"""Running a server as the whole program."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sansio_mcp import Misuse

if TYPE_CHECKING:
    from sansio_mcp import App

RUNTIMES = ("auto", "asyncio", "threads")


def run(app: "App", listen: str = "stdio", *, runtime: str = "auto", **options: Any) -> None:
    """Serve until the client is done, or until SIGINT or SIGTERM. `options` are those of `serve`."""
    if runtime not in RUNTIMES:
        raise Misuse(f"runtime= is one of {', '.join(RUNTIMES)}, not {runtime!r}.")
    if runtime == "auto":
        runtime = "threads" if listen == "stdio" and not app.async_handlers else "asyncio"
    import_module(f"{__package__}.{runtime}.server").main(app, listen, **options)
