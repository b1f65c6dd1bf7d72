"""One thread and a selector. It can be stepped from another loop."""

import math
import selectors
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, Self, Unpack

from sansio_mcp import App, Limits, Misuse
from sansio_mcp.runtime import Job, Timers

from . import kit

if sys.platform == "win32":
    from .windows.selector import PollSelector as Selector
else:
    from selectors import DefaultSelector as Selector

__all__ = ["Server", "connect", "connect_all", "serve"]

Call = Callable[[], object]
Finished = Callable[[Job], object]

# Requests that are submitted within this time of a step share one write, in the next.
_BURST = 0.001
_EVENTS = kit.READ, kit.WRITE


class Runtime(kit.PollingRuntime, kit.BlockingRuntime):
    """It runs only while a thread steps it. That thread holds the lock, except while it waits for the selector."""

    name = "the sockets runtime"

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        # `with` is given the lock itself, since Ctrl-C can come inside a Condition's methods and leave it held.
        self.lock: Any = threading.RLock()
        self._turn = threading.Condition(self.lock)
        self.selector = Selector()
        self.loop, self.closed = self, False
        self._watched: dict[Any, dict[int, Call]] = {}
        self._ready: deque[Call] = deque()
        self._timers = Timers()
        self._selecting = False
        self._stepped = 0.0
        self._alarm, self._alarmed = socket.socketpair()
        self._alarm.setblocking(False)
        self._alarmed.setblocking(False)
        self.watch(self._alarmed, kit.READ, self._silence)

    def call_soon(self, function: Call) -> None:
        self._ready.append(function)
        if self._selecting:
            self._rouse()

    def call_soon_threadsafe(self, function: Call) -> None:
        if self.closed:
            raise RuntimeError("The sockets runtime is closed.")
        self._ready.append(function)
        self._rouse()

    def call_at(self, when: float, function: Call) -> Call:
        if self._selecting:
            self._rouse()
        return self._timers.add(when, function).cancel

    def _rouse(self) -> None:
        with suppress(OSError):
            self._alarm.send(b"!")

    def _silence(self) -> None:
        with suppress(BlockingIOError):
            self._alarmed.recv(4096)

    def watch(self, file: Any, event: int, ready: Call | None) -> None:
        calls = self._watched.pop(file, {})
        before = sum(calls)
        if ready:
            calls[event] = ready
        else:
            calls.pop(event, None)
        if calls:
            self._watched[file] = calls
            watch = self.selector.modify if before else self.selector.register
            watch(file, sum(calls), calls)
        elif before:
            self.selector.unregister(file)
        if self._selecting:
            self._rouse()

    def discard(self, file: Any) -> None:
        self._watched.pop(file, {}).clear()
        with suppress(KeyError, ValueError):  # it is not watched, or Ctrl-C came in the midst of `watch`
            self.selector.unregister(file)
        file.close()

    @property
    def deadline(self) -> float | None:
        return monotonic() if self._ready else self._timers.deadline

    def step(self, timeout: float | None, outcome: kit.Outcome | None = None) -> None:
        """Do what is ready, after waiting this long for something to be. Only one thread at a time waits on it."""
        with self.lock:
            if self.closed or (outcome is not None and outcome.done):
                return
            wait = min(kit.longest_wait(), math.inf if timeout is None else timeout)
            if self._selecting:
                outcome = outcome or kit.Outcome()
                outcome.working = False
                self._turn.wait(wait)
                outcome.working = True
                return
            try:
                if (deadline := self.deadline) is not None:
                    wait = min(wait, deadline - monotonic())
                outcome = outcome or kit.Outcome()
                events = self._select(wait, outcome)
                outcome.working = True
                self._work_on(events)
            finally:
                self._stepped = monotonic()
                self._turn.notify_all()

    def _select(self, wait: float, outcome: kit.Outcome) -> list[tuple[selectors.SelectorKey, int]]:
        if wait <= 0:
            return self.selector.select(0)
        try:
            self._selecting = True
            self.lock.release()
            outcome.working = False
            return self.selector.select(wait)
        except (OSError, ValueError):
            return []  # another thread has closed a file, or all of us
        finally:
            try:
                self.lock.acquire()
            finally:
                self._selecting = False

    def _work_on(self, events: list[tuple[selectors.SelectorKey, int]]) -> None:
        self._attend(events)
        self._ready += self._timers.take_due(monotonic())
        self._run_ready()

    def _attend(self, events: list[tuple[selectors.SelectorKey, int]]) -> None:
        for key, mask in events:
            for event in _EVENTS:
                if mask & event and event in key.data:
                    key.data[event]()

    def _run_ready(self) -> None:
        for _ in range(len(self._ready)):
            if self._ready:  # a callback may have stepped, too
                self._ready.popleft()()

    def run(self, until: kit.Outcome) -> None:
        while not until.done:
            self.step(None)

    def wait(self, outcome: kit.Outcome, timeout: float | None, replies: kit.Pump | None) -> None:
        end = monotonic() + (math.inf if timeout is None else timeout)
        while not (outcome.done or self.closed):
            left = max(end - monotonic(), 0)
            self.step(left, outcome)
            if not left:
                return

    def submitted(self) -> None:
        if monotonic() > self._stepped + _BURST:
            self.step(0)

    def close(self) -> None:
        if not self.closed:
            super().close()
            self.closed = True
            self._rouse()
            self.discard(self._alarmed)
            self._alarm.close()
            self.selector.close()


