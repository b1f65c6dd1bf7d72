"""What a Pair does for an app: tasks, callers, cancellation, exceptions and async tests."""

import asyncio
import contextlib

import pytest

from sansio_mcp import App, Context, Misuse, ToolError
from sansio_mcp.auth import Identity
from sansio_mcp.extensions.tasks import Tasks
from sansio_mcp.testing import CANCEL, Pair
from sansio_mcp_adapters import threads
from sansio_mcp_adapters.asgi import asgi


def make_app(**options):
    app = App("shop", **options)
    Tasks(app)
    app.ran = []

    @app.tool(task="required")
    def index(ctx: Context) -> str:
        app.ran.append("index")
        return f"indexed for {ctx.principal}"

    @app.tool(task="required")
    def deploy(ctx: Context) -> str:
        return "deployed" if ctx.confirm("Sure?") and ctx.confirm("Really?") else "kept"

    @app.tool
    def sure(ctx: Context) -> bool:
        return ctx.confirm("Sure?")

    @app.tool(task="optional")
    def divide(by: int) -> float:
        if by < 0:
            raise ToolError("Not below zero.")
        return 1 / by

    @app.tool
    def count(ctx: Context) -> int:
        for step in range(5):
            if ctx.cancelled:
                break
            app.ran.append(step)
            ctx.progress(step)
        return 5

    @app.tool
    async def nap(seconds: float) -> str:
        app.ran.append("began")
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            app.ran.append("cancelled")
            raise
        return "awake"

    @app.tool(scopes=["admin"])
    def who(ctx: Context) -> str:
        return f"{ctx.principal} {ctx.identity.claims['team']} {ctx.request}"

    return app


@pytest.fixture
def app():
    return make_app()


@pytest.mark.parametrize("store", [None, "redis://127.0.0.1:9"])
def test_a_task_runs_with_no_set_up_for_each_caller(store, version):
    app = make_app(store=store, secret="s" * 32)
    with Pair(app, version=version, principal="ada") as ada, Pair(app, version=version, principal="bob") as bob:
        assert (ada.call("index").text, bob.call("index").text) == ("indexed for ada", "indexed for bob")
        assert ada.call("deploy").answer(True).answer(True).text == "deployed"
        assert bob.call("deploy").answer(False).text == "kept"
    assert app.shared.store == store


def test_each_of_two_tasks_shows_its_own_question(app, version):
    pair = Pair(app, version=version)
    first, second = pair.call("deploy"), pair.call("deploy")
    assert len(first.questions) == len(second.questions) == 1
    assert second.answer(False).text == "kept"
    assert first.questions and not first.cancel().questions


def test_a_held_task_lasts_and_can_be_cancelled(app, version):
    pair = Pair(app, version=version)
    pair.hold()
    kept, dropped = pair.call("index"), pair.call("index")
    pair.advance(600)
    assert kept.task and not kept.ended
    dropped.cancel()
    pair.release()
    assert (kept.text, dropped.result, app.ran) == ("indexed for None", None, ["index"])


def test_the_typed_client_waits_for_a_task_and_sees_it_expire(app, version):
    pair = Pair(app, version=version)
    with pair.connect(on_elicit=lambda _: True) as client:
        assert client.call_tool("deploy").content[0].text == "deployed"
        task = client.start_task("divide", {"by": 2})
        assert client.wait_task(task).content[0].text == "0.5"


@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("mounted", [True, False])
def test_an_app_that_a_pair_has_used_can_be_served_for_real_and_paired_again(app, closed, mounted):
    app.remove_tool("nap")
    if mounted:
        asgi(app)
    pair = Pair(app)
    assert pair.call("index").text
    pair.advance(1000)
    if closed:
        pair.close()
    with threads.connect(app, timeout=20) as client:
        assert not client.call_tool("index").is_error
    with Pair(app).connect() as client:
        assert not client.call_tool("index").is_error


