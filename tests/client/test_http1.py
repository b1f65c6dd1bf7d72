"""The client's HTTP/1.1, on scripted streams and a virtual clock. What it writes is read back by h11."""

import h11
import pytest

from sansio_mcp import Limits, Misuse
from sansio_mcp.client.http1 import Http1Pool
from sansio_mcp.client.http_values import read_body
from sansio_mcp.wire.http import HttpRequest
from sansio_mcp.work.jobs import result_of
from sansio_mcp.work.scheduler import Scheduler

URL = "http://server.test/mcp"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
LIMITS = Limits(reuse_time=2)


class Stream:
    quiet = True

    def __init__(self, replies):
        self.replies, self.written, self.aborted = replies, b"", False

    def write(self, data):
        self.written += data

    def read(self):
        yield from ()
        return self.replies.pop(0)

    def abort(self):
        self.aborted = True


class Network:
    def __init__(self, *replies):
        self.now, self.streams, self.replies = 0.0, [], list(replies)
        self.scheduler = Scheduler(lambda: None, lambda: self.now)
        self.pool = Http1Pool(self.scheduler, self, LIMITS)

    def open(self, origin):
        yield from ()
        self.streams.append(Stream(self.replies))
        return self.streams[-1], None

    def start(self, method="POST", headers=(), body=b""):
        return result_of(self.pool.send(HttpRequest(method, URL, dict(headers), body)), "the test")

    def fetch(self, *args):
        reply = self.start(*args)
        body = result_of(read_body(reply, LIMITS), "the test")
        reply.close()
        return body

    def wait_until(self, now):
        self.now = now
        self.scheduler.advance(now)


@pytest.mark.parametrize("body", [b"", b"0\r\n\r\nGET / HTTP/1.1\r\n\r\n"])
@pytest.mark.parametrize("method", ["POST", "PUT", "GET"])
@pytest.mark.parametrize("headers", [{}, {"Content-Length": "3"}, {"Transfer-Encoding": "chunked"}, {"Host": "a.test"}])
def test_a_request_is_one_whole_request_whatever_its_headers_say(method, headers, body):
    network, server = Network(OK), h11.Connection(h11.SERVER)
    network.fetch(method, headers, body)
    server.receive_data(network.streams[0].written)
    head, *data, end = iter(server.next_event, h11.NEED_DATA)
    assert (head.method, head.target, type(end)) == (method.encode(), b"/mcp", h11.EndOfMessage)
    assert b"".join(it.data for it in data) == body


@pytest.mark.parametrize(
    ("method", "name", "value"),
    [("GET /", "a", "b")]
    + [("GET", name, "b") for name in ("", "a b", "a:", "a\n", "é")]
    + [("GET", "a", value) for value in ("b\r\nc: d", "b\n", "\0", "é")],
)
def test_nothing_is_sent_of_a_request_that_is_not_valid(method, name, value):
    network = Network()
    with pytest.raises(Misuse, match="not valid HTTP"):
        network.fetch(method, {name: value})
    assert network.streams[0].written == b""


@pytest.mark.parametrize(
    ("method", "headers", "reply", "body", "kept"),
    [
        ("POST", {}, b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n" + OK, b"ok", True),
        ("HEAD", {}, OK.removesuffix(b"ok"), b"", True),
        ("POST", {"connection": "close"}, OK, b"ok", False),
        ("POST", {}, OK.replace(b"OK", b"OK\r\nConnection: close"), b"ok", False),
        ("POST", {}, OK + b"more", b"ok", False),
    ],
)
def test_a_connection_is_kept_only_after_a_clean_exchange(method, headers, reply, body, kept):
    network = Network(reply)
    assert network.fetch(method, headers) == body
    assert network.streams[0].aborted is not kept


@pytest.mark.parametrize(
    ("arrived", "is_all", "kept"), [(b"0\r\n\r\n", True, True), (b"", False, False), (b"?\r\n", True, False)]
)
def test_what_has_arrived_of_a_body_is_skipped_without_waiting(arrived, is_all, kept):
    network = Network(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n" + arrived)
    reply = network.start()
    assert reply.skip() is is_all
    reply.close()
    assert network.streams[0].aborted is not kept


def test_each_idle_connection_is_closed_when_its_own_time_is_up():
    network = Network(OK, OK)
    for now, reply in enumerate([network.start(), network.start()]):
        network.wait_until(now)
        reply.skip()
        reply.close()
    for now, closed in [(1.9, [False, False]), (2, [True, False]), (2.9, [True, False]), (3, [True, True])]:
        network.wait_until(now)
        assert [stream.aborted for stream in network.streams] == closed
    assert network.scheduler.deadline is None
