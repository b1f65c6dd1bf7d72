"""A real server process, spoken to in raw bytes."""

import http.client
import json
import queue
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from tests import raw
from tests.http.peer import headers_for
from tests.schemas import Conversation

RUNTIMES = ["threads", "asyncio", "anyio", "trio", "sockets"]
# Those that can run a plain function while they serve other requests, and those that can await.
CONCURRENT = [runtime for runtime in RUNTIMES if runtime != "sockets"]
AWAITING = [runtime for runtime in RUNTIMES if runtime not in ("threads", "sockets")]
FAULTY = Path(__file__).with_name("faulty_server.py")


def command(runtime, server=FAULTY):
    return [sys.executable, "-m", "sansio_mcp_adapters", "serve", str(server), "--runtime", runtime]


class Child:
    """Every message that it sends is checked against the schema."""

    def __init__(self, command, reading=True, **options):
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr, bufsize=0, **options
        )
        self._lines = queue.SimpleQueue()
        self._conversation = Conversation()
        if reading:
            self.start_reading()

    def start_reading(self):
        def read():
            with open(self.process.stdout.fileno(), "rb", closefd=False) as lines:
                for line in lines:
                    self._lines.put(line)
            self._lines.put(None)

        threading.Thread(target=read, daemon=True).start()

    def send(self, data, step=None):
        """In writes of at most `step` bytes."""
        for line in data.splitlines() if len(data) < 100_000 else ():
            with suppress(ValueError, AttributeError, TypeError):
                self._conversation.saw("client", json.loads(line), checked=False)
        self._write(data, step)

    def _write(self, data, step):
        view = memoryview(data)
        while view:
            view = view[self.process.stdin.write(view[:step]) :]

    def line(self):
        return self._lines.get(timeout=30)

    def receive(self):
        line = self.line()
        message = line and json.loads(line)
        if message:
            self._conversation.saw("server", message)
        return message

    def ask(self, data):
        self.send(data)
        return self.receive()

    def result(self, name, **arguments):
        return self.ask(raw.call(name, "call", **arguments))["result"]

    def text(self, name, **arguments):
        return self.result(name, **arguments)["content"][0]["text"]

    def finish(self):
        """Send EOF, and return what comes before the exit."""
        self.process.stdin.close()
        return list(iter(self.receive, None))

    @property
    def stderr(self):
        self._stderr.seek(0)
        return self._stderr.read().decode()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        for file in (self.process.stdin, self._stderr):
            file.close()


class Poster(Child):
    """The same over HTTP: each line is a POST, on one connection for as long as the server keeps it."""

    def __init__(self, server):
        self._stderr, self._lines, self._conversation = server.log, queue.SimpleQueue(), Conversation()
        self._http = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
        self.statuses = []

    def _write(self, data, step):
        def send(part):
            for at in range(0, len(part), step or len(part)):
                http.client.HTTPConnection.send(self._http, part[at : at + (step or len(part))])

        self._http.send = send
        for body in re.findall(rb".+\s*", data):
            self._http.request("POST", "/mcp", body, _headers_for(body))
            response = self._http.getresponse()
            self.statuses.append(response.status)
            if reply := response.read():
                self._lines.put(reply)

    def reconnect(self, *_):
        self._http.close()

    __exit__ = reconnect


def _headers_for(body):
    """From its text, which may be no JSON."""
    said = dict(re.findall(r'"(method|name|uri)": "([!#-~]*)"', body[:300].decode(errors="replace")))
    return headers_for({"method": said.get("method"), "params": {"name": said.get("name") or said.get("uri")}})
