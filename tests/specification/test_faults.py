"""Rows of faults.tsv, on the adapters that their other tests leave out."""

import json
import threading

import anyio
import pytest
from websockets.sync.client import connect as dial

from sansio_mcp import App, Context
from sansio_mcp_adapters import threads
from sansio_mcp_adapters.oauth import ClientCredentials, OAuth, OAuthError
from tests import raw
from tests.adapters.child import AWAITING, RUNTIMES, Child, command
from tests.adapters.hosted import served
from tests.client.conftest import adapter  # noqa: F401
from tests.client.mocks import Http


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_an_id_that_is_open_is_refused_and_id_0_can_be_cancelled(runtime):
    with Child(command(runtime)) as child:
        # One write, so that it is all read before a runtime that runs handlers in place can finish one.
        child.send(
            raw.call("nap", 0, seconds=0.2) + raw.cancel(0) + raw.call("nap", 1, seconds=0.2) + raw.call("add", 1)
        )
        assert [(it["id"], "result" in it) for it in child.finish()] == [(1, False), (1, True)]


@pytest.mark.parametrize("runtime", ["asyncio", "asgi"])
def test_an_id_that_is_open_on_a_websocket_is_refused(runtime):
    app, gate = App("a"), threading.Event()
    app.tool(lambda: gate.wait(20), name="wait")
    with served(runtime, app) as url, dial(url, proxy=None) as peer:
        peer.send(raw.call("wait").decode())
        peer.send(raw.call("wait").decode())
        assert json.loads(peer.recv(20))["error"]["code"] == -32600
        gate.set()
        assert json.loads(peer.recv(20))["result"]["structuredContent"] is True


@pytest.mark.parametrize("runtime", [*AWAITING, "asgi"])
def test_a_question_inside_a_task_group_is_still_the_reply(runtime):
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

    def agree(_):
        steps.append("asked")
        return True

    with served(runtime, app) as url:
        for target in url, url.replace("ws", "http", 1):
            for version in "2025-11-25", "2026-07-28":
                with threads.connect(target, versions=[version], on_elicit=agree) as client:
                    assert not client.call_tool("remove").is_error
    assert steps == ["asked", True] * 4


def test_a_client_sends_its_secret_to_nobody_whose_metadata_names_another_issuer(adapter):  # noqa: F811
    def metadata(it):
        if "protected-resource" in it.path:
            return it.reply(200, {"resource": server.url, "authorization_servers": [issuer]})
        it.reply(200, {"issuer": f"{issuer}/other", "token_endpoint": f"{issuer}/token"})

    with Http({"GET": metadata, "*": lambda it: it.reply(401, None, {"www-authenticate": "Bearer"})}) as server:
        issuer = server.url.removesuffix("/mcp")
        auth = OAuth(ClientCredentials(), client_id="app", client_secret="s3cret", issuer=issuer)
        with pytest.raises(OAuthError) as refused:
            adapter.connect(server.url, auth=auth).open()
    assert refused.value.code == "issuer_mismatch"
    assert "/token" not in [path for _, path, _ in server.seen]
