"""Our servers beside the peers, each serving the same three tools."""

import statistics
import sys
from collections import defaultdict
from pathlib import Path

from tests.benchmarks.driver import Http, Stdio, Timing, value_of
from tests.benchmarks.servers.tools import rows

SERVERS = Path(__file__).with_name("servers")
OURS = "sansio-mcp"
LIMIT = "the limit: prepared bytes"
TS = "TypeScript SDK"
TEXT, ROWS = "x" * 1_000_000, rows(1000)
ADD = {"name": "add", "arguments": {"a": 1, "b": 2}}

# column -> (parameters, the value expected, requests in flight)
LOADS = {
    "one at a time": (ADD, 3, 1),
    "64 in flight": (ADD, 3, 64),
    "rows": ({"name": "rows", "arguments": {"n": 1000}}, ROWS, 1),
    "1 MB": ({"name": "echo", "arguments": {"text": TEXT}}, TEXT, 1),
}


def python(script, *arguments):
    return [sys.executable, SERVERS / script, *arguments]


def ours(runtime, style):
    return python("ours.py", runtime, style)


PEERS = {
    "tmcp": ["node", SERVERS / "tmcp.mjs"],
    TS: ["node", SERVERS / "typescript_sdk.mjs"],
    "zeromcp": python("python_peers.py", "zeromcp"),
    "mcp": python("python_peers.py", "mcp"),
    "fastmcp": python("python_peers.py", "fastmcp"),
}
STDIO = {OURS: ours("auto", "plain"), **PEERS, LIMIT: python("replay.py")}
VARIANTS = {
    f"{runtime}, {style}": ours(runtime, style)
    for runtime, styles in {
        "threads": ["inline"],
        "sockets": ["plain", "inline"],
        "asyncio": ["plain", "inline", "async"],
        "anyio": ["plain", "inline", "async"],
        "trio": ["plain", "inline", "async"],
    }.items()
    for style in styles
} | {"threads, plain, older era": ours("threads", "plain")}
HTTP = {
    **{f"ASGI, {style}": ours("asgi", style) for style in ("inline", "plain", "async")},
    "ASGI, inline, older era": ours("asgi", "inline"),
    **{f"h11 on {runtime}, inline": ours(runtime, "inline") for runtime in ("asyncio", "trio", "threads", "sockets")},
    "h11 on asyncio, plain": ours("asyncio", "plain"),
    "WSGI": ours("wsgi", "plain"),
    **PEERS,
}


def is_older(name):
    return name == "zeromcp" or "older" in name


def median(samples):
    if isinstance(samples[0], Timing):
        return sorted(samples, key=lambda timing: timing.rate)[len(samples) // 2]
    return statistics.median(samples)


def race(contestants, measure, runs):
    """name -> column -> the median run. Contestants take turns, so that a slow minute falls on all of them."""
    samples = defaultdict(lambda: defaultdict(list))
    for _ in range(runs):
        for name, contestant in contestants.items():
            print(f"  {name}", file=sys.stderr)
            for column, value in measure(name, contestant).items():
                samples[name][column].append(value)
    return {name: {column: median(values) for column, values in row.items()} for name, row in samples.items()}


def over_stdio(name, command, seconds=0.75):
    starts = []
    for _ in range(1 if name in ("mcp", "fastmcp") or name in VARIANTS else 4):
        with Stdio(command, is_older(name)) as server:
            starts.append(server.first_reply)
    with Stdio(command, is_older(name)) as server:
        server.measure("tools/call", ADD, lambda result: value_of(result) == 3, seconds=0.01)
        row = {"first reply": statistics.median([*starts, server.first_reply]) * 1000, "RSS": server.rss()}
        for column, (params, expected, window) in LOADS.items():
            if name not in VARIANTS or params is ADD:
                row[column] = server.measure(
                    "tools/call", params, lambda it, v=expected: value_of(it) == v, window, seconds
                )
        return row


def over_http(name, command, seconds=2):
    with Http(command, is_older(name)) as server:
        return {"HTTP": server.measure(seconds)}
