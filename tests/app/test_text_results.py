"""Plain text is encoded in one step. It must come out as the same text in its wire type does."""

import pytest

from sansio_mcp import App, Cache, Context, types
from sansio_mcp.testing import Pair

TEXTS = ["", "plain", 'a "quote", a \\ and a\nline', "模型\u2028", "half \ud83d", "null %b"]


@pytest.mark.parametrize("text", TEXTS, ids=ascii)
@pytest.mark.parametrize("cache", [Cache(), Cache(60, public=True)])
@pytest.mark.parametrize("asks", [False, True])
def test_a_resource(version, text, cache, asks):
    def result_of(value):
        app = App("test")

        @app.resource("x://a", mime_type='text/x; a="b"', cache=cache)
        def resource(ctx: Context):
            if asks:
                ctx.roots()
            return value

        pair = Pair(app, version=version)
        pair.script({"roots": []})
        return pair.request("resources/read", {"uri": "x://a"}).result

    result = result_of(text)
    assert result == result_of(types.ResourceContents("x://a", text, mime_type='text/x; a="b"'))
    assert result.get("ttlMs", 0) == (cache.ttl * 1000 if version >= "2026" and not asks else 0)


@pytest.mark.parametrize("text", TEXTS, ids=ascii)
@pytest.mark.parametrize("description", [None, 'A "prompt".'])
def test_a_prompt(version, text, description):
    def result_of(value):
        app = App("test")
        app.prompt(lambda: value, name="p", description=description)
        return Pair(app, version=version).request("prompts/get", {"name": "p"}).result

    assert result_of(text)["messages"]
    assert result_of(text) == result_of([types.PromptMessage("user", types.TextContent(text))])


@pytest.mark.parametrize("text", TEXTS, ids=ascii)
def test_a_tools_one_block(version, text):
    def result_of(value):
        app = App("test")
        app.tool(lambda: value, name="t")
        return Pair(app, version=version).call("t").result

    block = types.TextContent(text)
    assert result_of(block) == result_of([block]) == result_of(types.CallToolResult([block]))
    noted = types.TextContent(text, annotations=types.Annotations(priority=1))
    assert result_of([noted])["content"][0]["annotations"] == {"priority": 1}
    assert result_of([types.TextContent(5)])["isError"]
