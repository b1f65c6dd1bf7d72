"""A user's program, for type checkers only. Each line with an ignore is a mistake that both must report."""

import sqlite3
from collections.abc import Generator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal, assert_never, assert_type

import sansio_mcp_adapters.anyio
import sansio_mcp_adapters.asyncio
import sansio_mcp_adapters.trio
from sansio_mcp import (
    App,
    Cache,
    Cancelled,
    ClientConnection,
    Closed,
    Context,
    Error,
    Event,
    InputRequired,
    Limits,
    McpError,
    Notification,
    Request,
    Response,
    RpcError,
    ServerConnection,
    StreamChunk,
    ToolError,
    prompt,
    resource,
    tool,
    types,
)
from sansio_mcp.client import AsyncClient, Client, HttpError, InputNeeded, Operation, Session, Task
from sansio_mcp.extensions import pack
from sansio_mcp.extensions.apps import Apps
from sansio_mcp.extensions.skills import Skill, Skills, list_skills, read_skill
from sansio_mcp.extensions.tasks import Tasks
from sansio_mcp.testing import Pair
from sansio_mcp.types import TextContent
from sansio_mcp_adapters import run, sockets, threads
from sansio_mcp_adapters.asgi import asgi
from sansio_mcp_adapters.config import from_config
from sansio_mcp_adapters.gateway import Gateway
from sansio_mcp_adapters.oauth import (
    Browser,
    ClientCredentials,
    CredentialsFile,
    Identity,
    Introspection,
    OAuth,
    ResourceServer,
    SignInRequired,
    WebRedirect,
)
from sansio_mcp_adapters.skills import read_skills
from sansio_mcp_adapters.stores import open_store
from sansio_mcp_adapters.telemetry import instrument
from sansio_mcp_adapters.view import HttpResponse, async_view, view
from sansio_mcp_adapters.wsgi import wsgi

app = App("shop", version="1.0", limits=Limits(threads=4), around=nullcontext, store="memory:", cache=Cache(ttl=5))
tasks = Tasks(app)
apps = Apps(app)
Skills(app, read_skills("skills"))
app.provide(sqlite3.Connection, sqlite3.connect(":memory:"))


@dataclass
class Address:
    city: str


@app.tool
def add(a: int, b: int = 1) -> int:
    return a + b


@app.tool(name="get", inline=False, task="optional", annotations=types.ToolAnnotations(read_only_hint=True))
async def fetch(url: str) -> bytes:
    return url.encode()


@app.resource("notes://{name}", cache=Cache(ttl=60))
def note(name: str) -> str | None:
    return name


@app.prompt
def review(code: str) -> str:
    return code


@app.completion("review", "code")
def codes(value: str) -> list[str]:
    return [value]


@app.method("acme/count")
def count(shelf: str) -> dict[str, int]:
    return {shelf: 1}


@apps.view("ui://shop/orders")
def page() -> str:
    return "<!doctype html>"


@app.middleware
def audit(ctx: Context) -> Generator[Any, Any, None]:
    ctx.hide(lambda listed: listed.name == "add")
    yield from app.shared.swap("count", None, pack("count", 1, 1), 60)
    yield ctx.run(print, ctx.method)
    yield


class Desk:
    @tool
    def borrow(self, title: str) -> int:
        return len(title)

    @resource("desk://hours")
    def hours(self) -> str:
        return "9 to 5"

    @prompt(name="greeting")
    def greet(self, name: str) -> str:
        return name


async def decorated_functions_keep_their_signatures() -> None:
    assert_type(add(1, b=2), int)
    assert_type(await fetch("a"), bytes)
    assert_type(note("a"), str | None)
    assert_type((review("a"), page(), Desk().hours(), Desk().greet("a")), tuple[str, str, str, str])
    assert_type((codes("a"), count("a"), Desk().borrow("a")), tuple[list[str], dict[str, int], int])
    add("1")  # type: ignore
    await fetch(link="a")  # type: ignore
    Desk().borrow(1)  # type: ignore
    App("shop", secrets="a")  # type: ignore
    Limits(threads="4")  # type: ignore


@app.tool
async def order(ctx: Context) -> types.ImageContent:
    assert_type(ctx.confirm("Sure?", about=1), bool)
    assert_type(ctx.elicit("Name?"), str | None)
    assert_type(ctx.elicit("Where?", Address), Address | None)
    assert_type(ctx.elicit("Pay here.", url="https://pay.example"), bool)
    ctx.elicit("Size?", Literal["small", "large"])
    ctx.elicit("Anything?", {"type": "object", "properties": {}})
    assert_type(ctx.sample("Hello", max_tokens=5).text, str)
    assert_type(ctx.roots(), list[types.Root])
    assert_type(ctx.remember("city", lambda: Address("Oslo").city), str)
    assert_type(await ctx.remember_async("page", lambda: fetch("a")), bytes)
    assert_type((ctx.principal, ctx.cancelled, ctx.can("roots")), tuple[str | None, bool, bool])
    assert_type(ctx.identity, Identity | None)
    if ctx.http is None:
        raise ToolError("Only over HTTP.")
    ctx.progress(1, total=2, message=ctx.http.url)
    tasks.begin(ctx)
    ctx.log("Done.", level="loud")  # type: ignore
    await ctx.confirm("Sure?")  # type: ignore
    return types.ImageContent(data=b"", mime_type="image/png")


