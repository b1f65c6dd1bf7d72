"""Usage: protected.py ISSUER PORT. `add` through ASGI, for the holder of a JWT."""

import sys

from hosts import host
from tools import add

from sansio_mcp import App
from sansio_mcp_adapters.oauth import ResourceServer

issuer, port = sys.argv[1:]
app = App("bench", version="1.0")
app.tool(add, inline=True)
guard = ResourceServer(f"http://127.0.0.1:{port}/mcp", issuer=issuer, jwks_url=f"{issuer}/keys", audience="bench")
host(app, "asgi", int(port), auth=guard)
