"""The server that the cluster tests run many of. Its settings come from the environment."""

import json
import os
import time

from sansio_mcp import App, Context, Limits
from sansio_mcp.extensions.tasks import Tasks
from sansio_mcp_adapters.asgi import asgi
from sansio_mcp_adapters.wsgi import wsgi

app = App("cluster", store=os.environ.get("STORE"), limits=Limits(**json.loads(os.environ.get("LIMITS", "{}"))))
tasks = Tasks(app)
app.resource("notes://{name}", lambda name: "text", name="note")


def record(line):
    with open(os.environ["JOURNAL"], "a") as journal:
        journal.write(f"{line}\n")


def wait_for(ctx, gate):
    while not os.path.exists(gate) and not ctx.cancelled:
        time.sleep(0.01)
    record("cancelled" if ctx.cancelled else "finished")


@app.tool
def who() -> str:
    return str(os.getpid())


@app.tool
def remove(ctx: Context) -> str:
    return "removed" if ctx.confirm("Remove?") else "kept"


@app.tool
def touch(uri: str) -> str:
    app.resource_changed(uri)
    return "touched"


@app.tool
def chatty(ctx: Context) -> str:
    ctx.log("detail", "debug")
    return "said"


@app.tool(task="optional")
def gated(gate: str, ctx: Context) -> str:
    ctx.progress(1, message="waiting")
    wait_for(ctx, gate)
    ctx.progress(2)
    return "through"


@app.tool(task="required")
def ask(ctx: Context) -> str:
    return "yes" if ctx.confirm("Go on?") else "no"


@app.tool(task="required")
def once(name: str, seconds: float = 0) -> str:
    record(name)
    time.sleep(seconds)
    return name


app.tool(once, name="again", task="required", annotations={"idempotentHint": True})

on_asgi, on_wsgi = asgi(app), wsgi(app)
