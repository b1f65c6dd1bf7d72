import pytest

from sansio_mcp import App, Context, Misuse
from sansio_mcp.extensions.apps import Apps
from sansio_mcp.testing import Pair

HTML = "text/html;profile=mcp-app"


def test_a_tool_links_to_a_view_that_carries_its_policy(version):
    app = App("test")
    apps = Apps(app)

    @apps.view("ui://chart", csp={"connectDomains": ["https://api.example"]}, permissions=["camera"])
    async def chart(ctx: Context) -> str:
        return f"<!doctype html>{ctx.principal}"

    @app.tool(ui="ui://chart", ui_visibility=["app"], meta={"own": 1})
    def plot(ctx: Context) -> str:
        return str(apps.shown(ctx))

    host = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": [HTML]}}}
    pair = Pair(app, version=version, capabilities=host, principal="ada")
    (tool,) = pair.request("tools/list").result["tools"]
    assert tool["_meta"] == {"own": 1, "ui": {"resourceUri": "ui://chart", "visibility": ["app"]}}
    meta = {"ui": {"csp": {"connectDomains": ["https://api.example"]}, "permissions": {"camera": {}}}}
    page = {"uri": "ui://chart", "mimeType": HTML, "text": "<!doctype html>ada", "_meta": meta}
    assert pair.request("resources/read", {"uri": "ui://chart"}).result["contents"] == [page]
    assert (pair.call("plot").text, Pair(app, version=version).call("plot").text) == ("True", "False")


def test_a_link_to_nothing_and_a_malformed_view_are_refused():
    app = App("test")
    apps = Apps(app)
    with pytest.raises(Misuse, match="no view 'ui://missing'"):
        app.tool(lambda: "", name="x", ui="ui://missing")
    with pytest.raises(Misuse, match="ui://"):
        apps.view("https://example.com")
    with pytest.raises(Misuse, match="list of origins"):
        apps.view("ui://x", csp={"connectDomains": "https://api.example"})
