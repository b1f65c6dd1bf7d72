"""The runtime on which `run` listens for an app of plain handlers.

One thread, the leader, waits for every socket and runs the handlers of what it reads, so a quick call costs no thread
hop. The main thread watches, and names a new leader once the old one has been in a handler for a tick.

In each turn the leader reads every socket that is ready, then runs the handlers, and then writes. That keeps each
stage's code in the processor's cache, and saves a sixth of the time of taking one request at a time through all three.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from selectors import SelectorKey
from time import monotonic
from typing import TYPE_CHECKING

from sansio_mcp import Limits
from sansio_mcp.runtime import Job, log_failure

from .. import kit, sockets
from ..kit.loops import run_on_asyncio
from ..threads.runtime import TICK

if TYPE_CHECKING:
    import asyncio

Finished = Callable[[Job], object]

# A handler that takes longer than _QUICK seconds may be waiting for something, which several could do at once. After
# one, handlers go to the pool for _POOL_FACTOR times as long as it took, so that slow ones seldom hold up the leader.
_QUICK = 0.000_15
_POOL_FACTOR = 20
# This much of that time is forgiven now and then, since a quick handler, too, can lose its core for a moment.
_FORGIVEN = 0.05


class Runtime(sockets.Runtime):
    name = "run's listener"
    sends_late = True

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._leader: threading.Thread | None = None
        self._queued: deque[tuple[Job, Finished]] = deque()
        self._in_place: Job | None = None  # the job that the leader is running
        self._pool_until = 0.0  # until then, no job is run in place
        self._watching = False  # whether the main thread is ticking
        self._used = False  # whether a job has begun in place during this tick
        self._alerts: SimpleQueue[None] = SimpleQueue()  # for the main thread, which sleeps while no handler runs
        self._async_loop: asyncio.AbstractEventLoop | None = None

    def run_blocking(self, job: Job, finished: Finished) -> None:
        if job.lane or self._leader is None:
            return super().run_blocking(job, finished)
        self._queued.append((job, finished))
        if self._selecting:
            self._rouse()

    @property
    def deadline(self) -> float | None:
        return monotonic() if self._queued else super().deadline

    def close(self) -> None:
        self._leader = None
        while self._queued:
            self.run_blocking(*self._queued.popleft())
        super().close()

    # The leader

    def _lead(self, until: kit.Outcome) -> None:
        while self._leader is threading.current_thread() and not until.done:
            try:
                self.step(None)
            except Exception as error:
                log_failure(self.name, error)
        self._alerts.put(None)

    def _attend(self, events: list[tuple[SelectorKey, int]]) -> None:
        super()._attend(events)
        queued, this_thread = self._queued, threading.current_thread()
        for count in range(1, len(queued) + 1):
            if self._leader is not this_thread:
                return
            job, finished = queued.popleft()
            if self.handlers.full or (now := monotonic()) < self._pool_until:
                super().run_blocking(job, finished)
                continue
            self._run_in_place(job, now)
            finished(job)
            if not count % kit.BATCH:
                self._run_ready()

    def _run_in_place(self, job: Job, began: float) -> None:
        self._in_place, self._used = job, True
        if not self._watching:
            self._watching = True
            self._alerts.put(None)
        self.lock.release()
        job.run()
        self.lock.acquire()
        if self._in_place is job:
            self._in_place = None
            if (taken := monotonic() - began) > _QUICK:
                self._pool_until = max(self._pool_until, began - _FORGIVEN) + taken * _POOL_FACTOR
        else:
            self.pool_for(job).count_outsider(-1)

    # The main thread

    def run(self, until: kit.Outcome) -> None:
        self._name_leader(until)
        while not until.done:
            if not self._watching:
                with suppress(Empty):
                    self._alerts.get(timeout=kit.longest_wait())
                continue
            seen, self._used = self._in_place, False
            time.sleep(TICK)
            # Most ticks find nothing to do, and should not make the leader wait for the lock.
            if not self._used:
                with self.lock:
                    if seen is not None and seen is self._in_place:
                        self._replace_leader(seen, until)
                    self._watching = self._used or self._in_place is not None

    def _name_leader(self, until: kit.Outcome) -> None:
        leader = threading.Thread(target=self._lead, args=(until,), name="sansio-mcp leader", daemon=True)
        before, self._leader = self._leader, leader
        try:
            leader.start()
        except RuntimeError:
            self._leader = before
            raise

    def _replace_leader(self, job: Job, until: kit.Outcome) -> None:
        try:
            self._name_leader(until)
        except RuntimeError:  # the process is out of threads, so the next tick tries again
            return
        self._in_place, self._pool_until = None, monotonic() + TICK * _POOL_FACTOR
        self.pool_for(job).count_outsider(1)

    # What is async after all: a verifier, a store, or a handler that is registered later

    def _start_async(self, job: Job, finished: Finished) -> None:
        """They share one loop, as the objects that they use may belong to it. It lasts as long as the program."""
        import asyncio

        if self._async_loop is None:
            self._async_loop = asyncio.new_event_loop()
            threading.Thread(
                target=_keep_running, args=(self._async_loop,), name="sansio-mcp asyncio", daemon=True
            ).start()
        running = asyncio.run_coroutine_threadsafe(run_on_asyncio(job), self._async_loop)
        running.add_done_callback(lambda _: self.call_from_thread(partial(finished, job)))


def _keep_running(loop: "asyncio.AbstractEventLoop") -> None:
    """asyncio stops its loop when any task raises one of these. The task keeps the error for whoever awaits it."""
    while True:
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


serve = kit.BlockingServer(Runtime).serve
