"""Channels on asyncio transports."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

from sansio_mcp import Limits
from sansio_mcp.app.channel import OpenChannel
from sansio_mcp.app.jobs import Job
from sansio_mcp.engine.effects import ASYNC, INLINE

from ..pool import Pool


class Runtime:
    """Runs jobs where their mode says. On leaving its `async with`, streams are closed and tasks cancelled."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.loop = asyncio.get_running_loop()
        self.links: set[Link] = set()
        self._pool = Pool(limits.threads)
        self._tasks: dict[Job, asyncio.Task[None]] = {}
        self._from_threads: deque[Callable[[], object]] = deque()
        self._called = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for link in list(self.links):
            link.abort()
        self._pool.close()
        for task in self._tasks.values():
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=1)

    def start(self, job: Job | None, finished: Callable[[], object]) -> None:
        """`finished` is called after each job that does not finish at once."""
        while job is not None:
            if job.mode is not INLINE:
                if job.mode is ASYNC:
                    self._tasks[job] = self.loop.create_task(self._await(job, finished))
                else:
                    self._pool.submit(partial(self._work, job, finished))
                return
            job.run()
            job = job.finish()

    async def _await(self, job: Job, finished: Callable[[], object]) -> None:
        try:
            await job.run_async(self._tasks[job].cancel)
        finally:
            del self._tasks[job]
            self._finish(job, finished)

    def _work(self, job: Job, finished: Callable[[], object]) -> None:
        job.run()
        self.call_from_thread(partial(self._finish, job, finished))

    def _finish(self, job: Job, finished: Callable[[], object]) -> None:
        self.start(job.finish(), finished)
        finished()

    def call_from_thread(self, function: Callable[[], object]) -> None:
        """Wakes the loop once for many calls. After the loop has closed, nothing happens."""
        self._from_threads.append(function)
        if not self._called:
            self._called = True
            try:
                self.loop.call_soon_threadsafe(self._run_from_threads)
            except RuntimeError:
                pass

    def _run_from_threads(self) -> None:
        self._called = False
        for _ in range(len(self._from_threads)):
            self._from_threads.popleft()()

    async def in_thread(self, function: Callable[[], object]) -> None:
        """Unlike `asyncio.to_thread`, this can be abandoned."""
        done = asyncio.Event()

        def work() -> None:
            function()
            self.call_from_thread(done.set)

        self._pool.submit(work)
        await done.wait()


class Link(asyncio.Protocol):
    """One stream and its channel."""

    def __init__(self, runtime: Runtime, open_channel: OpenChannel) -> None:
        self.runtime = runtime
        self.closed = asyncio.Event()
        self._loop = runtime.loop
        self._output: Any = None
        self._input: Any = None
        self._timer: asyncio.TimerHandle | None = None
        self._woken = self._flush_due = False
        self.channel = open_channel(self.wake)

    def reading_half(self) -> asyncio.Protocol:
        """For a stream that is two pipes. The link itself is then the protocol of the one written to."""
        link = self

        class ReadingHalf(asyncio.Protocol):
            def connection_made(self, transport: asyncio.BaseTransport) -> None:
                link._input = transport

            data_received = staticmethod(link.data_received)

            def connection_lost(self, error: Exception | None) -> None:
                link.eof_received()

        return ReadingHalf()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._input = self._output = transport
        self._output.set_write_buffer_limits(self.runtime.limits.unsent_bytes)
        self.runtime.links.add(self)
        self.flush()

    def data_received(self, data: bytes) -> None:
        self.carry_out(self.channel.receive_data(data, self._loop.time()))

    def eof_received(self) -> bool:
        self.carry_out(self.channel.receive_eof())
        # TLS cannot stay half open.
        return self._output.get_extra_info("sslcontext") is None

    def connection_lost(self, error: Exception | None) -> None:
        self.runtime.links.discard(self)
        self.closed.set()
        self._input.close()
        if self._timer is not None:
            self._timer.cancel()
        self.carry_out(self.channel.close())

    def pause_writing(self) -> None:
        self._input.pause_reading()
        self.channel.congest(True)

    def resume_writing(self) -> None:
        self._input.resume_reading()
        self.channel.congest(False)
        self._flush_soon()

    def abort(self) -> None:
        # A pipe that is aborted while its close is under way reports its loss twice.
        if not self.closed.is_set() and (not self._output.is_closing() or self._output.get_write_buffer_size()):
            self._output.abort()

    def wake(self) -> None:
        """From any thread."""
        if not self._woken:
            self._woken = True
            self.runtime.call_from_thread(self._advance)

    def _advance(self) -> None:
        self._woken = False
        self.carry_out(self.channel.advance(self._loop.time()))

    def _time_up(self) -> None:
        self._timer = None
        self._advance()

    def carry_out(self, jobs: Iterable[Job]) -> None:
        start, finished = self.runtime.start, self._flush_soon
        for job in jobs:
            start(job, finished)
        self.flush()

    def _flush_soon(self) -> None:
        # Replies that finish in one turn of the loop share one write.
        if not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self.flush)

    def flush(self) -> None:
        self._flush_due = False
        data = self.channel.data_to_send()
        if self._output.is_closing():
            return
        if data:
            self._output.write(data)
        if self.channel.finished:
            return self._output.close()  # type: ignore[no-any-return]
        deadline = self.channel.deadline
        # A timer that fires early is harmless, so a deadline that moves later leaves it alone.
        if deadline is not None and (self._timer is None or deadline < self._timer.when()):
            if self._timer is not None:
                self._timer.cancel()
            self._timer = self._loop.call_at(deadline, self._time_up)
