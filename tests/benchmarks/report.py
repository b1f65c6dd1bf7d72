"""Results as Markdown tables, and the goals that they are held to."""

from sansio_mcp.wire.subprotocols import CBOR
from tests.benchmarks.driver import Timing
from tests.benchmarks.servers_race import LIMIT, OURS, PEERS, STDIO, TS, VARIANTS

MANY, ONE = "64 in flight", "one at a time"


def table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def duration(seconds):
    return f"{seconds * 1e6:.0f} µs" if seconds < 0.001 else f"{seconds * 1e3:,.{int(seconds < 0.1)}f} ms"


def cell(value):
    if isinstance(value, Timing):
        return f"{value.rate:,.0f} ({duration(value.p50)}, {duration(value.p99)})"
    return f"{value:,.0f}"


def timings(kind, results, columns=None):
    columns = columns or list(next(iter(results.values())))
    units = {"first reply": "first reply, ms", "RSS": "RSS, MB"}
    rows = [[name, *(cell(row[column]) for column in columns)] for name, row in results.items()]
    return table([kind, *(units.get(column, column) for column in columns)], rows)


def servers(stdio, http):
    return {
        "stdio": timings("server", {name: stdio[name] for name in STDIO}),
        "adapters": timings("adapter, handler", {name: stdio[name] for name in VARIANTS}),
        "http": timings("server", http),
    }


def features(results):
    interfaces = list(next(iter(results.values())))
    usual = [[title, *(cell(pair[0]) for pair in row.values())] for title, row in results.items()]
    growth = [[title, *(f"{big.p50 / small.p50:.1f}" for small, big in row.values())] for title, row in results.items()]
    return {"features": table(["feature", *interfaces], usual), "growth": table(["feature", *interfaces], growth)}


def server_goals(stdio, http):
    """Each is (what, measured against what, the ratio wanted, the ratio found). More is always better."""

    def versus(results, ours, theirs, column, wanted, what=None):
        return what or f"{column}: {ours}", theirs, wanted, results[ours][column].rate / results[theirs][column].rate

    def best(column):
        return max(PEERS, key=lambda name: stdio[name][column].rate)

    return [
        versus(stdio, OURS, "tmcp", MANY, 2, f"{MANY}: default settings"),
        versus(stdio, "asyncio, inline", "tmcp", MANY, 2),
        versus(stdio, "sockets, inline", "tmcp", MANY, 2),
        versus(stdio, "trio, inline", "tmcp", MANY, 1.5),
        versus(stdio, "asyncio, async", TS, MANY, 2),
        versus(stdio, "trio, async", TS, MANY, 1),
        versus(stdio, OURS, best(ONE), ONE, 1, ONE),
        versus(stdio, OURS, best("rows"), "rows", 1.25, "rows"),
        versus(stdio, OURS, LIMIT, "1 MB", 0.85, "1 MB"),
        *[(it, "zeromcp", 1, stdio["zeromcp"][it] / stdio[OURS][it]) for it in ("first reply", "RSS")],
        versus(http, "ASGI, inline", "tmcp", "HTTP", 2),
        versus(http, "h11 on asyncio, inline", TS, "HTTP", 2.5),
    ]


def client_goals(clients):
    return [
        (f"{name} client: {column}", TS, 1, timing.rate / clients[TS][column].rate)
        for name in ("asyncio", "threads")
        for column, timing in clients[name].items()
    ]


def costs(measure):
    idle = {count: measure.idle_subscriptions(count) for count in (1000, 10_000)}
    many, one, copies = measure.list_beside_copies()
    images = {"JSON": measure.image_over_websocket("mcp"), "CBOR": measure.image_over_websocket(CBOR)}
    rows = [
        *(
            [f"a 2 MB image over WebSocket as {name}, received and decoded", f"{size:,} bytes; {duration(seconds)}"]
            for name, (size, seconds) in images.items()
        ),
        *([f"first reply with {count:,} tools", f"{measure.start_up(count):.0f} ms"] for count in (200, 2000)),
        *(
            [
                f"{count:,} idle subscriptions on h11",
                f"{each:.1f} KB each; one change reaches all in {duration(seconds)}",
            ]
            for count, (each, seconds) in idle.items()
        ),
        ["`add` through ASGI without and with a verified token", " and ".join(map(cell, measure.token()))],
        [
            "the engine lists 1,000 tools; 1 tool; copying the former twice",
            "; ".join(map(duration, (many, one, copies))),
        ],
    ]
    held = [
        ("10,000 idle subscriptions: memory", "20 KB each", 1, 20 / idle[10_000][0]),
        ("10,000 idle subscriptions: one change", "1 s", 1, 1 / idle[10_000][1]),
        ("`tools/list` with 1,000 tools, in the engine", "two copies", 1, copies / many),
    ]
    return table(["what", "cost"], rows), held


def goals(held):
    rows = [
        [what, against, f"{wanted:g}x", f"{found:.2f}x", "met" if found >= wanted else "**missed**"]
        for what, against, wanted, found in held
    ]
    return table(["what", "against", "goal", "found", ""], rows)
