"""What is particular to one runtime."""

import asyncio
import concurrent.futures
import queue
import subprocess
import sys
from contextvars import copy_context

import pytest
import trio

from sansio_mcp import App, Limits, Misuse
from sansio_mcp.runtime import Job
from sansio_mcp.work.effects import ASYNC, Run
from sansio_mcp_adapters import asyncio as on_asyncio
from sansio_mcp_adapters import sockets, threads
from sansio_mcp_adapters.kit import BATCH
from sansio_mcp_adapters.kit.background import hand_over
from sansio_mcp_adapters.kit.loops import running_runtime
from tests.client.server import make_app


def test_futures_work_with_the_standard_functions_and_their_callbacks_may_call_the_client():
    heard = queue.Queue()
    with threads.connect(make_app()) as client:
        futures = [client.submit_tool("add", {"a": n, "b": 1}) for n in range(200)]
        futures[-1].add_done_callback(lambda _: heard.put(client.call_tool("add", {"a": 0, "b": 0})))
        assert sum(it.result().structured_content for it in concurrent.futures.as_completed(futures)) == 20_100
        assert heard.get().structured_content == 0
        assert not futures[0].cancel()


def test_the_blocking_client_refuses_what_it_cannot_await():
    async def ask(form):
        return True

    with threads.connect(make_app(), on_elicit=ask) as client, pytest.raises(Misuse, match="cannot await"):
        client.call_tool("remove", {"path": "a"})
    app = App("async")
    app.tool(ask, input_schema={"type": "object"})
    with pytest.raises(Misuse, match="async handlers"):
        threads.connect(app).open()


def test_asyncio_streams_are_a_target_and_asyncio_timeouts_cancel(servers):
    async def main():
        streams = await asyncio.open_connection(*servers.url("tcp").removeprefix("tcp://").split(":"))
        async with on_asyncio.connect(streams) as client:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.call_tool("hang", {"key": "streams"}), 0.05)
            return await client.call_tool("add", {"a": 1, "b": 2})

    assert asyncio.run(main()).structured_content == 3


@pytest.mark.parametrize("runtime", ["threads", "asyncio", "anyio", "trio", "sockets"])
def test_a_server_does_not_import_the_client(runtime):
    script = f"import sys, sansio_mcp_adapters.{runtime}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not [it for it in loaded if it.startswith("sansio") and ".client" in it]


def test_an_async_callback_that_is_withdrawn_before_it_starts_leaves_no_task():
    def calling_back():
        yield Run(asyncio.sleep, (60,), ASYNC)

    async def main():
        async with on_asyncio.connect(make_app()) as client:
            client._opened.abandon(client._opened.begin(calling_back(), lambda *_: None))
            await client.call_tool("add", {"a": 1, "b": 2})
            await asyncio.sleep(0.01)
            assert not client._opened.runtime._awaited

    asyncio.run(main())


def test_work_for_a_trio_loop_that_is_ending_is_handed_back():
    async def finalized_after_the_last_task(runtime):
        try:
            yield
        finally:
            job, hand_back = Job(ASYNC, (trio.sleep_forever,), copy_context()), lambda: handed_back.append(True)
            hand_over(runtime, job, None, hand_back) or hand_back()

    async def main():
        kept.append(finalized_after_the_last_task(running_runtime(Limits())))
        await anext(kept[0])

    kept, handed_back = [], []
    trio.run(main)
    assert handed_back


def test_a_burst_of_requests_on_sockets_shares_writes_and_keeps_the_arguments_as_they_were(monkeypatch):
    monkeypatch.setattr("sansio_mcp_adapters.sockets._BURST", 60)
    with sockets.connect(make_app()) as client:
        client.list_tools()
        stream, writes, arguments, futures = client._driver.transport.stream, [], {"b": 1}, []
        monkeypatch.setattr(stream, "write", lambda data, write=stream.write: (writes.append(data), write(data)))
        for arguments["a"] in range(50):
            futures.append(client.submit_tool("add", arguments))
        assert [future.result().structured_content for future in futures] == list(range(1, 51))
        assert [data.count(b"\n") for data in writes] == [1, BATCH, 49 - BATCH]
