"""Requests to an issuer, for where there is no client connection to carry them.

They take a client's own way to an origin, and so its proxies, on a socket that blocks.
"""

import math
import socket
import time
from contextlib import ExitStack, closing
from typing import Any, TypeVar

import attrs
from msgspec import structs

from sansio_mcp.auth.urls import Zone, parse
from sansio_mcp.client.http1 import Http1Pool
from sansio_mcp.client.http_values import read_body
from sansio_mcp.engine.limits import Limits
from sansio_mcp.http.values import Flow, HttpRequest, HttpResponse
from sansio_mcp.wire.errors import ConnectionClosed, RequestTimeout
from sansio_mcp.work.effects import Run, Steps, nothing, translate
from sansio_mcp.work.jobs import result_of
from sansio_mcp.work.scheduler import Scheduler

from ..kit.network import Network
from ..kit.streams import READ_SIZE

T = TypeVar("T")


@attrs.frozen
class _BlockingStream:
    connected: socket.socket
    deadline: float
    quiet = False  # it carries one request

    def read(self) -> Steps[bytes]:
        if time.monotonic() > self.deadline:
            raise TimeoutError
        data: bytes = yield Run(self.connected.recv, (READ_SIZE,))
        return data

    def write(self, data: bytes) -> None:
        self.connected.sendall(data)

    def close(self) -> Steps[None]:
        yield Run(self.abort)

    def abort(self) -> None:
        self.connected.close()


class _Sockets(ExitStack):
    """Closes every socket that it was given. Nothing is read from one after `deadline`."""

    def __init__(self, deadline: float) -> None:
        super().__init__()
        self._deadline = deadline

    def open(self, connected: socket.socket) -> _BlockingStream:
        return _BlockingStream(self.enter_context(connected), self._deadline)


def fetch(request: HttpRequest, limits: Limits | None = None) -> HttpResponse:
    url, limits = parse(request.url), limits or Limits()
    deadline = math.inf
    if request.reply_size is not None:
        limits = structs.replace(limits, message_size=request.reply_size)
        deadline = time.monotonic() + limits.issuer_time

    def exchange(network: Network) -> Steps[HttpResponse]:
        pool = Http1Pool(Scheduler(nothing, time.monotonic), network, limits)
        with closing((yield from pool.send(request))) as reply:
            return HttpResponse(reply.status, reply.headers, (yield from read_body(reply, limits)))

    try:
        with _Sockets(deadline) as sockets:
            patience = structs.replace(limits, idle_time=limits.issuer_time)
            network = Network(sockets, patience, None, proxy=url.zone is not Zone.LOOPBACK)
            return result_of(exchange(network), "A request to an issuer")
    except TimeoutError:
        raise RequestTimeout(limits.exceeded("issuer_time", f"The silence of {url.origin}")) from None
    except OSError as error:
        raise ConnectionClosed(f"The request to {url.origin} failed: {error}") from None


def carry_out(flow: Flow[T], limits: Limits | None = None) -> T:
    """Carry out a flow on this thread."""

    def perform(effect: Any) -> Steps[Any]:
        return (yield Run(fetch, (effect, limits)) if isinstance(effect, HttpRequest) else effect)

    return result_of(translate(flow, perform), "A blocking OAuth call", time.sleep)
