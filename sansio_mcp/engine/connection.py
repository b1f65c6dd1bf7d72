"""What the two sides have in common: bytes and messages in, bytes and messages out."""

from abc import ABC, abstractmethod
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from ..wire.binary import Payloads
from ..wire.envelope import Envelope, Malformed, Parts, decode_envelope, oversized, parse
from ..wire.errors import LimitExceeded, McpError, Misuse, RpcError
from ..wire.lines import LineReader
from .events import Event
from .limits import Limits

Owner = TypeVar("Owner")
# A message longer than this is weighed before it is decoded.
LARGE = 2 * 1024 * 1024
Kind = Literal["request", "notification", "result", "error"]


class Routed(Struct, Generic[Owner], gc=False):
    """A message to send, with what a transport needs to know to choose its stream.

    On a server, `owner` is the request that the message is part of, which a result or an error ends. On a client it is
    the call that a request begins, that a notification cancels, or that waits while a server's question is answered.
    """

    kind: Kind
    parts: Parts  # left unjoined, so that a large result is copied only once on its way out
    owner: Owner | None = None
    code: int | None = None  # of an error
    payloads: Payloads | None = None  # only for a transport that `carries_bytes`; the result is then an outline

    @property
    def message(self) -> bytes:
        return b"".join(self.parts)

    @property
    def is_reply(self) -> bool:
        return self.kind in ("result", "error")


class Connection(ABC, Generic[Owner]):
    """Use one from one thread at a time. `Owner` is the request or call that outgoing messages belong to."""

    __slots__ = ("__weakref__", "_decode", "_events", "_lines", "_out", "at_eof", "limits")

    _measures_first = True  # whether a message's nesting is measured before it is decoded

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.at_eof = False
        self._decode = decode_envelope
        self._lines: LineReader | None = None
        self._events: list[Event] = []
        self._out: list[Routed[Owner]] = []

    def receive_data(self, data: bytes) -> list[Event]:
        """Take bytes from a stream that holds one message a line, cut anywhere."""
        if self._lines is None:
            self._lines = LineReader(self.limits.message_size)
        nesting, measure, decode, receive = self.limits.nesting, self._measures_first, self._decode, self._receive
        for line in self._lines.feed(bytes(data)):
            if self.at_eof:
                if type(line) is bytes:
                    self._receive_late(*self.parse(line))
            elif type(line) is bytes:
                message, line = self.parse(line) if len(line) > LARGE else parse(line, nesting, measure, decode)
                if isinstance(message, Envelope):
                    receive(message, line)
                elif message is not None:
                    self._receive_malformed(message)
            else:
                self._receive_malformed(line)  # type: ignore[arg-type]
        return self._take_events()

    @property
    def buffered(self) -> int:
        """The length so far of a line that has not ended."""
        return 0 if self._lines is None else self._lines.buffered

    def receive_message(self, data: bytes | str) -> list[Event]:
        """Take one whole message, from a transport that keeps their boundaries."""
        return self.receive_parsed(*self.parse(data))

    def parse(self, data: bytes | str) -> tuple[Envelope | Malformed | None, bytes]:
        """The first half of `receive_message`, for a transport that must look before it delivers."""
        if type(data) is not bytes:
            data = _as_bytes(data)
        if len(data) > self.limits.message_size:
            return oversized(data, self.limits.message_size), data
        if len(data) > LARGE and (refusal := self._screen(data)) is not None:
            return refusal, data
        return parse(data, self.limits.nesting, self._measures_first, self._decode)

    def _screen(self, data: bytes) -> Malformed | None:
        """The reason not to decode a large message, if there is one."""
        return None

    def receive_parsed(self, message: Envelope | Malformed | None, data: bytes) -> list[Event]:
        if self.at_eof:
            self._receive_late(message, data)
        elif message is not None:
            if isinstance(message, Envelope):
                self._receive(message, data)
            else:
                self._receive_malformed(message)
        return self._take_events()

    def data_to_send(self) -> bytes:
        """Everything that is ready, as lines."""
        lines: list[bytes] = []
        for routed in self._take_output():
            lines += routed.parts
            lines.append(b"\n")
        return b"".join(lines)

    def messages_to_send(self) -> list[bytes]:
        """Everything that is ready, as separate messages of UTF-8 JSON."""
        return [b"".join(routed.parts) for routed in self._take_output()]

    def routed_to_send(self) -> list[Routed[Owner]]:
        """Everything that is ready, for a transport that has a stream for each request."""
        return self._take_output()

    def _emit(self, kind: Kind, message: bytes, owner: Owner | None = None, code: int | None = None) -> None:
        self._out.append(Routed(kind, (message,), owner, code))

    def _take_output(self) -> list[Routed[Owner]]:
        out, self._out = self._out, []
        return out

    def _take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def _receive_late(self, message: Envelope | Malformed | None, data: bytes) -> None:
        """Handle a message that comes after `at_eof` is set. By default it is dropped."""

    @abstractmethod
    def _receive(self, message: Envelope, data: bytes) -> None: ...

    @abstractmethod
    def _receive_malformed(self, malformed: Malformed) -> None: ...


def error_for(malformed: Malformed) -> McpError:
    return LimitExceeded(malformed.reason) if malformed.limit else RpcError(malformed.code, malformed.reason)


def _as_bytes(message: bytes | str) -> bytes:
    if isinstance(message, str):
        return message.encode(errors="surrogatepass")
    try:
        return bytes(memoryview(message))
    except TypeError:
        raise Misuse(f"receive_message() takes one message as text or bytes, not {type(message).__name__}.") from None
