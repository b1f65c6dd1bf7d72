"""The client on asyncio."""

import asyncio
import socket
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar, Unpack

from sansio_mcp import ConnectionClosed, client
from sansio_mcp.app.channel import OpenChannel
from sansio_mcp.client.driver import Driver
from sansio_mcp.engine.effects import ASYNC, INLINE, THREAD, Mode, Run
from sansio_mcp.engine.scheduler import Done, Operation, Scheduler, Task
from sansio_mcp.engine.transport import Stream

from ..pool import Pool
from ..reach import targets
from ..reach.streams import READ_SIZE, Attached, CalledStream, Pipes
from ..reach.targets import Options
from .runtime import Link, Runtime

T = TypeVar("T")


class _Host:
    notice_mode: Mode = INLINE
    blocking: str | None = None

    def __init__(self, options: Options) -> None:
        self.runtime = Runtime(targets.limits_for_runtime(options))
        self.loop = self.runtime.loop
        self.clock = self.loop.time
        self.scheduler = Scheduler(self)
        self._pool = Pool(2**31)
        self._tasks: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None

    def arm(self, deadline: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self.loop.call_at(deadline, self._then_settle, self.scheduler.advance)

    def _then_settle(self, function: Callable[..., object], *args: Any) -> None:
        function(*args)
        self.scheduler.settle()

    def run(self, effect: Run, done: Done) -> Callable[[], object] | None:
        if effect.mode is ASYNC:
            self._tasks.add(task := self.loop.create_task(self._await(effect, done)))
            task.add_done_callback(self._tasks.discard)
            return task.cancel
        if effect.mode is THREAD:
            self._pool.submit(partial(copy_context().run, self._call, effect, done))
        else:
            self.loop.call_soon(self._call, effect, done)
        return None

    def _call(self, effect: Run, done: Done) -> None:
        try:
            outcome = effect.function(*effect.args), None
        except BaseException as error:
            outcome = None, error  # type: ignore[assignment]
        self.runtime.call_from_thread(partial(self._then_settle, done, *outcome))

    async def _await(self, effect: Run, done: Done) -> None:
        try:
            outcome = await effect.function(*effect.args), None
        except BaseException as error:
            outcome = None, error  # type: ignore[assignment]
        self._then_settle(done, *outcome)

    def attach(self, ends: socket.socket | Pipes, open_channel: OpenChannel) -> Operation[Attached]:
        link = Link(self.runtime, open_channel)
        if isinstance(ends, socket.socket):
            reading, _ = yield Run(partial(self.loop.create_connection, lambda: link, sock=ends), (), ASYNC)
        else:
            yield Run(self.loop.connect_write_pipe, (lambda: link, ends.writing), ASYNC)
            reading, _ = yield Run(self.loop.connect_read_pipe, (link.reading_half, ends.reading), ASYNC)
        if hasattr(reading, "max_size"):
            reading.max_size = READ_SIZE  # asyncio's own is so large that each read maps and unmaps memory
        return Attached(link.flush, link.abort)

    def adopt(self, target: Any) -> Stream | None:
        if not (isinstance(target, tuple | list) and len(target) == 2 and isinstance(target[1], asyncio.StreamWriter)):
            return None
        reader, writer = target

        async def write(data: bytes) -> None:
            writer.write(data)
            await writer.drain()

        async def end() -> None:
            writer.close()

        return CalledStream(self.scheduler, partial(reader.read, READ_SIZE), write, end, ASYNC)

    async def shut_down(self, steps: Operation[None]) -> None:
        closed = asyncio.Event()
        self._then_settle(self.scheduler.step, Task(steps, lambda *_: closed.set()))
        try:
            await closed.wait()
        finally:
            await self.runtime.__aexit__()
            await asyncio.sleep(0)  # transports close on the loop's next turn
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=0.1)
            self._pool.close()
            if self._timer is not None:
                self._timer.cancel()


def _resolve(future: asyncio.Future[T], value: T, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(value)
    else:
        future.set_exception(error)


class Client(client.AsyncClient):
    def __init__(self, target: Any, options: Options) -> None:
        targets.check(options)
        self._target, self._options = target, options

    def _start(self) -> Driver:
        self._host = _Host(self._options)
        self._live = targets.driver_for(self._host, self._target, self._options)
        self._stopping: asyncio.Task[None] | None = None
        self._flush_due = False
        return self._live

    async def _wait(self, steps: Operation[T]) -> T:
        if self._stopping is not None:
            raise ConnectionClosed("The client is closed.")
        driver, loop = self._live, self._host.loop
        future: asyncio.Future[T] = asyncio.Future(loop=loop)
        task = driver.start(steps, partial(_resolve, future))
        # Behind other calls, requests that start in one turn of the loop share one write.
        if len(driver.running) <= 1:
            driver.flush()
        elif not self._flush_due:
            self._flush_due = True
            loop.call_soon(self._flush)
        try:
            return await future
        except asyncio.CancelledError:
            driver.scheduler.cancel(task)
            driver.flush()
            raise

    def _flush(self) -> None:
        self._flush_due = False
        self._live.flush()

    async def _stop(self) -> None:
        if self._stopping is None:
            self._stopping = self._host.loop.create_task(self._host.shut_down(self._live.close()))
        await asyncio.shield(self._stopping)


def connect(target: Any, **options: Unpack[Options]) -> Client:
    """A client for a command (as a list), a URL, an App, a socket or a (reader, writer) pair. Use `async with`."""
    return Client(target, options)
