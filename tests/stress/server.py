"""python -m tests.stress.server RUNTIME LISTEN [LIMIT=VALUE...]"""

import json
import os
import sys
import time

from sansio_mcp import App, Context, Limits
from sansio_mcp_adapters import run
from tests.stress.census import census


def make_app(runtime, **limits):
    app = App("stressed", limits=Limits(**{"threads": 4, **limits}))

    @app.tool
    def add(a: int, b: int) -> int:
        return a + b

    @app.tool
    def blob(size: int) -> str:
        return "x" * size

    @app.tool(inline=True)
    def holdings() -> dict[str, int]:
        return census()

    @app.tool(inline=True)
    def pid() -> int:
        return os.getpid()

    @app.tool
    def block(ctx: Context) -> str:
        while runtime != "sockets" and not ctx.cancelled:  # there it would be the only thread
            time.sleep(0.001)
        return "over"

    async def wait() -> str:
        import anyio

        await anyio.sleep_forever()

    app.tool(name="wait")(block if runtime in ("threads", "sockets") else wait)
    return app


if __name__ == "__main__":
    runtime, listen, *pairs = sys.argv[1:]
    limits = {name: json.loads(value) for name, value in (pair.split("=") for pair in pairs)}
    run(make_app(runtime, **limits), listen, runtime=runtime)
