"""The threads runtime under a client.

A caller writes its own request and, on a single stream, reads its own reply, so a quick call costs no thread hop. The
stream's reader thread stands aside while that goes on, and takes over when a reply is slow or the calls stop.
"""

import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from sansio_mcp import Limits

from .. import kit
from .peers import Peer
from .runtime import TICK, ReaderWire, Runtime


class ClientRuntime(Runtime):
    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._shared: dict[kit.Pump, _SharedInput] = {}
        self._read_by_callers: _SharedInput | None = None
        self._sleeping: set[kit.Outcome] = set()
        self._closed = kit.Outcome()
        self._keeper = threading.Thread(target=self.run, args=(self._closed,), name="sansio-mcp keeper", daemon=True)

    def open_client(self) -> None:
        self._keeper.start()

    def close_client(self) -> None:
        self._closed.finish()
        self.rouse()
        if self._keeper.is_alive():
            self._keeper.join()

    def attach(self, stream: kit.Stream, pump: kit.Pump) -> None:
        if not pump.hears_out or isinstance(stream, kit.Functions) or not hasattr(select, "poll"):
            return super().attach(stream, pump)
        ends = _ChildPipes(stream) if isinstance(stream, kit.Pipes) else Peer(stream)
        watched = stream.reading if isinstance(stream, kit.Pipes) else stream
        self._shared[pump] = shared = _SharedInput(watched, ends.functions.read, self._relied_on)

        def close() -> None:
            self._shared.pop(pump).closed = True
            shared.needed.put(None)
            ends.functions.close()

        ReaderWire(self, pump, kit.Functions(shared.read, ends.functions.write, close), ends.write_at_once)

    def _relied_on(self) -> bool:
        """Whether some caller is asleep, and so needs the reader thread."""
        return not all(outcome.done for outcome in self._sleeping.copy())

    def wait(self, outcome: kit.Outcome, timeout: float | None, replies: kit.Pump | None) -> None:
        shared = None if replies is None else self._shared.get(replies)
        if replies and shared and timeout is None and not (self._sleeping and self._relied_on()):
            self._read_until(outcome, shared, replies)
        if not outcome.done:
            try:
                self._sleeping.add(outcome)
                if (stood_aside := self._read_by_callers) is not None and stood_aside.needed.empty():
                    stood_aside.needed.put(None)
                outcome.sleep(timeout)
            finally:
                self._sleeping.discard(outcome)

    def _read_until(self, outcome: kit.Outcome, shared: "_SharedInput", pump: kit.Pump) -> None:
        """Read on this thread for as long as the server is quick, unless another thread is reading."""
        shared.wanted, self._read_by_callers = True, shared
        if not shared.turn.acquire(False):
            return
        try:
            while not (outcome.done or shared.closed):
                outcome.working = False
                ready = shared.poll(TICK * 1000)
                outcome.working = True
                if not ready or not (data := shared.receive()):
                    break
                with self.lock:
                    pump.channel.receive_data(data, 0)
        except (OSError, ValueError):
            pass
        finally:
            shared.turn.release()


class _SharedInput:
    """A stream's input, and whose turn it is to read it."""

    def __init__(self, file: object, receive: Callable[[], bytes], relied_on: Callable[[], bool]) -> None:
        self.receive, self._relied_on = receive, relied_on
        poller = select.poll()
        poller.register(file, select.POLLIN)  # type: ignore[arg-type]
        self.poll = poller.poll
        self.turn = threading.Lock()
        # What rouses the reader. A Ctrl-C inside an Event's methods could leave its lock held.
        self.needed: SimpleQueue[None] = SimpleQueue()
        self.turn.acquire()
        self.wanted = self.closed = False

    def read(self) -> bytes:
        """For the wire's reader, which keeps its turn until it has delivered what it read."""
        if self.wanted and not self._relied_on():
            self.turn.release()
            while not self.needed.empty():
                self.needed.get()
            pause = TICK
            while self.wanted and not (self._relied_on() or self.closed):
                self.wanted = False
                with suppress(Empty):
                    self.needed.get(timeout=pause)
                    break
                pause = min(pause + TICK / 4, 8 * TICK)  # each look takes the GIL from a caller that is busy
            while not self.turn.acquire(timeout=1):
                if self.closed:
                    return b""  # Ctrl-C has kept a caller from giving the turn back
        return self.receive()


class _ChildPipes:
    def __init__(self, pipes: kit.Pipes) -> None:
        self._pipes, self._receive = pipes, kit.reader_of(pipes.reading)
        os.set_blocking(pipes.writing.fileno(), False)
        self._writable = select.poll()
        self._writable.register(pipes.writing, select.POLLOUT)
        self._reading = threading.Lock()
        self.functions = kit.Functions(self._read, self._write, self._close)

    def _read(self) -> bytes:
        try:
            with self._reading:
                return self._receive()
        finally:
            self._close_input_if_unused()

    def _write(self, data: bytes) -> None:
        view = memoryview(data)
        while view := view[self._pipes.writing.write(view) or 0 :]:
            self._writable.poll(100)

    def write_at_once(self, data: bytes) -> int:
        try:
            return self._pipes.writing.write(data) or 0
        except (OSError, ValueError):
            return 0

    def _close(self) -> None:
        self._pipes.writing.close()
        self._close_input_if_unused()

    def _close_input_if_unused(self) -> None:
        """Nothing wakes a thread that is reading a pipe, so the last to use it closes it."""
        if self._pipes.writing.closed and not self._reading.locked():
            self._pipes.reading.close()
