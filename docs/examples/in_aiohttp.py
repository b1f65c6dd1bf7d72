"""gunicorn -k aiohttp.GunicornWebWorker in_aiohttp:site"""

import os

from aiohttp import web

from sansio_mcp import App
from sansio_mcp_adapters.view import async_view

app = App("calc", secret=os.environ["SECRET_KEY"])


@app.tool
async def add(a: int, b: int) -> int:
    return a + b


mcp = async_view(app)


async def handle(request):
    reply = await mcp(request.method, str(request.url), request.headers, await request.read(), request=request)
    return web.Response(status=reply.status, headers=reply.headers, body=reply.body)


site = web.Application()
site.router.add_route("*", "/mcp{slash:/?}", handle)
