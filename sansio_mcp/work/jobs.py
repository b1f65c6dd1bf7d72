"""The one unit of work that a runtime is handed, and the one place where a generator is stepped."""

import types
from collections.abc import Awaitable, Callable, Generator, Hashable
from contextvars import Context as Variables
from contextvars import copy_context
from typing import Any, Final, Literal, Protocol, TypeAlias, TypeVar

from msgspec import Struct

from ..wire.binary import Encoded
from ..wire.errors import Misuse
from .effects import ASYNC, INLINE, Mode, Run, Sleep, Steps, interrupts, nothing, stray

T = TypeVar("T")
Done: TypeAlias = Callable[[Any, BaseException | None], object]

SLEEP: Final = "sleep"
# Results up to this size take no room at a gate: Limits.open_requests bounds them well enough.
SMALL: Final = 1024
# The value of a job that met a full gate, and so has not run.
HELD: Final = object()
_EFFECTS = Run, Sleep


class CannotAwait(Misuse):
    """An async function met a runtime that has no event loop."""


class Withdrawn(BaseException):
    """The error of a job that never ran, because its request was cancelled while it waited for a thread."""


class Errand(Protocol):
    """The request that a job is for."""

    @property
    def owner(self) -> Hashable:
        """Whose turn at the threads it takes."""

    def when_cancelled(self, function: Callable[[], object]) -> None:
        """It may also be called once the request has ended in another way."""


class Gate:
    """Holds back one peer's jobs while that peer is not reading its replies. Its channel owns it."""

    __slots__ = ("_capacity", "_closed", "_congested", "_room", "full", "held")

    def __init__(self, capacity: int) -> None:
        self._capacity = self._room = capacity
        self._congested = self._closed = False
        self.full = False
        self.held: list[Job] = []

    def fill(self, size: int) -> None:
        """Count a result that has not been taken for sending. A count that two threads lose lets one more job by."""
        self._room -= size
        if self._room < 0 and not self._closed:
            self.full = True

    def empty(self) -> None:
        """Every result has been taken for sending."""
        self._room, self.full = self._capacity, self._congested

    def congest(self, congested: bool) -> None:
        self._congested = congested and not self._closed
        self.full = self._congested or (self._room < 0 and not self._closed)

    def hold(self, job: "Job") -> "Job | None":
        """Keep a job until there is room. It is returned if the gate has closed meanwhile."""
        if self._closed:
            return job
        self.held.append(job)
        return None

    @property
    def due(self) -> bool:
        """Whether `release` has jobs to give."""
        return bool(self.held) and not self.full

    def release(self) -> list["Job"]:
        if not self.due:
            return []
        held, self.held = self.held, []
        return held

    def close(self) -> list["Job"]:
        """The peer is gone. Its jobs are let go, so that each finds its request cancelled and cleans up."""
        self._closed = True
        self.congest(False)
        return self.release()


class Job(Struct, eq=False):
    """A function to call. A runtime does as `mode` says, and then always calls `finish` on the channel's thread.

    "inline": `run` it in place. "thread": `run` it where it may block. "async": await `run_async`, or `refuse` it.
    "sleep": wait for `seconds`.
    """

    mode: Mode | Literal["sleep"]
    call: tuple[Any, ...]  # the function and its arguments, as `Variables.run` takes them
    variables: Variables
    gate: Gate | None = None
    is_handler: bool = False
    lane: str = ""
    seconds: float = 0.0
    value: Any = None
    error: BaseException | None = None
    _interrupt: Callable[[], object] | None = None
    _interrupted: bool = False

    @property
    def errand(self) -> Errand | None:
        return None

    def run(self) -> None:
        """Safe on any thread. It raises nothing: the outcome is kept for `finish`."""
        if self.gate is not None and self.gate.full:
            self.value = HELD
            return
        try:
            self.value = self.variables.run(*self.call)
        except GeneratorExit as error:
            self.error = stray(error)
        except BaseException as error:
            self.error = error

    def run_ahead(self) -> None:
        """As `run`, on a worker that goes on to other jobs before this is finished, so its result takes room now."""
        self.run()
        if self.gate is not None and isinstance(self.value, Encoded):
            self.gate.fill(len(self.value))

    async def run_async(self, interrupt: Callable[[], object] | None = None) -> None:
        """`interrupt` is called if the work is no longer wanted. The runtime's own cancellation is raised again."""
        if self.gate is not None and self.gate.full:
            self.value = HELD
            return
        try:
            self.on_interrupt(interrupt)
            self.value = await _within(self.variables, self.variables.run(*self.call))
        except BaseException as error:
            self.error = error
            if interrupts(error):
                raise
        finally:
            self._interrupt = None

    def refuse(self, runtime: str) -> None:
        """In place of `run_async`, for a runtime that cannot await."""
        function = self.call[0]
        handler = getattr(function, "__self__", None)
        name = getattr(handler, "label", None) or getattr(function, "__name__", "A function")
        self.error = CannotAwait(f"{name} is async, and {runtime} cannot await it; use asyncio, trio or handle_async.")

    def on_interrupt(self, function: Callable[[], object] | None) -> None:
        """Say what cancels the wait. It is called at once if the work is already unwanted."""
        self._interrupt = function
        if self._interrupted:
            self.interrupt()

    def interrupt(self) -> None:
        """Cancel what this job awaits. A function that blocks cannot be interrupted."""
        self._interrupted = True
        if self._interrupt is not None:
            self._interrupt()

    def finish(self) -> "Job | None":
        """Pass the outcome on. Returns the next job, if this leads to one."""
        raise NotImplementedError


