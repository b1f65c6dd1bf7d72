"""From bytes to a request's head and body. The rules on them are `HttpChannel`'s, whichever parser reads them."""

import re
from functools import lru_cache
from types import SimpleNamespace
from typing import Protocol

import h11
from msgspec import Struct

from .head import Headers, lowered

try:
    import httptools
except ImportError:  # the `speed` extra
    httptools = None  # type: ignore[assignment]

# h11 is fed no more than this at once.
SLICE = 64 * 1024
# Of a Content-Length, as in h11. httptools takes any number of leading zeros, and `int` does not.
_MOST_DIGITS = 20
_USUAL_REQUEST = re.compile(rb"POST ([!-~]+) HTTP/1\.1\r\n")
_PLAIN_VALUE = rb": ([!-~][ -~]*)(?<! )\r\n"
# Compiling a pattern takes as long as some fifty requests. With these bounds, no client can have much time go on that.
_WORTH_A_PATTERN, _MOST_NAMES, _LONGEST_NAMES = 100, 40, 1024


class Opening(Struct):
    method: str
    target: bytes
    version: bytes
    headers: Headers
    waiting: bool  # for 100 Continue


class Unreadable(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class Parser(Protocol):
    """Each method takes what it uses from the front of `unread`, and gives nothing if it needs more."""

    ended: bool
    head_size: int  # so far

    def read_head(self, unread: bytearray) -> Opening | None: ...
    def read_body(self, unread: bytearray) -> bytes | bytearray: ...


class H11Parser:
    """Reads one request of any kind. It only reads, and a new one costs less than taking one through a response."""

    def __init__(self, header_size: int) -> None:
        self.ended, self.head_size = False, 0
        self._limit = header_size
        self._h11 = h11.Connection(h11.SERVER, header_size - 1)  # the most that is incomplete
        self._fed = 0  # how much of `unread` h11 has too
        self._in_body = False

    def read_head(self, unread: bytearray) -> Opening | None:
        event = self._next_event(unread)
        if type(event) is not h11.Request:
            return None
        self._in_body = True
        headers = lowered(event.headers.raw_items())  # much quicker than iterating over them
        waiting = self._h11.they_are_waiting_for_100_continue
        return Opening(event.method.decode(), event.target, event.http_version, headers, waiting)

    def read_body(self, unread: bytearray) -> bytes | bytearray:
        event = self._next_event(unread)
        if type(event) is h11.EndOfMessage:
            self.ended = True
            del unread[: self._fed - len(self._h11.trailing_data[0])]
        return event.data if type(event) is h11.Data else b""

    def rest(self, unread: bytearray) -> bytes:
        """All that came behind the head."""
        return self._h11.trailing_data[0] + unread[self._fed :]

    def _next_event(self, unread: bytearray) -> object:
        try:
            while (event := self._h11.next_event()) is h11.NEED_DATA:
                # Fed bytes stay in `unread` until h11 has used them up: putting some back would move all the rest.
                del unread[: self._fed]
                # h11 checks the size only of a head that is incomplete, so it is given no more than fits.
                piece = bytes(unread[: SLICE if self._in_body else max(self._limit - self.head_size, 1)])
                self._fed = len(piece)
                if not piece:
                    return None
                if not self._in_body:
                    self.head_size += len(piece)
                self._h11.receive_data(piece)
        except h11.RemoteProtocolError as error:
            if error.error_status_hint != 431:
                raise Unreadable(400) from None
            raise Unreadable(431 if self._in_body or b"\n" in self._h11.trailing_data[0] else 414) from None
        return event


class UsualParser:
    """Reads the usual POST: its head has come whole, and it states its length.

    `read_head` leaves any other request untouched for an H11Parser. One of these reads a connection's requests in turn.
    """

    def __init__(self, header_size: int) -> None:
        self.ended, self.head_size = False, 0
        self._limit = header_size
        self._left = 0  # of the body
        self._layout: _Layout | None = None  # of the last head

    def read_head(self, unread: bytearray) -> Opening | None:
        layout = self._layout
        if (
            layout is not None
            and layout.pattern is not None
            and (found := layout.pattern.match(unread, 0, self._limit))
        ):
            target, *values = found.groups()
            size, headers = found.end(), dict(zip(layout.lowered, values))  # noqa: B905
        else:
            size = unread.find(b"\r\n\r\n", 0, self._limit) + 4
            target, headers = self._parse(bytes(unread[:size]))
        length = headers.get(b"content-length", b"")
        if not length.isdigit() or len(length) > _MOST_DIGITS:
            return None
        del unread[:size]
        self.head_size, self._left = size, int(length)
        self.ended = not self._left
        return Opening("POST", target, b"1.1", headers, False)

    def _parse(self, head: bytes) -> tuple[bytes, Headers]:
        """The target and the headers. There are none if it is not the usual head."""
        if (request := _USUAL_REQUEST.match(head)) is None:
            return b"", {}
        fields = _fields_by_h11(head) if httptools is None else _fields_by_httptools(head)
        headers = {name.lower(): value for name, value in fields.items()}
        if (
            head.count(b"\n") != len(headers) + 2  # one is repeated or folded, or the head ended sooner
            or b"host" not in headers
            or b"transfer-encoding" in headers
            or b"expect" in headers
        ):
            return b"", {}
        if len(fields) <= _MOST_NAMES and sum(map(len, fields)) <= _LONGEST_NAMES:
            self._layout = _layout_of(tuple(fields))
            self._layout.count_use()
        return request[1], headers

    def read_body(self, unread: bytearray) -> bytes | bytearray:
        data = unread[: self._left]
        del unread[: self._left]
        self._left -= len(data)
        self.ended = not self._left
        return data


class _Layout:
    """The names of a usual head's headers, in order. A client or a proxy sends the same ones with every request.

    Once they have been parsed often, a head that has these names and plain values is read by one pattern. That takes a
    third of the time of httptools, and a twentieth of that of h11. No value is kept.
    """

    def __init__(self, names: tuple[bytes, ...]) -> None:
        self._names, self._uses = names, 0
        self.lowered = [name.lower() for name in names]
        self.pattern: re.Pattern[bytes] | None = None

    def count_use(self) -> None:
        self._uses += 1
        if self.pattern is None and self._uses >= _WORTH_A_PATTERN:
            lines = b"".join(re.escape(name) + _PLAIN_VALUE for name in self._names)
            self.pattern = re.compile(_USUAL_REQUEST.pattern + lines + rb"\r\n")


_layout_of = lru_cache(64)(_Layout)


def _fields_by_h11(head: bytes) -> Headers:
    connection = h11.Connection(h11.SERVER)
    connection.receive_data(head)
    try:
        request = connection.next_event()
    except h11.RemoteProtocolError:
        return {}
    return dict(request.headers.raw_items()) if type(request) is h11.Request else {}


def _fields_by_httptools(head: bytes) -> Headers:
    """Empty where it might not agree with h11, which so has the last word on what is valid."""
    if not head.isascii() or b" \r" in head or b"\t" in head:  # it would keep the blanks after a value
        return {}
    fields: Headers = {}
    try:
        httptools.HttpRequestParser(SimpleNamespace(on_header=fields.setdefault)).feed_data(head)
    except (httptools.HttpParserError, httptools.HttpParserUpgrade):
        return {}
    return fields
