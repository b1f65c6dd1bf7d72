"""The server that the client's tests talk to: server.py [LISTEN [RUNTIME]]"""

import itertools
import os
import sys
import time
from dataclasses import dataclass
from typing import Literal

from sansio_mcp import App, Cache, Context, ToolError
from sansio_mcp_adapters import run


@dataclass
class Order:
    dish: str
    count: int = 2


def make_app():
    app = App("kitchen", version="1.0", instructions="Order politely.")
    reads, states = itertools.count(), {}

    @app.tool
    def add(a: int, b: int) -> int:
        return a + b

    @app.tool
    def echo(text: str) -> str:
        return text

    @app.tool
    def refuse() -> int:
        raise ToolError("Not today.")

    @app.tool
    def count(to: int, ctx: Context, pause: float = 0) -> str:
        for step in range(1, to + 1):
            time.sleep(pause)
            ctx.progress(step, total=to)
        ctx.log("counted")
        return "done"

    @app.tool
    def hang(key: str, ctx: Context, streaming: bool = False) -> str:
        if streaming:
            ctx.progress(1)
        states[key] = "running"
        while not ctx.cancelled:
            time.sleep(0.005)
        states[key] = "cancelled"
        return "late"

    @app.tool
    def state(key: str) -> str:
        return states.get(key, "unknown")

    @app.tool
    def order(ctx: Context) -> str:
        wanted = ctx.elicit("What would you like?", Order)
        return f"{wanted.count} {wanted.dish}, {ctx.sample('Say something.').text}, {ctx.roots()[0].uri}"

    @app.tool
    def remove(path: str, ctx: Context) -> str:
        return "removed" if ctx.confirm(f"Remove {path}?") else "kept"

    @app.tool
    def touch(uri: str) -> str:
        app.resource_changed(uri)
        return "touched"

    @app.tool
    def process() -> dict[str, str]:
        return {**os.environ, "pid": str(os.getpid()), "cwd": os.getcwd()}

    @app.tool
    def crash() -> str:
        os.write(2, b"out of cheese\n")
        os._exit(7)

    @app.resource("menu://today", cache=Cache(ttl=600))
    def menu() -> str:
        return f"read {next(reads)}"

    @app.resource("menu://dishes/{name}")
    def dish(name: str) -> bytes:
        return b"\xff" + name.encode()

    @app.prompt
    def review(tone: Literal["kind", "blunt"], stars: int = 3) -> str:
        return f"Be {tone}: {stars}"

    @app.method("kitchen/double")
    def double(n: int) -> dict[str, int]:
        return {"n": 2 * n}

    return app


if __name__ == "__main__":
    run(make_app(), *sys.argv[1:2], runtime=sys.argv[2] if sys.argv[2:] else "auto")
