"""A transport of the user's own, which carries whole messages, as a stream of lines."""

import re
from collections.abc import Callable
from functools import partial
from inspect import isawaitable, iscoroutine, iscoroutinefunction
from typing import Any

from sansio_mcp.wire import envelope
from sansio_mcp.wire.errors import ConnectionClosed, Misuse, log_failure, logger
from sansio_mcp.work.effects import interrupts, nothing

from .pump import Pump
from .streams import AsyncFunctions, Functions

# No carrier refuses a message of this size for its size, so an error in sending one means that the peer has gone.
_NEVER_TOO_LARGE = 1024
# So many empty messages in a row, within so many seconds, end the input.
_FLOOD, _FLOOD_TIME = 100, 1.0
# Libraries have no common type for a peer that has hung up, but they name theirs alike.
_HUNG_UP = re.compile("Closed|Disconnect|EndOf|EOF|Connection(Reset|Aborted)|BrokenPipe|Stop(Async)?Iteration")
_CANNOT_AWAIT = "This runtime blocks, so receive and send cannot be async; use asyncio, anyio or trio."
_MUST_AWAIT = "A plain receive would block the event loop; make it async, or use the threads adapter."


class Messages:
    """An exception from `receive` or `send` ends the connection, unless `send` has only refused one large message."""

    def __init__(self, receive: Callable[[], Any], send: Callable[[str], Any]) -> None:
        self._receive, self._send = receive, send
        self.failure: ConnectionClosed | None = None  # for a client's calls, if what ended it was no hang-up
        self._empties = 0  # how many empty messages have come in a row
        self._empty_since = 0.0

    def stream_for(self, pump: Pump) -> Functions | AsyncFunctions:
        self._pump = pump
        if pump.runtime.awaits:
            return AsyncFunctions(self._await_read, self._await_write, self._await_close)
        # An async `send` that is never awaited would send nothing and raise nothing.
        if iscoroutinefunction(self._receive) or iscoroutinefunction(self._send):
            raise Misuse(_CANNOT_AWAIT)
        return Functions(self._read, self._write, nothing)

    def _read(self) -> bytes:
        try:
            return self._line_of(_plain(self._receive()))
        except Exception as error:
            return self._lose("receive", error)

    async def _await_read(self) -> bytes:
        try:
            if not isawaitable(receiving := self._receive()):
                raise Misuse(_MUST_AWAIT)
            return self._line_of(await receiving)
        except BaseException as error:
            if isinstance(error, Exception) and not interrupts(error):
                return self._lose("receive", error)
            # The cancellation may not be ours: closing a ZeroMQ socket cancels the future that `receive` returned.
            self._pump.runtime.call_from_thread(self._pump.abort)
            raise

    def _line_of(self, message: str | bytes | None) -> bytes:
        """One empty message may be a keep-alive. A flood is how `readline` and `recv` say that input has ended."""
        line, now = _as_line(message), self._pump.runtime.time()
        if line != b"\n" or now - self._empty_since > _FLOOD_TIME:
            self._empties, self._empty_since = 0, now
        else:
            self._empties += 1
        return b"" if self._empties >= _FLOOD else line

    def _write(self, data: bytes) -> None:
        for message in data.splitlines():
            while message:
                try:
                    _plain(self._send(message.decode()))
                    break
                except Exception as error:
                    message = self._in_place_of(message, error)

    async def _await_write(self, data: bytes) -> None:
        for message in data.splitlines():
            while message:
                try:
                    if isawaitable(sending := self._send(message.decode())):
                        await sending
                    break
                except Exception as error:
                    if interrupts(error):
                        raise
                    message = self._in_place_of(message, error)

    async def _await_close(self) -> None:
        """The transport stays the user's to close."""

    def _in_place_of(self, message: bytes, error: Exception) -> bytes:
        """What to send now that a message could not be, if anything. Raises OSError if the peer has gone."""
        failure = envelope.undeliverable(message)
        if len(message) <= _NEVER_TOO_LARGE or len(failure.for_peer) >= len(message) or _has_hung_up(error):
            self._lose("send", error)
            raise BrokenPipeError from error
        log_failure(f"the transport's send, for a message of {len(message)} bytes", error)
        if failure.for_sender:
            self._pump.runtime.call_from_thread(partial(self._pump.received, failure.for_sender + b"\n"))
        return failure.for_peer

    def _lose(self, function: str, error: Exception) -> bytes:
        if _has_hung_up(error):
            logger().info("The transport's %s has ended with %r.", function, error)
        else:
            log_failure(f"the transport's {function}", error)
            self.failure = self.failure or ConnectionClosed(f"The transport's {function} raised {error!r}.")
        self._pump.runtime.call_from_thread(self._pump.abort)
        return b""


def _plain(returned: Any) -> Any:
    """A lambda may hide an async function until it is called."""
    if iscoroutine(returned):
        returned.close()
        raise Misuse(_CANNOT_AWAIT)
    return returned


def _has_hung_up(error: Exception) -> bool:
    return any(_HUNG_UP.search(kind.__name__) for kind in type(error).__mro__)


def _as_line(message: str | bytes | None) -> bytes:
    if message is None:
        return b""
    if not isinstance(message, str | bytes | bytearray | memoryview):
        raise Misuse(f"receive() gives a message as text or bytes, or None at the end, not {type(message).__name__}.")
    data = message.encode(errors="surrogatepass") if isinstance(message, str) else bytes(message)
    # Like a line break, a tab is white space between JSON's tokens and a fault inside a string.
    return data.replace(b"\n", b"\t") + b"\n"
