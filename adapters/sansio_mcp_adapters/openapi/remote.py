"""Requests to an API over the network, on the client's own HTTP.

The tools' threads take turns at stepping one sockets runtime. So it needs no thread or event loop of its own, and is
the same whatever serves the app.
"""

import os
import threading
import weakref
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from sansio_mcp import Context, Limits, Misuse
from sansio_mcp.client.http1 import Http1Connection, Http1Pool
from sansio_mcp.client.http_values import Carrier
from sansio_mcp.http.values import HttpRequest, HttpResponse
from sansio_mcp.work.jobs import Routine
from sansio_mcp.work.scheduler import Operation

from .waiting import Pending

if TYPE_CHECKING:
    import ssl


class RemoteApi:
    def __init__(self, limits: Limits, tls: "ssl.SSLContext | None", proxy: str | bool, http: Any) -> None:
        if http is not None and (tls is not None or proxy is not True):
            raise Misuse("tls= and proxy= do not apply to an API that your httpx client reaches.")
        if hasattr(http, "aclose"):
            raise Misuse("These tools run on threads, so http= takes an httpx.Client, not an AsyncClient.")
        self._options = limits, tls, proxy, http
        self._lock = threading.Lock()
        self._by_process: dict[int, _Connections] = {}  # a fork must not use its parent's

    def send(self, request: HttpRequest, ctx: Context) -> HttpResponse:
        with self._lock:
            if os.getpid() not in self._by_process:
                self._by_process[os.getpid()] = _Connections(*self._options)
        return self._by_process[os.getpid()].send(request, ctx)


class _Connections:
    def __init__(self, limits: Limits, tls: "ssl.SSLContext | None", proxy: str | bool, http: Any) -> None:
        from ..kit.dialling import Streams
        from ..kit.httpx import HttpxCarrier
        from ..kit.network import Network
        from ..sockets import Runtime

        self._limits, self._runtime = limits, Runtime(limits)
        streams = Streams(self._runtime, limits.close_time)
        self._scheduler = streams.scheduler
        self._is_decoded = http is not None  # httpx undoes a Content-Encoding, and leaves the header
        self._carrier: Carrier
        if http is None:
            self._carrier = Http1Pool(self._scheduler, Network(streams, limits, tls, proxy), limits)
        else:
            self._carrier = HttpxCarrier(streams, http)
        weakref.finalize(self, self._runtime.close).atexit = False

    def send(self, request: HttpRequest, ctx: Context) -> HttpResponse:
        runtime, scheduler, pending = self._runtime, self._scheduler, Pending(self._limits)
        routine = Routine(self._exchange(request, pending), copy_context(), pending.finish)
        runtime.step(0)  # to learn which idle connections the API has closed since the last call
        with runtime.lock:
            scheduler.step(routine)
            scheduler.settle()
        try:
            return pending.result(lambda seconds: runtime.wait(pending, seconds, None), ctx)
        except BaseException:
            with runtime.lock:
                scheduler.cancel(routine)
                scheduler.settle()
            runtime.step(0)
            raise

    def _exchange(self, request: HttpRequest, pending: Pending) -> Operation[HttpResponse]:
        reply = yield from self._carrier.send(request)
        try:
            while data := (yield from reply.read()):
                pending.add(data)
            headers = dict(reply.headers)
            if self._is_decoded:
                headers.pop("content-encoding", None)
            return pending.response(reply.status, headers)
        finally:
            if reply.status >= 500 and isinstance(reply, Http1Connection):
                reply.stream.abort()  # uvicorn hangs up after an application's exception, without saying that it will
            else:
                reply.close()
