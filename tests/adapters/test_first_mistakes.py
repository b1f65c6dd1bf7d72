"""What a newcomer gets wrong with a transport or the command, and what they are told."""

import asyncio
import queue
from importlib.metadata import version

import pytest

from sansio_mcp import App, ClientConnection, ConnectionClosed, Misuse
from sansio_mcp.app.http import endpoint_of
from sansio_mcp_adapters import anyio as on_anyio
from sansio_mcp_adapters import asyncio as on_asyncio
from sansio_mcp_adapters import cli, threads


async def async_send(text):
    raise AssertionError("Nothing awaits this.")


def test_a_blocking_runtime_refuses_an_async_function():
    with pytest.raises(Misuse, match="cannot be async"):
        threads.serve_messages(App("calc"), lambda: None, async_send)
    with pytest.raises(Misuse, match="cannot be async"):
        threads.connect_messages(lambda: None, async_send).open()


def test_a_blocking_runtime_names_an_async_function_behind_a_lambda(caplog):
    messages = iter(['{"jsonrpc": "2.0", "id": 1, "method": "ping"}', None])
    threads.serve_messages(App("calc"), lambda: next(messages), lambda text: async_send(text))
    assert "cannot be async" in caplog.text


@pytest.mark.parametrize("adapter", [on_asyncio, on_anyio])
def test_an_event_loop_takes_a_plain_send(adapter):
    app = App("calc")
    app.tool(lambda: "pong", name="ping")

    async def main():
        up, down = asyncio.Queue(), asyncio.Queue()
        server = asyncio.create_task(adapter.serve_messages(app, up.get, down.put_nowait))
        async with adapter.connect_messages(down.get, up.put_nowait) as client:
            assert (await client.call_tool("ping")).text == "pong"
        up.put_nowait(None)
        await server

    asyncio.run(main())


def test_an_event_loop_names_the_fix_for_a_plain_receive(caplog):
    asyncio.run(on_asyncio.serve_messages(App("calc"), lambda: "{}", print))
    assert "make it async, or use the threads adapter" in caplog.text


def test_a_message_that_is_decoded_already_is_named_in_the_log(caplog):
    threads.serve_messages(App("calc"), lambda: {"jsonrpc": "2.0", "id": 1, "method": "ping"}, print)
    assert "as text or bytes, or None at the end, not dict" in caplog.text


@pytest.mark.parametrize("message", [{"jsonrpc": "2.0"}, [b"peer", b"{}"], 7, None])
def test_the_engine_names_what_is_no_message(message):
    for connection in App("calc").connection(), ClientConnection(name="host", version="1"):
        with pytest.raises(Misuse, match=f"as text or bytes, not {type(message).__name__}"):
            connection.receive_message(message)


def test_a_client_whose_send_fails_at_once_does_not_blame_the_server():
    down = queue.Queue()
    with pytest.raises(ConnectionClosed, match="send raised TypeError"):
        threads.connect_messages(down.get, memoryview).open()
    down.put(None)


def test_a_client_whose_receive_fails_later_does_not_blame_the_server():
    async def main():
        up, down = asyncio.Queue(), asyncio.Queue()
        server = asyncio.create_task(on_asyncio.serve_messages(App("calc"), up.get, down.put))
        async with on_asyncio.connect_messages(down.get, up.put) as client:
            down.put_nowait({})
            with pytest.raises(ConnectionClosed, match=r"receive raised .* not dict"):
                await client.request("acme/any")
        up.put_nowait(None)
        await server

    asyncio.run(main())


def test_the_command_tells_its_version(capsys):
    assert cli.main(["--version"]) == 0
    assert capsys.readouterr().out == f"sansio-mcp {version('sansio-mcp')}\n"


def test_a_wrong_path_is_told_the_right_one():
    exchange = endpoint_of(App("calc"), path="/mcp").open("POST", "http", "/", b"", {b"host": b"localhost"})
    assert exchange.status == 404 and b"MCP is served at '/mcp'" in exchange.data_to_send()
