"""The official clients use the example servers, in both eras."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import mcp
import pytest

from tests.adapters.child import command
from tests.needs import ROOT, node_module, program
from tests.schemas import NEWEST

EXAMPLES = ROOT / "docs" / "examples"


def python_client(version, calls, server):
    async def answer(context, params):
        return mcp.types.ElicitResult(action="decline" if "DROP" in params.message else "accept")

    async def use():
        target = mcp.StdioServerParameters(command=server[0], args=server[1:], env=dict(os.environ))
        async with mcp.Client(
            target, mode="auto" if version == NEWEST else "legacy", elicitation_callback=answer
        ) as client:
            await client.list_tools()
            results = [await client.call_tool(name, arguments) for name, arguments in calls]
            return [client.protocol_version, ["error" if it.is_error else it.structured_content for it in results]]

    return asyncio.run(use())


def typescript_client(version, calls, server):
    node_module("@modelcontextprotocol/client")
    script = Path(__file__).with_name("official_client.mjs")
    return json.loads(
        subprocess.check_output([program("node"), script, version, json.dumps(calls), *server], timeout=60)
    )


def as_root(version, value):
    return value if version == NEWEST else {"result": value}


clients = pytest.mark.parametrize("client", [python_client, typescript_client])


@clients
@pytest.mark.parametrize("runtime", ["threads", "asyncio"])
def test_weather(client, runtime, version):
    calls = [("alerts", {"state": "tx"}), ("forecast", {"city": "Seattle"}), ("forecast", {"city": "Atlantis"})]
    alert = {"event": "Flood Watch", "area": "Harris County", "severity": "moderate"}
    outcomes = [as_root(version, [alert]), {"summary": "Drizzle", "high_c": 9.0, "low_c": 4.5}, "error"]
    assert client(version, calls, command(runtime, EXAMPLES / "weather.py")) == [version, outcomes]


@clients
def test_query(client, version, tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE", str(tmp_path / "test.db"))
    statements = ["CREATE TABLE t (n)", "INSERT INTO t VALUES (7)", "DROP TABLE t", "SELECT n FROM t"]
    outcomes = [as_root(version, []), as_root(version, []), "error", as_root(version, [[7]])]
    calls = [("query", {"sql": sql}) for sql in statements]
    assert client(version, calls, command("auto", EXAMPLES / "query.py")) == [version, outcomes]
