"""An endpoint on one HTTP/1.1 byte stream."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from http import HTTPStatus
from typing import Protocol
from wsgiref.handlers import format_date_time

from ...engine.budget import Share
from ...work.jobs import Job
from ..values import HttpResponse
from .common import Common
from .exchange import Exchange
from .head import Head
from .parsers import SLICE, H11Parser, Opening, Parser, Unreadable, UsualParser
from .replies import JSON, Fields, fields_of, refusal

_REASONS = {it.value: it.phrase.encode() for it in HTTPStatus}
_PLAIN_REPLY = b"%bcontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
_ABSOLUTE = re.compile(rb"(?i)https?://([^/]*)(.*)")
_SLOWEST_BODY = 1000  # bytes a second
_PAUSE = 1.0  # seconds. The rest of a refused request is discarded until its client has been silent for this long
# A head up to this long is not counted once it has been read. A longer one is, with this much for each header.
_USUAL_HEAD, _HEADER_COST = 4096, 128
_INVALID = "The request is not valid HTTP/1.1."
_HEALTH = b"/healthz"
_HEALTHY = HttpResponse(200, {"content-type": "text/plain", "cache-control": "no-store"}, b"ok\n")
_UNAVAILABLE = HttpResponse(503, _HEALTHY.headers, b"unavailable\n")


def head_of(status: int, fields: Fields, clock: float) -> bytes:
    return b"".join([_opening(status, int(clock)), *(b"%b: %b\r\n" % field for field in fields), b"\r\n"])


@lru_cache(16)
def _opening(status: int, second: int) -> bytes:
    return b"HTTP/1.1 %d %b\r\ndate: %b\r\n" % (status, _REASONS.get(status, b""), format_date_time(second).encode())


class Opener(Protocol):
    """What a byte stream needs of its endpoint."""

    @property
    def common(self) -> Common[Job]: ...
    def exchange_for(self, head: Head) -> Exchange[Job]: ...


class HttpChannel:
    """A Channel. `refuse` is the reply to whatever comes, for a connection that is over the cap."""

    def __init__(
        self, endpoint: Opener, scheme: str, wake: Callable[[], object], refuse: HttpResponse | None = None
    ) -> None:
        self._endpoint, self._common, self._scheme, self._wake = endpoint, endpoint.common, scheme, wake
        self._limits, self._settings = self._common.settings.limits, self._common.settings
        self._refuse = refuse
        # Given a WebSocket's path, query and headers, and the bytes after them. The stream is then its own.
        self.upgrade: Callable[..., None] | None = None
        self._usual = UsualParser(self._limits.header_size)
        self._parser: Parser | None = None  # while a request is arriving
        self._exchange: Exchange[Job] | None = None
        self._outliving: list[Exchange[Job]] = []  # their responses are over, but not their requests
        self._unread = bytearray()
        self._body = bytearray()
        self._unsent: list[bytes] = []
        self._now = 0.0
        # When the client's silence ends the connection. None until the next `advance`, since replies have no time.
        self._due: float | None = None
        self._patience = self._limits.header_time
        self._discard_until = 0.0
        self._head_size = 0
        self.share = Share(self._settings.budget, in_transit=True)
        self._reuse = True  # whether the connection stays open after this response
        self._chunks = True  # whether the client takes a chunked response
        self._bodiless = False  # the request is a HEAD
        self._screening = False  # the exchange has been told that its body is on the way, and may refuse it
        self._continue = False  # the client waits for our word before it sends the body
        self._started = self._congested = self._stopping = self._over = False

    def receive_data(self, data: bytes, now: float) -> list[Job]:
        self._now = now
        if self._discard_until:
            self._due = min(now + _PAUSE, self._discard_until)
        elif not self._over:
            if self._unread and len(self._unread) + len(data) > self._limits.message_size + self._limits.header_size:
                return self.close()  # it sends on and on without waiting for replies
            self._unread += data
            if self._exchange is None or self._parser is not None:
                return self._read()
        return []

    def receive_eof(self) -> list[Job]:
        """A client that has only stopped sending looks the same as one that has hung up to cancel."""
        return self.close()

    def advance(self, now: float) -> list[Job]:
        self._now = now
        work = [job for exchange in self._outliving for job in exchange.advance(now)]
        if self._exchange is not None:
            if self._parser is None:
                return work + self._exchange.advance(now)
            work += self._exchange.advance(now)
        if self._due is None:
            self._due = now + self._patience
        elif now >= self._due and self._parser is not None:
            self._cut_off(refusal(408, self._limits.exceeded("header_time", "The time taken to send the request")))
        elif now >= self._due:
            self._over = True
        return work + self._read()

    def data_to_send(self) -> bytes:
        if self._outliving:
            for outliving in self._outliving:
                outliving.data_to_send()
            self._outliving = [outliving for outliving in self._outliving if not outliving.settled]
        exchange = self._exchange
        if exchange is not None and self._parser is None:
            self._write(exchange)
        elif exchange is not None and self._screening:
            self._hear_verdict(exchange)
        if self._unread and self._exchange is None and not self._congested and not self._over:
            self._wake()  # for the next of several requests that were sent together
        data = b"".join(self._unsent)
        self._unsent.clear()
        return data

    def congest(self, congested: bool) -> None:
        self._congested = congested
        if self._exchange is not None:
            self._exchange.congest(congested)

    def shut_down(self) -> list[Job]:
        self._stopping, self._reuse = True, False
        work = [job for exchange in self._outliving for job in exchange.shut_down()]
        if self._exchange is not None and self._parser is None:
            return work + self._exchange.shut_down()
        return work

    def close(self) -> list[Job]:
        exchange, self._exchange, self._parser, self._over = self._exchange, None, None, True
        self._unread.clear()
        self._body.clear()
        if exchange is None:
            return []
        self._outliving.append(exchange)
        return exchange.disconnect()

    @property
    def deadline(self) -> float | None:
        if self._exchange is not None and self._parser is None:
            due = self._exchange.deadline
        elif self._over:
            due = None
        elif self._due is None:
            due = self._now + min(_PAUSE, self._patience)  # for the `advance` that will set it
        else:
            due = self._due
        if self._outliving:
            dues = [due, *(exchange.deadline for exchange in self._outliving)]
            return min((it for it in dues if it is not None), default=None)
        return due

    @property
    def buffered(self) -> int:
        """All but the body, which its exchange counts."""
        if self._exchange is not None:
            return len(self._unread) + self._head_size
        return len(self._unread) + (0 if self._parser is None else self._parser.head_size)

    @property
    def finished(self) -> bool:
        if self._stopping and self._exchange is None and self._parser is None:
            return not self._outliving
        return self._over

    def _read(self) -> list[Job]:
        """Up to the end of one request."""
        unread, parser, opening = self._unread, self._parser, None
        if parser is None:
            if unread.startswith((b"\r", b"\n")):  # some clients end a body with a line break
                del unread[: re.match(rb"[\r\n]+", unread).end()]  # type: ignore[union-attr]
            if not unread or self._congested or self._over:
                return []
            parser = self._usual
            if (opening := parser.read_head(unread)) is None:
                parser = H11Parser(self._limits.header_size)
            self._parser, self._due = parser, self._now + self._limits.header_time
            self._bodiless = self._screening = self._continue = False
        data: bytes | bytearray = b""
        try:
            if self._exchange is None:
                if (opening := opening or parser.read_head(unread)) is None:
                    return []
                if (upgrade := self._open(opening, parser.head_size)) is not None:
                    assert isinstance(parser, H11Parser)  # which reads every GET
                    upgrade(parser.rest(unread))
            while self._parser is not None and not parser.ended:
                data = parser.read_body(unread)
                if parser.ended or not data:
                    break
                self._take(data)
        except Unreadable as fault:
            why = _INVALID if fault.status == 400 else self._limits.exceeded("header_size", "The head")
            self._cut_off(refusal(fault.status, why))
        if self._exchange is None or self._parser is None:
            return []
        return self._begin(self._exchange, data) if parser.ended else self._await_body(self._exchange)

    def _await_body(self, exchange: Exchange[Job]) -> list[Job]:
        """The body has not come with the head. So that no stranger's is held, the caller is identified meanwhile."""
        work = []
        if not self._screening and not exchange.finished:
            self._screening = True
            exchange.watch(self._wake)
            work = exchange.identify(self._now, variables=self._common.variables)
        if self._screening:
            exchange.receive_part(self._body)
            self._body.clear()
            self._hear_verdict(exchange)
        return work

    def _hear_verdict(self, exchange: Exchange[Job]) -> None:
        if exchange.finished:
            self._cut_off(None)
        elif self._continue and exchange.identified:
            self._continue = False
            self._unsent.append(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _open(self, opening: Opening, size: int) -> Callable[[bytes], None] | None:
        """The rules on a request's head. If it takes the stream over, returns where the bytes behind it go."""
        method, target, headers = opening.method, opening.target, opening.headers
        chunked = b"transfer-encoding" in headers
        self._chunks, self._bodiless = opening.version >= b"1.1", method == "HEAD"
        if chunked and (b"content-length" in headers or not self._chunks):
            self._cut_off(refusal(400, _INVALID))  # a proxy may have read its length otherwise
            return None
        closes = b"connection" in headers and headers[b"connection"].lower().find(b"close") >= 0
        self._reuse = self._chunks and not self._stopping and not closes
        path, _, query = target.partition(b"?")
        if path[:1] != b"/" and (absolute := _ABSOLUTE.match(path)):
            headers[b"host"], path = absolute[1], absolute[2] or b"/"  # RFC 9112 has the target outrank Host
        if path == _HEALTH and method in ("GET", "HEAD"):
            # Before the guards, since a probe knows only an address. So the reply says nothing of the server.
            self._cut_off(_UNAVAILABLE if self._stopping or self._refuse else _HEALTHY)
            self._over = not chunked and b"content-length" not in headers  # with no body, there is none to discard
            return None
        if self._refuse is not None:
            self._cut_off(self._refuse)
            return None
        may_upgrade = method == "GET" and self._chunks and not self._outliving
        if may_upgrade and self.upgrade and headers.get(b"upgrade", b"").lower() == b"websocket":
            self._parser, self._over = None, True
            return partial(self.upgrade, path.decode(), query, headers)
        head = Head(method, self._scheme, path.decode(), query, headers, self._common.guards.auth)
        self._exchange = self._endpoint.exchange_for(head)
        self._head_size = 0
        if size > _USUAL_HEAD:
            self._head_size = len(target) + sum(len(name) + len(it) + _HEADER_COST for name, it in headers.items())
        if not self._exchange.finished:
            self._continue = opening.waiting
            return None
        length = headers.get(b"content-length", b"0")
        # A short body is read although it is refused, to keep the connection.
        if opening.waiting or chunked or not length.isdigit() or int(length) > min(SLICE, self._limits.message_size):
            self._cut_off(None)
        return None

    def _take(self, data: bytes | bytearray) -> None:
        self._body += data
        earned = (self._due or self._now) + len(data) / _SLOWEST_BODY
        self._due = min(earned, self._now + self._limits.connection_idle_time)
        if len(self._body) > self._limits.message_size:
            self._cut_off(self._common.guards.too_large())

    def _begin(self, exchange: Exchange[Job], last_part: bytes | bytearray) -> list[Job]:
        body, self._parser = b"".join((self._body, last_part)), None
        self._body.clear()
        exchange.watch(self._wake)
        # The context of this callback may be that of whichever request last wrote to the stream.
        work = exchange.receive(body, self._now, variables=self._common.variables)
        return work + exchange.shut_down() if self._stopping else work

    def _cut_off(self, response: HttpResponse | None) -> None:
        """Reply before the request has ended. Closing at once could lose the reply, so the rest is discarded first."""
        self._parser, self._reuse = None, False
        if self._exchange is not None:
            if response is not None and not self._exchange.finished:
                self._exchange.reply(response)
            self._write(self._exchange)
        elif response is not None:
            length = b"content-length", b"%d" % len(response.body)
            self._send(response.status, (*fields_of(response), length), b"" if self._bodiless else response.body)
        self._unread.clear()
        self._body.clear()
        self._over = False
        self._due, self._discard_until = self._now + _PAUSE, self._now + self._limits.header_time

    def _write(self, exchange: Exchange[Job]) -> None:
        data, unsent = exchange.data_to_send(), self._unsent
        if not exchange.status:
            return
        self.share.owner = exchange.connection.principal
        if not exchange.finished or self._started:
            if not self._started:
                self._started = True
                framing = ((b"transfer-encoding", b"chunked"),) if self._chunks else ()
                self._send(exchange.status, exchange.headers + framing, b"")
            if data:
                unsent.append(b"%x\r\n%b\r\n" % (len(data), data) if self._chunks else data)
            if not exchange.finished:
                return
            unsent.append(b"0\r\n\r\n" if self._chunks else b"")
        elif exchange.headers == JSON and exchange.status == 200 and self._reuse and not self._bodiless:
            unsent.append(_PLAIN_REPLY % (_opening(200, int(self._settings.clock())), len(data), data))
        else:
            self._send(exchange.status, exchange.headers_for(data), data)
        if not exchange.settled:
            self._outliving.append(exchange)
        self._exchange, self._due, self._started, self._over = None, None, False, not self._reuse
        self._patience = self._limits.connection_idle_time

    def _send(self, status: int, fields: Fields, body: bytes) -> None:
        fields += () if self._reuse else ((b"connection", b"close"),)
        self._unsent += head_of(status, fields, self._settings.clock()), body
