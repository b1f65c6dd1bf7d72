from typing import Literal

import pytest

from sansio_mcp import App, Misuse, types
from sansio_mcp.testing import Pair
from tests.schemas import NEWEST

NOTE = "notes://{folder}/{name}{?limit}"


@pytest.fixture
def pair(version):
    app = App("test")
    app.resource("x://bytes", lambda: b"\xff\xfe")
    app.resource("x://data", lambda: {"a": 1})

    @app.resource(NOTE, mime_type="text/markdown")
    def note(folder: str, name: str, limit: int = 100) -> str | None:
        return None if name == "gone" else f"{folder} {name} {limit + 1}"

    @app.prompt
    def review(code: str, tone: Literal["kind", "blunt"] = "kind"):
        """Review code.

        Args:
            code: What to look at.
        """
        return [code, types.PromptMessage("assistant", types.TextContent(tone)), {"role": "user", "content": "Go."}]

    @app.completion(NOTE, "name")
    def names(value: str, arguments: dict[str, str]):
        return [f"{arguments['folder']}-{value}{n}" for n in range(150)]

    return Pair(app, version=version)


def read(pair, uri):
    return pair.request("resources/read", {"uri": uri})


def complete(pair, ref, name, value, **context):
    params = {"ref": ref, "argument": {"name": name, "value": value}, "context": {"arguments": context}}
    return pair.request("completion/complete", params)


def test_values_become_contents(pair):
    assert read(pair, "x://bytes").result["contents"][0]["blob"] == "//4="
    assert read(pair, "x://data").result["contents"] == [
        {"uri": "x://data", "text": '{"a":1}', "mimeType": "application/json"}
    ]
    assert read(pair, "notes://a/b%20c?limit=4").result["contents"][0]["text"] == "a b c 5"


@pytest.mark.parametrize("uri", ["x://nothing", "notes://a/gone"])
def test_a_missing_resource_has_its_eras_code(pair, version, uri):
    error = read(pair, uri).error
    assert (error.code, error.data) == (-32602 if version == NEWEST else -32002, {"uri": uri})


def test_templates_are_listed_apart_and_can_be_removed(pair):
    assert [it["uri"] for it in pair.request("resources/list").result["resources"]] == ["x://bytes", "x://data"]
    assert [it["uriTemplate"] for it in pair.request("resources/templates/list").result["resourceTemplates"]] == [NOTE]
    pair.app.remove_resource(NOTE)
    assert read(pair, "notes://a/b").error is not None
    assert pair.request("resources/templates/list").result["resourceTemplates"] == []


def test_a_change_reaches_those_who_subscribed(pair):
    listen = pair.listen(resourceSubscriptions=["notes://a/b"])
    pair.app.resource_changed("notes://a/b")
    pair.app.resource_changed("notes://a/c")
    pair.settle()
    assert [chunk.params["uri"] for chunk in listen.chunks[1:]] == ["notes://a/b"]


def test_a_prompt_is_listed_and_rendered(pair):
    [listed] = pair.request("prompts/list").result["prompts"]
    assert listed["arguments"][0] == {"name": "code", "description": "What to look at.", "required": True}
    messages = pair.request("prompts/get", {"name": "review", "arguments": {"code": "x = 1"}}).result["messages"]
    assert [(it["role"], it["content"]["text"]) for it in messages] == [
        ("user", "x = 1"),
        ("assistant", "kind"),
        ("user", "Go."),
    ]


def test_completions_are_capped_and_choices_need_no_function(pair):
    found = complete(pair, {"type": "ref/resource", "uri": NOTE}, "name", "v", folder="f").result["completion"]
    assert (found["values"][0], len(found["values"]), found["total"], found["hasMore"]) == ("f-v0", 100, 150, True)
    assert complete(pair, {"type": "ref/prompt", "name": "review"}, "tone", "B").result["completion"]["values"] == [
        "blunt"
    ]
    assert complete(pair, {"type": "ref/prompt", "name": "other"}, "tone", "").error.code == -32602


@pytest.mark.parametrize(
    ("uri", "function", "cause"),
    [
        ("x://{a}", lambda: "", "'a'"),
        ("x://a", lambda b: "", "'b'"),
        ("x://a{?b}", lambda b: "", "default"),
        ("a", str, ""),
    ],
)
def test_a_resource_and_its_function_must_agree(uri, function, cause):
    with pytest.raises(Misuse, match=f"resource .*{cause}"):
        App("test").resource(uri, function)
