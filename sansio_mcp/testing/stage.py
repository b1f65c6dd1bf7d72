"""Where a Pair's clients, servers and background work take turns, and the clock that they share."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from ..app.app import App
from ..wire.errors import Misuse
from ..work.scheduler import Scheduler
from .exchange import Caller
from .hosting import Background, Hosting
from .link import EngineEnd, Fault, Link, Message, ServerEnd
from .running import NEEDS_A_LOOP, RunAsync, Runner

# A call that has not ended after this much virtual time never will.
_PATIENCE = 86_400.0
# The clock jumps only after this many turns of the test's loop in which nothing was sent or received.
_QUIET_TURNS = 20


class Stage:
    """One Pair's links, its runner and its app's hosting. `work` gives each a turn until all are quiet."""

    def __init__(self, app: App | None, caller: Caller, run: RunAsync | None, loop: Any, raise_errors: bool) -> None:
        self.app, self._caller = app, caller
        self.runner = Runner(run, loop, self._task_ended)
        self.links: list[Link] = []
        self.faults: list[Fault] = []
        self.schedulers: list[Scheduler] = []  # of typed clients
        self.messages: list[Message] = []
        self.failures: list[BaseException] = []
        self.unraised: deque[BaseException] | None = deque() if raise_errors else None
        self._for_want_of_loop: BaseException | None = None  # a handler's failure that is the test's own mistake
        self._meanwhile: Callable[[], object] | None = None
        self._woken = False
        self._activity = 0
        self._sleepers: list[Any] = []  # futures of the loop, which are finished by any activity
        self._on_clock = [self]  # the stages that share this one's clock; all of them hold the same list
        self.hosting = None if app is None else Hosting.hold(app, self.runner)

    def join(self, server: ServerEnd, deliver: Callable[[bytes], object], ended: Callable[[], object]) -> Link:
        self.links.append(link := Link(server, deliver, ended, self.runner, self.faults, self.messages.append))
        return link

    def engines(self) -> list[EngineEnd]:
        return [link.server for link in self.links if isinstance(link.server, EngineEnd) and link.is_open]

    def note_failure(self, error: BaseException) -> None:
        self.failures.append(error)
        if self.runner.lacks_loop(error):
            self._for_want_of_loop = error
        elif self.unraised is not None:
            self.unraised.append(error)

    @property
    def background(self) -> Background | None:
        return None if self.hosting is None else self.hosting.background

    @property
    def transcript(self) -> str:
        arrows = {"client": "client ->", "server": "<- server", "fault": "    !    "}
        return "\n".join(
            f"{now:8.3f}  {arrows[sender]}  {line[:600].decode(errors='replace')}"
            for now, sender, line in self.messages
        )

    # In the midst of a handler

    def meanwhile(self, function: Callable[[], object]) -> None:
        self._meanwhile = function
        if self.background is not None:
            self.background.when_woken = self._handler_reported  # a task reports to the background, not to a link

    def server_woken(self) -> None:
        loop = self.runner.loop
        if loop is not None and not loop.is_closed():
            loop.call_soon_threadsafe(self.work)
        if self._meanwhile is not None and any(it.connection.posted for it in self.engines()):
            self._handler_reported()

    def _handler_reported(self) -> None:
        # Notices and the bookkeeping of tasks cause the same wakings as a handler does.
        is_bookkeeping = self.background is not None and self.background.scheduler.settling
        if self._meanwhile is not None and self.runner.in_handler and not is_bookkeeping:
            function, self._meanwhile = self._meanwhile, None
            self.work()
            function()

    # Time

    @property
    def now(self) -> float:
        return self.runner.now

    def share_clock(self, other: "Stage") -> None:
        """From now on, time passes for both or for neither. The one that is behind catches up."""
        if other in self._on_clock:
            return
        behind, ahead = sorted((self, other), key=lambda stage: stage.now)
        behind.advance(ahead.now - behind.now)
        together = self._on_clock + other._on_clock
        for stage in together:
            stage._on_clock, stage.runner.now = together, ahead.now

    def advance(self, seconds: float) -> None:
        end = self.now + seconds
        self.settle()
        while self.now < end:
            self._move_clock(min(end, self._deadline()))
            self.settle()

    def settle(self) -> None:
        """As `work`, and raises a handler's exception if that was asked for, unless a handler is the caller."""
        self.work()
        for stage in self._on_clock:
            if stage.runner.in_place:
                continue
            if (cause := stage._for_want_of_loop) is not None:
                stage._for_want_of_loop = None
                raise Misuse(NEEDS_A_LOOP) from cause
            if stage.unraised:
                raise stage.unraised.popleft()

    def work(self) -> None:
        """Take turns until nothing more can happen at this time."""
        if any(it.hosting is not None and it.hosting.must_enter for it in self._on_clock):
            raise Misuse("This app's lifespan is async, so with loop= use `async with Pair(...)`.")
        while self._take_turns() or self._deadline() <= self.now:
            self.note_activity()

    def note_activity(self) -> None:
        for stage in self._on_clock:
            stage._activity += 1
            while stage._sleepers:
                _finish(stage._sleepers.pop())

    def _task_ended(self) -> None:
        self.note_activity()
        self.work()

    def _take_turns(self) -> bool:
        """Whether anything happened. One stage's turn may wake a client on a stage that has had its own."""
        busy = [stage._take_turn() for stage in self._on_clock]
        return any(busy) or any(stage._woken for stage in self._on_clock)

    def _take_turn(self) -> bool:
        runner, self._woken = self.runner, False
        busy = False
        for function in runner.timers.take_due(self.now):
            function()
            busy = True
        for end in self.engines():
            end.saw(end.connection.advance(self.now))
        self._caller.advance(self.now)
        for scheduler in self.schedulers.copy():
            for job in scheduler.advance(self.now):
                runner.carry_out(job, may_hold=False)
        for link in self.links.copy():
            busy |= link.move()
        if self.app is not None and (background := self.background) is not None:
            background.woken = False
            self.app.settings.on_failure = self.note_failure  # a task belongs to no connection
            for job in background.scheduler.advance(background.now):
                runner.carry_out(job)
            busy |= background.woken or any(it.connection.posted for it in self.engines())
        return busy

    def client_woken(self) -> None:
        self._woken = True

    @property
    def _loop(self) -> Any:
        return next((it.runner.loop for it in self._on_clock if it.runner.loop is not None), None)

    @property
    def _handlers_wait(self) -> bool:
        """Whether any handler is waiting on the test's loop."""
        return any(stage.runner.tasks for stage in self._on_clock)

    def _deadline(self, background_too: bool = True) -> float:
        return min(stage._own_deadline(background_too) for stage in self._on_clock)

    def _own_deadline(self, background_too: bool) -> float:
        keepers: list[Any] = [self._caller.client, self.runner.timers, *self.schedulers]
        deadlines = [it.deadline for it in (*keepers, *(end.connection for end in self.engines()))]
        background = self.background
        if background_too and background is not None and background.scheduler.deadline is not None:
            deadlines.append(self.now + (background.scheduler.deadline - background.now))
        return min((it for it in deadlines if it is not None), default=math.inf)

    def _move_clock(self, to: float) -> None:
        for stage in self._on_clock:
            stage._move_own_clock(to)

    def _move_own_clock(self, to: float) -> None:
        if (background := self.background) is not None:
            due = background.scheduler.deadline
            if due is not None and self.now + (due - background.now) <= to:
                background.now = due  # exactly, where rounding would leave it just short
            else:
                background.now += to - self.now
        self.runner.now = to

    def wait(self, done: Callable[[], bool], timeout: float | None = None) -> bool:
        """Jump from one deadline to the next until `done`. False if `timeout` comes first."""
        end = self.now + (_PATIENCE if timeout is None else timeout)
        self.settle()
        while not done() and self.now < end:
            if self._handlers_wait:
                raise Misuse("A handler is waiting for the test's loop, so use connect_async() and await the call.")
            for stage in self._on_clock:
                if stage.app is not None and stage.app.shared.begun:
                    stage.app.shared.give_time()  # an adapter runs its tasks, on the real clock
            self._move_clock(min(end, self._deadline()))
            self.settle()
        if timeout is None and not done():
            raise AssertionError(f"The client would wait for ever.\n{self.transcript}")
        return done()

    async def wait_async(self, done: Callable[[], bool]) -> None:
        """As `wait`. While a handler is waiting on the loop, the clock keeps pace with the real one."""
        loop = self._loop
        if loop is None:
            self.wait(done)
            return
        self.settle()
        quiet, seen = 0, self._activity
        while not done():
            deadline = self._deadline()
            if quiet < _QUIET_TURNS:
                await self._sleep(0)
            elif self._handlers_wait or self._deadline(background_too=False) == math.inf:
                before, began = self.now, loop.time()
                await self._sleep(deadline - self.now)
                self._move_clock(max(self.now, min(self._deadline(), before + loop.time() - began)))
            else:
                self._move_clock(deadline)
                self.note_activity()
            self.settle()
            quiet = quiet + 1 if seen == self._activity else 0
            seen = self._activity
        self.settle()

    async def let_handlers_run(self, done: Callable[[], bool]) -> None:
        tasks = self.runner.tasks
        while tasks and (not done() or any(task.cancelling() for task in tasks)):
            await self._sleep(math.inf)
        self.settle()

    async def cancel_handlers(self) -> None:
        """Cancel the handlers that are tasks of the test's loop, and wait for them to end."""
        while self.runner.tasks:
            for task in self.runner.tasks:
                if not task.cancelling():
                    task.cancel()
            await self._sleep(math.inf)

    async def _sleep(self, seconds: float) -> None:
        """On the test's loop, until the next delivery at the latest."""
        loop = self._loop
        self._sleepers.append(future := loop.create_future())
        timer = loop.call_later(min(seconds, _PATIENCE), partial(_finish, future))
        try:
            await future
        finally:
            timer.cancel()
            if future in self._sleepers:
                self._sleepers.remove(future)


def _finish(future: Any) -> None:
    if not future.done():
        future.set_result(None)
