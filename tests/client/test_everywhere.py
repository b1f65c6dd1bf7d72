"""What holds for every adapter, on every transport, in both eras."""

import json
import uuid
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path

import pytest

from sansio_mcp import ConnectionClosed, RequestTimeout, RpcError
from sansio_mcp.client import InputNeeded
from tests.client.harness import wait_until
from tests.schemas import NEWEST, Conversation


def text(result):
    return result.content[0].text


def test_every_request_has_a_typed_result_and_fits_the_schema(connect, version):
    seen = []
    client = connect(trace=lambda direction, message: seen.append((direction, json.loads(message))))
    assert (client.server.version, client.server.info["name"]) == (version, "kitchen")
    result = client.call_tool("add", {"a": 1, "b": 2})
    assert (text(result), result.is_error) == ("3", False)
    assert result.structured_content == (3 if version == NEWEST else {"result": 3})
    refused = client.call_tool("refuse")
    assert (text(refused), refused.is_error, refused.structured_content) == ("Not today.", True, None)
    with pytest.raises(RpcError) as raised:
        client.call_tool("missing")
    assert raised.value.code == -32602
    assert "add" in [tool.name for tool in client.list_tools()]
    assert [it.uri for it in client.list_resources()] == ["menu://today"]
    assert [it.name for it in client.list_resource_templates()] == ["dish"]
    assert client.read_resource("menu://dishes/soup").contents[0].blob == b"\xffsoup"
    assert [it.name for it in client.list_prompts()] == ["review"]
    assert client.get_prompt("review", {"tone": "kind", "stars": 5}).messages[0].content.text == "Be kind: 5"
    assert client.complete("review", "tone", "b").values == ["blunt"]
    assert client.request("kitchen/double", {"n": 4})["n"] == 8
    assert json.loads(bytes(client.send("kitchen/double", {"n": 5}).raw))["n"] == 10
    client.ping()
    conversation = Conversation()
    for direction, message in seen:
        conversation.saw("client" if direction == "sent" else "server", message)
    assert sum(direction == "sent" for direction, _ in seen) > 12


def test_concurrent_and_large_calls_each_get_their_own_reply(connect):
    client = connect()
    texts = [f"{n}\u2028é" * (100_000 if n % 20 == 0 else 1) for n in range(40)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda it: text(client.call_tool("echo", {"text": it})), texts)) == texts


def test_callbacks_answer_questions_and_hear_everything_before_the_result(connect):
    heard = []
    client = connect(
        on_elicit=lambda form: {"dish": "soup"},
        on_sample=lambda request: f"re: {request.messages[0].content.text}",
        on_roots=lambda: [Path("/srv/a b")],
        on_log=lambda line: heard.append(line.data),
    )
    assert text(client.call_tool("order")) == "2 soup, re: Say something., file:///srv/a%20b"
    client.call_tool("count", {"to": 3}, on_progress=lambda it: heard.append(it.progress))
    assert heard == [1, 2, 3, "counted"]


def test_callbacks_may_call_the_client_and_may_raise(connect, adapter):
    def ask(form):
        if "bad" in form.message:
            raise ZeroDivisionError
        return text(client.call_tool("echo", {"text": "yes"})) == "yes"

    async def ask_async(form):
        if "bad" in form.message:
            raise ZeroDivisionError
        return text(await client.inner.call_tool("echo", {"text": "yes"})) == "yes"

    client = connect(on_elicit=ask_async if adapter.is_async else ask)
    with pytest.raises(ZeroDivisionError):
        client.call_tool("remove", {"path": "bad"})
    assert text(client.call_tool("remove", {"path": "good"})) == "removed"
    assert text(client.call_tool("count", {"to": 2}, on_progress=lambda _: 1 / 0)) == "done"


def test_questions_can_be_answered_by_hand_in_a_later_call(connect):
    client = connect(capabilities={"elicitation": {"form": {}}})
    with pytest.raises(InputNeeded) as raised:
        client.call_tool("remove", {"path": "draft"})
    ((key, question),) = raised.value.questions.items()
    assert question["params"]["message"] == "Remove draft?"
    later = {"state": raised.value.state, "answers": {key: {"action": "accept", "content": {}}}}
    assert text(client.call_tool("remove", {"path": "draft"}, **later)) == "removed"


def test_the_server_is_told_of_a_timeout_a_cancellation_and_a_close(connect, adapter):
    client, keys = connect(), [uuid.uuid4().hex for _ in range(3)]

    # A blocking httpx request cannot be interrupted before its reply begins.
    hang = {"streaming": connect.transport == "httpx" and not adapter.is_async}

    def reaches(key, *states):
        return wait_until(lambda: text(client.call_tool("state", {"key": key})) in states)

    future = adapter.start(client, "hang", {"key": keys[0], **hang})
    reaches(keys[0], "running")
    assert future.cancel()
    reaches(keys[0], "cancelled")
    with pytest.raises(CancelledError):
        future.result()

    with pytest.raises(RequestTimeout):
        client.call_tool("hang", {"key": keys[1], **hang}, timeout=0.05)
    reaches(keys[1], "cancelled", "unknown")

    future = adapter.start(client, "hang", {"key": keys[2], **hang})
    reaches(keys[2], "running")
    client.close()
    with pytest.raises(ConnectionClosed):
        future.result()
    with pytest.raises(ConnectionClosed):
        client.list_tools()


def test_a_change_reaches_iterators_and_callbacks_and_empties_the_cache(connect, version):
    client, heard = connect(), []

    def menu(**options):
        return client.read_resource("menu://today", **options).contents[0].text

    with client.listen(uris=["menu://today"]) as changes:
        client.listen(uris=["menu://today"], on_change=heard.append)
        first = menu()
        assert (menu() == first) is (version == NEWEST)
        client.call_tool("touch", {"uri": "menu://today"})
        assert next(changes).params["uri"] == wait_until(lambda: heard)[0].params["uri"] == "menu://today"
        assert first != (second := menu())
        assert second != menu(fresh=True)
    assert list(changes) == []
