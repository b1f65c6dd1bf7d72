"""For a loop that can tell when a descriptor is ready: it gets `attach` and `accept` from `watch`."""

import os
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from sansio_mcp.wire.errors import log_failure

from .pump import Call, Cancel, Pump, Runtime
from .streams import Functions, Pipes, Stream, reader_of
from .wires import ThreadedWire

if TYPE_CHECKING:
    import socket

# As in `selectors`.
READ, WRITE = 1, 2
# When the process is out of descriptors, accepting waits this long for a connection to close.
ACCEPT_PAUSE = 0.1
_ACCEPTS_AT_ONCE = 100


class PollingRuntime(Runtime):
    """A runtime that supplies `watch`, and is given `attach` and `accept`."""

    @abstractmethod
    def watch(self, file: Any, event: int, ready: Call | None) -> None:
        """Call `ready` whenever a socket or pipe is ready to READ or to WRITE. None stops that, if it was begun."""

    def discard(self, file: Any) -> None:
        """Stop watching it, and close it."""
        self.watch(file, READ, None)
        self.watch(file, WRITE, None)
        file.close()

    def attach(self, stream: Stream, pump: Pump) -> None:
        if isinstance(stream, Functions):
            ThreadedWire(stream, pump)
        else:
            _PolledWire(self, stream, pump)

    def accept(self, listening: "socket.socket", on_socket: Callable[["socket.socket"], object]) -> Cancel:
        accepting = True

        def take() -> None:
            if not accepting:
                return
            self.watch(listening, READ, take)
            try:
                for _ in range(_ACCEPTS_AT_ONCE):
                    on_socket(listening.accept()[0])
            except (BlockingIOError, ConnectionError):
                pass
            except OSError:
                self.watch(listening, READ, None)
                self.call_at(self.time() + ACCEPT_PAUSE, take)

        def cancel() -> None:
            nonlocal accepting
            accepting = False
            self.discard(listening)

        self.watch(listening, READ, take)
        return cancel


class _PolledWire:
    _send: Callable[[Any], int]

    def __init__(self, runtime: PollingRuntime, stream: "socket.socket | Pipes", pump: Pump) -> None:
        self._runtime, self._pump = runtime, pump
        if isinstance(stream, Pipes):
            self._input, self._output = stream
            for pipe in stream:
                os.set_blocking(pipe.fileno(), False)
            self._send = partial(os.write, stream.writing.fileno())
        else:
            stream.setblocking(False)
            self._input = self._output = stream
            self._send = stream.send
        self._read = reader_of(self._input)
        self._unsent, self.unsent = bytearray(), 0
        self._congested = self._at_eof = self._ending = self._closed = False
        self._listen()
        pump.connect(self)

    def write(self, data: bytes) -> None:
        sent = 0 if self._unsent else self._try_to_send(data)
        if sent < len(data):
            self._unsent += memoryview(data)[sent:]
            self._runtime.watch(self._output, WRITE, self._writable)
            self._weigh()

    def end(self) -> None:
        self._ending = True
        if not self._unsent:
            self.abort()

    def abort(self) -> None:
        if not self._closed:
            self._closed = True
            self._unsent, self.unsent = bytearray(), 0
            for file in {self._input, self._output}:
                self._runtime.discard(file)
            self._pump.lost()

    def _listen(self) -> None:
        self._runtime.watch(self._input, READ, None if self._congested or self._at_eof else self._readable)

    def _readable(self) -> None:
        try:
            if data := self._read():
                return self._pump.received(data)
            self._at_eof = True
            self._listen()
            self._pump.eof()
        except BlockingIOError:
            pass
        except Exception as error:
            if not isinstance(error, OSError):
                log_failure("a connection", error)
            self.abort()

    def _try_to_send(self, data: bytes | bytearray) -> int:
        try:
            return self._send(data)
        except BlockingIOError:
            return 0
        except OSError:
            if not self._pump.hears_out:
                self._runtime.call_soon(self.abort)
            return len(data)

    def _writable(self) -> None:
        del self._unsent[: self._try_to_send(self._unsent)]
        self._weigh()
        if not self._unsent and not self._closed:
            self._runtime.watch(self._output, WRITE, None)
            if self._ending:
                self.abort()

    def _weigh(self) -> None:
        self.unsent = len(self._unsent)
        if self._congested != (self.unsent > self._runtime.limits.unsent_bytes):
            self._congested = not self._congested
            self._listen()
            self._pump.congest(self._congested)
