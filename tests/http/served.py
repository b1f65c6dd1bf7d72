"""The app that the tests of real servers run. A token is a JWT, or a user's name and scopes joined by colons."""

import json
import os
import sys
import threading
import time

from sansio_mcp import App, Context, Limits
from sansio_mcp_adapters import run
from sansio_mcp_adapters.asgi import asgi
from sansio_mcp_adapters.oauth import Identity, ResourceServer
from sansio_mcp_adapters.wsgi import wsgi

limits = Limits(message_size=1 << 20, **json.loads(os.environ.get("LIMITS", "{}")))
app = App("served", secret=os.environ.get("SECRET"), limits=limits)
gates = {}
outcomes = {}


@app.tool(inline=True)
def add(a: int, b: int) -> int:
    return a + b


@app.tool
def echo(text: str) -> str:
    return text


@app.tool
def whoami(ctx: Context) -> str:
    return f"{ctx.principal} {sorted(ctx.identity.scopes)} {ctx.http.url} {ctx.http.headers.get('x-note')}"


@app.tool
def pid() -> int:
    return os.getpid()


@app.tool(scopes=["admin"])
def reset() -> str:
    return "reset"


@app.tool
def remove(ctx: Context) -> str:
    return "removed" if ctx.confirm("Remove it?") else "kept"


@app.tool
def wait(gate: str, ctx: Context, quiet: bool = False, let_go: bool = False) -> str:
    opened = gates.setdefault(gate, threading.Event())
    outcomes[gate] = "waiting"
    if not quiet:
        ctx.progress(1)
    if let_go:
        ctx.close_stream()
    while not opened.wait(0.01) and not ctx.cancelled:
        pass
    outcomes[gate] = "cancelled" if ctx.cancelled else "finished"
    return gate


@app.tool
def release(gate: str) -> None:
    gates.setdefault(gate, threading.Event()).set()


@app.tool
def outcome(gate: str) -> str:
    return outcomes.get(gate, "")


@app.tool
def nap(ctx: Context) -> str:
    ctx.progress(1)
    time.sleep(0.5)
    return "rested"


@app.tool
def change() -> None:
    app.notify("notifications/tools/list_changed")


def verify(token):
    name, *scopes = token.split(":")
    return Identity(name, frozenset(scopes))


class Guard(ResourceServer):
    def identify(self, request):
        signed = request.headers.get("authorization", "").startswith("Bearer eyJ")
        return by_keys.identify(request) if signed else super().identify(request)


names = {"resource": "https://mcp.example/mcp", "issuer": "https://issuer.example"}
by_keys = ResourceServer(**names, jwks_url=os.environ.get("KEYS", "http://127.0.0.1:1/"))
guards = {
    "auth": Guard(**names, verify=verify),
    "allowed_hosts": ["mcp.example"],
    "allowed_origins": ["https://page.example"],
}
on_asgi = asgi(app, **guards)
on_wsgi = wsgi(app, **guards)
on_wsgi_with_streams = wsgi(app, streams=True, **guards)

if __name__ == "__main__":
    run(app, sys.argv[1], runtime=sys.argv[2], workers=int(sys.argv[3]), **guards)
