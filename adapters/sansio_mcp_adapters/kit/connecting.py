"""The typed client, on any runtime."""

from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from msgspec import structs

from sansio_mcp import ConnectionClosed, Limits, client, types
from sansio_mcp.client import Session
from sansio_mcp.client.calls import Driver
from sansio_mcp.client.middleware import LayeredDriver
from sansio_mcp.client.options import Arguments, CallOptions
from sansio_mcp.work.effects import THREAD
from sansio_mcp.work.jobs import Done, Routine
from sansio_mcp.work.scheduler import Operation

from . import hosting, targets
from .blocking import BlockingRuntime, Outcome
from .dialling import Streams
from .messages import Messages
from .pool import UNBOUNDED, Pool
from .pump import BATCH, Call, Event, Pump, Runtime
from .targets import ConnectOptions

if TYPE_CHECKING:
    from .connecting_all import AllOptions, AsyncServers, BlockingServers, Source

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", bound=Runtime)

# A blocking client gives up on closing gracefully after this many times Limits.close_time.
_CLOSING_PATIENCE = 5


def driver_for(streams: Streams, target: Any, options: ConnectOptions) -> tuple[Driver, hosting.Hosting | None]:
    """Nothing is contacted yet. An App comes with the Hosting that starts it."""
    runtime, host = streams.runtime, None
    if targets.is_app(target):
        service = hosting.open_service(target, None if runtime.awaits else runtime.name)
        host = hosting.Hosting(service)
        open_transport = targets.to_service(streams, service, options)
    else:
        open_transport = targets.to_target(streams, target, options, options.get("limits") or Limits())
    kind = LayeredDriver if options.get("middleware") else Driver
    return kind(streams.scheduler, open_transport, options, runtime.notice_mode), host


class Opened(Generic[R]):
    """An open client's runtime and calls. It is used on the runtime's loop."""

    def __init__(self, make_runtime: Callable[[Limits], R], target: Any, options: ConnectOptions) -> None:
        own = options.get("limits") or Limits()
        # An App in this process runs on the same runtime, and its own limits bound its handlers.
        limits = target.settings.limits if targets.is_app(target) else own
        self.runtime = runtime = make_runtime(structs.replace(limits, unsent_bytes=own.queued_bytes))
        # With no bound, because a callback may wait on the client, and that on another callback.
        runtime.helpers = Pool(UNBOUNDED)
        self.streams = Streams(runtime, own.close_time)
        self.all_streams = [self.streams]  # connect_all adds one for each server
        self.scheduler = self.streams.scheduler
        self.hosting: hosting.Hosting | None = None
        self.stopping = self.flush_due = False
        self._waiting = 0  # how many calls have begun since the last flush
        try:
            self.driver: Driver = self._drive(target, options)
        except BaseException:
            runtime.close()
            raise

    def _drive(self, target: Any, options: ConnectOptions) -> Any:
        driver, self.hosting = driver_for(self.streams, target, options)
        return driver

    def begin(self, steps: Operation[Any], done: Done) -> Routine:
        if self.stopping:
            raise ConnectionClosed("The client is closed.")
        routine = self.driver.start(steps, done)
        self._waiting += 1
        # Behind other calls, requests that start in one turn of the loop share a write. A whole batch goes at once, so
        # that the server works on it while the next is made.
        if len(self.driver.running) <= 1 or self._waiting >= BATCH:
            self._waiting = 0
            self.driver.flush()
        elif not self.flush_due:
            self.flush_due = True
            self.runtime.call_soon(self.flush)
        return routine

    def flush(self) -> None:
        self.flush_due, self._waiting = False, 0
        self.driver.flush()

    def abandon(self, routine: Routine, error: BaseException | None = None) -> None:
        self.scheduler.cancel(routine, error)
        self.driver.flush()

    def reset(self) -> None:
        self.driver.reset()
        self.flush()
        for pump in list(self.runtime.pumps):
            pump.abort()
        with suppress(RuntimeError):  # it is closed
            for streams in self.all_streams:
                streams.pump.recover()

    def stop(self, then: Call) -> None:
        if not self.stopping:
            self.stopping = True
            self.scheduler.step(Routine(self.driver.close(), copy_context(), lambda *_: then()))
            self.scheduler.settle()

    @property
    def replies(self) -> Pump | None:
        """The one stream on which every reply comes, if there is just one."""
        transport = self.driver.transport
        return self.streams.latest if transport is not None and transport.one_stream else None

    def close(self) -> None:
        for streams in self.all_streams:
            streams.pump.stop_time()
        self.runtime.close()


