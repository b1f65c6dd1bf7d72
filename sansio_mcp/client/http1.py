"""HTTP/1.1, with connections kept for the next request. Replies are read by h11."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Protocol

import h11

from ..engine.limits import Limits
from ..http.values import HttpRequest
from ..wire.errors import ConnectionClosed, Misuse
from ..work.scheduler import Operation, Scheduler
from ..work.timers import Timer
from .http_values import HttpError, Origin, Reply, Unreachable, are_valid, split
from .transport import Stream

_HEADERS = {"user-agent": "sansio-mcp", "accept-encoding": "identity"}
_LARGEST_HEAD = 64 * 1024


class Network(Protocol):
    def open(self, origin: Origin) -> Operation[tuple[Stream, Mapping[str, str] | None]]:
        """A stream to send this origin's requests on and, if a proxy will forward them, the headers that it needs."""


def _head(method: str, target: str, headers: Mapping[str, str], size: int) -> bytes:
    """The body is framed by its size, whatever the headers say. Having h11 write a request costs 17 µs more."""
    fields = dict(headers) if "".join(headers).islower() else {name.lower(): it for name, it in headers.items()}
    fields.pop("transfer-encoding", None)
    if size or method == "POST" or "content-length" in fields:
        fields["content-length"] = str(size)
    return "\r\n".join([f"{method} {target} HTTP/1.1", *map(": ".join, fields.items()), "\r\n"]).encode()


@lru_cache(maxsize=64)
def _outline(method: str, target: str, connection: str, upgrade: str) -> h11.Request:
    """As much of a request as h11 must know to read the reply. Making it checks the method and the target."""
    headers = [(name, value) for name, value in [("connection", connection), ("upgrade", upgrade)] if value]
    return h11.Request(method=method, target=target, headers=[("host", ""), *headers])


class Http1Connection:
    """One connection, and the reply that is being read from it."""

    http: h11.Connection  # a new one for each request, which costs less than taking one through a whole cycle

    def __init__(
        self, stream: Stream, origin: Origin, release: Callable[["Http1Connection"], None] | None = None
    ) -> None:
        self.stream, self.origin, self._release = stream, origin, release
        self.proxy_headers: Mapping[str, str] | None = None
        self.status = 0
        self.headers: Mapping[str, str] = {}

    def start(self, method: str, target: str, headers: Mapping[str, str], body: bytes = b"") -> Operation[None]:
        """Send a request, and read the head of its reply."""
        if not are_valid(headers):
            raise Misuse(f"A header of the request to {self.origin} is not valid HTTP.")
        try:
            outline = _outline(method, target, headers.get("connection", ""), headers.get("upgrade", ""))
        except (h11.LocalProtocolError, UnicodeError):
            raise Misuse(f"The request to {self.origin} is not valid HTTP.") from None
        self.stream.write(_head(method, target, headers, len(body)) + body)
        data = yield from self.stream.read()
        self.http = h11.Connection(h11.CLIENT, _LARGEST_HEAD)
        # h11 reads the usual reply without having been told of its request, which saves a twelfth of a call's time.
        if not (method == "POST" and "connection" not in headers and data.startswith(b"HTTP/1.1 200")):
            self.http.send(outline)
        self.http.receive_data(data)
        while type(event := (yield from self._next())) is not h11.Response:
            pass
        fields: dict[str, str] = {}
        for raw_name, raw_value in event.headers.raw_items():
            name, value = raw_name.decode().lower(), raw_value.decode("latin-1")
            fields[name] = f"{fields[name]}, {value}" if name in fields else value
        self.status, self.headers = event.status_code, fields

    def _next(self) -> Operation[Any]:
        try:
            while (event := self.http.next_event()) is h11.NEED_DATA:
                self.http.receive_data((yield from self.stream.read()))
        except h11.RemoteProtocolError as error:
            _, at_eof = self.http.trailing_data
            cause = "closed the connection before its reply was complete" if at_eof else f"broke HTTP: {error}"
            raise ConnectionClosed(f"{self.origin} {cause}.") from None
        return event

    def read(self) -> Operation[bytes]:
        while self.http.their_state is h11.SEND_BODY:
            if type(event := (yield from self._next())) is h11.Data and event.data:
                return bytes(event.data)
        return b""

    def skip(self) -> bool:
        with suppress(h11.RemoteProtocolError):
            while self.http.their_state is h11.SEND_BODY and self.http.next_event() is not h11.NEED_DATA:
                pass
        return self.http.their_state is not h11.SEND_BODY

    def close(self) -> None:
        is_clean = self.http.their_state is h11.DONE and self.http.trailing_data == (b"", False)
        # uvicorn hangs up after the 500 of an unhandled exception, and its reply does not say that it will.
        if self._release and is_clean and self.status != 500:
            self._release(self)
        else:
            self.stream.abort()


