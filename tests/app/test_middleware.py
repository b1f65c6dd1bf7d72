import contextvars
import math

import pytest

from sansio_mcp import App, Cache, Context, Misuse, RpcError, ToolError
from sansio_mcp.app.peeking import drops_what_is_sent
from sansio_mcp.extensions import LATER, Asking
from sansio_mcp.testing import Pair
from tests import raw
from tests.schemas import NEWEST


@pytest.fixture
def app():
    app = App("test", cache=Cache(60, public=True))
    for name in ("public", "admin"):
        app.tool(lambda: "ran", name=name)
        app.prompt(lambda: "text", name=name)
        app.resource(f"x://{name}", lambda: "text", name=name)
    return app


def test_middleware_surrounds_every_request_in_order(app, version):
    seen = []

    def layer(name):
        def middleware(ctx):
            seen.append(f"{name} {ctx.method}")
            result = yield
            seen.append(f"/{name}")
            result["by"] = name

        return middleware

    app.middleware(layer("outer")), app.middleware(layer("inner"))
    reply = Pair(app, version=version).call("public")
    opening = "server/discover" if version == NEWEST else "initialize"
    assert seen[:4] == [f"outer {opening}", f"inner {opening}", "/inner", "/outer"]
    assert (seen[4], reply.text, reply.result["by"]) == ("outer tools/call", "ran", "outer")


def test_what_is_hidden_from_a_principal_does_not_exist_for_them(app):
    @app.middleware
    def only_admins(ctx):
        if ctx.principal != "root":
            ctx.hide(lambda listing: listing.name == "admin")

    root, guest = Pair(app, principal="root"), Pair(app, principal="guest")
    for field in ("tools", "prompts", "resources"):
        lists = [pair.request(f"{field}/list").result for pair in (root, guest, root)]
        assert [(len(it[field]), it["cacheScope"]) for it in lists] == [(2, "public"), (1, "private"), (2, "public")]
    assert root.call("admin").text == "ran"
    assert guest.call("admin").error.message == guest.call("other").error.message.replace("other", "admin")
    assert guest.request("prompts/get", {"name": "admin"}).error.code == -32602
    assert guest.request("resources/read", {"uri": "x://admin"}).error.code == -32602
    agreed = guest.listen(resourceSubscriptions=["x://admin", "x://public"]).chunks[0].params["notifications"]
    assert agreed == {"resourceSubscriptions": ["x://public"]}


def test_a_list_that_middleware_rewrote_is_never_public(app):
    @app.middleware
    def filter_by_hand(ctx):
        result = yield
        if ctx.method == "tools/list":
            result["tools"].pop()

    assert Pair(app).request("tools/list").result["cacheScope"] == "private"


def test_middleware_can_refuse_answer_or_recover(app, version):
    @app.middleware
    def gate(ctx):
        if ctx.target == "admin":
            raise ToolError("Not now.")
        if ctx.target == "cached":
            return {"content": [{"type": "text", "text": "from the cache"}]}
        try:
            yield
        except RpcError:
            if ctx.target == "missing":
                return {"content": []}

    pair = Pair(app, version=version)
    assert [pair.call(name).text for name in ("admin", "cached", "missing")] == ["Not now.", "from the cache", ""]
    assert pair.call("other").error.code == -32602


def test_middleware_can_ask_before_any_tool(app, version):
    @app.middleware
    def careful(ctx):
        if ctx.target == "admin" and not ctx.confirm("Run admin?"):
            raise ToolError("Declined.")

    pair = Pair(app, version=version)
    assert (pair.call("admin").answer(True).text, pair.call("admin").answer(False).text) == ("ran", "Declined.")


@pytest.mark.parametrize("name", ["plain", "awaiting"])
def test_middleware_hands_values_to_handlers(app, name):
    user = contextvars.ContextVar("user")

    async def look_up(principal):
        return principal.title()

    @app.middleware
    def identify(ctx):
        user.set((yield ctx.run(look_up, ctx.principal)))
        ctx.locals["plan"] = yield ctx.run(str.upper, "free")

    @app.tool
    def plain(ctx: Context) -> str:
        return f"{user.get()} {ctx.locals['plan']}"

    @app.tool
    async def awaiting(ctx: Context) -> str:
        return plain(ctx)

    assert Pair(app, principal="ada").call(name).text == "Ada FREE"
    assert user.get(None) is None


def test_a_crash_in_middleware_is_masked(app, caplog):
    app.middleware(lambda ctx: {}["s3cret"] if ctx.method == "tools/list" else None)
    pair = Pair(app)
    assert pair.request("tools/list").error.code == -32603
    assert "s3cret" in caplog.text
    assert "s3cret" not in pair.transcript


def test_async_middleware_is_refused_with_the_fix(app):
    async def middleware(ctx): ...

    with pytest.raises(Misuse, match=r"ctx\.run"):
        app.middleware(middleware)


def test_an_earlier_round_cannot_finish_a_request_that_was_left_open(app, version):
    rounds = []
    app.intercept("tools/call", lambda ctx: rounds.append(ctx) or LATER)
    pair = Pair(app, version=version)
    call = pair.call("later")
    rounds[0].finish(Asking({"where": {"method": "roots/list"}}, None))
    pair.settle()
    call.answer([])
    for ctx, text in zip(rounds, ["stale", "fresh"], strict=True):
        ctx.finish({"content": [{"type": "text", "text": text}]})
    pair.settle()
    assert call.text == "fresh"


@pytest.mark.parametrize(
    "outcome", [Asking({"k": {**raw.CONFIRM, "about": math.inf}}, None), RpcError(1, "No.", data=math.inf)]
)
def test_a_late_outcome_that_cannot_be_sent_becomes_an_error(outcome):
    app = App("a")
    app.tool(lambda: "", name="f")
    app.intercept("tools/call", lambda ctx: ctx.finish(outcome) or LATER)
    assert "cannot be sent" in Pair(app).call("f").error.message


def test_only_middleware_that_cannot_see_the_result_is_spared_it(app, version):
    seen = []

    def helper():
        return (yield)

    def ignores(ctx):
        yield ctx.run(int)
        yield

    def reads_late(ctx):
        yield ctx.run(int)
        seen.append((yield).get("content"))

    def delegates(ctx):
        seen.append((yield from helper()).get("content"))

    def replaces(ctx):
        yield
        return {"content": []}

    app.tool(lambda: "ran", name="layered", middleware=[ignores, reads_late, ignores, delegates, ignores])
    app.tool(lambda: "ran", name="replaced", middleware=[ignores, replaces])
    pair = Pair(app, version=version)
    assert pair.call("layered").result == pair.call("public").result
    assert seen == [[{"type": "text", "text": "ran"}]] * 2
    assert pair.call("replaced").result["content"] == []


def test_a_yield_that_is_a_statement_is_recognised_on_this_python():
    def steps():
        yield
        return (yield)

    generator = steps()
    assert [drops_what_is_sent(generator) for _ in generator] == [True, False]


def test_middleware_that_fails_after_its_request_has_been_finished_sends_nothing_more(app, version):
    def finish_and_fail(ctx):
        ctx.finish({"content": []})
        ctx.connection.run_posted()
        yield ctx.run(int)
        raise ToolError("Too late.")

    app.intercept("tools/call", finish_and_fail)
    assert Pair(app, version=version).call("public").result["content"] == []
