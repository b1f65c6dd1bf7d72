"""The timeouts of a client's calls: idle time, under a hard cap."""

import math
from collections.abc import Iterator
from heapq import heapify, heappop, heappush

from .events import Call


class Timers:
    """Bytes arrive without a time, so a timer that they restart begins at the next `advance`."""

    def __init__(self, cap: float) -> None:
        self.now = 0.0
        self._cap = cap
        self._unstarted: dict[Call, None] = {}
        # An entry is stale once its call's `due` differs; stale ones are dropped when they surface or pile up.
        self._heap: list[tuple[float, int, Call]] = []
        self._entries = 0
        self._tidy_at = 64

    def restart(self, call: Call, now: float | None = None) -> None:
        if now is None:
            call.due = None
            self._unstarted[call] = None
            return
        self.now = now
        if call.cap is None:
            call.cap = now + max(self._cap, call.timeout)
        call.due = min(now + call.timeout, call.cap)
        if call.due < math.inf:
            self._entries += 1
            heappush(self._heap, (call.due, self._entries, call))
        if len(self._heap) > self._tidy_at:
            self._heap = [entry for entry in self._heap if entry[2].due == entry[0]]
            heapify(self._heap)
            self._tidy_at = 2 * len(self._heap) + 64

    def stop(self, call: Call) -> None:
        call.due = call.cap = None
        self._unstarted.pop(call, None)

    @property
    def deadline(self) -> float | None:
        if self._unstarted:
            return self.now
        heap = self._heap
        while heap and heap[0][2].due != heap[0][0]:
            heappop(heap)
        return heap[0][0] if heap else None

    def advance(self, now: float) -> Iterator[Call]:
        """The calls whose time has run out."""
        self.now = now
        unstarted, self._unstarted = self._unstarted, {}
        for call in unstarted:
            self.restart(call, now)
        while self._heap and self._heap[0][0] <= now:
            due, _, call = heappop(self._heap)
            if call.due == due:
                yield call
