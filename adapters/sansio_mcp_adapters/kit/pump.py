"""What an event loop supplies, and the one loop that joins a channel, its jobs and a stream on it."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from contextvars import copy_context
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from sansio_mcp import Limits
from sansio_mcp.engine.budget import LIGHT, Share
from sansio_mcp.wire.errors import log_failure
from sansio_mcp.work.channel import Channel
from sansio_mcp.work.effects import ASYNC, INLINE, THREAD, Mode, interrupts, nothing
from sansio_mcp.work.jobs import Job, Withdrawn

from .pool import Pool
from .streams import Stream

if TYPE_CHECKING:
    import socket

    from .stalls import StallTimer

Call: TypeAlias = Callable[[], object]
Cancel: TypeAlias = Callable[[], object]
Finished: TypeAlias = Callable[[Job], object]

# A pump sends what it has after this many jobs of one read, so that the peer works on those replies, and sends more
# requests, while the rest are run.
BATCH = 32
# How long cancelled tasks are given to end when a runtime closes, and how often that is looked at.
_CLOSE_TIME = 1.0
_POLL_TIME = 0.005


class Wire(Protocol):
    """One open stream. It calls its pump's `connect` first, then `received`, `eof` and `congest`, and `lost` last.

    If it has `unsent`, the number of bytes that it has yet to write, they count against Limits.held_bytes.
    """

    def write(self, data: bytes) -> None:
        """Take all of it, without blocking."""

    def end(self) -> None:
        """Close the stream once all is written."""

    def abort(self) -> None:
        """Close it now."""


class Waiter(Protocol):
    """One outcome that one task waits for."""

    def finish(self, value: Any, error: BaseException | None) -> None:
        """Called on the loop, perhaps before `wait` or after that was cancelled. The task resumes in another turn."""

    def wait(self) -> Awaitable[Any]:
        """Gives the value, or raises the error."""


class Runtime(ABC):
    """An event loop's few primitives. One is made for each server and each client.

    Its methods are called on the loop's thread unless they say otherwise, and never call back before they return.
    """

    name = "this runtime"
    """For errors."""
    awaits = True
    """Whether it has `spawn` and `waiter`."""
    notice_mode: Mode = INLINE
    """Where a client's plain callback runs if it is only told something."""
    runs_tasks = False
    """Whether the plain handlers of tasks, too, go through `run_blocking`, and not to threads of their own."""
    sends_late = False
    """Whether replies wait for the end of the loop's turn, since it runs handlers once all its streams are read."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        # What runtimes on the same loop have in common. A subclass sets it if a process can have several such loops.
        self.loop: Any = type(self)
        self.pumps: set[Pump] = set()
        self.handlers = Pool(limits.threads)
        # For whatever else may block, so that a store or a token check never waits behind handlers.
        self.helpers = Pool(limits.threads)
        self._awaited: dict[Job, Cancel] = {}
        self._from_threads: deque[Call] = deque()
        self._roused = False

    # What a runtime supplies

    @abstractmethod
    def call_soon_threadsafe(self, function: Call) -> object:
        """From any thread. It raises RuntimeError once the loop has closed, so that work goes elsewhere."""

    @abstractmethod
    def call_at(self, when: float, function: Call) -> Cancel:
        """`when` is by `time`, and may have passed. Cancelling does nothing once the call is made or cancelled."""

    @abstractmethod
    def attach(self, stream: Stream, pump: "Pump") -> None:
        """Put a Wire on the stream, which it then owns."""

    @abstractmethod
    def accept(self, listening: "socket.socket", on_socket: Callable[["socket.socket"], object]) -> Cancel:
        """Hand over each new connection. Cancelling closes the listening socket."""

    def spawn(self, function: Callable[[], Coroutine[Any, Any, None]]) -> Cancel:
        """Start a task that outlives its caller's. It begins, and later hears of its cancelling, in another turn."""
        raise NotImplementedError

    def waiter(self) -> Waiter:
        """A new Waiter on this loop."""
        raise NotImplementedError

    # What it may replace

    def time(self) -> float:
        """The time in monotonic seconds."""
        return monotonic()

    def call_soon(self, function: Call) -> object:
        """Call a function in a later turn of the loop."""
        return self.call_soon_threadsafe(function)

    def run_blocking(self, job: Job, finished: Finished) -> None:
        """Run a job where it may block, and then call `finished(job)` on the loop."""
        errand, task = job.errand, partial(self._work, job, finished)
        owner = None if errand is None else errand.owner
        # What middleware runs may be its cleaning up, so only a handler is withdrawn.
        if not self.pool_for(job).submit(task, owner) and errand is not None and job.is_handler:
            errand.when_cancelled(partial(self._withdraw, task, owner, job, finished))

    async def outwait(self, waiter: Waiter) -> None:
        """Wait, even in a task that has been cancelled."""
        await waiter.wait()

    def close(self) -> None:
        """Close every stream, and cancel what is awaited."""
        for pump in list(self.pumps):
            pump.abort()
        for job in list(self._awaited):
            job.interrupt()
        self.handlers.close()
        self.helpers.close()

    # What is built on those

    def start(self, job: Job, finished: Finished) -> None:
        """Carry out a job that is not inline, and then call `finished(job)` on the loop."""
        if job.mode is THREAD:
            self.run_blocking(job, finished)
        elif job.mode is not ASYNC:
            self.call_at(self.time() + job.seconds, partial(finished, job))
        elif self.awaits:
            self._awaited[job] = self.spawn(partial(self._await, job, finished))
        else:
            self._start_async(job, finished)

    def _start_async(self, job: Job, finished: Finished) -> None:
        """For a runtime that has no `spawn`."""
        job.refuse(self.name)
        self.call_soon(partial(finished, job))

    def pool_for(self, job: Job) -> Pool:
        """The worker threads for a job that may block."""
        if job.is_handler:
            return self.handlers
        return self.helpers.lane(job.lane) if job.lane else self.helpers

    def _withdraw(self, task: Call, owner: Hashable, job: Job, finished: Finished) -> None:
        if self.handlers.withdraw(task, owner):
            job.error = Withdrawn()
            self.call_from_thread(partial(finished, job))

    def _work(self, job: Job, finished: Finished) -> None:
        job.run_ahead()
        self.call_from_thread(partial(finished, job))

    async def _await(self, job: Job, finished: Finished) -> None:
        try:
            await job.run_async(self._awaited[job])
        finally:
            del self._awaited[job]
            finished(job)

    def launch(self, function: Callable[[], Awaitable[object]]) -> Cancel:
        """As `spawn`, for a task that is cancelled when this closes. Its failure is logged."""
        job = _Launched(ASYNC, (function,), copy_context())
        self.start(job, lambda _: job.finish())
        return job.interrupt

    def call_from_thread(self, function: Call) -> None:
        """From any thread. It wakes the loop once for many calls, and does nothing once the loop has closed."""
        self._from_threads.append(function)
        if not self._roused:
            self._roused = True
            try:
                self.call_soon_threadsafe(self._run_from_threads)
            except RuntimeError:
                pass

    def _run_from_threads(self) -> None:
        self._roused, calls = False, self._from_threads
        for _ in range(len(calls)):
            if calls:  # one of them may have stepped the loop
                calls.popleft()()

    def when(self, condition: Call, seconds: float, then: Call) -> None:
        """Call `then` once the condition holds or the time is up. It polls, so it is only for stopping."""
        deadline = self.time() + seconds

        def look() -> None:
            if condition() or self.time() >= deadline:
                then()
            else:
                self.call_at(self.time() + _POLL_TIME, look)

        look()

    async def aclose(self) -> None:
        """As `close`, and gives streams and tasks a moment to end."""
        self.close()
        if self._awaited or self.pumps:
            ended = self.waiter()
            finish = partial(ended.finish, None, None)
            self.call_soon(partial(self.when, lambda: not (self._awaited or self.pumps), _CLOSE_TIME, finish))
            await self.outwait(ended)


