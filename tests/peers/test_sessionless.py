"""`sessions=False`, for platforms that put in a session id of their own."""

import asyncio
import json
import queue
import threading

import pytest

from sansio_mcp import App, Context, McpError
from sansio_mcp.extensions.tasks import Tasks
from sansio_mcp.runtime import Service
from sansio_mcp_adapters import asyncio as on_asyncio
from sansio_mcp_adapters import threads
from sansio_mcp_adapters.gateway import Gateway
from sansio_mcp_adapters.view import view

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "c", "version": "1"}}
app = App("alone")


@app.tool
def version(ctx: Context) -> str:
    return ctx.version


def post(method, params=None, **headers):
    headers = {"content-type": "application/json", **{name.replace("_", "-"): it for name, it in headers.items()}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}).encode()
    return view(app, sessions=False)("POST", "http://localhost/mcp", headers, body)


@pytest.mark.parametrize("session", [{}, {"mcp_session_id": "the-platforms-own"}])
def test_any_session_id_is_ignored(session):
    greeting = post("initialize", HELLO, **session)
    assert greeting.status == 200 and "mcp-session-id" not in greeting.headers
    assert b"2025-06-18" in post("tools/call", {"name": "version"}, mcp_protocol_version="2025-06-18", **session).body
    assert b"2025-03-26" in post("tools/call", {"name": "version"}, **session).body


def test_an_unknown_method_is_not_taken_for_a_lost_session():
    assert (post("absent").status, post("ping", mcp_protocol_version="1999-01-01").status) == (200, 400)


def test_a_listener_serves_both_eras_with_no_sessions(version):
    urls, stop = queue.Queue(), threading.Event()
    options = {"sessions": False, "ready": urls.put, "stop": stop}
    server = threading.Thread(target=threads.serve, args=(app, 0), kwargs=options)
    server.start()
    try:
        with threads.connect(urls.get(timeout=10), versions=[version], headers={"mcp-session-id": "x"}) as client:
            assert client.call_tool("version").content[0].text == version
    finally:
        stop.set()
        server.join()


def test_nameless_callers_of_one_tool_share_one_turn_at_the_threads():
    endpoint = Service(app).endpoint(sessions=False)

    def call():
        exchange = endpoint.open("POST", "http", "/mcp", b"", {"host": "localhost", "content-type": "application/json"})
        (job,) = exchange.receive(b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"version"}}', 0)
        return job

    first, second = call(), call()
    assert first.errand.owner == second.errand.owner


@pytest.mark.parametrize("way", ["directly", "as a task", "through a gateway"])
def test_an_older_client_is_told_why_it_cannot_be_asked(way):
    served = asking = App("asking")
    Tasks(asking)

    @asking.tool(task="required" if way == "as a task" else "optional")
    def wipe(ctx: Context) -> bool:
        return ctx.confirm("Sure?")

    if way == "through a gateway":
        Gateway(served := App("gateway")).mount("", asking)

    async def main():
        url = asyncio.get_running_loop().create_future()
        server = asyncio.create_task(on_asyncio.serve(served, 0, sessions=False, ready=url.set_result))
        try:
            async with on_asyncio.connect(await url, versions=["2025-11-25"], on_elicit=lambda form: True) as client:
                with pytest.raises(McpError, match=r"keeps no sessions.*2026-07-28.*sessions=False"):
                    await client.call_tool("wipe")
            async with on_asyncio.connect(await url, on_elicit=lambda form: True) as client:
                assert (await client.call_tool("wipe")).text == "true"
        finally:
            server.cancel()
            await asyncio.wait([server])

    asyncio.run(main())
