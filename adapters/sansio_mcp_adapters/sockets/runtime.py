"""The smallest event loop: a selector, a queue and a heap."""

import math
import os
import selectors
import socket
from collections import deque
from contextlib import suppress
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Any

from sansio_mcp import Limits
from sansio_mcp.app.jobs import Job

from ..looping import Call
from ..polling import READ, WRITE, Poller

# Ctrl-C does not interrupt a wait on Windows.
_LONGEST_WAIT = 0.5 if os.name == "nt" else 3600.0


class Runtime(Poller):
    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self.selector = selectors.DefaultSelector()
        self._watched: dict[Any, dict[int, Call]] = {}
        self._ready: deque[Call] = deque()
        self._timers: list[list[Any]] = []  # each is a time, a number and, until it is cancelled, a function
        self._order = count()
        self._tidy_at = 0
        self._alarm, self._alarmed = socket.socketpair()
        self._alarm.setblocking(False)
        self.call_soon, self.call_soon_threadsafe = self._ready.append, self._call_and_rouse
        self.watch(self._alarmed, READ, partial(self._alarmed.recv, 4096))

    def _call_and_rouse(self, function: Call) -> None:
        self._ready.append(function)
        self.rouse()

    def rouse(self) -> None:
        with suppress(OSError):
            self._alarm.send(b"!")

    def call_at(self, when: float, function: Call) -> Call:
        if len(self._timers) > self._tidy_at:
            self._timers = [timer for timer in self._timers if timer[2]]
            heapify(self._timers)
            self._tidy_at = 2 * len(self._timers) + 64
        heappush(self._timers, timer := [when, next(self._order), function])
        return partial(timer.__setitem__, 2, None)

    def start_async(self, job: Job, finished: Call) -> None:
        job.refuse("the sockets runtime")
        self.finish(job, finished)

    def watch(self, file: Any, event: int, ready: Call | None) -> None:
        calls = self._watched.pop(file, {})
        before = sum(calls)
        calls.update({event: ready}) if ready else calls.pop(event, None)
        if calls:
            self._watched[file] = calls
            (self.selector.modify if before else self.selector.register)(file, sum(calls), calls)
        elif before:
            self.selector.unregister(file)

    def discard(self, file: Any) -> None:
        for event in READ, WRITE:
            self.watch(file, event, None)
        file.close()

    @property
    def timeout(self) -> float:
        """The seconds until it needs a step, unless a descriptor is ready sooner."""
        due = 0 if self._ready else self._timers[0][0] if self._timers else math.inf
        return min(max(due - self.time(), 0), _LONGEST_WAIT)

    def step(self, timeout: float | None) -> None:
        for key, events in self.selector.select(self.timeout if timeout is None else min(timeout, self.timeout)):
            for event in READ, WRITE:
                if events & event and event in key.data:
                    key.data[event]()
        now, ready = self.time(), self._ready
        while self._timers and self._timers[0][0] <= now:
            (heappop(self._timers)[2] or int)()
        for _ in range(len(ready)):
            if ready:  # a client's callback may have stepped, too
                ready.popleft()()

    def close(self) -> None:
        super().close()
        self.discard(self._alarmed)
        self._alarm.close()
        self.selector.close()
