"""`run` on a port runs plain handlers on the thread that reads, and must be none the worse when they block."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from threading import Event

import pytest

from sansio_mcp_adapters.threads import connect
from tests.client.harness import listening
from tests.needs import free_port


@contextmanager
def served(form):
    """Gives the port of a server that listens at this URL."""
    port = free_port()
    command = [sys.executable, Path(__file__).with_name("plain_listener.py"), form.format(port)]
    with listening(command, ("127.0.0.1", port)):
        yield port


@pytest.fixture
def client():
    with served("http://127.0.0.1:{}/mcp") as port, connect(f"http://127.0.0.1:{port}/mcp") as client:
        yield client


def request(id, tool):
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool, "_meta": meta}})


def value(client, tool):
    return client.call_tool(tool).structured_content


def test_a_quick_handler_takes_no_thread_hop(client):
    assert any(client.call_tool("thread").content[0].text == "sansio-mcp leader" for _ in range(200))


def test_handlers_that_block_run_at_once(client):
    with ThreadPoolExecutor(8) as callers:
        for _ in range(5):
            assert sorted(callers.map(lambda _: value(client, "meet"), range(8))) == list(range(8))


@pytest.mark.parametrize("tool", ["stay", "stay_async"])
def test_a_running_handler_is_heard_and_cancelled(client, tool):
    client.call_tool("add_async_tools")
    begun = Event()
    call = client.submit_tool(tool, on_progress=lambda *_: begun.set())
    assert begun.wait(20)
    call.cancel()
    assert value(client, "was_cancelled") is True


def test_async_handlers_that_come_later_share_one_loop(client):
    client.call_tool("add_async_tools")
    assert len({value(client, "loop") for _ in range(3)}) == 1


@pytest.mark.parametrize("tool", ["interrupt", "exit_in_a_task"])
def test_the_shared_loop_outlives_a_handler_that_stops_it(client, tool):
    client.call_tool("add_async_tools")
    loop = value(client, "loop")
    assert client.call_tool(tool, timeout=10).is_error
    assert client.call_tool("loop", timeout=10).structured_content == loop


@pytest.mark.parametrize("tools", [["stay_silent", "thread"], ["thread", "stay_silent"]])
def test_a_handler_that_blocks_holds_up_no_call_that_came_in_the_same_read(tools):
    with served("tcp://127.0.0.1:{}") as port, socket.create_connection(("127.0.0.1", port), 15) as peer:
        peer.sendall("".join(request(tool, tool) + "\n" for tool in tools).encode())
        with peer.makefile() as replies:
            assert json.loads(replies.readline())["id"] == "thread"


def test_a_connections_timer_runs_while_its_handler_blocks():
    """In a session, a reply that is slow to come is begun as an event stream."""
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}

    def post(port, method, params):
        with closing(HTTPConnection("127.0.0.1", port, 15)) as peer:
            message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            peer.request("POST", "/mcp", json.dumps(message), headers)
            with peer.getresponse() as reply:
                return reply.headers

    with served("http://127.0.0.1:{}/mcp") as port:
        headers["mcp-session-id"] = post(port, "initialize", hello)["mcp-session-id"]
        assert post(port, "tools/call", {"name": "stay_silent"})["content-type"].startswith("text/event-stream")
