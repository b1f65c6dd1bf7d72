"""The limit: no parsing and no checks. It finds each request's id and sends prepared bytes."""

import json
import os
import re

from tools import rows

ID = re.compile(rb'"id": ?(\d+|"[^"]*")')
ENDING = {"resultType": "complete"}
CACHE = {"ttlMs": 3_600_000, "cacheScope": "private"}
FIELDS = {"id": "integer", "name": "string", "score": "number", "active": "boolean"}
ROW = {"type": "object", "properties": {name: {"type": it} for name, it in FIELDS.items()}, "required": list(FIELDS)}
OUTPUTS = {"add": {"type": "integer"}, "rows": {"type": "array", "items": ROW}}


def data(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}], "structuredContent": value}


MAKERS = {
    b'"add"': lambda: data(3),
    b'"rows"': lambda: data(rows(1000)),
    b'"echo"': lambda: {"content": [{"type": "text", "text": "x" * 1_000_000}]},
    b"server/discover": lambda: {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **CACHE},
    b"tools/list": lambda: {
        "tools": [
            {"name": name, "inputSchema": {"type": "object"}, "outputSchema": it} for name, it in OUTPUTS.items()
        ],
        **CACHE,
    },
}
prepared = {}


def reply(line):
    edges = line if len(line) < 1000 else line[:500] + line[-500:]
    for key in MAKERS:
        if key in edges:
            if key not in prepared:
                prepared[key] = json.dumps(MAKERS[key]() | ENDING, separators=(",", ":")).encode()
            return b'{"jsonrpc":"2.0","id":%b,"result":%b}\n' % (ID.search(edges)[1], prepared[key])
    return b""


with open(1, "wb") as output:
    pieces = []
    while piece := os.read(0, 1 << 18):
        pieces.append(piece)
        if piece.endswith(b"\n"):
            whole = b"".join(pieces)
            output.write(b"".join(map(reply, whole.splitlines() if len(whole) < 1_000_000 else [whole])))
            output.flush()
            pieces.clear()