def tunnel(stream: Stream, origin: Origin, headers: Mapping[str, str]) -> Operation[None]:
    """Ask the proxy at the other end of `stream` to join it to `origin`."""
    connection = Http1Connection(stream, origin)
    yield from connection.start("CONNECT", origin.address, {"host": origin.address, **headers})
    if connection.status // 100 != 2:
        raise Unreachable(f"The proxy refused a tunnel to {origin} with HTTP {connection.status}.")


class Http1Pool:
    def __init__(self, scheduler: Scheduler, network: Network, limits: Limits) -> None:
        self._scheduler, self._network, self._limits = scheduler, network, limits
        self._idle: dict[Origin, dict[Http1Connection, float]] = {}  # each with the time at which it lapses
        self._sweeper: Timer | None = None

    def send(self, request: HttpRequest) -> Operation[Reply]:
        origin, target = split(request.url)
        if (connection := self._reuse(origin)) is None:
            stream, proxy_headers = yield from self._network.open(origin)
            connection = Http1Connection(stream, origin, self._keep)
            connection.proxy_headers = proxy_headers
        headers = {"host": origin.authority, **_HEADERS, **request.headers}
        if connection.proxy_headers is not None:
            target, headers = f"{origin}{target}", {**headers, **connection.proxy_headers}
        try:
            yield from connection.start(request.method, target, headers, request.body)
            coding = connection.headers.get("content-encoding", "").lower()
            if coding not in ("", "identity") and connection.status == 200:
                fix = "to have that decoded, pass an httpx client as http="
                raise HttpError(f"{origin} replied with Content-Encoding {coding[:40]!r}; {fix}.", 200)
        except BaseException:
            connection.stream.abort()
            raise
        return connection

    def _reuse(self, origin: Origin) -> Http1Connection | None:
        idle = self._idle.get(origin)
        while idle:
            connection, lapses = idle.popitem()
            # A POST cannot be repeated, so a connection that the server may be about to close is not risked.
            if connection.stream.quiet and self._scheduler.clock() < lapses:
                return connection
            connection.stream.abort()
        return None

    def _keep(self, connection: Http1Connection) -> None:
        self._idle.setdefault(connection.origin, {})[connection] = self._scheduler.clock() + self._limits.reuse_time
        if self._sweeper is None:
            self._sweeper = self._scheduler.after(self._limits.reuse_time, self._sweep)

    def _sweep(self) -> None:
        """One timer serves every connection, since setting one for each request would wake the loop each time."""
        self._sweeper, now = None, self._scheduler.clock()
        self._drop_lapsed(now)
        if times := [lapses for idle in self._idle.values() for lapses in idle.values()]:
            self._sweeper = self._scheduler.after(min(times) - now, self._sweep)

    def _drop_lapsed(self, now: float) -> None:
        for idle in self._idle.values():
            for connection in [connection for connection, lapses in idle.items() if lapses <= now]:
                del idle[connection]
                connection.stream.abort()

    def close(self) -> None:
        sweeper, self._sweeper = self._sweeper, None
        if sweeper is not None:
            sweeper.cancel()
        self._drop_lapsed(math.inf)
