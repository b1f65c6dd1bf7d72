"""python -m tests.benchmarks.interpreters PYTHON... compares interpreters that each have sansio-mcp installed."""

import sys

from tests.benchmarks import report
from tests.benchmarks.driver import Stdio, value_of
from tests.benchmarks.servers_race import ADD, SERVERS, race


def measure(_, python):
    row = {}
    with Stdio([python, SERVERS / "ours.py", "threads", "plain"]) as server:
        row["first reply"] = server.first_reply * 1000
        for column, window in {"one at a time": 1, "64 in flight": 64}.items():
            row[column] = server.measure("tools/call", ADD, lambda result: value_of(result) == 3, window)
    with Stdio([python, SERVERS / "features.py", "arithmetic", 500_000, "threads"]) as server:
        row["busy handlers, 8 in flight"] = server.measure("tools/call", {"name": "run"}, value_of, 8)
    return row


print(report.timings("interpreter", race({python: python for python in sys.argv[1:]}, measure, runs=3)))
