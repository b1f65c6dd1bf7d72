import json
import tracemalloc

import pytest

from sansio_mcp import ClientConnection, Error, LimitExceeded, Limits, Request, Response, ServerConnection
from tests import raw


def server(**limits):
    return ServerConnection(name="s", version="1", capabilities={"tools": {}}, limits=Limits(**limits))


def test_a_stream_cut_at_any_byte_gives_the_same_events():
    stream = b"\xef\xbb\xbf" + raw.call("é", 1).replace(b"\\u00e9", "é".encode()) + b"\r\n{\n" + raw.call("b", 2)
    for cut in range(len(stream)):
        connection = server()
        events = connection.receive_data(stream[:cut]) + connection.receive_data(stream[cut:])
        assert [event.target if isinstance(event, Request) else event.error.code for event in events] == [
            "é",
            -32700,
            "b",
        ]


@pytest.mark.parametrize("step", [1, 7, 10_000])
def test_the_size_limit_is_exact(step):
    message = raw.call("a", text="x" * 1000)
    for limit, expected in [(len(message) - 1, Request), (len(message) - 2, Error)]:
        connection = server(message_size=limit)
        events = [e for at in range(0, len(message), step) for e in connection.receive_data(message[at : at + step])]
        assert [type(event) for event in events] == [expected]


@pytest.mark.parametrize(("levels", "expected"), [(200, Request), (201, Error)])
def test_the_nesting_limit_is_exact(levels, expected):
    nested = b"[" * (levels - 3) + b"]" * (levels - 3)
    [event] = server().receive_data(raw.call("a", value="HERE").replace(b'"HERE"', nested))
    assert type(event) is expected


def test_an_endless_line_is_refused_once_in_bounded_memory():
    connection, piece = server(message_size=2**20), b"x" * 2**16
    tracemalloc.start()
    events = [event for _ in range(1600) for event in connection.receive_data(piece)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [type(event.error) for event in events] == [LimitExceeded]
    assert peak < 3 * 2**20
    assert isinstance(connection.receive_data(b"\n" + raw.call("a"))[0], Request)


@pytest.mark.parametrize("order", [("id", "method", "params"), ("method", "params", "jsonrpc", "id")])
def test_an_oversized_request_is_refused_under_its_own_id(order):
    connection = server(message_size=2000)
    parts = {"jsonrpc": "2.0", "id": "big", "method": "tools/call", "params": {"id": 9, "text": "x" * 9000}}
    message = json.dumps({key: parts[key] for key in order}).encode() + b"\n"
    for at in range(0, len(message), 100):
        connection.receive_data(message[at : at + 100])
    [reply] = raw.sent(connection)
    assert reply["id"] == "big"
    assert "Limits.message_size" in reply["error"]["message"]


def test_an_oversized_reply_ends_its_own_call_only():
    client = ClientConnection(name="c", version="1", versions=["2025-11-25"], limits=Limits(message_size=2000))
    first, second = client.request("x/first"), client.request("x/second")
    client.receive_data(raw.line(id=1, result={"protocolVersion": "2025-11-25"}))
    big = json.dumps({"result": {"text": "x" * 9000}, "jsonrpc": "2.0", "id": second.id}).encode()
    failed, answered = client.receive_data(big + b"\n" + raw.line(id=first.id, result={}))
    assert (failed.call, failed.error.code) == (second, "limit")
    assert isinstance(answered, Response)


def test_whole_messages_can_be_passed_instead_of_bytes():
    connection = server()
    [request] = connection.receive_message(json.dumps(json.loads(raw.call("a")), indent=2))
    connection.respond(request, b'{\n"content": [\n]\n}')
    [message] = connection.messages_to_send()
    assert b"\n" not in message
    assert json.loads(message)["result"]["content"] == []


@pytest.mark.parametrize(
    ("method", "levels", "refused"),
    [("tools/list", 200, False), ("tools/list", 201, True), ("tools/call", 201, False), ("tools/call", 10**6, True)],
)
def test_a_reply_that_nests_too_deeply_ends_its_call(method, levels, refused):
    client = ClientConnection(name="c", version="1", versions=["2025-11-25"])
    call = client.request(method)
    client.receive_data(raw.line(id=1, result={"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}))
    nested = b"[" * (levels - 2) + b"]" * (levels - 2)
    [event] = client.receive_data(raw.line(id=call.id, result={"a": "HERE"}).replace(b'"HERE"', nested))
    assert event.call is call
    assert "Limits.nesting" in event.error.message if refused else event.result["a"]
