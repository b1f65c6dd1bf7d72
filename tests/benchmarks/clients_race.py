"""Our clients beside the peers, each against the server that replays prepared bytes."""

import json
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.driver import Timing
from tests.benchmarks.servers_race import TS, python

HERE = Path(__file__).with_name("clients")
CLIENTS = {
    **{
        name: [sys.executable, HERE / "python_clients.py", name]
        for name in ("threads", "sockets", "asyncio", "anyio", "trio")
    },
    TS: ["node", HERE / "typescript_sdk.mjs"],
    **{name: [sys.executable, HERE / "python_clients.py", name] for name in ("mcp", "fastmcp")},
}


def measure(name, command):
    report = json.loads(subprocess.check_output([*command, *python("replay.py")], stdin=subprocess.DEVNULL))
    return {column: Timing.of(latencies, seconds) for column, (latencies, seconds) in report.items()}
