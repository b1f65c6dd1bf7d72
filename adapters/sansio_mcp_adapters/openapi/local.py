"""Requests to an ASGI application in this process.

Its lifespan and its requests share one event loop, since what the lifespan opens is bound to that. A tool's thread
hands its request to that loop, and waits.
"""

import os
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from contextvars import copy_context
from functools import partial
from typing import Any
from urllib.parse import unquote

from sansio_mcp import App, ConnectionClosed, Context, LimitExceeded, Limits, Misuse
from sansio_mcp.client.http_values import split
from sansio_mcp.http.values import HttpRequest, HttpResponse
from sansio_mcp.wire.errors import log_failure, logger
from sansio_mcp.work.effects import nothing

from ..kit import Runtime
from ..kit.lifespan import hold
from ..kit.loops import is_alive, running_loop, running_runtime
from ..kit.pump import Event
from .waiting import Pending

_VERSIONS = {"version": "3.0", "spec_version": "2.3"}


class LocalApi:
    def __init__(self, application: Any, limits: Limits, run_lifespan: bool) -> None:
        self._application, self._limits, self._run_lifespan = application, limits, run_lifespan
        self._hosts: list[_Host] = []
        self._lock = threading.Lock()
        # If whatever serves the tools has no event loop, this App's lifespan keeps one on a thread of its own.
        self._aside = App("asgi", lifespan=self._on_this_loop)

    @asynccontextmanager
    async def lifespan(self, app: App) -> AsyncIterator[None]:
        if running_loop() is not None:
            async with self._on_this_loop(app):
                yield
            return
        stay = hold(self._aside, None)
        try:
            yield stay.entered.result()
        finally:
            stay.release().result()

    @asynccontextmanager
    async def _on_this_loop(self, app: App) -> AsyncIterator[None]:
        runtime = running_runtime(self._limits)
        assert runtime is not None
        host = _Host(self._application, runtime)
        try:
            if self._run_lifespan:
                await host.start_up()
            self._hosts.append(host)
            try:
                yield
            finally:
                self._hosts.remove(host)
                await host.shut_down()
        finally:
            runtime.close()

    def send(self, request: HttpRequest, ctx: Context) -> HttpResponse:
        with self._lock:
            if not any(host.alive for host in self._hosts.copy()):  # served by hand, so nothing entered the lifespan
                hold(self._aside, None).entered.result()
            host = next(host for host in self._hosts.copy() if host.alive)
        return host.send(request, ctx)


class _Host:
    """The application on one event loop."""

    def __init__(self, application: Any, runtime: Runtime) -> None:
        self._application, self._runtime = application, runtime
        self._process = os.getpid()
        # An asyncio loop can be stopped without being closed, as a test's is between its steps.
        library, loop = running_loop() or (None, None)
        self._asyncio_loop = loop if library == "asyncio" else None
        self._state: dict[str, Any] = {}
        self._lifespan: _Lifespan | None = None
        self._running: set[_Exchange] = set()

    @property
    def alive(self) -> bool:
        if self._process != os.getpid() or not is_alive(self._runtime):
            return False
        return self._asyncio_loop is None or bool(self._asyncio_loop.is_running())

    async def start_up(self) -> None:
        self._lifespan = lifespan = _Lifespan(self._runtime)
        scope = {"type": "lifespan", "asgi": {**_VERSIONS, "spec_version": "2.0"}, "state": self._state}
        self._runtime.launch(partial(lifespan.run, self._application, scope))
        await lifespan.started.wait()
        if lifespan.failure is not None:
            raise Misuse(f"The ASGI application failed to start: {lifespan.failure}")

    async def shut_down(self) -> None:
        """Background tasks, which run after their replies, are given time to end first."""
        runtime = self._runtime
        if not self.alive:
            return
        if self._running:
            quiet = Event(runtime)
            runtime.when(lambda: not self._running, runtime.limits.stop_time, quiet.set)
            await quiet.wait(even_if_cancelled=True)
        if (lifespan := self._lifespan) is not None:
            lifespan.stopping.set()
            await lifespan.stopped.wait(even_if_cancelled=True)
            if lifespan.failure is not None:
                logger().error("The ASGI application failed to shut down: %s", lifespan.failure)

    def send(self, request: HttpRequest, ctx: Context) -> HttpResponse:
        runtime = self._runtime
        exchange = _Exchange(request, runtime)
        state = self._state
        if self._lifespan is None and isinstance(ctx.request, Mapping):
            state = ctx.request.get("state", {})  # what the web server has kept of the lifespan that it runs

        async def run() -> None:
            self._running.add(exchange)
            try:
                await exchange.run(self._application, state)
            finally:
                self._running.discard(exchange)

        def launch() -> None:
            exchange.cancel = runtime.launch(run)

        # In this caller's context variables, rather than those of whoever wakes the loop.
        runtime.call_from_thread(partial(copy_context().run, launch))
        try:
            return exchange.pending.result(exchange.pending.sleep, ctx)
        except BaseException:
            runtime.call_from_thread(exchange.abandon)
            raise


