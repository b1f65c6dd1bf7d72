"""The runtime of a test: it carries out jobs in place, and keeps a clock that moves only when it is told to."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeAlias

from ..wire.errors import Misuse
from ..work.effects import ASYNC
from ..work.jobs import SLEEP, Job
from ..work.timers import Timers

RunAsync: TypeAlias = Callable[[Coroutine[Any, Any, None]], object]

NEEDS_A_LOOP = (
    "An async handler or lifespan waits on an event loop; give Pair one, as in run=asyncio.run or, inside an async "
    "test, loop=asyncio.get_running_loop()."
)


class Runner:
    """Runs jobs in place, and async ones with `run`. With a `loop` they become its tasks, and end by calling `stir`."""

    def __init__(self, run: RunAsync | None, loop: Any, stir: Callable[[], object]) -> None:
        if run is not None and loop is not None:
            raise Misuse("Pair takes run= in a plain test, or loop= in an async one, but not both.")
        self.now = 0.0
        self.timers = Timers()
        self.run, self.loop, self._stir = run or _step, loop, stir
        self.held: list[Job] | None = None
        self.tasks: set[Any] = set()
        self.in_place: list[Job] = []  # the jobs that are running, each inside the one before

    @property
    def in_handler(self) -> bool:
        """Whether the caller may be a handler. Any task of the loop may be the one that is running."""
        return self.in_place[-1].is_handler if self.in_place else bool(self.tasks)

    def lacks_loop(self, error: BaseException) -> bool:
        """Whether the async job that is running failed only because the test gave it no event loop."""
        is_stepped = self.run is _step and bool(self.in_place) and self.in_place[-1].mode is ASYNC
        return is_stepped and _asks_for_loop(error)

    def carry_out(self, job: Job | None, may_hold: bool = True) -> None:
        while job is not None:
            if self.held is not None and may_hold and job.is_handler:
                return self.held.append(job)
            if job.mode is SLEEP:
                self.timers.add(self.now + job.seconds, partial(self._finish, job))
                return
            if job.mode is ASYNC and self.loop is not None:
                return self._spawn(job)
            self.in_place.append(job)
            try:
                if job.mode is ASYNC:
                    self.run(job.run_async())
                else:
                    job.run()
            finally:
                self.in_place.pop()
            job = job.finish()

    def hold(self) -> None:
        if self.held is None:
            self.held = []

    def release(self) -> None:
        held, self.held = self.held or [], None
        for job in held:
            self.carry_out(job)

    def _finish(self, job: Job) -> None:
        self.carry_out(job.finish())

    def _spawn(self, job: Job) -> None:
        async def run() -> None:
            await job.run_async(task.cancel)

        def ended(_: object) -> None:
            self.tasks.remove(task)
            self._finish(job)
            self._stir()

        task = self.loop.create_task(run())
        self.tasks.add(task)
        task.add_done_callback(ended)


def _step(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine with no event loop. It may yield bare, as `asyncio.sleep(0)` does, but not wait."""
    try:
        while coroutine.send(None) is None:
            pass
    except StopIteration:
        return
    except RuntimeError as error:
        if _asks_for_loop(error):
            raise Misuse(NEEDS_A_LOOP) from error
        raise
    coroutine.close()
    raise Misuse(NEEDS_A_LOOP)


def _asks_for_loop(error: BaseException) -> bool:
    """Whether it is asyncio's refusal to work without a loop, which has no class of its own."""
    return isinstance(error, RuntimeError) and str(error) == "no running event loop"
