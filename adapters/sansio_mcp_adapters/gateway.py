"""Several servers as one, on asyncio."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from contextvars import Context as Variables
from functools import partial
from typing import Any, NamedTuple, Unpack

from sansio_mcp import App, ConnectionClosed, Misuse
from sansio_mcp.client import Session
from sansio_mcp.extensions.gateway.forwarding import PureGateway
from sansio_mcp.extensions.gateway.upstreams import Upstream, UpstreamConnection, Work
from sansio_mcp.work.jobs import Routine
from sansio_mcp.work.scheduler import Operation

from .asyncio import connect
from .kit import targets
from .kit.connecting import Opened
from .kit.loops import running_loop

__all__ = ["Gateway"]


class Gateway(PureGateway):
    """Makes `app` offer what other servers do, beside its own. Upstreams are reached on first use."""

    def __init__(self, app: App) -> None:
        self._asyncio = _Runtime()
        super().__init__(app, self._asyncio)

    def mount(
        self,
        prefix: str,
        target: Any,
        *,
        per_user: Callable[[str | None], Mapping[str, Any]] | None = None,
        **options: Unpack[targets.ConnectOptions],
    ) -> None:
        """`target` and `options` are those of `connect`. `per_user(principal)` gives more options, such as `auth`."""
        targets.check(options)
        self._add(Upstream(prefix, target, options, per_user))

    async def close(self) -> None:
        """Disconnect from every upstream, as the end of the event loop also does."""
        await self._asyncio.close_all()


_Opening = asyncio.Future[Opened[Any] | Exception]


class _Runner(NamedTuple):
    holding: asyncio.Task[None]
    opened: _Opening


class _Runtime:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    async def close_all(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _background(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._tasks.add(task := asyncio.create_task(work, context=Variables()))
        task.add_done_callback(self._tasks.discard)
        return task

    def open(
        self,
        connection: UpstreamConnection,
        options: Any,
        begin: Callable[[Session], Operation[None]],
        gone: Callable[[], None],
    ) -> None:
        if (loop := running_loop()) is None or loop[0] != "asyncio":
            raise Misuse("A Gateway needs asyncio: serve its app on that or as ASGI, or give its Pair loop=.")
        target, per_user = connection.upstream.target, connection.upstream.per_user or (lambda _: {})
        opened: _Opening = asyncio.Future()

        def end(failure: Exception | None = None) -> None:
            gone()
            if not opened.done():
                opened.set_result(failure or ConnectionClosed("The gateway has closed this connection."))

        async def hold() -> None:
            try:
                async with connect(target, **{**options, **per_user(connection.caller.principal)}) as client:
                    await client.run(begin)
                    opened.set_result(client._opened)
                    await asyncio.Future()
            except Exception as error:
                end(error)

        connection.runner = _Runner(self._background(hold()), opened)
        connection.runner.holding.add_done_callback(lambda _: end())

    def close(self, connection: UpstreamConnection) -> None:
        if not connection.runner.holding.cancelling():
            connection.runner.holding.cancel()

    def run(self, connection: UpstreamConnection, steps: Operation[Any]) -> "_Outcome":
        opened = connection.runner.opened
        outcome = _Outcome(loop=opened.get_loop())  # finding the running loop would take a system call
        if opened.done():
            outcome.begin(steps, opened)
        else:
            opened.add_done_callback(begin := partial(outcome.begin, steps))
            outcome.add_done_callback(lambda _: opened.remove_done_callback(begin))
        return outcome

    async def run_all(self, work: list[Work], seconds: float, late: Exception) -> list[Any]:
        outcomes = [self.run(connection, steps) for connection, steps in work]
        try:
            await asyncio.wait(outcomes, timeout=seconds)
            return [it.result() if it.done() else late for it in outcomes]
        finally:
            for outcome in outcomes:
                outcome.cancel()

    def spawn(self, connection: UpstreamConnection, steps: Operation[Any]) -> None:
        asyncio.get_running_loop().call_soon(self.run, connection, steps, context=Variables())

    def after(self, seconds: float, function: Callable[[], None]) -> None:
        asyncio.get_running_loop().call_later(seconds, function, context=Variables())


class _Outcome(asyncio.Future[Any]):
    """Its result is the result or exception of some steps on a client. Cancelling it closes them."""

    _client: Opened[Any]
    _routine: Routine | None = None

    def begin(self, steps: Operation[Any], opened: _Opening) -> None:
        if self.done():
            return
        if isinstance(client := opened.result(), Exception):
            return self.set_result(client)
        try:
            routine = client.begin(steps, self._end)
        except Exception as error:
            return self._end(None, error)
        if not self.done():
            self._client, self._routine = client, routine

    def _end(self, value: Any, error: BaseException | None) -> None:
        self._routine = None  # it refers to this future, and the cycle would keep the result until a collection
        if self.done():
            return
        if error is None or isinstance(error, Exception):
            self.set_result(value if error is None else error)
        else:
            self.set_exception(error)

    def cancel(self, msg: Any = None) -> bool:
        cancelled = super().cancel(msg)
        if cancelled and self._routine is not None:
            self._client.abandon(self._routine)
        return cancelled
