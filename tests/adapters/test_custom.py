"""Transports of the user's own: messages, streams that they already have, and a loop that steps ours."""

import asyncio
import importlib
import json
import os
import queue
import select
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anyio
import pytest
import trio

from sansio_mcp import App, ConnectionClosed, Context, Limits
from sansio_mcp_adapters import asyncio as on_asyncio
from sansio_mcp_adapters import sockets, threads
from sansio_mcp_adapters import trio as on_trio
from tests import raw
from tests.adapters.child import AWAITING
from tests.client.server import make_app
from tests.http.processes import serving, until, uvicorn
from tests.needs import ROOT, WINDOWS

EXAMPLES = ROOT / "docs" / "examples"
TWO = {"a": 1, "b": 1}


def adapter(name):
    return importlib.import_module(f"sansio_mcp_adapters.{name}")


def run(name, function, *args):
    return anyio.run(function, *args, backend="trio" if name == "trio" else "asyncio")


@pytest.mark.parametrize("runtime", AWAITING)
def test_messages_carry_concurrent_calls_progress_and_cancellation_and_end_at_a_disconnection(runtime, version):
    app, stopped = App("slow"), []

    @app.tool
    async def forever(key: int, ctx: Context):
        try:
            ctx.progress(1)
            await anyio.sleep_forever()
        finally:
            stopped.append(key)

    @app.tool
    def who(ctx: Context) -> str:
        return f"{ctx.principal} {ctx.request} {ctx.confirm('Sure?')} {stopped}"

    async def main():
        (up, ups), (down, downs) = (anyio.create_memory_object_stream(9) for _ in range(2))
        serve = partial(adapter(runtime).serve_messages, principal="ann", request="r")
        options = {"versions": [version], "on_elicit": lambda _: True}
        with up, ups, down, downs:
            async with anyio.create_task_group() as group:
                group.start_soon(serve, app, ups.receive, down.send)
                async with adapter(runtime).connect_messages(downs.receive, up.send, **options) as client:
                    with anyio.CancelScope() as scope:
                        await client.call_tool("forever", {"key": 1}, on_progress=lambda _: scope.cancel())
                    assert (await client.call_tool("who")).content[0].text == "ann r True [1]"
                    with pytest.raises(ConnectionClosed):
                        await client.call_tool("forever", {"key": 2}, on_progress=lambda _: (up.close(), down.close()))

    run(runtime, main)
    assert stopped == [1, 2]


@pytest.mark.parametrize("runtime", ["asyncio", "anyio"])
def test_a_receive_that_its_own_library_cancels_ends_the_connection(runtime):
    def receive():
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        return future

    async def main():
        async with asyncio.timeout(20):
            await adapter(runtime).serve_messages(make_app(), receive, print)
            with pytest.raises(ConnectionClosed):
                await adapter(runtime).connect_messages(receive, lambda text: None).open()

    asyncio.run(main())


def test_messages_on_threads_may_span_lines_and_are_all_answered_at_their_end():
    sent = []
    messages = iter([json.dumps(json.loads(raw.call("add", 1, **TWO)), indent=1), "", '"a\nb"', None])
    threads.serve_messages(make_app(), messages.__next__, sent.append)
    assert {it.get("id") or it["error"]["code"] for it in map(json.loads, sent)} == {1, -32700}

    up, down = queue.Queue(), queue.Queue()
    with ThreadPoolExecutor() as pool:
        served = pool.submit(threads.serve_messages, make_app(), up.get, down.put)
        with threads.connect_messages(down.get, up.put) as client:
            assert client.call_tool("add", TWO).structured_content == 2
        up.put(None), down.put(None), served.result()


@pytest.mark.parametrize("runtime", ["asyncio", "trio"])
def test_a_peer_that_takes_no_messages_is_held_back_and_loses_nothing(runtime):
    app, taken, sent = App("a", limits=Limits(unsent_bytes=1000)), [], []
    app.tool(lambda: "x" * 600, name="text", inline=True)

    async def main():
        reading = anyio.Event()

        async def receive():
            await anyio.sleep(0)
            return taken.append(1) or (raw.call("text", len(taken)) if len(taken) <= 50 else None)

        async def send(text):
            await reading.wait()
            sent.append(json.loads(text)["id"])

        async with anyio.create_task_group() as group:
            group.start_soon(adapter(runtime).serve_messages, app, receive, send)
            await anyio.wait_all_tasks_blocked()
            assert len(taken) < 9
            reading.set()

    run(runtime, main)
    assert sent == list(range(1, 51))


