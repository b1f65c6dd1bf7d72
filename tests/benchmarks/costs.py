"""Single figures: start-up with many tools, idle subscriptions, a verified token, and a large list beside its copy."""

import base64
import json
import resource
import selectors
import socket
import statistics
import threading
import time
import timeit
from http.server import BaseHTTPRequestHandler, HTTPServer

import cbor2
from joserfc import jwk, jwt
from websockets.sync.client import connect

from tests.benchmarks.driver import Http, Stdio
from tests.benchmarks.features import Request, engine
from tests.benchmarks.servers_race import python


def start_up(tools):
    """Milliseconds to the first reply."""
    samples = []
    for _ in range(5):
        with Stdio(python("features.py", "many_tools", tools, "auto")) as server:
            samples.append(server.first_reply * 1000)
    return statistics.median(samples)


def _post(port, request):
    link = socket.create_connection(("127.0.0.1", port))
    fields = {"Host": "127.0.0.1", "Content-Length": len(request.line), **request.headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    link.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode() + request.line)
    return link


def idle_subscriptions(count):
    """KB for each, and seconds for one change to reach all. Each has an HTTP connection of its own."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    listen = Request("subscriptions/listen", notifications={"resourceSubscriptions": ["x://a"]})
    with (
        Http(python("features.py", "subscriptions", 0, "asyncio", "http")) as server,
        selectors.DefaultSelector() as waiting,
    ):
        before, links = server.rss(), []
        for _ in range(count):
            links.append(link := _post(server.port, listen))
            while b"acknowledged" not in link.recv(4096):
                pass
            waiting.register(link, selectors.EVENT_READ)
        each = (server.rss() - before) * 1024 / count
        start = time.perf_counter()
        links.append(_post(server.port, Request("tools/call", name="run")))
        while waiting.get_map():
            for key, _ in waiting.select():
                if b"resources/updated" in key.fileobj.recv(4096):
                    waiting.unregister(key.fileobj)
        seconds = time.perf_counter() - start
        for link in links:
            link.close()
    return each, seconds


def token():
    """`add` through ASGI without a token and with an RS256 token, whose key comes from an issuer on loopback."""
    key = jwk.RSAKey.generate_key(auto_kid=True)
    keys = json.dumps({"keys": [key.as_dict(private=False)]}).encode()

    class Keys(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n" + keys)

    with HTTPServer(("127.0.0.1", 0), Keys) as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{issuer.server_port}"
        claims = {"iss": url, "aud": "bench", "sub": "user", "exp": int(time.time()) + 3600}
        token = jwt.encode({"alg": "RS256", "kid": key.kid}, claims, key)
        with Http(python("ours.py", "asgi", "inline")) as plain, Http(python("protected.py", url)) as guarded:
            timings = plain.measure(), guarded.measure(headers={"Authorization": f"Bearer {token}"})
        issuer.shutdown()
    return timings


def image_over_websocket(subprotocol):
    """Bytes on the wire for a 2 MB image, and seconds until a client has the image's bytes."""
    request, binary = Request("tools/call", name="run"), subprotocol != "mcp"
    with Http(python("features.py", "image", 2_000_000, "asyncio", "ws")) as server:
        url, samples = f"ws://127.0.0.1:{server.port}/mcp", []
        with connect(url, subprotocols=[subprotocol], max_size=None, compression=None, proxy=None) as link:
            for _ in range(50):
                start = time.perf_counter()
                link.send(request.cbor if binary else request.text)
                frame = link.recv()
                data = (cbor2.loads if binary else json.loads)(frame)["result"]["content"][0]["data"]
                assert len(data if binary else base64.b64decode(data)) == 2_000_000
                samples.append(time.perf_counter() - start)
    return len(frame), statistics.median(samples)


def _best(function):
    return min(timeit.repeat(function, number=200, repeat=15)) / 200


def list_beside_copies():
    """Seconds for the engine to answer `tools/list` with 1,000 tools and with 1, and to copy the former twice."""
    request = Request("tools/list")
    with engine("many_tools", 1000) as many, engine("many_tools", 1) as one:
        reply = bytearray(json.dumps(many(request, 0)(), separators=(",", ":")).encode())
        return _best(lambda: many(request, 0)), _best(lambda: one(request, 0)), _best(lambda: bytearray(bytes(reply)))
