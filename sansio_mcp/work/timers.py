"""Functions to call at set times, for whoever keeps the time."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush

from msgspec import Struct


class Timer(Struct, eq=False):
    function: Callable[[], object] | None

    def cancel(self) -> None:
        self.function = None


class Timers:
    """A heap of timers, for a loop that has none of its own.

    A cancelled timer stays in the heap until it surfaces, or until there are many such.
    """

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Timer]] = []
        self._entries = self._tidy_at = 0

    def add(self, when: float, function: Callable[[], object]) -> Timer:
        """Note a function for `take_due` to give at that time. The Timer has `cancel`."""
        if len(self._heap) > self._tidy_at:
            live = [entry for entry in self._heap if entry[2].function is not None]
            heapify(live)
            self._heap, self._tidy_at = live, 2 * len(live) + 64
        self._entries += 1
        heappush(self._heap, (when, self._entries, timer := Timer(function)))
        return timer

    @property
    def deadline(self) -> float | None:
        """When `take_due` is next needed, or None."""
        heap = self._heap
        while heap and heap[0][2].function is None:
            heappop(heap)
        return heap[0][0] if heap else None

    def take_due(self, now: float) -> list[Callable[[], object]]:
        """The functions whose time has come, in order."""
        due = []
        while self._heap and self._heap[0][0] <= now:
            if (function := heappop(self._heap)[2].function) is not None:
                due.append(function)
        return due
