"""MCP on a FastAPI WebSocket, for the application's own signed-in users: uvicorn over_fastapi:api"""

import asyncio
import os
import secrets

from fastapi import FastAPI, WebSocket

from sansio_mcp import App, Context
from sansio_mcp_adapters.asyncio import serve_messages

api, app = FastAPI(), App("reports")


@app.tool
async def report(pages: int, ctx: Context) -> str:
    """Write a report, slowly."""
    for page in range(1, pages + 1):
        await asyncio.sleep(0.05)
        ctx.progress(page, total=pages)
    return f"{pages} pages for {ctx.principal}"


def user_of(websocket: WebSocket) -> str | None:
    """Stands for your own sign-in. If that is a cookie, check the Origin header too."""
    given, expected = websocket.headers.get("authorization", ""), f"Bearer {os.environ['TOKEN']}"
    return "owner" if secrets.compare_digest(given.encode(), expected.encode()) else None


@api.websocket("/mcp")
async def mcp(websocket: WebSocket) -> None:
    if (user := user_of(websocket)) is None:
        return await websocket.close()
    await websocket.accept("mcp" if "mcp" in websocket.scope["subprotocols"] else None)
    await serve_messages(app, websocket.receive_text, websocket.send_text, principal=user)
