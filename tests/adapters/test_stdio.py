"""A server process from start to exit, and what it does at the same time."""

import os
import signal
import sys

import pytest

from tests import raw
from tests.adapters.child import AWAITING, CONCURRENT, RUNTIMES, Child, command
from tests.needs import posix_only

every = pytest.mark.parametrize("runtime", RUNTIMES)
concurrent = pytest.mark.parametrize("runtime", CONCURRENT)
TOKEN = {"progressToken": "t"}
ASYNC_SERVER = """
import anyio
from sansio_mcp import App, Context

app, events = App("async"), []

@app.tool
async def wait(ctx: Context):
    try:
        ctx.progress(0)
        await anyio.sleep_forever()
    finally:
        events.append("stopped")

@app.tool
async def seen() -> list[str]:
    with anyio.move_on_after(0.01):
        await anyio.sleep_forever()
    return events
"""


@every
def test_calls_before_eof_are_all_answered(runtime):
    with Child(command(runtime)) as child:
        child.send(raw.request("subscriptions/listen", "listen", notifications={"toolsListChanged": True}))
        child.send(raw.initialize() + raw.line(id="ask", method="tools/call", params={"name": "ask"}))
        child.send(b"".join(raw.call("nap", n, seconds=0.05) for n in range(1, 6))[:-1])
        ended = {it["id"]: "error" in it for it in child.finish() if "method" not in it}
        assert ended == {"listen": False, "ask": True, **dict.fromkeys(range(6), False)}
        assert child.process.wait(10) == 0


@concurrent
def test_others_are_served_while_a_plain_function_blocks(runtime):
    with Child(command(runtime)) as child:
        assert child.ask(raw.call("wait", 0, TOKEN))["method"] == "notifications/progress"
        assert child.ask(raw.call("add", 0, a=1))["error"]["code"] == -32600
        assert child.text("add", a=1) == "1"
        assert child.text("on_main_thread") == "false"
        child.send(raw.call("release", 1))
        assert {child.receive()["id"], child.receive()["id"]} == {0, 1}


@concurrent
def test_a_cancellation_is_read_while_every_thread_is_busy(runtime):
    with Child(command(runtime)) as child:
        child.ask(raw.call("wait", 0, TOKEN))
        child.send(b"".join(raw.call("wait", n) for n in range(1, 100)) + raw.cancel(0))
        while child.result("seen")["structuredContent"] != ["cancelled"]:
            pass
        child.send(raw.call("release", "release"))
        assert {reply["id"] for reply in child.finish()} == {"release", *range(1, 100)}


@concurrent
def test_a_cancelled_function_can_clean_up_before_the_exit(runtime):
    with Child(command(runtime)) as child:
        child.ask(raw.call("wait", 0, TOKEN))
        child.text("add", a=1)
        child.send(raw.cancel(0))
        assert (child.finish(), child.process.wait(10)) == ([], 0)
        assert "cleaned up" in child.stderr


@pytest.mark.parametrize("runtime", [*AWAITING, "auto"])
def test_an_async_handler_is_cancelled_natively(runtime, tmp_path):
    (tmp_path / "server.py").write_text(ASYNC_SERVER)
    with Child(command(runtime, tmp_path / "server.py")) as child:
        child.ask(raw.call("wait", 0, TOKEN))
        child.send(raw.cancel(0))
        assert child.result("seen")["structuredContent"] == ["stopped"]
        assert (child.finish(), child.process.wait(10), child.stderr) == ([], 0, "")


@pytest.mark.parametrize("runtime", sorted(set(RUNTIMES) - set(AWAITING)))
def test_a_blocking_runtime_refuses_async_handlers_at_start(runtime, tmp_path):
    (tmp_path / "server.py").write_text(ASYNC_SERVER)
    with Child(command(runtime, tmp_path / "server.py")) as child:
        assert child.process.wait(20) == 1
        assert "tool 'wait'" in child.stderr


@concurrent
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@posix_only("SIGTERM, and its Ctrl-C goes to a whole console")
def test_a_signal_is_a_quiet_exit_even_while_a_handler_blocks(runtime, number):
    with Child(command(runtime)) as child:
        child.send(raw.call("nap", 1, seconds=600))
        child.text("add", a=1)
        child.process.send_signal(number)
        assert (child.process.wait(10), child.stderr) == (0, "a banner from the top level\n")


def test_run_keeps_earlier_prints_off_stdout_and_imports_little(tmp_path):
    (tmp_path / "server.py").write_text(
        "import sys, sansio_mcp, sansio_mcp_adapters\nprint('early')\napp = sansio_mcp.App('a')\n"
        "app.tool(lambda: sorted(sys.modules), name='modules')\nsansio_mcp_adapters.run(app)"
    )
    environment = {key: it for key, it in os.environ.items() if not key.startswith(("PYTHONUNBUFFERED", "COVERAGE_"))}
    with Child([sys.executable, tmp_path / "server.py"], env=environment) as child:
        loaded = set(child.result("modules")["structuredContent"])
        unused = {"asyncio", "attrs", "cbor2", "h11", "jsonschema_rs", "socket", "ssl", "sansio_mcp.engine.client"}
        assert not loaded & unused
        assert child.stderr == "early\n"


def test_the_secret_comes_from_the_environment():
    def server(secret):
        return Child(command("threads"), env={**os.environ, "SANSIO_MCP_SECRET": secret})

    with (
        server("an old secret that is long") as first,
        server("a new secret that is long,an old secret that is long") as second,
    ):
        question = first.result("ask")
        answers = {key: {"action": "accept"} for key in question["inputRequests"]}
        retry = raw.request("tools/call", name="ask", inputResponses=answers, requestState=question["requestState"])
        assert second.ask(retry)["result"]["content"][0]["text"] == "True"


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ("", "missing.py", "no file"),
        ("", "server.py", "no App"),
        ("a, b = App('a'), App('b')", "server.py", "server.py:NAME"),
    ],
)
def test_serve_names_what_it_cannot_find(tmp_path, source, target, cause):
    (tmp_path / "server.py").write_text(f"from sansio_mcp import App\n{source}")
    with Child(command("auto", target), cwd=tmp_path) as child:
        assert child.process.wait(20) == 1
        assert cause in child.stderr
        assert child.stderr.count("\n") == 1