def test_a_listening_socket_that_the_user_has_is_served():
    with socket.create_server(("127.0.0.1", 0)) as bound, sockets.Server(make_app(), bound) as server:
        peer = socket.create_connection(bound.getsockname())
        with peer:
            peer.sendall(raw.call("add", **TWO))
            until(lambda: server.step() and select.select([peer], [], [], 0)[0])
            assert json.loads(peer.recv(999))["result"]["structuredContent"] == 2


def test_each_loop_takes_its_own_streams():
    async def use(module, ours, theirs):
        async with anyio.create_task_group() as group:
            group.start_soon(module.serve, make_app(), theirs)
            async with module.connect(ours) as client:
                return (await client.call_tool("add", TWO)).structured_content

    async def of_trio():
        return await use(on_trio, *map(trio.SocketStream, trio.socket.socketpair()))

    async def of_asyncio():
        return await use(on_asyncio, *[await asyncio.open_connection(sock=it) for it in socket.socketpair()])

    async def of_anyio():
        async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
            ours = await anyio.connect_tcp(*listener.extra(anyio.abc.SocketAttribute.local_address))
            return await use(adapter("anyio"), ours, await listener.listeners[0].accept())

    assert trio.run(of_trio) == asyncio.run(of_asyncio()) == anyio.run(of_anyio) == 2


def test_one_thread_steps_a_server_and_a_client_with_no_other_thread():
    app, (ours, theirs) = App("game"), socket.socketpair()
    app.tool(lambda: threading.get_ident(), name="thread")
    before = set(threading.enumerate())
    with ours, sockets.Server(app, theirs) as server:
        ours.sendall(raw.call("thread"))
        assert server.step(5)
        assert json.loads(ours.recv(9999))["result"]["structuredContent"] == threading.get_ident()
        ours.shutdown(socket.SHUT_WR)
        assert not server.step(5)
    app.tool(lambda: 2, name="two", inline=True)
    with sockets.connect(app) as client:
        future = client.submit_tool("two")
        until(lambda: client.step() or future.done())
        assert future.result().structured_content == 2
        assert set(threading.enumerate()) <= before


def test_progress_leaves_while_a_handler_holds_the_only_thread():
    app, (ours, theirs) = App("game"), socket.socketpair()

    @app.tool
    def work(ctx: Context) -> str:
        ctx.progress(1)
        assert select.select([ours], [], [], 10)[0]
        return json.loads(ours.recv(9999))["method"]

    with ours, sockets.Server(app, theirs) as server:
        ours.sendall(raw.call("work", meta={"progressToken": 1}))
        server.step(5)
        assert json.loads(ours.recv(9999))["result"]["content"][0]["text"] == "notifications/progress"


@pytest.mark.parametrize("example", ["over_websockets.py", "over_a_pipe.py"])
def test_examples(example):
    assert subprocess.check_output([sys.executable, EXAMPLES / example], text=True, timeout=60) == "3\n"


def test_the_fastapi_example():
    with serving(*uvicorn("over_fastapi:api"), cwd=EXAMPLES, env={**os.environ, "TOKEN": "t"}) as server:
        url, heard = server.url.replace("http", "ws"), queue.Queue()
        with pytest.raises(Exception, match="403"):
            threads.connect(url, auth="wrong").open()
        with threads.connect(url, auth="t") as client:
            endless = client.submit_tool("report", {"pages": 9999}, on_progress=heard.put)
            heard.get(timeout=20)
            assert client.call_tool("report", {"pages": 2}).content[0].text == "2 pages for owner"
            assert endless.cancel()
    assert server.process.returncode in (0, -15) or WINDOWS  # where terminate() kills


@pytest.mark.parametrize("runtime", ["threads", *AWAITING])
def test_a_receive_that_gives_nothing_for_ever_ends_the_input_and_a_few_empty_messages_do_not(runtime):
    app, sent = App("test"), []
    app.tool(lambda: "ran", name="work")
    messages = iter([b""] * 50 + [raw.call("work", id=1)] + [b""] * 50 + [raw.call("work", id=2)])

    def readline():
        return next(messages, b"")

    async def receive():
        return readline()

    if runtime == "threads":
        threads.serve_messages(app, readline, sent.append)
    else:
        run(runtime, adapter(runtime).serve_messages, app, receive, sent.append)
    assert sorted(json.loads(reply)["id"] for reply in sent) == [1, 2]