class _Connecting:
    opened_type: type[Opened[Any]] = Opened

    def __init__(self, target: Any, options: ConnectOptions) -> None:
        targets.check(options)
        self._target, self._options = target, options

    @classmethod
    def connect(cls, target: Any, **options: Unpack[ConnectOptions]) -> Self:
        """A client for a command (as a list), a URL, an App, a socket or a stream. Open it with `with`, or `open`."""
        return cls(target, options)

    @classmethod
    def connect_messages(
        cls, receive: Callable[[], Any], send: Callable[[str], Any], **options: Unpack[ConnectOptions]
    ) -> Self:
        """A client on a transport of your own, which carries one message at a time."""
        return cls(Messages(receive, send), options)


class AsyncClient(_Connecting, client.AsyncClient):
    """A subclass sets `runtime_type`. Its `connect` and `connect_messages` are then the adapter's."""

    runtime_type: ClassVar[type[Runtime]]

    @classmethod
    def connect_all(cls, servers: "Source", **options: "Unpack[AllOptions]") -> "AsyncServers":
        """Every server of a config file, or of a dict of names and targets, as one. Open it with `async with`."""
        from .connecting_all import AsyncServers

        return AsyncServers(cls, servers, **options)

    async def _start(self) -> Driver:
        self._opened = opened = self.opened_type(self.runtime_type, self._target, self._options)
        self._stopped = Event(opened.runtime)
        self._failure: Exception | None = None
        if opened.hosting is not None:
            try:
                await opened.hosting.start_async(opened.runtime)
            except BaseException:
                await self._clear_up(opened, self._stopped)
                raise
        return opened.driver

    async def _wait(self, steps: Operation[T]) -> T:
        opened = self._opened
        waiter = opened.runtime.waiter()
        routine = opened.begin(steps, waiter.finish)
        try:
            result: T = await waiter.wait()
            return result
        except BaseException:
            if routine.steps is not None:
                opened.abandon(routine)
            raise

    async def _stop(self) -> None:
        opened, stopped = self._opened, self._stopped
        # In a task of its own, so that it is finished even if the one that closes is cancelled.
        opened.stop(partial(opened.runtime.spawn, partial(self._clear_up, opened, stopped)))
        await stopped.wait(even_if_cancelled=True)
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    async def _clear_up(self, opened: Opened[Runtime], stopped: Event) -> None:
        try:
            await opened.runtime.aclose()
            if opened.hosting is not None:
                await opened.hosting.stop_async(opened.runtime)
        except Exception as error:  # of the app's lifespan
            self._failure = error
        finally:
            opened.close()
            stopped.set()


