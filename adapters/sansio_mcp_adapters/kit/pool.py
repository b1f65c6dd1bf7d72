"""Worker threads. They are daemons, unlike an Executor's, so a stuck handler cannot keep the process alive."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from queue import SimpleQueue
from weakref import WeakSet

Task = Callable[[], object]

UNBOUNDED = 2**31
_GRACE = 0.3
_pools: "WeakSet[Pool]" = WeakSet()


def let_handlers_end() -> None:
    """Before the process exits, give plain handlers that have just been cancelled a moment to see it and clean up."""
    deadline = time.monotonic() + _GRACE
    while any(pool._busy for pool in list(_pools)) and time.monotonic() < deadline:
        time.sleep(0.005)


class Pool:
    """Runs `size` tasks at once, and the owners of those that wait take turns.

    A quarter as many threads again are kept for owners who have nothing running, so that nobody can take them all.
    """

    def __init__(self, size: int) -> None:
        self._size, self._most = size, size + size // 4
        # How many idle threads are kept. A pool with no bound must not stay as large as it once was.
        self._spare = self._most if size < UNBOUNDED else 8
        self._lock = threading.Lock()
        self._waiting: OrderedDict[Hashable, OrderedDict[Task, None]] = OrderedDict()  # whose turn is next comes first
        self._running: dict[Hashable, int] = {}
        self._handoff: SimpleQueue[tuple[Task, Hashable] | None] = SimpleQueue()
        self._lanes: dict[str, Pool] = {}
        self._busy = self._idle = 0
        self._closed = False
        _pools.add(self)

    @property
    def full(self) -> bool:
        return self._busy >= self._size

    def lane(self, name: str) -> "Pool":
        """A pool of the same size, for a kind of work that must not hold up this one's."""
        return self._lanes.get(name) or self._lanes.setdefault(name, Pool(self._size))

    def submit(self, task: Task, owner: Hashable = None) -> bool:
        """False if it has to wait. A task with no owner never gets one of the threads that are kept back."""
        with self._lock:
            if self._may_start(owner) and owner not in self._waiting:
                self._start(task, owner)
                return True
            if owner not in self._waiting:
                self._waiting[owner] = OrderedDict()
            self._waiting[owner][task] = None
            return False

    def withdraw(self, task: Task, owner: Hashable = None) -> bool:
        """Forget a task that is waiting. False if it has begun."""
        with self._lock:
            if task not in self._waiting.get(owner, ()):
                return False
            del self._waiting[owner][task]
            if not self._waiting[owner]:
                del self._waiting[owner]
            return True

    def count_outsider(self, change: int) -> None:
        """Count a thread that is not the pool's against its size (1), or no longer (-1)."""
        with self._lock:
            # An outsider that comes when the pool is full cannot be turned away, and must not use up what is kept back.
            if change > 0 and self.full:
                self._most += 1
            elif change < 0:
                self._most = max(self._most - 1, self._size + self._size // 4)
            self._busy += change
            self._staff()

    def close(self) -> None:
        """Let each thread end once there is nothing left for it."""
        for lane in list(self._lanes.values()):
            lane.close()
        with self._lock:
            self._closed = True
            for _ in range(self._idle):
                self._handoff.put(None)
            self._idle = 0

    def _may_start(self, owner: Hashable) -> bool:
        return self._busy < self._size or (self._busy < self._most and owner is not None and owner not in self._running)

    def _next(self) -> tuple[Task, Hashable] | None:
        """Take the task whose turn it is, if it may start. An owner with nothing running goes first."""
        for owner in self._waiting:
            if owner not in self._running and self._may_start(owner):
                break
            if self._busy >= self._most:
                return None
        else:  # every owner who waits has something running, so the first in line goes, if there is room
            if not self._waiting or self.full:
                return None
            owner = next(iter(self._waiting))
        tasks = self._waiting.pop(owner)
        task, _ = tasks.popitem(last=False)
        if tasks:
            self._waiting[owner] = tasks
        return task, owner

    def _count(self, owner: Hashable, change: int) -> None:
        self._busy += change
        if count := self._running.pop(owner, 0) + change:
            self._running[owner] = count

    def _staff(self) -> None:
        while (turn := self._next()) is not None:
            self._start(*turn)

    def _start(self, task: Task, owner: Hashable) -> None:
        self._count(owner, 1)
        self._handoff.put((task, owner))
        if self._idle:
            self._idle -= 1
        else:
            threading.Thread(target=self._work, name="sansio-mcp worker", daemon=True).start()

    def _work(self) -> None:
        turn = self._handoff.get()
        while turn is not None:
            task, owner = turn
            task()
            del task  # it may hold a large result
            with self._lock:
                self._count(owner, -1)
                if (turn := self._next()) is not None:
                    self._count(turn[1], 1)
                elif self._closed or self._idle >= self._spare:
                    return
                else:
                    self._idle += 1
            turn = turn or self._handoff.get()
