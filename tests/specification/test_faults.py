"""Rows of faults.tsv, on the adapters that their other tests leave out."""

import json
from urllib.parse import parse_qsl

import anyio
import pytest

from sansio_mcp import App, Context
from sansio_mcp.app.templates import UriTemplate
from sansio_mcp_adapters import anyio as on_anyio
from sansio_mcp_adapters import asyncio as on_asyncio
from sansio_mcp_adapters import trio as on_trio
from tests import raw
from tests.adapters.child import RUNTIMES, Child, command
from tests.http.bindings import binding, peer, start  # noqa: F401
from tests.http.peer import headers_for


def test_awkward_messages_over_http(peer):  # noqa: F811
    call = peer.calling("echo", text="??")

    def post(data):
        return peer.post(data, headers_for(call))

    data = json.dumps(call).encode()
    assert post(b"\xef\xbb\xbf\r\n" + data + b"\r\n").text == "??"
    assert post(data.replace(b"??", b"\xff\xfe")).error["code"] == -32700
    assert post(data.replace(b'"2.0"', b'"1.0"')).error["code"] == -32600
    assert post(data.replace(b"??", rb"\ud800")).text == "\ufffd"
    assert rb"\u2028\u2029\u0085" in post(data.replace(b"??", "\u2028\u2029\x85".encode())).body
    for id in 0, "", "1", -5, 9007199254740993:
        assert repr(peer.post({**call, "id": id}).json["id"]) == repr(id)
    for id in None, True, 1.5, {}:
        reply = peer.post({**call, "id": id})
        assert (reply.status, reply.error["code"]) == (400, -32600)
    reply = peer.post({"jsonrpc": "2.0", "method": "acme/unknown"})
    assert (reply.status, reply.body) == (202, b"")


def test_bad_calls_over_http(peer):  # noqa: F811
    assert peer.call("nothing").error["code"] == peer.call("add", {"arguments": [1]}).error["code"] == -32602
    for a in 2.5, True:
        reply = peer.call("add", a=a, b=1)
        assert reply.json["result"]["isError"] and ": a:" in reply.text
    assert peer.call("add", {"novel": 1}, a=2.0, b="5").text == "7"


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_an_id_that_is_open_is_refused_and_id_0_can_be_cancelled(runtime):
    with Child(command(runtime)) as child:
        # One write, so that it is all read before a runtime that runs handlers in place can finish one.
        child.send(
            raw.call("nap", 0, seconds=0.2) + raw.cancel(0) + raw.call("nap", 1, seconds=0.2) + raw.call("add", 1)
        )
        assert [(it["id"], "result" in it) for it in child.finish()] == [(1, False), (1, True)]


@pytest.mark.parametrize(("adapter", "backend"), [(on_asyncio, "asyncio"), (on_anyio, "asyncio"), (on_trio, "trio")])
def test_a_question_inside_a_task_group_is_still_the_reply(adapter, backend, version):
    app, steps = App("a"), []

    @app.tool
    async def remove(ctx: Context) -> None:
        async def ask():
            try:
                steps.append(ctx.confirm("Sure?"))
            except Exception:
                steps.append("swallowed")

        async with anyio.create_task_group() as group:
            group.start_soon(ask)
            group.start_soon(anyio.sleep, 0.01)

    async def main():
        async with adapter.connect(
            app, versions=[version], on_elicit=lambda _: steps.append("asked") or True
        ) as client:
            assert not (await client.call_tool("remove")).is_error

    anyio.run(main, backend=backend)
    assert steps == ["asked", True]


@pytest.mark.parametrize("query", ["", "?p=1", "?q=2", "?p=1&q=2", "?q=2&p=1"])
def test_a_query_matches_in_any_subset_and_order(query):
    assert UriTemplate("x://{id}{?p,q}").match(f"x://a{query}") == {"id": "a", **dict(parse_qsl(query[1:]))}
