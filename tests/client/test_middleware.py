from contextvars import ContextVar

import pytest

from sansio_mcp import App, Context, Misuse
from sansio_mcp_adapters.threads import connect

caller = ContextVar("caller")


def test_middleware_nests_in_order_sees_the_callers_variables_and_adds_to_meta(version):
    app, seen = App("test"), []

    @app.tool
    def path(ctx: Context) -> str:
        return ctx.meta["path"]

    def layer(name):
        def around(request, rest):
            request.meta["path"] = request.meta.get("path", "") + name
            response = yield from rest
            seen.append((name, request.method, caller.get()))
            return response

        return around

    client = connect(app, versions=[version], middleware=[layer("a")])
    client.middleware(layer("b"))
    with client:
        caller.set("me")
        assert client.call_tool("path").content[0].text == "ab"
        with pytest.raises(Misuse, match="before opening"):
            client.middleware(layer("c"))
    assert seen == [(name, method, "me") for method in ("tools/list", "tools/call") for name in "ba"]