class _Launched(Job):
    def finish(self) -> None:
        if self.error is not None and not (self._interrupted or interrupts(self.error)):
            log_failure("a connection", self.error)


class Event:
    """Something that happens once, for any number of a runtime's tasks to wait for."""

    def __init__(self, runtime: Runtime) -> None:
        self.is_set = False
        self._runtime = runtime
        self._waiters: list[Waiter] = []

    def set(self) -> None:
        self.is_set = True
        while self._waiters:
            self._waiters.pop().finish(None, None)

    async def wait(self, even_if_cancelled: bool = False) -> None:
        if not self.is_set:
            self._waiters.append(waiter := self._runtime.waiter())
            await (self._runtime.outwait(waiter) if even_if_cancelled else waiter.wait())


class Pump:
    """Moves bytes between a channel and a wire, runs the channel's jobs, and keeps its time.

    `open_channel` is given the function that wakes the pump, and `closed` is called once the wire is gone. Until it
    has a wire it only runs jobs and keeps time, which is all that a Scheduler needs. A pump that `hears_out` its peer,
    as a client's does, goes on reading after a write has failed: what the peer said before it hung up may say why.
    """

    def __init__(
        self,
        runtime: Runtime,
        open_channel: Callable[[Call], Any],
        closed: Call = nothing,
        hears_out: bool = False,
    ) -> None:
        self.runtime, self.hears_out = runtime, hears_out
        self.wire: Wire | None = None
        self.closing = False
        self.stall: StallTimer | None = None
        self._closed = closed
        self._due = math.inf
        self._cancel_timer: Cancel = nothing
        self._woken = self._flush_due = self._lost = False
        self.channel: Channel = open_channel(self.wake)
        self._share: Share | None = getattr(self.channel, "share", None)
        self._holding = False  # whether the share may be more than empty
        runtime.pumps.add(self)

    # What a wire calls

    def connect(self, wire: Wire) -> None:
        """The wire calls this before anything else."""
        self.wire = wire
        if self._share is not None:
            self._share.measure, self._share.shed = self._held, partial(self.runtime.call_from_thread, self.abort)
        if self.closing:
            wire.abort()
        else:
            self.flush()

    def received(self, data: bytes) -> None:
        """Bytes have come from the peer."""
        if not self.closing:
            self.carry_out(self.channel.receive_data(data, self.runtime.time()))

    def eof(self) -> None:
        """The peer will send no more, but may still be reading."""
        if not self._lost:
            self.carry_out(self.channel.receive_eof())

    def congest(self, congested: bool) -> None:
        """The wire holds more than Limits.unsent_bytes and has stopped reading, or it no longer does."""
        self.channel.congest(congested)
        if not congested:
            self._flush_soon()

    def lost(self) -> None:
        """The wire calls this last, however its stream has ended."""
        if not self._lost:
            self._lost = True
            self.runtime.pumps.discard(self)
            self.stop_time()
            if self.stall is not None:
                self.stall.cancel()
            self._leave_budget()
            self.carry_out(self.channel.close())
            self._closed()

    # What its owner calls

    def shut_down(self) -> None:
        """Take nothing new, and close once what is open has finished."""
        self.carry_out(self.channel.shut_down())

    def abort(self) -> None:
        """Close the stream now, and drop what is unsent."""
        if self.wire is None:
            self.lost()
        elif not self._lost:
            self.wire.abort()

    def wake(self) -> None:
        """From any thread."""
        if not self._woken:
            self._woken = True
            self.runtime.call_from_thread(self.advance)

    def advance(self) -> None:
        self._woken = False
        self.carry_out(self.channel.advance(self.runtime.time()))

    def recover(self) -> None:
        """After Ctrl-C: a waking or a timer may have been noted as due, and then lost."""
        self._cancel_timer()
        self.runtime.call_soon_threadsafe(self.runtime._run_from_threads)
        self.runtime.call_soon_threadsafe(self._time_up)

    # Jobs

    def carry_out(self, jobs: list[Job]) -> None:
        """Start these, and send what is ready. The list is emptied on the way, since a job holds its result."""
        jobs.reverse()
        started = 0
        while jobs:
            self.start(jobs.pop())
            started += 1
            if jobs and not started % BATCH:
                self.flush()
        if self.runtime.sends_late:
            self._flush_soon()
        else:
            self.flush()

    def start(self, job: Job | None) -> None:
        while job is not None:
            if job.mode is not INLINE:
                return self.runtime.start(job, self.finish)
            job.run()
            job = job.finish()

    def finish(self, job: Job) -> None:
        if (following := job.finish()) is not None:
            self.start(following)
        self._flush_soon()

    # Sending, and time

    def _flush_soon(self) -> None:
        # Replies that finish in one turn of the loop share one write.
        if not self._flush_due:
            self._flush_due = True
            self.runtime.call_soon(self.flush)

    def flush(self) -> None:
        self._flush_due = False
        channel, wire = self.channel, self.wire
        if wire is not None:
            data = channel.data_to_send()
            if data and not self.closing:
                wire.write(data)
                if self.stall is not None:
                    self.stall.wrote(len(data))
            if channel.finished and not self.closing:
                self.closing = True
                wire.end()
            if self._share is not None:
                self._weigh(self._share)
        deadline = None if self.closing else channel.deadline
        # A timer that fires early is harmless, so a deadline that moves later leaves it alone.
        if deadline is not None and deadline < self._due:
            self._cancel_timer()
            self._due, self._cancel_timer = deadline, self.runtime.call_at(deadline, self._time_up)

    def _held(self) -> int:
        """From any thread."""
        return getattr(self.wire, "unsent", 0) + getattr(self.channel, "buffered", 0)

    def _weigh(self, share: Share) -> None:
        size = self._held()
        if size > LIGHT or self._holding:
            self._holding = size > LIGHT
            if not share.resize(size if self._holding else 0):
                self._cut_off()

    def _cut_off(self) -> None:
        self.abort()

    def _leave_budget(self) -> None:
        if (share := self._share) is not None:
            share.release()
            self._share = share.measure = share.shed = None

    def stop_time(self) -> None:
        """Set no more timers."""
        self.closing = True
        self._cancel_timer()

    def _time_up(self) -> None:
        self._due, self._cancel_timer = math.inf, nothing
        self.advance()
