"""Usage: server.py BINDING URL ISSUER. A guarded server that exits when its standard input ends."""

import asyncio
import os
import sys
import threading
from urllib.parse import urlsplit

from sansio_mcp import App, Context
from sansio_mcp_adapters.oauth import Introspection, ResourceServer

app = App("notes")


@app.tool
def whoami(ctx: Context) -> list[str]:
    return [ctx.principal, ctx.identity.claims.get("jti", "")]


@app.tool(scopes=["notes:write"])
def write(ctx: Context) -> str:
    return f"{ctx.principal} wrote"


@app.tool
def erase(ctx: Context) -> str:
    return f"{ctx.principal} erased" if ctx.confirm("Erase?") else "kept"


binding, url, issuer = sys.argv[1:]
port = urlsplit(url).port
options = {"verify": Introspection("robot", "s3cr:t +/="), "principal": lambda claims: claims["client_id"]}
auth = ResourceServer(url, issuer=issuer, scopes=["notes:read"], **(options if url.endswith("/opaque") else {}))
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()

if binding == "threads":
    from sansio_mcp_adapters.threads import serve

    serve(app, listen=url, auth=auth)
elif binding == "asyncio":
    from sansio_mcp_adapters.asyncio import serve

    asyncio.run(serve(app, listen=url, auth=auth))
elif binding in ("asgi", "mounted-asgi"):
    import uvicorn
    from starlette.routing import Mount, Router

    from sansio_mcp_adapters.asgi import asgi

    application = asgi(app, auth=auth)
    uvicorn.run(
        application if binding == "asgi" else Router([Mount("/api", application)]), port=port, log_level="error"
    )
else:
    from werkzeug.exceptions import NotFound
    from werkzeug.middleware.dispatcher import DispatcherMiddleware
    from werkzeug.serving import run_simple

    from sansio_mcp_adapters.wsgi import wsgi

    application = wsgi(app, auth=auth)
    application = application if binding == "wsgi" else DispatcherMiddleware(NotFound(), {"/api": application})
    run_simple("127.0.0.1", port, application, threaded=True)
