"""A client that sends much and reads nothing, until it does."""

import json
import socket
import time

import pytest

from tests import raw
from tests.adapters.child import RUNTIMES
from tests.http.processes import serving

SERVER = """
import itertools, sys
from sansio_mcp import App, Limits
from sansio_mcp_adapters import run

runtime, listen = sys.argv[1:]
app, runs = App("large", limits=Limits(unsent_bytes=2**20, threads=4)), itertools.count()

def plain() -> str:
    next(runs)
    return "x" * 100_000

async def awaited() -> str:
    return plain()

def layer(ctx):
    yield

app.tool(plain)
app.tool(plain, name="inline", inline=True)
app.tool(plain, name="layered", middleware=[layer])
app.tool(lambda: next(runs), name="count", inline=True)
if runtime not in ("threads", "sockets"):
    app.tool(awaited)
run(app, listen, runtime=runtime)
"""
CALLS = 600


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_handlers_wait_while_their_client_does_not_read_and_all_are_answered_once_it_does(runtime):
    with serving("-c", SERVER, runtime, "tcp://127.0.0.1:{port}") as server:
        address = "127.0.0.1", server.port
        with socket.create_connection(address, 30) as other, other.makefile("rb") as counts:

            def runs():
                other.sendall(raw.call("count", 1))
                return json.loads(counts.readline())["result"]["structuredContent"]

            for tool in ["plain", "inline", "layered"] + ["awaited"] * (runtime not in ("threads", "sockets")):
                with socket.create_connection(address, 30) as deaf, deaf.makefile("rb") as replies:
                    seen = [runs()]
                    deaf.sendall(b"".join(raw.call(tool, id) for id in range(CALLS)))
                    replies.peek(1)
                    while len(seen) < 4 or seen[-1] - seen[-4] > 3:  # each look counts as a run
                        time.sleep(0.01)
                        seen.append(runs())
                    assert seen[-1] - seen[0] - len(seen) < CALLS // 3
                    assert sorted(json.loads(replies.readline())["id"] for _ in range(CALLS)) == list(range(CALLS))