class _Lifespan:
    """The server's side of ASGI's lifespan protocol."""

    def __init__(self, runtime: Runtime) -> None:
        self.started, self.stopping, self.stopped = Event(runtime), Event(runtime), Event(runtime)
        self.failure: str | None = None
        self._asked = False

    async def run(self, application: Any, scope: Mapping[str, Any]) -> None:
        try:
            await application(scope, self._receive, self._send)
        except Exception as error:
            # An application that raises before it listens has no lifespan, as Django has none.
            if self._asked and self.failure is None:
                self.failure = repr(error)
        finally:
            self.started.set()
            self.stopped.set()

    async def _receive(self) -> dict[str, Any]:
        if not self._asked:
            self._asked = True
            return {"type": "lifespan.startup"}
        await self.stopping.wait()
        return {"type": "lifespan.shutdown"}

    async def _send(self, message: Mapping[str, Any]) -> None:
        if message["type"].endswith(".failed"):
            self.failure = message.get("message") or "it gave no reason"
        (self.started if message["type"].startswith("lifespan.startup") else self.stopped).set()


class _Exchange:
    """The server's side of one HTTP request."""

    def __init__(self, request: HttpRequest, runtime: Runtime) -> None:
        self.pending = Pending(runtime.limits)
        self.cancel: Callable[[], object] = nothing
        self._request, self._unread = request, True
        self._over = Event(runtime)
        self._status = 500
        self._headers: dict[str, str] = {}

    async def run(self, application: Any, state: Mapping[str, Any]) -> None:
        try:
            await application(self._scope(state), self._receive, self._send)
        except Exception as error:
            log_failure("the ASGI application", error)
        finally:
            self._end(None, ConnectionClosed("The application ended before its reply did; the log has any cause."))

    def abandon(self) -> None:
        self._over.set()
        self.cancel()

    def _scope(self, state: Mapping[str, Any]) -> dict[str, Any]:
        origin, target = split(self._request.url)
        path, _, query = target.partition("?")
        headers = {"host": origin.authority, "user-agent": "sansio-mcp", **self._request.headers}
        return {
            "type": "http",
            "asgi": dict(_VERSIONS),
            "http_version": "1.1",
            "method": self._request.method,
            "scheme": "https" if origin.secure else "http",
            "path": unquote(path),
            "raw_path": path.encode(),
            "query_string": query.encode(),
            "root_path": "",
            "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
            "server": (origin.host, origin.port),
            # Not a loopback address, which an application may trust: the caller can be anywhere.
            "client": ("sansio-mcp", 0),
            "state": dict(state),
        }

    async def _receive(self) -> dict[str, Any]:
        if self._unread:
            self._unread = False
            return {"type": "http.request", "body": self._request.body, "more_body": False}
        await self._over.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Mapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            self._status = message["status"]
            for raw_name, raw_value in message.get("headers", ()):
                name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
                self._headers[name] = f"{self._headers[name]}, {value}" if name in self._headers else value
        elif message["type"] == "http.response.body" and not self._over.is_set:
            try:
                self.pending.add(b"" if self._request.method == "HEAD" else message.get("body", b""))
            except LimitExceeded as error:
                self._end(None, error)
                raise
            if not message.get("more_body"):
                self._end(self.pending.response(self._status, self._headers), None)

    def _end(self, response: HttpResponse | None, error: Exception | None) -> None:
        if not self.pending.done:
            self.pending.finish(response, error)
        self._over.set()
