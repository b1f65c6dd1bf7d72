"""The client on asyncio."""

import asyncio
from functools import partial
from typing import Any, TypeVar

from sansio_mcp.app.channel import OpenChannel
from sansio_mcp.driving.scheduler import Operation
from sansio_mcp.engine.effects import ASYNC, Run

from ..reach import looped, targets
from ..reach.streams import READ_SIZE, Attached
from .runtime import Link, Runtime

T = TypeVar("T")


class _Host(looped.Host[Runtime]):
    def attach(self, ends: Any, open_channel: OpenChannel) -> Operation[Attached]:
        link = Link(self.runtime, open_channel)
        reading = yield Run(link.attach, (ends,), ASYNC)
        if hasattr(reading, "max_size"):
            reading.max_size = READ_SIZE  # asyncio's own is so large that each read maps and unmaps memory
        return Attached(link.flush, link.abort)


def _resolve(future: asyncio.Future[T], value: T, error: BaseException | None) -> None:
    if not future.cancelled():
        if error is None:
            future.set_result(value)
        else:
            future.set_exception(error)


class Client(looped.AsyncClient):
    _runtime: Runtime

    def _make_host(self) -> _Host:
        return _Host(Runtime(targets.limits_for_runtime(self._target, self._options)))

    async def _wait(self, steps: Operation[T]) -> T:
        future: asyncio.Future[T] = asyncio.Future(loop=self._runtime.loop)
        task = self._calls.begin(steps, partial(_resolve, future))
        try:
            return await future
        except asyncio.CancelledError:
            self._calls.abandon(task)
            raise


connect, connect_messages = Client.connect, Client.connect_messages