def engine(server: ServerConnection, client: ClientConnection) -> None:
    call = client.request("tools/call", {"name": "add"}, timeout=30)
    events: list[Event] = server.receive_data(client.data_to_send()) + client.advance(0.0)
    assert_type(client.deadline, float | None)
    for event in events:
        match event:
            case Request(method="tools/call"):
                server.send_progress(event, 1, total=2)
                server.respond(event, types.CallToolResult(content=[TextContent(text="3")]))
            case Request():
                server.fail(event, RpcError(-32601, event.method))
            case InputRequired():
                client.provide_input(event, {key: {"action": "accept"} for key in event.questions})
            case Response():
                assert_type(event.result, dict[str, Any])
                server.respond(event, {})  # type: ignore
            case Error():
                assert_type(event.error, McpError)
            case StreamChunk() | Notification():
                assert_type(event.method, str)
            case Cancelled() | Closed():
                client.cancel(call)
            case _:
                assert_never(event)
    app.handle(app.connection(principal="ann"), events[0])
    server.receive_data("text")  # type: ignore


def names(session: Session, prefix: str) -> Operation[list[str]]:
    return [prefix + listed.name for listed in (yield from session.list_tools())]


def blocking() -> None:
    with threads.connect(["python", "server.py"], on_elicit=lambda form: bool(form.message)) as opened:
        client: Client = opened
        assert_type(client.list_tools(), list[types.Tool])
        result = client.call_tool("add", {"a": 1}, timeout=5, on_progress=lambda report: print(report.total))
        assert_type(result, types.CallToolResult)
        assert_type([block.text for block in result.content if isinstance(block, TextContent)], list[str])
        assert_type(client.read_resource("notes://a").contents[0], types.ResourceContents)
        assert_type(opened.submit_tool("add").result(), types.CallToolResult)
        assert_type(client.start_task("get"), Task)
        assert_type(client.run(names, "a"), list[str])
        skills = assert_type(client.run(list_skills), list[Skill])
        assert_type(client.run(read_skill, skills[0]), bytes)
        with client.listen(tools=True) as changes:
            assert_type(next(changes), Notification)
        try:
            client.call_tool("add", timeuot=5)  # type: ignore
            client.run(names, 1)  # type: ignore
        except InputNeeded as needed:
            client.call_tool("add", state=needed.state, answers={})
        except HttpError as error:
            assert_type(error.status, int)
    target, options = from_config("mcp.json", "calc")
    instrument(threads.connect(target, **options)).ping()
    sockets.connect(app).step()
    threads.connect(app, on_elict=print)  # type: ignore


async def awaiting() -> None:
    async with sansio_mcp_adapters.asyncio.connect("https://shop.example/mcp", auth="token") as opened:
        client: AsyncClient = opened
        assert_type(await client.call_tool("add", {"a": 1}), types.CallToolResult)
        assert_type(await client.run(names, "a"), list[str])
        async with await client.listen(tools=True) as changes:
            async for change in changes:
                assert_type(change, Notification)
        print(client.call_tool("add").content)  # type: ignore
    async with sansio_mcp_adapters.trio.connect(app) as on_trio, sansio_mcp_adapters.anyio.connect(app) as on_anyio:
        assert_type(await on_trio.list_prompts() + await on_anyio.list_prompts(), list[types.Prompt])
    await sansio_mcp_adapters.asyncio.serve(app, 8000, allowed_hosts=["shop.example"])
    await sansio_mcp_adapters.asyncio.serve(app, 8000, allow_hosts=["shop.example"])  # type: ignore
    assert_type(await async_view(app)("POST", "/mcp", {}, b""), HttpResponse)


def serving() -> None:
    url, issuer = "https://shop.example/mcp", "https://login.example"
    guard = ResourceServer(url, issuer=issuer, verify=lambda token: Identity(token, frozenset({"read"})))
    asgi(app, auth=ResourceServer(url, issuer=issuer, verify=Introspection("shop", "secret")))
    wsgi(app, identify=lambda environ: environ.get("REMOTE_USER") or HttpResponse(401))
    assert_type(view(app)("POST", url, {}, b"", principal="ann").status, int)
    assert_type(open_store("memory:").get("key"), bytes | None)
    Gateway(assert_type(instrument(App("all")), App)).mount("shop", app)
    with sockets.Server(app, 8000) as server:
        server.step(0.01)
    threads.serve(app, listen=url, auth=guard)
    run(app, 8000, runtime="trio", workers=2, auth=guard)
    run(app, transport="stdio")  # type: ignore
    ResourceServer(url, isuer=issuer)  # type: ignore


def signing_in() -> None:
    threads.connect("https://shop.example/mcp", auth=OAuth(Browser(), storage=CredentialsFile("credentials.json")))
    OAuth(ClientCredentials(), issuer="https://login.example", client_id="nightly", client_secret="secret")
    try:
        OAuth(WebRedirect("https://app.example/back")).finish("https://app.example/back?code=1")
    except SignInRequired as required:
        assert_type(required.url, str)
    OAuth(clientid="nightly")  # type: ignore


def testing() -> None:
    with Pair(app, version="2025-11-25") as pair:
        assert_type(pair.call("order").answer(True).text, str)
        pair.advance("1")  # type: ignore