class _InPlace(Runtime):
    """Runs what may block on the stepping thread too. A handler may itself step, and the next waits for it."""

    def __init__(self, limits: Limits, has_executor: bool, takes_tasks: bool) -> None:
        super().__init__(limits)
        self._has_executor, self.runs_tasks = has_executor, takes_tasks and not has_executor
        self._handlers: deque[tuple[Job, Finished]] = deque()
        self._chores: deque[tuple[Job, Finished]] = deque()
        self._handling_thread: int | None = None
        self.at_work = False  # in a step, and not in a handler

    def run_blocking(self, job: Job, finished: Finished) -> None:
        if not job.is_handler:
            self._chores.append((job, finished))
        elif self._has_executor:
            super().run_blocking(job, finished)  # it waits for the executor, which may be this very thread
        else:
            self._handlers.append((job, finished))

    def call_from_thread(self, function: Call) -> None:
        super().call_from_thread(function)
        # A handler's progress cannot wait for the loop's next turn, which comes only after its reply.
        if self._handling_thread == threading.get_ident() and not self.at_work:
            self.step(0)

    @property
    def deadline(self) -> float | None:
        due = self._chores or (self._handlers and self._handling_thread is None)
        return monotonic() if due else super().deadline

    def _work_on(self, events: list[tuple[selectors.SelectorKey, int]]) -> None:
        self.at_work = True
        try:
            super()._work_on(events)
            self._do_chores()
            if self._handling_thread is None:
                self._run_handlers()
        finally:
            self.at_work = False

    def _do_chores(self) -> None:
        while self._chores:
            job, finished = self._chores.popleft()
            job.run()
            self._finish(job, finished)
            self._run_ready()

    def _run_handlers(self) -> None:
        handlers = self._handlers
        for count in range(1, len(handlers) + 1):
            job, finished = handlers.popleft()
            self._handling_thread, self.at_work = threading.get_ident(), False
            job.run()
            self._handling_thread, self.at_work = None, True
            self._finish(job, finished)
            # Replies go out before another connection's handler runs, and after each batch.
            if not handlers or handlers[0][1] != finished or not count % kit.BATCH:
                self._run_ready()
            if self.closed:
                return

    def _finish(self, job: Job, finished: Finished) -> None:
        finished(job)
        if isinstance(job.error, KeyboardInterrupt):
            raise job.error  # it was meant for the loop that steps us


class Server:
    """For a program with a loop of its own, which calls `step` often. Handlers run inside that call."""

    def __init__(self, app: App, listen: Any = "stdio", **options: Unpack[kit.ServeOptions]) -> None:
        self._runtime = _InPlace(app.settings.limits, app.executor is not None, takes_tasks=True)
        with ExitStack() as stack:
            self._serving = stack.enter_context(kit.started(self._runtime, app, listen, options))
            self._serving.announce()
            self._stack = stack.pop_all()
        self.url = self._serving.url

    def step(self, timeout: float | None = 0) -> bool:
        """Do what is ready, after waiting this long for something to be. False once the server has stopped.

        A handler may call it, to hear of its cancellation. No other plain handler begins until that one has returned.
        """
        if not (self._serving.done or self._runtime.at_work):
            self._runtime.step(timeout)
        return not self._serving.done

    def fileno(self) -> int:
        """A descriptor that is readable whenever `step` has something to do before `deadline`."""
        if not hasattr(self._runtime.selector, "fileno"):
            raise Misuse("This system's selector has no descriptor to wait on; call step from a timer.")
        descriptor: int = self._runtime.selector.fileno()
        return descriptor

    @property
    def deadline(self) -> float | None:
        """When `step` is next needed even if nothing arrives, by `time.monotonic`. Read it after each step."""
        return self._runtime.deadline

    def stop(self) -> None:
        """From any thread. Go on stepping, so that open calls are finished."""
        self._serving.stop_soon()

    def close(self) -> None:
        """Close every connection now, and leave the lifespan."""
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def serve(app: App, listen: Any = "stdio", **options: Unpack[kit.ServeOptions]) -> None:
    """Serve until the one client is done, until SIGINT or SIGTERM, or until the Event `stop` is set."""
    # With no loop of the program's to give way to, a task's handler here would keep its own client from polling.
    make_runtime = partial(_InPlace, has_executor=app.executor is not None, takes_tasks=False)
    kit.BlockingServer(make_runtime).serve(app, listen, **options)


def _client() -> type:
    class Client(kit.BlockingClient):
        runtime_type = Runtime

        def step(self, timeout: float = 0) -> None:
            """Let futures, callbacks and notices move on for this long, without waiting for any one of them."""
            if self.runtime is not None:
                self.runtime.wait(kit.Outcome(), timeout, None)

    return Client


if TYPE_CHECKING:

    class _SteppedClient(kit.BlockingClient):
        def step(self, timeout: float = 0) -> None: ...

    connect, connect_all = _SteppedClient.connect, _SteppedClient.connect_all
else:
    __getattr__ = kit.client_on_first_use(_client)
