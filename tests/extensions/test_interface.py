import ast

import pytest

from sansio_mcp import App, Context, Misuse
from sansio_mcp.extensions import LATER, Suspended
from sansio_mcp.testing import Pair
from tests.needs import ROOT


def test_the_official_extensions_import_only_what_is_public():
    folder = ROOT / "sansio_mcp" / "extensions"
    for path in [folder / "apps.py", *folder.glob("tasks/*.py"), *folder.glob("skills/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert node.level <= (path.parent != folder), path
                if (node.module or "").startswith("sansio_mcp"):
                    assert node.module in ("sansio_mcp", "sansio_mcp.extensions", "sansio_mcp.client"), path


def test_a_request_left_for_later_is_ended_once(version):
    app, waiting = App("test"), []
    app.intercept("mine/wait", lambda ctx: waiting.append(ctx) or LATER)
    pair = Pair(app, version=version)
    kept, dropped = pair.request("mine/wait"), pair.request("mine/wait")
    dropped.cancel()
    assert ([ctx.open for ctx in waiting], kept.result) == ([True, False], None)
    for number, ctx in enumerate(waiting * 2):
        ctx.finish({"number": number})
    pair.settle()
    assert (kept.result["number"], dropped.result) == (0, None)


def test_a_suspension_cannot_be_swallowed_by_the_handler():
    app = App("test")

    def take_up(ctx):
        try:
            yield
        except Suspended:
            return {"content": [{"type": "text", "text": "suspended"}]}

    def stubborn(ctx: Context) -> str:
        try:
            ctx.suspend()
        except BaseException:
            return "swallowed"

    app.tool(stubborn, middleware=[take_up]), app.tool(stubborn, name="alone")
    assert (Pair(app).call("stubborn").text, Pair(app).call("alone").error.code) == ("suspended", -32603)


def test_an_extensions_notice_goes_to_those_who_listen_for_its_subject():
    app = App("test")
    app.declare({"extensions": {"com.example/jobs": {}}})
    app.notice("notifications/jobs", filter="jobIds", subject="jobId", extension="com.example/jobs")
    pair = Pair(app)
    listen = pair.listen(jobIds=["a"])
    app.notify("notifications/jobs", {"jobId": "b"}), app.notify("notifications/jobs", {"jobId": "a"})
    pair.settle()
    assert [chunk.params["jobId"] for chunk in listen.chunks[1:]] == ["a"]


def test_an_option_has_one_owner():
    app = App("test")
    app.tool_option("mine", dict.clear)
    with pytest.raises(Misuse, match="each extension once"):
        app.tool_option("mine", print)
