"""A client that sends exactly what a test says, over real sockets."""

import http.client
import json
import socket

NEWEST = "2026-07-28"
CAPABILITIES = {"elicitation": {"form": {}}}


def message(method, params=None, id=1, older=False):
    params = dict(params or {})
    meta = {"progressToken": "p"}
    if not older:
        meta["io.modelcontextprotocol/protocolVersion"] = NEWEST
        meta["io.modelcontextprotocol/clientCapabilities"] = CAPABILITIES
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": {**params, "_meta": meta}}


def headers_for(body, session=None):
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    if session:
        return {**headers, "mcp-session-id": session}
    if isinstance(body, dict) and body.get("method") not in (None, "initialize"):
        headers |= {"mcp-protocol-version": NEWEST, "mcp-method": body["method"]}
        if isinstance(body.get("params", {}).get("name"), str):
            headers["mcp-name"] = body["params"]["name"]
    return headers


def initialize(version="2025-11-25", capabilities=CAPABILITIES):
    params = {"protocolVersion": version, "capabilities": capabilities, "clientInfo": {"name": "peer", "version": "1"}}
    return message("initialize", params, older=True)


def events_in(lines):
    """Each event of a stream as a dict of its fields, with `data` decoded."""
    event = {}
    for line in lines:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        if name == "data":
            event[name] = json.loads(value) if value else None
        elif name and name != ":":
            event[name] = value
        elif event:
            yield event
            event = {}


class Reply:
    def __init__(self, connection):
        self.connection = connection
        self.raw = connection.getresponse()
        self.status, self.headers = self.raw.status, self.raw.headers
        self.streamed = self.headers.get("content-type") == "text/event-stream"
        self.events = events_in(self.raw)
        self.body = None if self.streamed else self.raw.read()

    def next(self):
        return next(event["data"] for event in self.events if event["data"])

    def rest(self):
        return [event["data"] for event in self.events if event["data"]]

    @property
    def json(self):
        if self.body is None:
            self.body = json.dumps(self.rest()[-1])
        return json.loads(self.body)

    @property
    def text(self):
        return self.json["result"]["content"][0]["text"]

    @property
    def error(self):
        return self.json["error"]

    def hang_up(self):
        self.raw.close()
        self.connection.close()


class Peer:
    def __init__(self, port, token=None, context=None):
        self.port, self.token, self.context = port, token, context
        self.session = None
        self._opened = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for opened in reversed(self._opened):
            opened.close()

    def socket(self):
        self._opened.append(socket.create_connection(("127.0.0.1", self.port), 20))
        return self._opened[-1]

    def begin(self, method, body=None, headers=None, path="/mcp"):
        """Sends a request and does not wait. A header whose value is None is left out."""
        if self.context:
            connection = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=20, context=self.context)
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=20)
        self._opened.append(connection)
        token = {"authorization": self.token and f"Bearer {self.token}"}
        fields = {**headers_for(body, self.session), **token, **(headers or {})}
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        connection.request(method, path, data, {name: value for name, value in fields.items() if value is not None})
        return connection

    def send(self, *args, **options):
        reply = Reply(self.begin(*args, **options))
        self._opened.append(reply.raw)
        return reply

    def post(self, body, headers=None, **options):
        return self.send("POST", body, headers, **options)

    def get(self, after=None):
        return self.send("GET", headers={"last-event-id": after})

    def calling(self, tool, extra=None, **arguments):
        return message("tools/call", {"name": tool, "arguments": arguments, **(extra or {})}, older=bool(self.session))

    def call(self, tool, extra=None, **arguments):
        return self.post(self.calling(tool, extra, **arguments))

    def initialize(self, version="2025-11-25"):
        self.session = None
        self.session = self.post(initialize(version)).headers["mcp-session-id"]
        return self

    def wire(self, body, *extra, length=True):
        """The head and the body of a request, as bytes."""
        data = json.dumps(body).encode()
        fields = {"host": "localhost", "authorization": f"Bearer {self.token}", **headers_for(body, self.session)}
        lines = ["POST /mcp HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items()), *extra]
        return "\r\n".join([*lines, *[f"content-length: {len(data)}"] * length, "", ""]).encode(), data


def read_until(sock, marker, count=1):
    data = b""
    while data.count(marker) < count:
        part = sock.recv(65536)
        assert part, f"The connection was closed after {data[-300:]!r}"
        data += part
    return data
