"""Runs an app's background work, whatever runtime serves its requests.

It has a thread of its own, so that leases are renewed while a loop is busy and tasks go on after one has ended. The
thread starts when there is work. Async handlers, and the handlers of a runtime that wants them, go to that runtime.
"""

import atexit
import functools
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import Context as Variables
from contextvars import ContextVar
from functools import partial
from time import monotonic, sleep
from types import MappingProxyType
from typing import Any
from weakref import WeakKeyDictionary

from sansio_mcp import App, Limits
from sansio_mcp.app.service import Service
from sansio_mcp.wire.errors import log_failure
from sansio_mcp.work.effects import ASYNC, nothing
from sansio_mcp.work.jobs import Job
from sansio_mcp.work.store import StoreUnavailable

from ..stores import open_store
from .blocking import QueueLoop
from .loops import is_alive, run_on_asyncio
from .pool import Pool
from .pump import Call, Finished, Pump, Runtime

_IDLE_TIME = 5.0
_PAUSE_FOR_A_PAIR = 0.02

_backgrounds: "WeakKeyDictionary[App, Background]" = WeakKeyDictionary()
_lock = threading.RLock()


def attach(service: Service) -> "Background":
    """Get ready without contacting or starting anything."""
    shared = service.app.shared
    with _lock:
        service.app.reclaim()
        if shared.store is None or isinstance(shared.store, str):
            shared.store = open_store(shared.store or "memory:")
        if service.app not in _backgrounds:
            _register_hooks()
            _backgrounds[service.app] = Background(service)
        return _backgrounds[service.app]


class Background:
    def __init__(self, service: Service) -> None:
        self._shared, self._limits = service.app.shared, service.app.settings.limits
        self._shared.give_time = partial(sleep, _PAUSE_FOR_A_PAIR)
        self.open(service)

    def open(self, service: Service) -> None:
        self._homes: list[Runtime] = []
        self._variables = Variables()
        open_scheduler = partial(service.background, clock=monotonic, variables=self._variables)
        _HomingPump(_Thread(self._limits), open_scheduler, self._homes)

    def start(self, home: Runtime | None, settings: Mapping[ContextVar[Any], Any] = MappingProxyType({})) -> None:
        """Take up tasks in this process. The first home whose loop is still there is given the jobs that it wants.

        `settings` are the context variables that the app's lifespan has set.
        """
        with _lock:
            for variable, value in settings.items():
                self._variables.run(variable.set, value)
            if home is not None:
                self._homes[:] = [it for it in self._homes if is_alive(it)]
                if not any(it.loop is home.loop for it in self._homes):
                    self._homes.append(home)
            if not self._shared.serving:
                self._shared.start()


class _Thread(QueueLoop):
    name = "background work"

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self.handlers = Pool(2 * limits.running_tasks)  # with the places kept for principals that have none
        self._starting = threading.Lock()
        self._running = False

    def call_soon_threadsafe(self, function: Call) -> None:
        with self._starting:
            super().call_soon_threadsafe(function)
            if not self._running:
                self._running = True
                threading.Thread(target=self._keep, name="sansio-mcp background", daemon=True).start()

    def _keep(self) -> None:
        while self._running:
            began = monotonic()
            self.step(_IDLE_TIME)
            with self._starting:
                if self.idle and monotonic() - began >= _IDLE_TIME:
                    self._running = False
                    return

    def _start_async(self, job: Job, finished: Finished) -> None:
        self.handlers.submit(partial(self._await_aside, job, finished))

    def _await_aside(self, job: Job, finished: Finished) -> None:
        """With no event loop to go to, an async job gets one of its own."""
        import asyncio

        with suppress(BaseException):  # the job keeps its error
            asyncio.run(run_on_asyncio(job))
        self.call_from_thread(partial(finished, job))


def hand_over(home: Runtime, job: Job, finished: Finished, refused: Call) -> bool:
    """Give a job to a runtime's loop if it belongs there, as an async one does.

    `refused` is called in place of `finished` if the loop turns out to be ending.
    """

    def begin() -> None:
        async def run() -> None:
            try:
                await job.run_async(partial(home.call_from_thread, cancel))
            finally:
                finished(job)

        # Not by `start`: a task goes on after the connection that started it has closed its runtime.
        if (cancel := home.spawn(run)) is nothing:
            refused()

    if not (home.awaits if job.mode is ASYNC else home.runs_tasks):
        return False
    try:
        home.call_soon_threadsafe(begin if job.mode is ASYNC else partial(home.run_blocking, job, finished))
    except RuntimeError:
        return False
    return True


class _HomingPump(Pump):
    def __init__(self, runtime: Runtime, open_scheduler: Callable[[Call], Any], homes: list[Runtime]) -> None:
        super().__init__(runtime, open_scheduler)
        self._homes = homes

    def start(self, job: Job | None) -> None:
        if job is not None and (job.is_handler or job.mode is ASYNC):
            refused = partial(self.runtime.call_from_thread, partial(super().start, job))
            if any(hand_over(home, job, self._returned, refused) for home in self._homes.copy()):
                return
        super().start(job)

    def _returned(self, job: Job) -> None:
        self.runtime.call_from_thread(partial(self.finish, job))


@functools.cache
def _register_hooks() -> None:
    atexit.register(_flush)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_forked)


def _forked() -> None:
    global _lock
    _lock = threading.RLock()
    for app, background in _backgrounds.items():
        background.open(Service(app))
        app.shared.serving = app.shared.begun = False
        if app.replicas is not None:
            app.replicas.forget()


def _flush() -> None:
    for app in list(_backgrounds):
        try:
            if app.replicas is not None:
                app.replicas.flush()
        except StoreUnavailable as error:
            log_failure("sending the last change notices", error)
