"""What a newcomer gets wrong in a first host, and what they are told."""

import pytest

from sansio_mcp import App, Context, MissingCapability, Misuse
from sansio_mcp.hosts import AnthropicTools, ChatTools, GeminiTools, ResponsesTools
from sansio_mcp_adapters.threads import connect, connect_all
from sansio_mcp_pytest.adapters import Adapter

RESPONSES = {
    AnthropicTools: {"content": [{"type": "tool_use", "id": "1", "name": "a", "input": {}}]},
    ChatTools: {"choices": [{"message": {"tool_calls": [{"id": "1", "function": {"name": "a"}}]}}]},
    GeminiTools: {"candidates": [{"content": {"parts": [{"functionCall": {"name": "a"}}]}}]},
    ResponsesTools: {"output": [{"type": "function_call", "call_id": "1", "name": "a", "arguments": "{}"}]},
}


@pytest.mark.parametrize("config", [{"a": {"command": "node"}}, {"mcpServers": {"a": {"command": "node"}}}])
def test_a_config_files_contents_are_not_taken_for_servers_that_are_down(config):
    with pytest.raises(Misuse, match="the path of that file"):
        connect_all(config)


@pytest.mark.parametrize("kind", RESPONSES)
@pytest.mark.parametrize(
    "response",
    [{"error": {"message": "Overloaded"}}, [{"type": "text", "text": "Hi."}], {"content": "Hi."}, {"choices": []}],
)
def test_what_is_no_response_of_that_api_is_named(kind, response):
    with pytest.raises(Misuse, match=f"{kind.__name__}.* a whole response"):
        kind([]).calls(response)


@pytest.mark.parametrize("kind", RESPONSES)
def test_another_apis_response_is_not_taken_for_one_with_no_calls(kind):
    assert [call.name for call in kind([]).calls(RESPONSES[kind])] == ["a"]
    for other in RESPONSES.keys() - {kind}:
        with pytest.raises(Misuse, match="a whole response of its own API"):
            kind([]).calls(RESPONSES[other])


def test_a_gemini_response_is_read_as_its_sdk_dumps_it():
    parts = [{"text": "Wait.", "function_call": None}, {"text": None, "function_call": {"name": "a", "args": None}}]
    assert [call.name for call in GeminiTools([]).calls({"candidates": [{"content": {"parts": parts}}]})] == ["a"]
    blocked = [{"candidates": [{"content": None}]}, {"candidates": None}, {"promptFeedback": {"blockReason": "SAFETY"}}]
    assert [GeminiTools([]).calls(response) for response in blocked] == [[], [], []]


def test_a_callbacks_mistake_is_raised_to_the_host_and_not_told_to_the_model(version):
    app = App("files")

    @app.tool
    def where(ctx: Context) -> int:
        return len(ctx.roots())

    with connect_all({"files": app}, versions=[version], on_roots=lambda server: ["/home/ada"]) as servers:
        call = ChatTools(servers.list_tools()).call("files_where", "{}")
        with pytest.raises(Misuse, match="on_roots returns"):
            servers.answer(call)


@pytest.mark.parametrize("arguments", [{"region": [1]}, {"region": "eu", "size": float("inf")}])
def test_what_a_model_writes_and_no_request_can_hold_is_told_to_it(arguments):
    app = App("cloud")
    region = {"type": "string", "x-mcp-header": "Region"}
    app.tool(lambda **_: "ran", name="run", input_schema={"type": "object", "properties": {"region": region}})
    serving = Adapter("sansio_mcp_adapters.threads").serving(app, "http://127.0.0.1:0/mcp")
    with serving as url, connect_all({"cloud": url}) as servers:
        result = servers.answer(AnthropicTools(servers.list_tools()).call("cloud_run", arguments))
    assert result.is_error and "cannot be sent" in result.text


def test_a_callback_that_an_older_server_was_not_told_of_is_raised_to_the_host():
    app = App("files", versions=["2025-11-25"])
    app.tool(lambda: "ran", name="run")
    with connect_all({"files": app}) as servers:
        call = ChatTools(servers.list_tools()).call("files_run", "{}")
        with pytest.raises(MissingCapability, match="capabilities="):
            servers.answer(call, on_elicit=lambda server, form: True)


def test_a_client_is_not_taken_for_a_server_that_is_down():
    with pytest.raises(Misuse, match="'files' is a client"):
        connect_all({"files": connect(App("files"))})
