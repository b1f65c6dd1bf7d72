"""Both sides on the `websockets` library."""

import asyncio

import websockets

from sansio_mcp import App
from sansio_mcp_adapters.asyncio import connect_messages, serve_messages

app = App("calc")


@app.tool
def add(a: int, b: int) -> int:
    return a + b


async def main() -> None:
    async def attend(peer: websockets.ServerConnection) -> None:
        await serve_messages(app, peer.recv, peer.send)

    # origins=[None] keeps web pages out.
    async with websockets.serve(attend, "127.0.0.1", 0, origins=[None]) as server:
        url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with websockets.connect(url, proxy=None) as peer, connect_messages(peer.recv, peer.send) as client:
            print((await client.call_tool("add", {"a": 1, "b": 2})).content[0].text)


if __name__ == "__main__":
    asyncio.run(main())
