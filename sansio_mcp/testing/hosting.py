"""What an adapter does for an app besides passing it requests: its lifespan, its store and its background work."""

import sys
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from ..app.app import App
from ..app.lifespan import manager_of
from ..work.effects import INLINE, Mode, nothing
from ..work.memory import Tables
from ..work.scheduler import Scheduler
from ..work.store import Subscriber
from .running import Runner


class Hosting:
    """Begun by an app's first Pair, shared by the others, and ended when the last is closed."""

    _current: ClassVar["WeakKeyDictionary[App, Hosting]"] = WeakKeyDictionary()

    def __init__(self, app: App, runner: Runner) -> None:
        self._holders = 0
        self._run = runner.run
        self.background: Background | None = None
        self._manager: Any
        self._manager, is_async = manager_of(app) if app.lifespans else (None, False)
        self._is_async = is_async
        # On the test's own loop, the test's task enters and leaves, as a task group inside the manager requires.
        self.in_test = self.must_enter = is_async and runner.loop is not None
        if is_async and not self.in_test:
            self._run(self._enter())
        elif self._manager is not None and not is_async:
            self._manager.__enter__()

    @classmethod
    def hold(cls, app: App, runner: Runner) -> "Hosting":
        hosting = cls._current.get(app)
        if hosting is None or not hosting._holders:
            hosting = cls._current[app] = cls(app, runner)
        hosting._holders += 1
        hosting._begin_background(app)
        return hosting

    async def enter(self, app: App) -> None:
        if self.must_enter:
            await self._manager.__aenter__()
            self.must_enter = False
            self._begin_background(app)

    def _begin_background(self, app: App) -> None:
        if app.shared.needed and not app.shared.begun and self.background is None and not self.must_enter:
            self.background = Background(app, self._end_background)

    def _end_background(self) -> None:
        background, self.background = self.background, None
        if background is not None:
            background.end()

    def release(self) -> None:
        if self._let_go() and not self.in_test:
            if self._is_async:
                self._run(self._leave())
            else:
                self._manager.__exit__(None, None, None)

    async def release_async(self) -> None:
        if not self.in_test:
            self.release()
        elif self._let_go() and not self.must_enter:
            await self._leave()

    def _let_go(self) -> bool:
        """Whether there is now a lifespan to leave."""
        self._holders -= 1
        if not self._holders:
            self._end_background()
        return not self._holders and self._manager is not None

    async def _enter(self) -> None:
        # A loop closes the async generators that began on it, and `run` may make one for each coroutine.
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, None)
        try:
            await self._manager.__aenter__()
        finally:
            sys.set_asyncgen_hooks(*hooks)

    async def _leave(self) -> None:
        await self._manager.__aexit__(None, None, None)


class Background:
    """Runs an app's tasks and notices on a clock that each of its Pairs moves.

    The app is only borrowed, since a later test may serve it for real. An adapter first calls `reclaim`.
    """

    def __init__(self, app: App, reclaim: Callable[[], object]) -> None:
        shared, settings = app.shared, app.settings
        self._app = app
        self._scheduler_before, self._store_before, self._clock_before = shared.scheduler, shared.store, settings.clock
        self.now = 0.0
        self.woken = False
        self.when_woken: Callable[[], object] = nothing
        self.scheduler = shared.scheduler = Scheduler(self._wake, lambda: self.now, copy_context(), isolate=False)
        if shared.store is None or isinstance(shared.store, str):
            shared.store = _Store(lambda: self.now)
        settings.clock = lambda: self._clock_before() + self.now
        app.reclaim = reclaim
        shared.start()
        shared.begun = False  # or an adapter would think that it had nothing to start

    def _wake(self) -> None:
        self.woken = True
        self.when_woken()

    def end(self) -> None:
        app, shared = self._app, self._app.shared
        shared.stop()
        # Work that polls sees that it is to stop, and unsubscribes. What is left after that is cancelled.
        self.now += app.settings.limits.task_lease_time
        self.scheduler.advance(self.now)
        self.scheduler.cancel_background()
        self.scheduler.settle()
        if shared.store is not self._store_before and app.replicas is not None:
            app.replicas.forget()
        shared.scheduler, shared.store = self._scheduler_before, self._store_before
        app.settings.clock, app.settings.on_failure, app.reclaim = self._clock_before, None, nothing


class _Store(Tables):
    """A whole store, for one thread."""

    mode: Mode = INLINE

    def __init__(self, clock: Callable[[], float]) -> None:
        super().__init__(clock)
        self._subscribers: list[tuple[str, Subscriber]] = []

    def publish(self, channel: str, data: bytes) -> None:
        for name, callback in self._subscribers.copy():
            if name == channel:
                callback(data)

    def subscribe(self, channel: str, callback: Subscriber) -> Callable[[], None]:
        self._subscribers.append((channel, callback))
        return lambda: self._subscribers.remove((channel, callback))

    def epoch(self) -> bytes:
        return b""

    def close(self) -> None:
        self._subscribers.clear()
