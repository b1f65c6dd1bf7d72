"""Servers that misbehave on a byte stream, and the client's own rules."""

import threading
import time

import pytest

from sansio_mcp import InvalidMessage, LimitExceeded, Limits, MissingCapability, Misuse, RequestTimeout, RpcError, types
from tests.client.harness import wait_until
from tests.client.mocks import OBJECT, Http, Lines, error, result, usual
from tests.schemas import NEWEST

COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def listing(*tools, **members):
    return lambda message: result(message, tools=list(tools), **members)


def tool(name="work", **members):
    return {"name": name, "inputSchema": OBJECT, **members}


@pytest.mark.parametrize(
    "reply",
    [lambda it: error(it, -32601), lambda it: error(it, -32602), lambda _: error({}, -32600), result, lambda _: None],
    ids=["no method", "bad parameters", "null id", "empty result", "silence"],
)
def test_an_older_servers_reply_to_the_probe_leads_to_initialize(adapter, reply):
    server = Lines({"server/discover": reply})
    with adapter.connect(server.socket, limits=Limits(probe_time=0.05)) as client:
        assert client.server.version == "2025-11-25"
        assert client.call_tool("work").content[0].text == "worked"


def test_an_unsupported_version_is_retried_once_and_never_falls_back(adapter):
    server = Lines({"server/discover": lambda it: error(it, -32022, data={"supported": [NEWEST]})})
    with pytest.raises(RpcError) as raised:
        adapter.connect(server.socket).open()
    assert (raised.value.code, server.methods()) == (-32022, ["server/discover"] * 2)


def test_a_late_reply_is_dropped(adapter):
    server = Lines({"slow": lambda _: None})
    with adapter.connect(server.socket) as client:
        with pytest.raises(RequestTimeout, match="timeout="):
            client.request("slow", timeout=0.02)
        wait_until(lambda: "notifications/cancelled" in server.methods())
        server.send(result(server.seen[1], late=True))
        assert client.request("other") == {}


def test_progress_restarts_the_timeout_under_a_hard_cap(adapter):
    def forever(message):
        token = message["params"]["_meta"]["progressToken"]
        while not over.wait(0.01):
            params = {"progressToken": token, "progress": time.monotonic()}
            server.send({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})

    server, over = Lines({"slow": forever}), threading.Event()
    with adapter.connect(server.socket, limits=Limits(call_time=1.2)) as client:
        with pytest.raises(RequestTimeout, match="call_time"):
            client.request("slow", timeout=1)
        over.set()


def test_a_timeout_holds_when_the_server_stops_reading(adapter):
    server = Lines({"stall": lambda _: over.wait() and None})
    over = threading.Event()
    with adapter.connect(server.socket) as client:
        for size in (1, 5_000_000, 1):
            with pytest.raises(RequestTimeout):
                client.request("stall", {"text": "x" * size}, timeout=0.05)
        over.set()


def test_a_reply_over_the_size_limit_fails_only_its_own_call(adapter):
    server = Lines({"big": lambda it: result(it, text="x" * 100_000)})
    with adapter.connect(server.socket, limits=Limits(message_size=10_000)) as client:
        with pytest.raises(LimitExceeded, match="message_size"):
            client.request("big")
        assert client.request("other") == {}


def test_lists_have_every_page_and_no_malformed_tool(adapter):
    bad_header = tool("c", inputSchema={"properties": {"x": {"type": "number", "x-mcp-header": "X"}}})
    pages = {None: listing(tool("a"), {"name": 5}, nextCursor=""), "": listing(bad_header, None, tool("b"))}
    server = Lines({"tools/list": lambda it: pages[it["params"].get("cursor")](it)})
    with adapter.connect(server.socket) as client:
        assert [it.name for it in client.list_tools()] == ["a", "b"]


def test_a_list_that_never_ends_is_an_error(adapter):
    server = Lines({"tools/list": listing(tool(), nextCursor="again")})
    with adapter.connect(server.socket, limits=Limits(pages=5)) as client:
        with pytest.raises(InvalidMessage, match="repeats the cursor"):
            client.list_tools()
        server.scripts["tools/list"] = lambda it: result(it, tools=[], nextCursor=str(it["id"]))
        with pytest.raises(LimitExceeded, match=r"Limits\.pages"):
            client.list_tools()


def test_a_missing_capability_is_an_empty_list_unless_strict(adapter):
    with adapter.connect(Lines({}).socket) as client, adapter.connect(Lines({}).socket, strict=True) as strict:
        assert client.list_prompts() == []
        with pytest.raises(MissingCapability):
            strict.list_prompts()


@pytest.mark.parametrize("members", [{"structuredContent": {"n": "one"}}, {"structuredContent": None}, {}])
def test_a_result_that_breaks_its_schema_is_an_error_though_tools_were_never_listed(adapter, members):
    scripts = {
        "tools/list": listing(tool(outputSchema=COUNT)),
        "tools/call": lambda it: result(it, content=[], **members),
    }
    with adapter.connect(Lines(scripts).socket) as client, pytest.raises(InvalidMessage, match="output schema"):
        client.call_tool("work")
    with adapter.connect(Lines(scripts).socket, validator=None) as client:
        assert not client.call_tool("work").is_error


