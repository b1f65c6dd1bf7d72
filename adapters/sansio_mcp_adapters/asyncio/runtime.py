"""Channels on asyncio transports."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from sansio_mcp import Limits

from .. import looping
from ..looping import Call

_running: set[asyncio.Task[None]] = set()  # a loop holds its tasks weakly


def spawn(function: Callable[..., Coroutine[Any, Any, None]], *args: Any) -> Call:
    # Not create_task, which an eager factory would start at once.
    _running.add(task := asyncio.Task(function(*args)))
    task.add_done_callback(_running.discard)
    return task.cancel


class Runtime(looping.AsyncRuntime):
    event = asyncio.Event

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self.loop = loop = asyncio.get_running_loop()
        self.time, self.call_soon, self.call_soon_threadsafe = loop.time, loop.call_soon, loop.call_soon_threadsafe

    def call_at(self, when: float, function: Call) -> Call:
        return self.loop.call_at(when, function).cancel

    def spawn(self, function: Callable[..., Coroutine[Any, Any, None]], *args: Any) -> Call:
        return spawn(function, *args)

    def start_async(self, job: Any, finished: Call) -> None:
        # As `spawn`, less a callback for each task: `tasks` holds this one.
        self.tasks[job] = asyncio.Task(self._await(job, finished), loop=self.loop).cancel


class Link(looping.Link, asyncio.Protocol):
    runtime: Runtime
    _input: Any
    _output: Any

    async def attach(self, stream: Any) -> None:
        """To a socket, or to two pipes."""
        loop = self.runtime.loop
        if isinstance(stream, tuple):
            await loop.connect_write_pipe(lambda: self, stream[1])
            await loop.connect_read_pipe(partial(_ReadingHalf, self), stream[0])
        else:
            await loop.create_connection(lambda: self, sock=stream)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._input = self._output = transport
        self._output.set_write_buffer_limits(self.runtime.limits.unsent_bytes)
        self.runtime.links.add(self)
        self.flush()

    def eof_received(self) -> bool:
        self.carry_out(self.channel.receive_eof())
        return True

    def connection_lost(self, error: Exception | None) -> None:
        self._input.close()
        self.lost()

    def pause_writing(self) -> None:
        self._input.pause_reading()
        self.congest(True)

    def resume_writing(self) -> None:
        self._input.resume_reading()
        self.congest(False)

    def write(self, data: bytes) -> None:
        if not self._output.is_closing():
            self._output.write(data)

    def end(self) -> None:
        self._output.close()

    def abort(self) -> None:
        # A pipe that is aborted while its close is under way reports its loss twice.
        if self in self.runtime.links and (not self._output.is_closing() or self._output.get_write_buffer_size()):
            self._output.abort()


class _ReadingHalf(asyncio.Protocol):
    def __init__(self, link: Link) -> None:
        self._link = link
        self.data_received = link.data_received  # type: ignore[method-assign]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._link._input = transport

    def connection_lost(self, error: Exception | None) -> None:
        self._link.eof_received()
