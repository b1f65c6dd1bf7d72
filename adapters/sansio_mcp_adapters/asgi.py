"""An App as an ASGI application, for servers that run on asyncio or trio."""

import types
from collections.abc import Awaitable, Callable, Generator, MutableMapping
from functools import partial
from traceback import format_exc
from typing import Any, Unpack

from sansio_mcp import App, Misuse
from sansio_mcp.http.server import Conversation, Exchange
from sansio_mcp.runtime import Job

from . import kit

__all__ = ["asgi"]

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


def asgi(app: App, *, identify: Callable[[Message], Any] | None = None, **guards: Unpack[kit.Guards]) -> "Application":
    """Serves whatever path it is mounted at. `ctx.request` is the scope.

    `identify(scope)`, plain or async, returns the principal, None for nobody, or an HttpResponse to refuse.
    A framework tells what it mounts of no startup or shutdown, so enter this with `async with` in its lifespan.
    """
    return Application(kit.Site(app, identify=identify, **guards))


class Application:
    """A class, because Starlette takes a plain function for one of its own views."""

    def __init__(self, site: kit.Site) -> None:
        self._site, self._endpoint = site, site.endpoint

    async def __aenter__(self) -> None:
        await self._site.start()  # gives None, since Starlette takes what a lifespan gives for its requests' state

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        await self._site.stop()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._serve_other(scope, receive, send)
        scheme, query, mount = scope.get("scheme", "http"), scope.get("query_string", b""), scope.get("root_path", "")
        exchange = self._endpoint.open(scope["method"], scheme, scope["path"], query, scope["headers"], mount)
        jobs = []
        if self._site.checks_callers:
            await self._site.admit_async(exchange, scope)
        if not exchange.finished:
            message = await receive()
            if message.get("more_body"):
                message = await self._read_on(exchange, scope, message, receive)
            if message["type"] != "http.request":
                return None
            jobs = await self._site.receive_async(exchange, message.get("body", b""), scope)
        await self._site.stream(exchange, jobs, partial(_write, send), partial(_hung_up, receive))

    async def _read_on(self, exchange: Exchange[Job], scope: Message, message: Message, receive: Receive) -> Message:
        """Give the exchange all of a body but its last part, which is returned."""
        await self._site.admit_async(exchange, scope)
        try:
            while message.get("more_body"):
                exchange.receive_part(message.get("body", b""))
                if exchange.finished:
                    break
                message = await receive()
        finally:
            if message["type"] != "http.request" or message.get("more_body"):
                exchange.abandon()
        return message

    async def _serve_other(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await _WebSocket(scope, receive, send).serve(self._site)
        if scope["type"] != "lifespan":
            raise Misuse(f"The ASGI protocol {scope['type']!r} is not served; http and websocket are.")
        while True:
            step = (await receive())["type"]
            try:
                await (self._site.start() if step == "lifespan.startup" else self._site.stop())
            except Exception:
                # A server would take an exception to mean that we have no lifespan, and carry on.
                return await send({"type": f"{step}.failed", "message": format_exc()})
            await send({"type": f"{step}.complete"})
            if step == "lifespan.shutdown":
                return None


async def _write(send: Send, part: kit.Part) -> None:
    if part.first:
        await send({"type": "http.response.start", "status": part.status, "headers": [*part.headers]})
    await send({"type": "http.response.body", "body": part.body, "more_body": not part.last})


async def _hung_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        await _next_turn()


@types.coroutine
def _next_turn() -> Generator[None, None, None]:
    """As asyncio.sleep(0), for a test's `receive` that never waits."""
    yield


class _WebSocket:
    """The host server does the framing and the pings."""

    _talk: Conversation

    def __init__(self, scope: Message, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._gone = False

    async def serve(self, site: kit.Site) -> None:
        scope = self._scope
        await self._receive()
        open_conversation = partial(
            site.endpoint.converse,
            scheme=scope.get("scheme", "ws"),
            path=scope["path"],
            query=scope.get("query_string", b""),
            headers=scope["headers"],
            mount=scope.get("root_path", ""),
            subprotocols=scope.get("subprotocols", ()),
        )
        try:
            await site.converse(open_conversation, scope, self._answer)
        except OSError:
            pass

    async def _answer(self, talk: Conversation) -> kit.AsyncFunctions | None:
        self._talk, handshake = talk, talk.handshake
        assert handshake is not None
        if handshake.accepted:
            await self._say("accept", subprotocol=handshake.subprotocol)
            return kit.AsyncFunctions(self._read, self._write, self._close)
        if "websocket.http.response" in (self._scope.get("extensions") or ()):
            await self._say("http.response.start", status=handshake.status, headers=handshake.headers)
            await self._say("http.response.body", body=handshake.body)
        else:
            await self._say("close")
        return None

    async def _read(self) -> Any:
        message = await self._receive()
        self._gone = message["type"] != "websocket.receive"
        return None if self._gone else message.get("text") or message.get("bytes") or " "

    async def _write(self, data: bytes) -> None:
        for frame in self._talk.frames(data):
            await self._say("send", **{"text" if isinstance(frame, str) else "bytes": frame})

    async def _close(self) -> None:
        if not self._gone:
            await self._say("close", code=self._talk.farewell[0], reason=self._talk.farewell[1])

    async def _say(self, kind: str, **members: Any) -> None:
        try:
            await self._send({"type": f"websocket.{kind}", **members})
        except RuntimeError as error:  # how some servers say that the client has gone
            raise BrokenPipeError from error
