"""A client's byte streams, each the channel of a pump."""

from sansio_mcp import LimitExceeded
from sansio_mcp.work.jobs import Job
from sansio_mcp.work.scheduler import Inbox, Operation, Scheduler, take

from .messages import Messages
from .pump import Pump, Runtime
from .streams import AsyncFunctions, Stream
from .wires import attach


class Streams:
    """Opens the streams of one client. `pump` runs its scheduler's jobs and keeps its time."""

    def __init__(self, runtime: Runtime, close_time: float) -> None:
        self.runtime, self._close_time = runtime, close_time
        self.pump = Pump(runtime, lambda wake: Scheduler(wake, runtime.time))
        self.scheduler: Scheduler = self.pump.channel  # type: ignore[assignment]
        runtime.pumps.remove(self.pump)  # it is no stream, and outlasts them all
        self.latest: Pump | None = None

    def open(self, ends: "Stream | AsyncFunctions | Messages") -> "PumpedStream":
        if isinstance(ends, Messages):
            stream: PumpedStream = _MessageStream(self.runtime, self.scheduler, self._close_time, ends)
            ends = ends.stream_for(stream.pump)
        else:
            stream = PumpedStream(self.runtime, self.scheduler, self._close_time)
        self.latest = stream.pump
        attach(ends, stream.pump)
        return stream


class _Channel:
    """A client's stream as its pump sees it."""

    deadline: float | None = None

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.received, self.gone = Inbox(scheduler), Inbox(scheduler)
        self.early: list[bytes] = []  # what was written before there was a wire
        self.finished = False

    def receive_data(self, data: bytes, now: float) -> list[Job]:
        self.received.put(data)
        self._scheduler.settle()
        return []

    def receive_eof(self) -> list[Job]:
        self.received.close(b"")
        self._scheduler.settle()
        return []

    def close(self) -> list[Job]:
        self.gone.close()
        return self.receive_eof()

    shut_down = close

    def advance(self, now: float) -> list[Job]:
        return []

    def data_to_send(self) -> bytes:
        early, self.early = self.early, []
        return b"".join(early)

    def congest(self, congested: bool) -> None:
        # A client that only stopped reading would deadlock with a server that does the same.
        if congested:
            self.received.close(LimitExceeded("What the server has not read exceeds Limits.queued_bytes."))


class _Pump(Pump):
    def received(self, data: bytes) -> None:
        """What a client reads leads to no job, and its transport writes for itself, so there is nothing to flush."""
        if not self.closing:
            self.channel.receive_data(data, 0)


class PumpedStream:
    """A client's stream as its transport sees it."""

    def __init__(self, runtime: Runtime, scheduler: Scheduler, close_time: float) -> None:
        self._scheduler, self._close_time = scheduler, close_time
        self._channel = _Channel(scheduler)
        self.pump: Pump = _Pump(runtime, lambda wake: self._channel, hears_out=True)

    @property
    def quiet(self) -> bool:
        return not (self._channel.received.items or self._channel.received.closed)

    def read(self) -> Operation[bytes]:
        return take(self._channel.received)

    def write(self, data: bytes) -> None:
        pump = self.pump
        if pump.wire is None:
            self._channel.early.append(data)
        elif not pump.closing:
            pump.wire.write(data)

    def finish(self) -> None:
        self._channel.finished = True
        self.pump.flush()

    def close(self) -> Operation[None]:
        self.finish()
        yield from self._scheduler.within(self._close_time, take(self._channel.gone))

    def abort(self) -> None:
        self.pump.abort()


class _MessageStream(PumpedStream):
    """When the user's own `receive` or `send` fails, the calls' error says so, and does not blame the server."""

    def __init__(self, runtime: Runtime, scheduler: Scheduler, close_time: float, messages: Messages) -> None:
        super().__init__(runtime, scheduler, close_time)
        self._messages = messages

    def read(self) -> Operation[bytes]:
        data = yield from super().read()
        if not data and self._messages.failure is not None:
            raise self._messages.failure
        return data
