"""A server for the command line to use. VERSION in the environment pins its revision."""

import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sansio_mcp import App, Context, ToolError

HOSTILE = "a\x1b[2Jb\x9bc\u202ed\re\x7f"
app = App("kit", version="1", instructions="Be kind.", versions=os.environ.get("VERSION"))


@dataclass
class Order:
    count: int
    size: Literal["small", "large"] = "small"


@app.tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@app.tool
def echo(text: str = "", flag: bool = False, numbers: list[int] | None = None, password: str = "") -> list:
    return [text, flag, numbers, password]


@app.tool(description=HOSTILE)
def hostile(ctx: Context, fail: bool = False) -> str:
    print(HOSTILE, file=sys.stderr, flush=True)
    ctx.log(HOSTILE)
    if fail:
        raise ToolError(f"{HOSTILE}\nmore")
    return HOSTILE


@app.tool
def remove(ctx: Context) -> str:
    return "removed" if ctx.confirm("Remove it?") else "kept"


@app.tool
def order(ctx: Context) -> str:
    return repr(ctx.elicit("What will it be?", Order))


@app.tool
def wait(ctx: Context, mark: str) -> None:
    ctx.progress(1, total=2, message="half")
    while not ctx.cancelled:
        time.sleep(0.01)
    Path(mark).touch()


@app.tool
def surroundings(name: str) -> list[str]:
    return [os.environ.get(name, ""), os.getcwd()]


@app.resource("kit://bytes")
def data() -> bytes:
    return b"\xff\x1b\x00"


@app.resource("kit://notes/{name}")
def note(name: str) -> str:
    return f"note {name}"


@app.prompt
def review(code: str) -> str:
    return f"Review {code}"


@app.method("acme/count")
def count() -> dict[str, int]:
    return {"count": 1}