def test_a_schema_that_changed_without_notice_is_read_again(adapter):
    server = Lines({"tools/list": listing(tool(outputSchema=COUNT), ttlMs=60_000)})
    server.scripts["tools/call"] = lambda it: result(it, structuredContent={"n": "one"})
    with adapter.connect(server.socket) as client:
        client.list_tools()
        server.scripts["tools/list"] = listing(tool(outputSchema=OBJECT))
        assert client.call_tool("work").structured_content == {"n": "one"}


def test_a_remote_ref_is_an_error_and_is_not_fetched(adapter):
    with Http() as elsewhere:
        server = Lines({"tools/list": listing(tool(outputSchema={"$ref": elsewhere.url}))})
        with adapter.connect(server.socket) as client, pytest.raises(InvalidMessage, match="never fetched"):
            client.call_tool("work")
        assert (elsewhere.connections, "tools/call" in server.methods()) == (0, False)


def test_tools_are_listed_once_for_many_calls_and_need_not_be_listed_at_all(adapter):
    server = Lines({"tools/list": lambda it: error(it, -32601)})
    with adapter.connect(server.socket) as client:
        futures = [adapter.start(client, "work") for _ in range(20)]
        assert {future.result().content[0].text for future in futures} == {"worked"}
    assert server.methods().count("tools/list") == 1


def test_a_notice_that_overtakes_a_reply_keeps_it_out_of_the_cache(adapter):
    notice = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
    server = Lines({"tools/list": lambda it: [notice, listing(tool(), ttlMs=60_000)(it)]})
    with adapter.connect(server.socket) as client:
        client.list_tools()
        server.scripts["tools/list"] = listing(tool("new"), ttlMs=60_000)
        client.list_tools()[0].input_schema["spoiled"] = True
        assert client.list_tools() == [types.Tool("new", OBJECT)]
    assert server.methods().count("tools/list") == 2


@pytest.mark.parametrize(
    ("returned", "sent"),
    [
        ({"name": "Ada"}, {"action": "accept", "content": {"name": "Ada", "age": 30}}),
        (types.ElicitResult("accept", {"age": 5}), {"action": "accept", "content": {"age": 5}}),
        (True, {"action": "accept", "content": {"age": 30}}),
        (False, {"action": "decline"}),
        ({"action": "decline"}, {"action": "decline"}),
        (None, {"action": "cancel"}),
    ],
)
def test_what_on_elicit_returns_becomes_an_answer_with_defaults(adapter, returned, sent):
    form = {"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer", "default": 30}}}
    question = {"method": "elicitation/create", "params": {"message": "Who?", "requestedSchema": form}}

    def ask(it):
        asking = result(it, resultType="input_required", inputRequests={"q": question})
        return usual(it) if "inputResponses" in it["params"] else asking

    server = Lines({"tools/call": ask})
    with adapter.connect(server.socket, on_elicit=lambda _: returned) as client:
        client.call_tool("work")
    params = server.seen[-1]["params"]
    assert params["inputResponses"] == {"q": sent}
    assert params["_meta"]["io.modelcontextprotocol/clientCapabilities"] == {"elicitation": {"form": {}}}


def test_an_operation_of_ones_own_can_send_sleep_and_answer(adapter):
    def poll(session, name):
        first = yield from session.send_tool(name)
        yield from session.sleep(0.001)
        answers = yield from session.answer({"r": {"method": "roots/list"}})
        return first.kind, answers

    server = Lines({"tools/call": lambda it: result(it, resultType="ticket")})
    extension = {"capabilities": {"extensions": {"example.com/tickets": {}}}, "result_types": ["ticket"]}
    with adapter.connect(server.socket, on_roots=lambda: ["file:///a"], **extension) as client:
        assert client.run(poll, "work") == ("ticket", {"r": {"roots": [{"uri": "file:///a"}]}})
    assert "extensions" in server.seen[0]["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"]


def test_clients_close_in_any_order_from_any_thread_and_leave_no_thread_behind(adapter):
    before = set(threading.enumerate())
    clients = [adapter.connect(Lines({}).socket).open() for _ in range(3)]
    for index in (0, 2, 1, 1):
        closer = threading.Thread(target=clients[index].close)
        closer.start()
        closer.join()
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_mistakes_are_named(adapter):
    with pytest.raises(Misuse, match="as a list"):
        adapter.connect("python server.py").open()
    with pytest.raises(Misuse, match="auth= does not apply"):
        adapter.connect(["python"], auth="token").open()
    with pytest.raises(TypeError, match="on_elicitation"):
        adapter.connect(["python"], on_elicitation=print)
    with pytest.raises(Misuse, match="not open"):
        adapter.connect(["python"]).list_tools()
    with adapter.connect(Lines({}).socket) as client:
        with pytest.raises(TypeError, match="no option 'a'"):
            client.call_tool("work", a=1)
        with pytest.raises(ValueError, match="nan"):
            client.call_tool("work", {"a": float("nan")})
        assert not client.call_tool("work").is_error
