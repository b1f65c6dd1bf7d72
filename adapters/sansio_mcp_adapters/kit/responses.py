"""One HTTP response that has something to wait for, written as it comes."""

import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Self

from msgspec import Struct

from sansio_mcp import Limits
from sansio_mcp.engine.budget import Share
from sansio_mcp.http.server import Exchange
from sansio_mcp.work.effects import nothing
from sansio_mcp.work.jobs import Job

from .blocking import QueueLoop
from .pool import Pool
from .pump import Call, Cancel, Event, Finished, Pump, Runtime

# Most calls are over before a disconnection could matter, and are spared the task that waits for one.
_QUICK = 0.02
# A host buffers whatever it is given, where no budget can count it. So it is given little, and waits for the client.
LONGEST_PART = 256 * 1024


class Part(Struct, gc=False):
    """Some of a response's body. The `first` comes after the status and the headers, and the `last` ends it."""

    status: int
    headers: tuple[tuple[bytes, bytes], ...]
    body: bytes
    first: bool
    last: bool


class _ResponsePump(Pump):
    """Keeps what an exchange sends, for its host to take. `stirred` is called when there is some, and at the end."""

    def __init__(self, runtime: Runtime, exchange: Exchange[Job], data: bytes) -> None:
        super().__init__(runtime, lambda wake: exchange)
        self.stirred: Call = nothing
        self._exchange = exchange
        self._unsent = bytearray(data)
        self._begun = self._over = False
        exchange.watch(self.wake)

    def begin(self, jobs: list[Job]) -> None:
        work = jobs + self._exchange.advance(self.runtime.time())
        jobs.clear()  # a job holds its result, and the caller holds this list until the response ends
        self.carry_out(work)

    def join_budget(self) -> None:
        """Have what the host has not taken counted, and the response cut short if there is no room for it."""
        shed = partial(self.runtime.call_from_thread, self.hang_up)
        self._share = Share(self._exchange.connection.settings.budget, None, shed, in_transit=True)
        self._share.measure = self._held

    def _held(self) -> int:
        return len(self._unsent)

    def _cut_off(self) -> None:
        self.hang_up()

    def flush(self) -> None:
        exchange = self._exchange
        if (data := exchange.data_to_send()) and not self._over:
            self._unsent += data
            if len(self._unsent) > self.runtime.limits.unsent_bytes:
                exchange.congest(True)
        if self._share is not None:
            self._share.owner = exchange.connection.principal
            self._weigh(self._share)
        super().flush()
        if self.ready or exchange.settled:
            self.stirred()

    @property
    def ready(self) -> bool:
        exchange = self._exchange
        return bool(exchange.status and not self._over and (self._unsent or exchange.finished))

    def take(self) -> Part:
        exchange, unsent = self._exchange, self._unsent
        first, self._begun = not self._begun, True
        headers = exchange.headers_for(unsent) if first else ()
        data = bytes(unsent[:LONGEST_PART])
        bound = self.runtime.limits.unsent_bytes
        if len(unsent) > bound and len(unsent) - len(data) <= bound:  # this part ends the congestion
            exchange.congest(False)
            self.wake()
        del unsent[:LONGEST_PART]
        if self._share is not None and not unsent:
            self._weigh(self._share)
        self._over = exchange.finished and not unsent
        return Part(exchange.status, headers, data, first, self._over)

    def hang_up(self) -> None:
        """The client has gone. An older client's request carries on."""
        self._over, self._unsent = True, bytearray()
        self.carry_out(self._exchange.disconnect())

    def abort(self) -> None:
        self.runtime.pumps.discard(self)
        self.stop_time()
        self._leave_budget()
        if not self._exchange.settled:
            self.carry_out(self._exchange.abandon())


async def stream(
    runtime: Runtime,
    exchange: Exchange[Job],
    jobs: list[Job],
    data: bytes,
    write: Callable[[Part], Awaitable[object]],
    hung_up: Callable[[], Awaitable[object]] | None,
) -> None:
    pump = _ResponsePump(runtime, exchange, data)
    del data
    pump.join_budget()
    stop_watching: Cancel = nothing

    async def watch(hung_up: Callable[[], Awaitable[object]]) -> None:
        await hung_up()
        pump.hang_up()

    def start_watching(hung_up: Callable[[], Awaitable[object]]) -> None:
        nonlocal stop_watching
        stop_watching = runtime.launch(partial(watch, hung_up))

    try:
        pump.begin(jobs)
        if hung_up is not None:
            stop_watching = runtime.call_at(runtime.time() + _QUICK, partial(start_watching, hung_up))
        while pump.ready or not exchange.settled:
            if not pump.ready:
                pump.stirred = (stirred := Event(runtime)).set
                await stirred.wait()
                continue
            try:
                await write(pump.take())
            except OSError:
                pump.hang_up()
    finally:
        stop_watching()
        pump.abort()


class _RequestLoop(QueueLoop):
    """The loop of one request, which is run by the thread that iterates over its response."""

    def __init__(self, limits: Limits, name: str, handlers: Pool, helpers: Pool) -> None:
        super().__init__(limits)
        self.name, self.handlers, self.helpers = name, handlers, helpers
        self.unfinished = 0

    def start(self, job: Job, finished: Finished) -> None:
        self.unfinished += 1
        super().start(job, partial(self._finish, finished))

    def _finish(self, finished: Finished, job: Job) -> None:
        self.unfinished -= 1
        finished(job)


class BlockingResponse:
    """A streamed response, for a thread that may block. Iterate over it, and then `close` it."""

    def __init__(self, exchange: Exchange[Job], jobs: list[Job], name: str, handlers: Pool, helpers: Pool) -> None:
        self._exchange = exchange
        self._loop = _RequestLoop(exchange.connection.limits, name, handlers, helpers)
        self._pump = _ResponsePump(self._loop, exchange, b"")
        self._ended = self._closed = False
        self._pump.begin(jobs)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Part:
        if self._ended or self._closed:
            raise StopIteration
        while not self._pump.ready:
            self._loop.step()
        part = self._pump.take()
        self._ended = part.last
        return part

    def close(self) -> None:
        """Call this when the response has been sent, or its client has gone."""
        if self._closed:
            return  # the exchange may be another thread's by now
        self._closed = True
        self._pump.hang_up()
        if self._loop.unfinished or not self._exchange.settled:
            threading.Thread(target=self._see_out, name="sansio-mcp request", daemon=True).start()

    def _see_out(self) -> None:
        while self._loop.unfinished or not self._exchange.settled:
            self._loop.step()
