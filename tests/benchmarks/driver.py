"""Drives a server from outside, with prepared bytes. Every reply is kept, and checked once the clock has stopped."""

import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections import deque
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tests.needs import free_port

NEWEST, OLDER = "2026-07-28", "2025-06-18"
CAPABILITIES = {"elicitation": {"form": {}}}
META = {
    "io.modelcontextprotocol/protocolVersion": NEWEST,
    "io.modelcontextprotocol/clientInfo": {"name": "bench", "version": "1.0"},
    "io.modelcontextprotocol/clientCapabilities": {},
}
INITIALIZE = {"protocolVersion": OLDER, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1.0"}}


@dataclass
class Timing:
    rate: float
    p50: float
    p99: float

    @classmethod
    def of(cls, latencies, seconds):
        latencies = sorted(latencies)
        return cls(len(latencies) / seconds, latencies[len(latencies) // 2], latencies[len(latencies) * 99 // 100])


def message(id, method, params, older=False):
    params = params if older else {**params, "_meta": {**META, **params.get("_meta", {})}}
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}, separators=(",", ":")).encode()


def value_of(result):
    """What a tool returned, however its server spells that."""
    assert not result.get("isError"), result
    value = result.get("structuredContent", result["content"][0].get("text"))
    return value["result"] if isinstance(value, dict) and list(value) == ["result"] else value


class Process:
    def __init__(self, command, **options):
        self.started = time.perf_counter()
        self.process = subprocess.Popen([str(part) for part in command], bufsize=0, **options)

    def rss(self):
        """In MB."""
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.communicate(timeout=5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


class Stdio(Process):
    def __init__(self, command, older=False):
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.older = older
        self._in, self._out = self.process.stdin.fileno(), self.process.stdout.fileno()
        opening = message(0, "initialize", INITIALIZE, True) if older else message(0, "server/discover", {})
        assert "result" in self.exchange(opening)[0]
        self.first_reply = time.perf_counter() - self.started
        if older:
            self.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')

    def write(self, data):
        view = memoryview(data)
        while view:
            view = view[os.write(self._in, view) :]

    def read(self, lines):
        pieces = []
        while lines > 0:
            pieces.append(os.read(self._out, 1 << 18))
            assert pieces[-1], "the server exited"
            lines -= pieces[-1].count(b"\n")
        return b"".join(pieces)

    def exchange(self, request, lines=1):
        self.write(request + b"\n")
        return [json.loads(line) for line in self.read(lines).splitlines()]

    def measure(self, method, params, check, window=1, seconds=1.0):
        """Keeps `window` requests in flight. `check` is given each result."""
        # Ids go round, but never faster than requests end.
        count = 4096 if window > 1 else 2
        requests = [message(id, method, params, self.older) + b"\n" for id in range(1, count + 1)]
        self._load(requests, window, seconds / 3)
        timing, pieces, sent = self._load(requests, window, seconds)
        replies = b"".join(pieces).splitlines()
        ids = []
        for reply in map(msgspec.json.decode, replies):
            assert "result" in reply and check(reply["result"]), str(reply)[:500]
            ids.append(reply["id"])
        assert sorted(ids) == sorted(n % count + 1 for n in range(sent))
        return timing

    def _load(self, requests, window, seconds):
        clock, read, out, count = time.perf_counter, os.read, self._out, len(requests)
        requests = requests + requests[:window]
        pieces, batches, arrivals = [], [], []
        sent = received = 0
        start = now = clock()
        while received < sent or now - start < seconds:
            if (room := window - (sent - received)) and now - start < seconds:
                at = sent % count
                batches.append((now, room))
                self.write(b"".join(requests[at : at + room]))
                sent += room
            piece = read(out, 1 << 18)
            assert piece, "the server exited"
            pieces.append(piece)
            ended = piece.count(b"\n") if window > 1 else piece.endswith(b"\n")
            now = clock()
            if ended:
                arrivals.append((now, ended))
                received += ended
        departures = deque(when for when, many in batches for _ in range(many))
        latencies = [when - departures.popleft() for when, many in arrivals for _ in range(many)]
        return Timing.of(latencies, now - start), pieces, sent


_SCRIPT = """
wrk.method, wrk.body = "POST", [==[%s]==]
%s
good, bad = 0, 0
local threads = {}
function setup(thread) table.insert(threads, thread) end
function response(status, headers, body)
  if status == 200 and body:find('"text": ?"3"') then good = good + 1 else bad = bad + 1 end
end
function done(summary, latency)
  local good, bad = threads[1]:get("good"), threads[1]:get("bad")
  print("RESULT", good, bad, summary.duration, latency:percentile(50), latency:percentile(99))
end
"""


class Http(Process):
    def __init__(self, command, older=False):
        self.port, self.older = free_port(), older
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        super().__init__([*command, self.port], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        while True:
            assert self.process.poll() is None, "the server exited"
            try:
                socket.create_connection(("127.0.0.1", self.port)).close()
                return
            except OSError:
                time.sleep(0.02)

    def measure(self, seconds=2, headers=()):
        """`add` under wrk, with 32 connections."""
        body = message(1, "tools/call", {"name": "add", "arguments": {"a": 1, "b": 2}}, self.older).decode()
        fields = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": OLDER if self.older else NEWEST,
            **({} if self.older else {"Mcp-Method": "tools/call", "Mcp-Name": "add"}),
            **dict(headers),
        }
        if self.older:
            with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as link:
                link.request("POST", "/mcp", message(0, "initialize", INITIALIZE, True), fields)
                if session := link.getresponse().getheader("Mcp-Session-Id"):
                    fields["Mcp-Session-Id"] = session
        lines = "\n".join(f'wrk.headers["{name}"] = "{value}"' for name, value in fields.items())
        with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
            script.write(_SCRIPT % (body, lines))
            script.flush()
            for duration in (1, seconds):
                report = subprocess.check_output(
                    ["wrk", "-t1", "-c32", f"-d{duration}s", "-s", script.name, self.url], text=True
                )
        good, bad, microseconds, p50, p99 = map(float, report.partition("RESULT")[2].split())
        assert good and not bad, report
        return Timing(good / microseconds * 1e6, p50 / 1e6, p99 / 1e6)