class BlockingClient(_Connecting, client.Client):
    """As AsyncClient, for a BlockingRuntime. Any number of threads may share one.

    A Ctrl-C during a wait cancels the call. One in the midst of the client's own work drops the connection.
    """

    runtime_type: ClassVar[type[BlockingRuntime]]
    runtime: BlockingRuntime | None = None
    """Once it has been opened."""

    @classmethod
    def connect_all(cls, servers: "Source", **options: "Unpack[AllOptions]") -> "BlockingServers":
        """Every server of a config file, or of a dict of names and targets, as one. Open it with `with`."""
        from .connecting_all import BlockingServers

        return BlockingServers(cls, servers, **options)

    def _start(self) -> Driver:
        self._opened = opened = self.opened_type(self.runtime_type, self._target, self._options)
        self.runtime, self._stopped = opened.runtime, Outcome()
        try:
            if opened.hosting is not None:
                opened.hosting.start(opened.runtime)
            opened.runtime.open_client()
        except BaseException:
            self._clear_up(opened)
            raise
        return opened.driver

    def _wait(self, steps: Operation[T]) -> T:
        opened, outcome, routine = self._opened, Outcome(), None
        try:
            with opened.runtime.lock:
                routine = opened.begin(steps, outcome.finish)
                if opened.flush_due:
                    opened.flush()
            if not outcome.done:
                opened.runtime.wait(outcome, None, opened.replies)
        except BaseException as error:
            with opened.runtime.lock:
                if isinstance(error, KeyboardInterrupt) and outcome.working:
                    opened.reset()
                elif routine is not None:
                    opened.abandon(routine)
            raise
        if outcome.error is not None:
            raise outcome.take_error()
        result: T = outcome.value
        return result

    def _stop(self) -> None:
        opened, stopped = self._opened, self._stopped
        try:
            with opened.runtime.lock:
                opened.stop(stopped.finish)
            opened.runtime.wait(stopped, _CLOSING_PATIENCE * opened.driver.limits.close_time, None)
        finally:
            self._clear_up(opened)

    def _clear_up(self, opened: Opened[BlockingRuntime]) -> None:
        with opened.runtime.lock:
            opened.close()
        opened.runtime.close_client()
        if opened.hosting is not None:
            opened.hosting.stop()

    def submit(
        self, operation: Callable[Concatenate[Session, P], Operation[T]], /, *args: P.args, **options: P.kwargs
    ) -> Future[T]:
        """As `run`, without waiting. Cancelling the future tells the server."""
        steps = operation(self._session or self._not_open(), *args, **options)
        opened = self._opened
        future: _Future[T] = _Future(opened)
        try:
            with opened.runtime.lock:
                future.routine = opened.begin(steps, future.finish)
            opened.runtime.submitted()
        except KeyboardInterrupt:
            with opened.runtime.lock:
                opened.reset()
            raise
        return future

    def submit_tool(
        self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]
    ) -> Future[types.CallToolResult]:
        """As `call_tool`, without waiting."""
        return self.submit(Session.call_tool, name, arguments, **options)


class _Abandoned(Exception):
    pass


class _Future(Future[T]):
    """Waiting for one does the client's work, as waiting for a call does."""

    def __init__(self, opened: Opened[BlockingRuntime]) -> None:
        super().__init__()
        self.routine: Routine | None = None
        self._opened, self._outcome = opened, Outcome()

    def finish(self, value: T, error: BaseException | None) -> None:
        try:
            if error is None:
                self.set_result(value)
            elif not isinstance(error, _Abandoned):
                self.set_exception(error)
            elif not self.done():
                super().cancel()
                self.set_running_or_notify_cancel()
        except InvalidStateError:
            pass  # it is finished already, and Ctrl-C cut the rest of this method short
        self._outcome.finish(value, error)
        self.routine = None  # which refers to this future, so that the result would wait for the garbage collector

    def result(self, timeout: float | None = None) -> T:
        outcome = self._outcome
        if not outcome.done:
            self._wait(timeout)
        if outcome.done and outcome.error is None:
            result: T = outcome.value  # which takes no lock, unlike the Future's own
            return result
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not self._outcome.done:
            self._wait(timeout)
        return super().exception(0)

    def _wait(self, timeout: float | None) -> None:
        opened = self._opened
        try:
            if opened.flush_due:
                with opened.runtime.lock:
                    opened.flush()
            opened.runtime.wait(self._outcome, timeout, opened.replies)
        except KeyboardInterrupt:
            if self._outcome.working:
                with opened.runtime.lock:
                    opened.reset()
            raise

    def cancel(self) -> bool:
        if (routine := self.routine) is not None and not self._outcome.done:
            with self._opened.runtime.lock:
                self._opened.abandon(routine, _Abandoned())
        return self.cancelled()

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        # A future is finished in the midst of the client's work, and the callback may use the client.
        runtime = self._opened.runtime
        later = runtime.helpers.submit if runtime.notice_mode is THREAD else runtime.call_soon
        super().add_done_callback(fn if self.done() else lambda future: later(partial(fn, future)))
