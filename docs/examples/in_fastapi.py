"""uvicorn in_fastapi:api"""

import os

from fastapi import FastAPI

from sansio_mcp import App
from sansio_mcp_adapters.asgi import asgi

app = App("calc", secret=os.environ["SECRET_KEY"])


@app.tool
def add(a: int, b: int) -> int:
    return a + b


mcp = asgi(app)
api = FastAPI(lifespan=lambda _: mcp)
api.add_route("/mcp", mcp)
api.add_route("/mcp/", mcp)