@types.coroutine
def _within(variables: Variables, awaitable: Any) -> Generator[Any, Any, Any]:
    """Await something with each of its steps taken in `variables`.

    A task has the context of whichever callback started it, and that may be another caller's. This way no runtime
    has to get that right.
    """
    coroutine = awaitable if type(awaitable) is types.CoroutineType else _await(awaitable)
    resume: Callable[[Any], Any] = coroutine.send
    value: Any = None
    while True:
        try:
            signal = variables.run(resume, value)
        except StopIteration as stop:
            return stop.value
        except GeneratorExit as error:
            raise stray(error) from error
        try:
            resume, value = coroutine.send, (yield signal)
        except GeneratorExit:
            variables.run(coroutine.close)
            raise
        except BaseException as error:
            resume, value = coroutine.throw, error


async def _await(awaitable: Any) -> Any:
    return await awaitable


class Routine(Struct, eq=False):
    """A generator on its way, in context variables of its own. With no `done`, its error is raised to its stepper."""

    steps: Steps[Any] | None  # None once it has ended
    variables: Variables
    done: Done | None = None
    gate: Gate | None = None
    group: "set[Routine] | None" = None  # which it leaves when it ends
    job: Job | None = None  # the one that it waits for
    errand: Errand | None = None

    def step(self, value: Any = None, error: BaseException | None = None) -> Any:
        """Run up to the next effect, and return that. None means that it has ended."""
        steps = self.steps
        if steps is None:
            return None
        try:
            effect = self.variables.run(steps.send, value) if error is None else self.variables.run(steps.throw, error)
        except StopIteration as stop:
            return self.end(stop.value, None)
        except BaseException as raised:
            self.end(None, raised)
            # A Ctrl-C that lands here was meant for the thread that is stepping, whoever awaits the result.
            if self.done is None or (isinstance(raised, KeyboardInterrupt) and raised is not error):
                raise
            return None
        return self.reject() if effect is None else effect

    def reject(self) -> Any:
        """As `step`, after it has yielded what is no effect."""
        return self.step(None, TypeError("Only an effect can be yielded here; use `yield from` on other steps."))

    def end(self, value: Any, error: BaseException | None) -> None:
        self.steps = self.job = None
        if self.done is not None:
            self.done(value, error)
        # Last, so that after a Ctrl-C the group still has any whose `done` may not have been called.
        if self.group is not None:
            self.group.discard(self)

    def interrupt(self) -> None:
        if self.job is not None:
            self.job.interrupt()

    def proceed(self, value: Any = None, error: BaseException | None = None) -> Job | None:
        """As `step`, with the effect as a job."""
        effect = self.step(value, error)
        while effect is not None and not isinstance(effect, _EFFECTS):
            effect = self.reject()
        if effect is None:
            return None
        if isinstance(effect, Run):
            call = (effect.function, *effect.args)
            self.job = _Step(effect.mode, call, self.variables, self.gate, effect.is_handler, effect.lane, routine=self)
        else:
            self.job = _Step(SLEEP, (nothing,), self.variables, seconds=effect.seconds, routine=self)
        return self.job


class _Step(Job, kw_only=True):
    routine: Routine

    @property
    def errand(self) -> Errand | None:
        return self.routine.errand

    def finish(self) -> Job | None:
        if self.value is HELD and self.gate is not None:
            self.value = None
            return self.gate.hold(self)
        return self.routine.proceed(self.value, self.error)


def begin(steps: Steps[Any], variables: Variables | None = None) -> Job | None:
    """Run a generator up to its first effect, which becomes a job. It runs in `variables`, or a copy of the current."""
    return Routine(steps, copy_context() if variables is None else variables).proceed()


def run_inline(job: Job | None) -> Job | None:
    """Carry out a job, and those that follow from it, up to the first that has to wait. Returns that one."""
    while job is not None and job.mode is INLINE:
        job.run()
        job = job.finish()
    return job


def complete(job: Job | None, runtime: str, sleep: Callable[[float], object] | None = None) -> None:
    """Carry out a job, and all that follow from it, on this thread. `runtime` names the caller in errors."""
    while job is not None:
        if job.mode is ASYNC:
            job.refuse(runtime)
        elif job.mode is not SLEEP:
            job.run()
        elif sleep is None:
            job.error = Misuse(f"{runtime} has no clock, so steps cannot sleep there; use an adapter.")
        else:
            sleep(job.seconds)
        job = _finish_in_place(job)


async def complete_async(job: Job | None, elsewhere: Callable[[Job], Awaitable[object]] | None = None) -> None:
    """As `complete`, and awaits what is async. `elsewhere` is given the jobs that would block, but for handlers."""
    while job is not None:
        try:
            if job.mode is ASYNC:
                await job.run_async()
            elif elsewhere is not None and job.mode is not INLINE and not job.is_handler:
                await elsewhere(job)
            elif job.mode is SLEEP:
                job.error = Misuse("handle_async has no clock, so steps cannot sleep there; use an adapter.")
            else:
                job.run()
        finally:
            job = _finish_in_place(job)


def result_of(steps: Steps[T], runtime: str, sleep: Callable[[float], object] | None = None) -> T:
    """Carry out a generator on this thread, and return its result or raise its error."""
    results: list[T] = []

    def keep_result() -> Steps[None]:
        results.append((yield from steps))

    complete(begin(keep_result()), runtime, sleep)
    return results[0]


def _finish_in_place(job: Job) -> Job | None:
    following = job.finish()
    if isinstance(job.error, KeyboardInterrupt):
        raise job.error  # it was meant for the caller's thread, not for the handler
    return following
