"""Runs many generators side by side, with no thread or event loop of its own: a client's, or an app's background.

Here a generator may also yield an Inbox, to be sent its next item. An exception is thrown in rather than sent.
Cancelling closes the generator, so what it does in `finally` must not wait.
"""

import math
from collections import deque
from collections.abc import Callable
from contextvars import Context as Variables
from contextvars import copy_context
from functools import partial
from typing import Any, TypeAlias, TypeVar

from msgspec import Struct

from ..wire.errors import log_failure
from .effects import Run, Sleep, Steps
from .jobs import Job, Routine
from .timers import Timer, Timers

T = TypeVar("T")
Operation: TypeAlias = Steps[T]


class Inbox(Struct, eq=False):
    """A queue. One that holds tokens is a lock, and one that is only ever closed is a gate."""

    scheduler: "Scheduler"
    items: list[Any] = []
    waiting: list[Routine] = []
    closed: bool = False
    _last: Any = None

    def put(self, item: Any = None) -> None:
        self.items.append(item)
        if self.waiting:
            self.scheduler.soon(self.serve)

    def take_at_once(self) -> bool:
        """Take a token that nobody waits for, if there is one. It saves the scheduler a turn, which is 1 µs."""
        if self.waiting or not self.items:
            return False
        self.items.pop()
        return True

    def close(self, last: Any = None) -> None:
        """Once the items run out, everyone is given `last`."""
        if not self.closed:
            self.closed, self._last = True, last
            self.scheduler.soon(self.serve)

    def serve(self) -> None:
        waiting, items = self.waiting, self.items
        while waiting and (items or self.closed):
            routine = waiting.pop(0)
            if routine.steps is not None:
                item = items.pop(0) if items else self._last
                self.scheduler.step(routine, item, item if isinstance(item, BaseException) else None)


class _Effect(Job, kw_only=True):
    scheduler: "Scheduler"
    routine: Routine

    def finish(self) -> None:
        self.routine.job = None
        self.scheduler.soon(partial(self.scheduler.step, self.routine, self.value, self.error))
        self.scheduler.settle()


class Scheduler:
    """A runtime drives it as it does a channel: it calls `advance` when woken and at `deadline`, and runs the jobs.

    Work that is spawned starts from a copy of `variables`, which is by default the context in which this was made.
    With `isolate`, what a job sets in its context variables is not seen by the generator that yielded it.
    """

    def __init__(
        self,
        wake: Callable[[], object],
        clock: Callable[[], float],
        variables: Variables | None = None,
        isolate: bool = True,
    ) -> None:
        self.wake, self.clock = wake, clock
        self._variables = copy_context() if variables is None else variables
        self._isolate = isolate
        self._ready: deque[Callable[[], object]] = deque()
        self.soon = self._ready.append
        self.settling = False
        self._background: set[Routine] = set()
        self._jobs: list[Job] = []
        self._timers = Timers()
        self._armed = math.inf  # the deadline that the runtime knows of

    # For the runtime

    def advance(self, now: float) -> list[Job]:
        """Run what is due, and give the jobs to carry out."""
        self._ready += self._timers.take_due(now)
        self._armed = -math.inf  # the runtime reads the deadline next, so a new timer need not wake it
        try:
            self.settle()
        finally:
            self._armed = math.inf if self.deadline is None else self.deadline
        jobs, self._jobs = self._jobs, []
        return jobs

    @property
    def deadline(self) -> float | None:
        """When `advance` is next needed, or None."""
        return self._timers.deadline

    # Generators

    def settle(self) -> None:
        """Run whatever can run. Whoever puts something in an inbox from outside a generator calls this next."""
        if not self.settling:
            ready = self._ready
            try:
                self.settling = True
                while ready:
                    ready.popleft()()
            finally:
                self.settling = False

    def step(self, routine: Routine, value: Any = None, error: BaseException | None = None) -> None:
        effect = routine.step(value, error)
        while effect is not None:
            if isinstance(effect, Inbox):
                effect.waiting.append(routine)
                if effect.items or effect.closed:
                    self.soon(effect.serve)
                return
            if isinstance(effect, Run):
                return self._hand_out(routine, effect)
            if isinstance(effect, Sleep):
                self.after(effect.seconds, partial(self.step, routine))
                return
            effect = routine.reject()

    def _hand_out(self, routine: Routine, effect: Run) -> None:
        # A context is entered once at a time, and cancelling enters the routine's while its job may be running.
        variables = routine.variables.copy() if self._isolate else routine.variables
        call = (effect.function, *effect.args)
        routine.job = _Effect(effect.mode, call, variables, None, effect.is_handler, scheduler=self, routine=routine)
        routine.job.lane = effect.lane
        self._jobs.append(routine.job)
        self.wake()

    def spawn(self, steps: Steps[Any], variables: Variables | None = None) -> Routine:
        """Start work whose result nobody awaits, in a copy of `variables`."""
        variables = self._variables if variables is None else variables
        routine = Routine(steps, variables.copy(), _log_failure, group=self._background)
        self._background.add(routine)
        self.soon(partial(self.step, routine))
        return routine

    def cancel(self, routine: Routine, error: BaseException | None = None) -> None:
        """Whoever awaits it is given `error`."""
        self.soon(partial(self._cancel, routine, error))

    def _cancel(self, routine: Routine, error: BaseException | None) -> None:
        if routine.steps is not None:
            try:
                routine.variables.run(routine.steps.close)
            except Exception as raised:
                log_failure("an operation that was being cancelled", raised)
            routine.interrupt()
            routine.end(None, error)

    def cancel_background(self) -> None:
        for routine in self._background:
            self.cancel(routine)

    # Time

    def after(self, seconds: float, function: Callable[[], object]) -> Timer:
        deadline = self.clock() + seconds
        timer = self._timers.add(deadline, function)
        if deadline < self._armed:
            self._armed = deadline
            self.wake()
        return timer

    def sleep(self, seconds: float) -> Steps[None]:
        """As yielding Sleep, and its timer is dropped at once if the generator is cancelled."""
        gate = Inbox(self)
        timer = self.after(seconds, gate.close)
        try:
            yield gate
        finally:
            timer.cancel()

    def within(self, seconds: float, steps: Steps[T], late: Any = None) -> Steps[T]:
        """The result of `steps`; or, if they take too long, they are cancelled and it is `late`."""
        outcome = Inbox(self)
        timer = Timer(None)

        def end(value: Any, error: BaseException | None) -> None:
            timer.cancel()
            outcome.close(error or value)

        def begin() -> None:
            nonlocal timer
            self.step(routine)
            # Steps that end at once need no timer, and setting one may cost the runtime's loop a turn.
            if routine.steps is not None:
                timer = self.after(seconds, partial(outcome.close, late))

        routine = Routine(steps, copy_context(), end)
        self.soon(begin)
        try:
            result: T = yield outcome
            return result
        finally:
            self.cancel(routine)


def _log_failure(value: Any, error: BaseException | None) -> None:
    if error is not None and not isinstance(error, KeyboardInterrupt):
        log_failure("background work", error)


def take(inbox: Inbox) -> Steps[Any]:
    return (yield inbox)
