"""The typed client on a Pair. Waiting for a call is what moves the clock."""

from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, Unpack

from .. import client
from ..client.calls import Driver
from ..client.lines import LineTransport
from ..client.middleware import LayeredDriver
from ..client.options import Arguments, CallOptions, ClientOptions
from ..client.transport import Stream
from ..hosts.group import Group
from ..wire import types
from ..wire.errors import ConnectionClosed, Misuse
from ..work.jobs import Routine
from ..work.scheduler import Inbox, Operation, Scheduler, take
from .link import Link
from .stage import Stage

P = ParamSpec("P")
T = TypeVar("T")
# Connects afresh, given what is to receive the data and what is to hear of the end.
OpenLink = Callable[[Callable[[bytes], object], Callable[[], object]], Link]


class _Stream:
    def __init__(self, open_link: OpenLink, scheduler: Scheduler) -> None:
        self._inbox = Inbox(scheduler)
        self._link = open_link(self._inbox.put, partial(self._inbox.close, b""))

    @property
    def quiet(self) -> bool:
        return not self._inbox.items and not self._inbox.closed

    def read(self) -> Operation[bytes]:
        return take(self._inbox)

    def write(self, data: bytes) -> None:
        self._link.write(data)
        self._inbox.scheduler.wake()

    def close(self) -> Operation[None]:
        yield from self._inbox.scheduler.sleep(0)  # what is unsent crosses meanwhile
        self._link.hang_up()

    def abort(self) -> None:
        self._link.hang_up()


class Pending(Generic[T]):
    """A call that is under way, with the methods of a future that a host would use."""

    def __init__(self, opened: "Opened", steps: Operation[T]) -> None:
        self._opened = opened
        self._done = self._cancelled = False
        self._error: BaseException | None = None
        self._routine = opened.driver.start(steps, self._finish)
        opened.driver.flush()

    def _finish(self, value: T, error: BaseException | None) -> None:
        self._done, self._value, self._error = True, value, error
        self._opened.stage.note_activity()

    def done(self) -> bool:
        return self._done

    def cancelled(self) -> bool:
        return self._cancelled

    def cancel(self) -> bool:
        if not self._done:
            self._cancelled = True
            self._opened.driver.scheduler.cancel(self._routine, Misuse("The call was cancelled, so it has no result."))
            self._opened.driver.flush()
            self._opened.stage.work()
        return self._cancelled

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not self._opened.stage.wait(self.done, timeout):
            raise TimeoutError
        return self._error

    def result(self, timeout: float | None = None) -> T:
        if (error := self.exception(timeout)) is not None:
            raise error
        return self._value


def driver_on(scheduler: Scheduler, open_link: OpenLink, options: ClientOptions) -> Driver:
    def open_stream() -> Operation[Stream]:
        yield from ()  # an operation, though it has nothing to wait for
        return _Stream(open_link, scheduler)

    kind = LayeredDriver if options.get("middleware") else Driver
    return kind(scheduler, partial(LineTransport, open_stream), options)


class Opened:
    """The calls of one open client, or of several servers that are open as one."""

    driver: Driver | Group

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self._schedulers: list[Scheduler] = []
        self._stopping = False

    def new_scheduler(self) -> Scheduler:
        """It takes turns on the stage until `stop`."""
        scheduler = Scheduler(self.stage.client_woken, lambda: self.stage.now)
        self._schedulers.append(scheduler)
        self.stage.schedulers.append(scheduler)
        return scheduler

    def begin(self, steps: Operation[T]) -> Pending[T]:
        if self._stopping:
            raise ConnectionClosed("The client is closed.")
        return Pending(self, steps)

    def wait(self, steps: Operation[T]) -> T:
        pending = self.begin(steps)
        try:
            return pending.result()
        finally:
            pending.cancel()

    async def wait_async(self, steps: Operation[T]) -> T:
        pending = self.begin(steps)
        try:
            await self.stage.wait_async(pending.done)
            return pending.result()
        finally:
            pending.cancel()

    def stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            self.driver.scheduler.step(Routine(self.driver.close(), copy_context()))
            self.stage.work()
            for scheduler in self._schedulers:
                self.stage.schedulers.remove(scheduler)


def checked(options: ClientOptions) -> ClientOptions:
    if unknown := options.keys() - ClientOptions.__annotations__.keys():
        known = ", ".join(ClientOptions.__annotations__)
        raise TypeError(f"A Pair's client has no option {min(unknown)!r}; it has {known}.")
    return options


class Client(client.Client):
    def __init__(self, stage: Stage, open_link: OpenLink, options: ClientOptions) -> None:
        self._stage, self._open_link, self._options = stage, open_link, checked(options)

    def _start(self) -> Driver:
        self._opened = Opened(self._stage)
        self._opened.driver = driver = driver_on(self._opened.new_scheduler(), self._open_link, self._options)
        return driver

    def _wait(self, steps: Operation[T]) -> T:
        return self._opened.wait(steps)

    def _stop(self) -> None:
        self._opened.stop()

    def submit(
        self, operation: Callable[Concatenate[client.Session, P], Operation[T]], /, *args: P.args, **options: P.kwargs
    ) -> Pending[T]:
        """As `run`, without letting time pass."""
        pending = self._opened.begin(operation(self._session or self._not_open(), *args, **options))
        self._stage.settle()
        return pending

    def submit_tool(
        self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]
    ) -> Pending[types.CallToolResult]:
        """As `call_tool`, without letting time pass."""
        return self.submit(client.Session.call_tool, name, arguments, **options)


class AsyncClient(client.AsyncClient):
    def __init__(self, stage: Stage, open_link: OpenLink, options: ClientOptions) -> None:
        self._stage, self._open_link, self._options = stage, open_link, checked(options)

    async def _start(self) -> Driver:
        self._opened = Opened(self._stage)
        self._opened.driver = driver = driver_on(self._opened.new_scheduler(), self._open_link, self._options)
        return driver

    async def _wait(self, steps: Operation[Any]) -> Any:
        return await self._opened.wait_async(steps)

    async def _stop(self) -> None:
        self._opened.stop()
