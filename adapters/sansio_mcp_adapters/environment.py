"""What every adapter does to an app before serving it."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from sansio_mcp import Misuse
from sansio_mcp.engine.seal import Sealer

if TYPE_CHECKING:
    from sansio_mcp import App

SECRET = "SANSIO_MCP_SECRET"


def prepare(app: "App", blocking_runtime: str | None = None) -> None:
    """`blocking_runtime` names a runtime that cannot await."""
    if blocking_runtime and app.async_handlers:
        names = ", ".join(app.async_handlers)
        raise Misuse(f"The {blocking_runtime} runtime cannot run async handlers ({names}); use asyncio or trio.")
    # glibc maps and unmaps each block over 128 KiB, faulting its pages in every time, until it has once freed a
    # larger one. This block is never touched, and makes large messages about twice as fast.
    bytes(8 * 1024 * 1024)
    if os.environ.get(SECRET) and not app.settings.sealer.configured:
        app.settings.sealer = Sealer(os.environ[SECRET].split(","))


def check_options(listen: object, options: Mapping[str, object]) -> None:
    if listen == "stdio" and (given := [name for name, value in options.items() if value]):
        raise Misuse(f"{given[0]} has no meaning on stdio; give a port or URL as listen= (--listen).")
