"""The client's requests on an httpx or httpx2 client that the user has set up, and still owns."""

import copy
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from sansio_mcp import ConnectionClosed, Misuse
from sansio_mcp.client.http_values import Reply, Unreachable, split
from sansio_mcp.http.values import HttpRequest
from sansio_mcp.work.effects import ASYNC, THREAD, Mode, Run
from sansio_mcp.work.jobs import Routine, begin
from sansio_mcp.work.scheduler import Inbox, Operation

from .dialling import Streams


def _library_of(client: object) -> Any:
    """The two libraries have the same names, and no class in common."""
    for httpx in map(sys.modules.get, ("httpx", "httpx2")):
        if httpx is not None and isinstance(client, httpx.Client | httpx.AsyncClient):
            return httpx
    raise Misuse(f"http= takes a Client or an AsyncClient of httpx or httpx2, not {type(client).__name__}.")


def _failure(httpx: Any, url: object, error: Exception) -> ConnectionClosed:
    kind = Unreachable if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) else ConnectionClosed
    return kind(f"The request to {split(str(url))[0]} failed with {type(error).__name__}: {error}")


class HttpxCarrier:
    def __init__(self, streams: Streams, client: Any) -> None:
        self._streams, self._client, self._httpx = streams, client, _library_of(client)
        self._mode: Mode = ASYNC if isinstance(client, self._httpx.AsyncClient) else THREAD
        if self._mode is ASYNC and not streams.runtime.awaits:
            raise Misuse(f"An httpx.AsyncClient cannot be awaited on {streams.runtime.name}; pass an httpx.Client.")

    def send(self, request: HttpRequest) -> Operation[Reply]:
        httpx, client, outcome = self._httpx, copy.copy(self._client), Inbox(self._streams.scheduler)
        # The copy gets a jar of its own. The shared one would give a cookie that was set for one user to the next.
        client.cookies = client.cookies
        # Calls have timeouts of their own, and a stream may rightly be silent for hours.
        timeout = httpx.Timeout(**{**client.timeout.as_dict(), "read": None})
        built = client.build_request(
            request.method, request.url, headers=request.headers, content=request.body or None, timeout=timeout
        )
        if "cookie" in request.headers:  # httpx has then left out its own
            own = client.build_request(request.method, request.url).headers.get("cookie", "")
            pairs = filter(None, f"{own}; {request.headers['cookie']}".split("; "))
            built.headers["cookie"] = "; ".join({pair.partition("=")[0]: pair for pair in pairs}.values())

        def send() -> Operation[Any]:
            return (yield Run(lambda: client.send(built, stream=True, follow_redirects=False), (), self._mode))

        def arrived(response: Any, error: BaseException | None) -> None:
            if not outcome.closed:
                outcome.put(error or _Reply(httpx, self._streams, response, self._mode))
                self._streams.scheduler.settle()
            elif error is None:
                _Reply(httpx, self._streams, response, self._mode).close()

        # Apart from the scheduler, which would drop a response that comes after its call was given up.
        sending = Routine(send(), copy_context(), arrived)
        self._streams.pump.start(sending.proceed())
        try:
            reply: Reply = yield outcome
            return reply
        except httpx.HTTPError as error:
            raise _failure(httpx, request.url, error) from error
        except GeneratorExit:
            outcome.close()
            sending.interrupt()
            raise

    def close(self) -> None:
        pass


class _Reply:
    def __init__(self, httpx: Any, streams: Streams, response: Any, mode: Mode) -> None:
        self._httpx, self._streams, self._response, self._mode = httpx, streams, response, mode
        self.status = response.status_code
        self.headers: Mapping[str, str] = dict(response.headers)
        chunks: Any = response.aiter_bytes() if mode is ASYNC else response.iter_bytes()
        self._next: Callable[[], Any] = (lambda: anext(chunks, b"")) if mode is ASYNC else lambda: next(chunks, b"")

    def read(self) -> Operation[bytes]:
        try:
            data: bytes = yield Run(self._next, (), self._mode)
        except (self._httpx.HTTPError, self._httpx.StreamError) as error:
            raise _failure(self._httpx, self._response.url, error) from error
        return data

    def skip(self) -> bool:
        return bool(self._response.is_closed)

    def close(self) -> None:
        response = self._response
        if response.is_closed:
            return
        stream = response.extensions.get("network_stream")
        if self._mode is THREAD and stream is not None and response.http_version != "HTTP/2":
            # Closing alone neither wakes a thread that is reading nor tells the server.
            with suppress(OSError):
                socket.socket.shutdown(stream.get_extra_info("socket"), socket.SHUT_RDWR)
        self._streams.pump.start(begin(self._close()))

    def _close(self) -> Operation[None]:
        with suppress(Exception):
            yield Run(self._response.aclose if self._mode is ASYNC else self._response.close, (), self._mode)
