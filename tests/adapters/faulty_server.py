"""A server whose handlers do what real ones do wrong."""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Struct

from sansio_mcp import App, Context, Limits

print("a banner from the top level", flush=True)
app = App("faulty", limits=Limits(unsent_bytes=2**20))
gate = threading.Event()
events = []


@app.tool
def add(a: int, b: Annotated[int, Meta(le=100)] = 0) -> int:
    return a + b


@app.tool
def echo(text: str | None = "books", numbers: list[int] | None = None) -> str:
    return repr(numbers) if numbers else str(text)


class Leaf(Struct):
    size: int


class Tree(Struct):
    leaf: Leaf
    branches: list[Tree] = []


@app.tool
def grow(tree: Tree, ctx: Context) -> int:
    return tree.branches[0].leaf.size if isinstance(ctx, Context) else 0


@app.tool
def length(text: str) -> int:
    return len(text)


@app.tool
def odd(kind: str) -> float | None:
    return {"nan": float("nan"), "object": object(), "text": "1", "none": None}[kind]


@app.tool
def surrogate() -> str:
    return "a\ud800b"


@app.tool
def leave() -> str:
    sys.exit("s3cret")


@app.tool
def ask(ctx: Context) -> str:
    with suppress(Exception):
        return str(ctx.confirm("Sure?"))
    return "swallowed"


@app.tool
def wait(ctx: Context) -> str:
    """Blocks until `release`, or until it is cancelled."""
    ctx.progress(0)
    while not gate.wait(0.005):
        if ctx.cancelled:
            events.append("cancelled")
            time.sleep(0.03)
            print("cleaned up")
            break
    return "released"


@app.tool(inline=True)
def release() -> list[str]:
    gate.set()
    return events


@app.tool(inline=True)
def seen() -> list[str]:
    return events


@app.tool
def nap(seconds: float) -> str:
    time.sleep(seconds)
    return "rested"


@app.tool
def noisy() -> str:
    print("from print")
    os.write(1, b"from a descriptor\n")
    if os.name == "posix":
        ctypes.CDLL(None).puts(b"from C")
    child = "import sys; print('from a child'); sys.exit(len(sys.stdin.read()))"
    return str(subprocess.run([sys.executable, "-c", child], close_fds=False, timeout=20).returncode)


@app.tool
def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@app.resource("x://bytes")
def binary() -> bytes:
    return b"\xff\xfe"


@app.resource("x://items/{id}{?p,q}")
def item(id: str, p: int = 0, q: int = 0) -> str:
    return f"{id} {p} {q}"


@app.prompt
def count(n: int) -> str:
    return str(n)
