"""A host on several servers, each of them a Pair."""

import asyncio

import pytest

from sansio_mcp import App, Context, Misuse, RequestTimeout
from sansio_mcp.hosts import AnthropicTools
from sansio_mcp.testing import Pair, Recording, ScriptedServer, connect_all, connect_all_async
from sansio_mcp_adapters import threads


@pytest.fixture
def app():
    app = App("shop")

    @app.tool
    def pay(who: str, ctx: Context) -> str:
        return "paid" if ctx.confirm(who) else "kept"

    @app.tool
    def fail() -> str:
        raise KeyError("inside")

    @app.tool
    async def nap(seconds: float) -> str:
        await asyncio.sleep(seconds)
        return "awake"

    return app


def scripted(**options):
    tools = {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]}
    done = {"content": [{"type": "text", "text": "done"}]}
    return Pair(ScriptedServer({"tools/list": tools, "tools/call": done}), **options)


def test_each_call_reaches_its_server_and_a_question_names_it(app, version):
    pairs = {"a": scripted(), "b": Pair(app, version=version), "c": Pair(app)}
    with connect_all(pairs, on_elicit=lambda server, form: server == "b") as servers:
        assert [it.name for it in servers.list_tools()][:2] == ["a_work", "b_pay"]
        assert [servers.call_tool(name, {"who": "x"}).text for name in ("b_pay", "c_pay")] == ["paid", "kept"]
        assert servers.client("b").server.version == version
        assert servers.client("a").call_tool("work").text == "done"


def test_a_slow_server_is_left_out_and_joins_later(app):
    quick, slow, changed = Pair(app), scripted(), []
    quick.advance(5)
    slow.stall("tools/list", 25)
    with connect_all({"quick": quick, "slow": slow}, on_change=changed.append) as servers:
        assert isinstance(servers.failures["slow"], RequestTimeout)
        assert quick.now == slow.now == 15
        slow.advance(15)
        assert (changed, servers.failures, quick.now) == (["slow"], {}, 30)
        assert servers.call_tool("slow_work").text == "done"


def test_the_model_is_told_of_a_server_that_hangs_up(app):
    flaky = scripted()
    flaky.hang_up("tools/call")
    with connect_all({"shop": Pair(app), "flaky": flaky}) as servers:
        call = AnthropicTools(servers.list_tools()).call("flaky_work", {})
        assert "outcome is unknown" in servers.answer(call).text
        assert servers.answer(call).text == "done"


@pytest.mark.parametrize(("fault", "code"), [("drop", "timeout"), ("garble", "invalid_message")])
def test_the_model_is_told_that_a_call_whose_reply_was_lost_may_have_run(fault, code, version, caplog):
    flaky = scripted(version=version)
    getattr(flaky, fault)("tools/call")
    with connect_all({"flaky": flaky}) as servers:
        result = servers.answer(AnthropicTools(servers.list_tools()).call("flaky_work", {}))
    assert (result.is_error, result.text) == (True, f"The server 'flaky' failed ({code}), so the outcome is unknown.")
    assert "The call of 'flaky_work' failed" in caplog.text


def test_any_pair_may_raise_its_handlers_errors(app):
    pairs = {"a": scripted(), "b": Pair(app, raise_errors=True)}
    with connect_all(pairs) as servers, pytest.raises(KeyError, match="inside"):
        servers.call_tool("b_fail")


def test_an_async_hosts_calls_overlap(app):
    async def main():
        loop = asyncio.get_running_loop()
        stalled = scripted(loop=loop)
        stalled.stall("tools/call")
        async with Pair(app, loop=loop) as shop, connect_all_async({"a": stalled, "b": shop}, timeout=30) as servers:
            calls = servers.call_tool("a_work"), servers.call_tool("b_nap", {"seconds": 0.01})
            late, nap = await asyncio.gather(*calls, return_exceptions=True)
        assert (type(late), nap.text, shop.now) == (RequestTimeout, "awake", 30)

    asyncio.run(main())


def test_one_server_of_a_real_host_is_recorded_and_replayed():
    bank, recording = App("bank"), Recording()
    bank.tool(lambda: "12", name="balance")
    with threads.connect_all({"bank": bank, "other": bank}, per_server={"bank": {"trace": recording.trace}}) as servers:
        servers.call_tool("bank_balance")
    with connect_all({"bank": Pair(Recording.load(recording.dump()))}) as servers:
        assert servers.call_tool("bank_balance").text == "12"


def test_what_is_no_pair_is_refused(app):
    with pytest.raises(Misuse, match=r"Pair\(app\)"):
        connect_all({"shop": app})
    with pytest.raises(Misuse, match=r"testing\.connect_all"):
        threads.connect_all({"shop": Pair(app)})


def test_an_empty_recording_says_so():
    with pytest.raises(Misuse, match="recording is empty"):
        Pair(Recording())


def test_a_form_is_answered_with_a_model(version):
    from pydantic import BaseModel

    class Why(BaseModel):
        reason: str
        refund: bool = True

    app = App("shop")

    @app.tool
    def cancel(ctx: Context) -> str:
        return repr(ctx.elicit("Why?", Why))

    assert Pair(app, version=version).call("cancel").answer(Why(reason="late")).text == repr(Why(reason="late"))
