"""A WebSocket under ASGI, where the host server does the framing and the pings."""

import asyncio
from functools import partial
from typing import Any

from sansio_mcp.http.server import Endpoint
from sansio_mcp.http.server.conversation import Conversation
from sansio_mcp.http.server.head import Head, joined
from sansio_mcp.http.server.replies import fields_of
from sansio_mcp.wire import subprotocols

from .ends import Ends
from .looping import AsyncRuntime, AwaitedLink


async def converse(
    runtime: AsyncRuntime, endpoint: Endpoint, identify: Any, scope: Any, receive: Any, send: Any
) -> None:
    await receive()
    scheme, query = "https" if scope.get("scheme") == "wss" else "http", scope.get("query_string", b"")
    head = Head("GET", scheme, scope["path"], query, joined(scope["headers"]), endpoint.tools, endpoint.auth)
    link = AwaitedLink(runtime, partial(Conversation, endpoint, head, list(scope.get("subprotocols", ()))))
    talk: Any = link.channel
    talk.decided = (decided := asyncio.Event()).set
    gone = False

    async def read() -> Any:
        nonlocal gone
        message = await receive()
        gone = message["type"] != "websocket.receive"
        return None if gone else message.get("text") or message.get("bytes") or " "

    async def say(kind: str, **members: Any) -> None:
        try:
            await send({"type": f"websocket.{kind}", **members})
        except RuntimeError as error:  # how some servers say that the client has gone
            raise BrokenPipeError from error

    async def write(data: bytes) -> None:
        for line in data.splitlines():
            frame = subprotocols.pack(line, talk.subprotocol)
            await say("send", **{"text" if isinstance(frame, str) else "bytes": frame})

    async def close() -> None:
        if not gone:
            await say("close", code=talk.farewell[0], reason=talk.farewell[1])

    try:
        user: Any = identify(scope) if identify and talk.refusal is None else None
        link.carry_out(talk.begin(runtime.time(), await user if hasattr(user, "__await__") else user, scope))
        await decided.wait()
        if talk.accepted:
            await say("accept", subprotocol=talk.subprotocol)
            await link.run(Ends(read, write, close))
        elif "websocket.http.response" in (scope.get("extensions") or ()):
            await say("http.response.start", status=talk.refusal.status, headers=fields_of(talk.refusal))
            await say("http.response.body", body=talk.refusal.body)
        else:
            await say("close")
    except OSError:
        pass
    finally:
        link.lost()
