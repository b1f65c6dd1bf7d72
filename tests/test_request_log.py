import asyncio
import logging
import re
import subprocess
import sys

import pytest

from sansio_mcp import App, Context, RpcError, ToolError
from sansio_mcp.extensions.tasks import Tasks
from sansio_mcp.testing import Pair
from sansio_mcp_adapters.asyncio import connect
from sansio_mcp_adapters.gateway import Gateway

SECRET = "hunter2"


@pytest.fixture
def lines(caplog):
    caplog.set_level(logging.INFO, "sansio_mcp.requests")

    def take():
        found = [
            re.sub(r"\bid=\S+ | ms=\S+", "", it.getMessage()) for it in caplog.records if it.name.endswith("requests")
        ]
        caplog.clear()
        return [line for line in found if not re.match("method=(initialize|server/discover|logging)", line)]

    return take


@pytest.fixture
def app():
    app = App("logged")
    app.resource("notes://{name}", lambda name: name)
    schema = {"type": "object", "properties": {"pin": {"enum": [1]}}}
    app.tool(lambda **arguments: None, name="raw", input_schema=schema)

    @app.tool
    def work(ctx: Context, text: str = "", counts: dict[str, int] | None = None, ask: bool = False) -> str:
        if text == SECRET * 2:
            raise ToolError(text)
        return text if not ask or ctx.confirm(text) else ""

    return app


def test_each_request_has_one_line_with_no_values(app, lines, version):
    pair = Pair(app, version=version, principal="ada")
    pair.call("work", text=SECRET)
    pair.call("work", text=SECRET * 2)
    pair.request("resources/read", {"uri": f"notes://{SECRET}"})
    pair.call("nothing", text=SECRET)
    pair.request("acme/none", {})
    assert lines() == [
        "method=tools/call name=work principal=ada outcome=ok",
        "method=tools/call name=work principal=ada outcome=tool_error",
        "method=resources/read principal=ada outcome=ok",
        "method=tools/call name=nothing principal=ada outcome=error code=-32602",
        "method=acme/none principal=ada outcome=error code=-32601",
    ]


@pytest.mark.parametrize(
    ("tool", "arguments", "named"),
    [
        ("work", {"counts": {SECRET: SECRET}}, "counts"),
        ("work", {"txet": SECRET}, "txet"),
        ("raw", {"pin": SECRET}, "pin"),
    ],
)
def test_a_refused_argument_is_named_without_its_value_or_keys(app, lines, tool, arguments, named):
    assert Pair(app).call(tool, **arguments).is_error
    start = f"method=tools/call name={tool}"
    assert lines() == [f"{start} invalid_argument={named}", f"{start} outcome=tool_error"]


def test_each_round_of_a_question_has_a_line(app, lines):
    Pair(app).call("work", text=SECRET, ask=True).answer(True)
    assert [line.rpartition("=")[2] for line in lines()] == ["input_required", "ok"]


def test_a_request_that_is_cut_off_or_malformed_has_a_line(app, lines):
    connection = app.connection()
    connection.receive_message(b'{"jsonrpc":"2.0","id":1,"method":"ping"' + SECRET.encode())
    meta = '{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}'
    connection.receive_message(f'{{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{{"_meta":{meta}}}}}')
    connection.close()
    assert lines() == ["outcome=malformed code=-32700", "method=tools/list outcome=cancelled"]


def test_a_clients_text_cannot_forge_a_line_or_a_field(app, lines):
    Pair(app).call('x" outcome=ok\n\x1b[2J\u202e%s\\')
    Pair(app).call("x" * 10_000)
    forged, long = lines()
    assert forged == r'method=tools/call name="x\" outcome=ok\n\x1b[2J\u202e%s\\" outcome=error code=-32602'
    assert len(long) < 200


@pytest.mark.parametrize(("options", "names"), [({}, ["up_raw"]), ({"log_requests": True}, ["raw", "up_raw"])])
def test_a_call_through_a_gateway_has_one_line(app, lines, options, names):
    gateway = Gateway(App("gateway"))
    gateway.mount("up", app, **options)

    async def call():
        async with connect(gateway.app, principal="ada") as client:
            await client.call_tool("up_raw")

    asyncio.run(call())
    calls = [line for line in lines() if line.startswith("method=tools/call")]
    assert calls == [f"method=tools/call name={name} principal=ada outcome=ok" for name in names]


def test_a_plain_server_does_not_import_logging():
    program = """
import sys
from sansio_mcp import App
from sansio_mcp_adapters import run
app = App("plain")
app.tool(lambda a: a, name="work")
run(app)
sys.exit("logging" in sys.modules)
"""
    meta = '{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}'
    call = f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"work","_meta":{meta}}}}}\n'
    done = subprocess.run([sys.executable, "-c", program], input=call, capture_output=True, text=True)
    assert ("a: is required" in done.stdout, done.returncode) == (True, 0)


@pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])
@pytest.mark.parametrize("ending", ["ok", "tool_error", "error code=-32000", "cancelled"])
def test_a_task_has_a_line_when_it_begins_and_one_when_it_ends(lines, version, ending):
    app = App("logged")
    Tasks(app)

    @app.tool(task="required")
    def report(ctx: Context, text: str) -> str:
        if ending == "cancelled":
            ctx.confirm(text)
        elif ending != "ok":
            raise ToolError(text) if ending == "tool_error" else RpcError(-32000, text)
        return text

    with Pair(app, version=version, principal="ada") as pair, pair.connect(on_elicit=lambda form: True) as client:
        id = client.start_task("report", {"text": SECRET}).id
        pair.advance(1)
        if ending == "cancelled":
            client.cancel_task(id)
        client.get_task(id)
    assert [line for line in lines() if "tools/call" in line] == [
        f"method=tools/call name=report principal=ada task={id[:8]} outcome={it}" for it in ("task", ending)
    ]