def test_identity_and_request_reach_the_handler_and_scopes_are_checked(app, version):
    pair = Pair(app, version=version, identity=Identity("ada", frozenset({"admin"}), {"team": "ops"}), request="mine")
    assert pair.call("who").text == "ada ops mine"
    with pair.connect() as client:
        assert client.call_tool("who").content[0].text == "ada ops mine"
    assert Pair(app, version=version, identity=Identity("bob", frozenset())).call("who").result is None


def test_a_handlers_own_exception_is_raised_when_asked(app, version):
    pair = Pair(app, version=version, raise_errors=True)
    with pytest.raises(ZeroDivisionError) as raised:
        pair.call("divide", by=0)
    assert raised.traceback[-1].name == "divide"
    assert pair.call("divide", by=-1).text == "Not below zero."
    with pair.connect() as client:
        with pytest.raises(ZeroDivisionError):
            client.call_tool("divide", {"by": 0})
        with pytest.raises(ZeroDivisionError):
            client.wait_task(client.start_task("divide", {"by": 0}))
    quiet = Pair(app, version=version)
    assert quiet.call("divide", by=0).is_error and [type(it) for it in quiet.failures] == [ZeroDivisionError]


@pytest.mark.parametrize("tool", ["sure", "deploy"])
def test_a_cancelled_call_shows_no_question_and_takes_no_answer(app, version, tool):
    pair = Pair(app, version=version)
    call = pair.call(tool)
    assert call.questions and not call.cancel().questions
    pair.script(CANCEL, True)
    assert not pair.call(tool).questions
    assert pair.call("sure").text == "true"


def test_a_plain_handler_is_cancelled_midway(app, version):
    pair = Pair(app, version=version)
    pair.hold()
    call = pair.call("count")
    pair.meanwhile(call.cancel)
    pair.release()
    assert (app.ran, call.result, len(call.chunks)) == ([0], None, 1)


def test_in_an_async_test_handlers_overlap_and_one_that_has_begun_is_cancelled(app, version):
    async def main():
        async with Pair(app, version=version, loop=asyncio.get_running_loop()) as pair:
            slow = pair.call("nap", seconds=3600)
            assert (await pair.call("nap", seconds=0.001)).text == "awake"
            await slow.cancel()
            assert app.ran == ["began", "began", "cancelled"]
            assert (await pair.call("index")).text == "indexed for None"

    asyncio.run(main())


def test_an_async_lifespan_is_entered_and_left_in_the_tests_own_task():
    tasks = []

    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with asyncio.TaskGroup():
            await asyncio.sleep(0.001)
            tasks.append(asyncio.current_task())
            yield
            tasks.append(asyncio.current_task())

    async def main():
        pair = Pair(make_app(lifespan=lifespan), loop=asyncio.get_running_loop())
        with pytest.raises(Misuse, match="async with"):
            pair.call("count")
        async with pair:
            assert pair.call("index").text
        assert tasks == [asyncio.current_task()] * 2

    asyncio.run(main())


@pytest.mark.parametrize("options", [{}, {"task": "required"}], ids=["call", "task"])
def test_time_can_run_out_in_the_midst_of_a_handler(app, version, options):
    @app.tool(timeout=5, **options)
    def slow(ctx: Context) -> str:
        app.ran.append(ctx.cancelled)
        ctx.progress(1)
        app.ran.append(ctx.cancelled)
        return "done"

    with Pair(app, version=version) as pair:
        pair.meanwhile(lambda: pair.advance(6))
        assert "after its timeout of 5 s" in pair.call("slow").text
    assert app.ran == [False, True]


def test_meanwhile_is_not_set_off_by_a_notice_that_no_handler_sent(app, version):
    with Pair(app, version=version) as pair:
        pair.call("index")
        pair.listen(toolsListChanged=True)
        app.ran.clear()
        pair.meanwhile(lambda: app.ran.append("meanwhile"))
        app.remove_tool("nap")
        pair.call("count")
    assert app.ran[:3] == [0, "meanwhile", 1]
