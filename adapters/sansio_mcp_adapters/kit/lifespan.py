"""An app's lifespan in this process: entered by the first thing that serves the app, and left after the last."""

import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context as Variables
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from sansio_mcp import App
from sansio_mcp.app.lifespan import manager_of

from .pump import Runtime

_EXIT_TIME = 5.0
_UNSET = object()
_lock = threading.Lock()
_stays: "WeakKeyDictionary[App, Stay]" = WeakKeyDictionary()


class Stay:
    """One run of a lifespan, from entering to leaving. A `hold` lasts until its `release`, or the process's end."""

    def __init__(self) -> None:
        self.entered: Future[None] = Future()
        self.left: Future[None] = Future()
        self.settings: dict[ContextVar[Any], Any] = {}  # the context variables that entering has set
        self.holders = 0
        self.ending = False
        self._process = os.getpid()
        self._leave: Callable[[], object] = partial(self.left.set_result, None)
        self._before = copy_context()
        self._variables = self._before.copy()

    @property
    def lasts(self) -> bool:
        return not self.ending and self._process == os.getpid()

    def enter(self, app: App, runtime: Runtime | None) -> None:
        atexit.register(self._at_exit)
        self.left.add_done_callback(lambda _: atexit.unregister(self._at_exit))
        try:
            manager, is_async = self._variables.run(manager_of, app)
            if not is_async:
                self._variables.run(manager.__enter__)
                self._leave = partial(self._leave_plain, manager)
                self._note_entry(self._variables)
            elif runtime is not None and runtime.awaits:
                runtime.spawn(partial(self._stay_on, runtime, manager))
            else:
                run = partial(self._variables.copy().run, self._stay_aside, manager)
                threading.Thread(target=run, name="sansio-mcp lifespan", daemon=True).start()
        except BaseException as error:
            self._note_end(error)

    def release(self) -> Future[None]:
        """Gives a future that is done once the manager has been left, or at once if others still hold it."""
        with _lock:
            self.holders -= 1
            last = self.holders == 0 and self.lasts
            self.ending |= last
        if not last:
            nothing_to_wait_for: Future[None] = Future()
            nothing_to_wait_for.set_result(None)
            return nothing_to_wait_for
        self.entered.add_done_callback(self._leave_unless_ended)
        return self.left

    def _leave_unless_ended(self, _entered: Future[None]) -> None:
        if not self.left.done():
            self._leave()

    async def wait_for(self, future: Future[None], runtime: Runtime, even_if_cancelled: bool = False) -> None:
        """As `future.result()`, on an event loop."""
        if not future.done():
            waiter = runtime.waiter()
            future.add_done_callback(lambda _: runtime.call_from_thread(partial(waiter.finish, None, None)))
            await (runtime.outwait(waiter) if even_if_cancelled else waiter.wait())
        future.result()

    def show_to(self, variables: Variables) -> None:
        """Copy the lifespan's context variables into `variables`, but for any that a host has since set itself."""
        for name, value in self.settings.items():
            if name not in variables or variables[name] is self._before.get(name, _UNSET):
                variables.run(name.set, value)

    def _at_exit(self) -> None:
        if self.lasts:
            self.holders = 1
            self.release().exception(_EXIT_TIME)

    def _note_entry(self, variables: Any) -> None:
        before = self._before
        self.settings = {name: value for name, value in variables.items() if before.get(name, _UNSET) is not value}
        self.entered.set_result(None)

    def _note_end(self, error: BaseException | None) -> None:
        self.ending = True
        if error is None:
            self.left.set_result(None)
        elif self.entered.done():
            self.left.set_exception(error)
        else:
            self.left.set_result(None)
            self.entered.set_exception(error)

    def _leave_plain(self, manager: Any) -> None:
        try:
            self._variables.run(manager.__exit__, None, None, None)
        except BaseException as error:
            return self._note_end(error)
        self._note_end(None)

    async def _stay_on(self, runtime: Runtime, manager: Any) -> None:
        waiter = runtime.waiter()
        self._leave = partial(runtime.call_from_thread, partial(waiter.finish, None, None))
        await self._stay(manager, waiter.wait)

    def _stay_aside(self, manager: Any) -> None:
        import asyncio

        async def stay() -> None:
            released = asyncio.Event()
            self._leave = partial(asyncio.get_running_loop().call_soon_threadsafe, released.set)
            await self._stay(manager, released.wait)

        asyncio.run(stay())

    async def _stay(self, manager: Any, wait: Callable[[], Any]) -> None:
        """One task enters and leaves, as a task group inside the manager requires."""
        try:
            async with manager:
                self._note_entry(copy_context())
                try:
                    await wait()
                except BaseException:
                    self.ending = True  # the loop is ending, which is no failure of the app's
        except BaseException as error:
            return self._note_end(error)
        self._note_end(None)


def hold(app: App, runtime: Runtime | None) -> Stay:
    """Wait for its `entered` before serving. An async manager lives on `runtime` or, failing that, on a thread."""
    with _lock:
        stay = _stays.get(app)
        is_new = stay is None or not stay.lasts
        if stay is None or is_new:
            stay = _stays[app] = Stay()
        stay.holders += 1
    if is_new:
        stay.enter(app, runtime)
    return stay
