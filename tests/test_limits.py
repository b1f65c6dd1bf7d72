"""Each field of Limits, just below and just above.

A case is named after its field, and is told how far to go. It returns True if that was allowed. Otherwise it returns
the error, which must name the field, or False where the limit has no error. Time is virtual wherever the rule is in
the core; the few cases that wait on a real clock stay well clear of the edge.
"""

import asyncio
import json
import socket
import sys
import tempfile
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import Mock, patch

import pytest
from msgspec import structs

from sansio_mcp import App, ClientConnection, ConnectionClosed, Context, Limits, McpError, ServerConnection
from sansio_mcp.auth import Identity, WebRedirect
from sansio_mcp.client.calls import Driver
from sansio_mcp.client.subscription import Listening
from sansio_mcp.engine.ledger import Ledger
from sansio_mcp.extensions.tasks import Tasks
from sansio_mcp.http.server.http1 import HttpChannel
from sansio_mcp.http.values import HttpRequest, HttpResponse
from sansio_mcp.testing import Pair
from sansio_mcp.work.effects import Sleep
from sansio_mcp.work.scheduler import Scheduler
from sansio_mcp_adapters import asyncio as on_asyncio
from sansio_mcp_adapters.gateway import Gateway
from sansio_mcp_adapters.kit import Pump
from sansio_mcp_adapters.oauth.fetch import fetch
from sansio_mcp_adapters.sockets import Runtime
from sansio_mcp_adapters.threads import connect
from tests import raw
from tests.auth import world as oauth
from tests.broker import world as broker
from tests.broker.provider import reply
from tests.client import mocks
from tests.client.harness import SERVER
from tests.extensions import virtual
from tests.http.peer import Peer
from tests.http.site import Site, feed
from tests.needs import ROOT
from tests.openapi import pure as openapi
from tests.support.listeners import listener_for

EDGES = {}


def edge(below, above):
    """Each side is the limit, and how far to go."""
    return lambda case: EDGES.setdefault(case.__name__, (case, below, above))


def count(limit):
    return edge((limit, limit), (limit, limit + 1))


def seconds(limit):
    return edge((limit, limit - 0.1), (limit, limit + 0.1))


real_seconds = edge((30, 0.1), (0.02, 1))


def attempt(function, *args, **options):
    try:
        function(*args, **options)
    except McpError as error:
        return error
    return True


def site(limits):
    return Site(**structs.asdict(limits))


# The engine


def received(limits, line):
    server = ServerConnection(name="s", version="1", capabilities={"tools": {}}, limits=limits)
    return getattr(server.receive_data(line)[-1], "error", True)


@count(1000)
def message_size(limits, size):
    return received(limits, raw.call("a", text="x" * (size + 1 - len(raw.call("a", text="")))))


@count(20)
def nesting(limits, levels):
    return received(limits, raw.call("a", deep=json.loads("[" * (levels - 3) + "]" * (levels - 3))))


@count(3)
def open_requests(limits, requests):
    return received(limits, b"".join(raw.call("a", id) for id in range(requests)))


@edge((70 * 2**20, 4), (70 * 2**20, 5))
def held_bytes(limits, requests):
    text = "x" * 15 * 2**20
    return received(limits, b"".join(raw.call("a", id, text=text) for id in range(requests)))


@count(3)
def calls_per_minute(limits, calls):
    server = ServerConnection(name="s", version="1", capabilities={"tools": {}}, limits=limits, principal="ann")
    return getattr(server.receive_data(b"".join(raw.call("a", id) for id in range(calls)))[-1], "error", True)


@count(3)
def subscriptions(limits, topics):
    return Pair(limits=limits).listen(resourceSubscriptions=[f"x://{n}" for n in range(topics)]).error or True


@count(30)
def topic_size(limits, size):
    return Pair(limits=limits).listen(resourceSubscriptions=["x" * size]).error or True


def asking(limits, questions=1):
    app = App("a", limits=limits)
    app.settings.ledger = Ledger()

    @app.tool
    def ask(ctx: Context) -> bool:
        return all(ctx.confirm(f"{number}?") for number in range(questions))

    return Pair(app)


@count(3)
def rounds(limits, questions):
    return asking(limits, questions).call("ask").answer(*[True] * questions).error or True


@seconds(40)
def answer_time(limits, delay):
    call = asking(limits).call("ask")
    call.pair.advance(delay)
    return call.answer(True).error or True


@count(3)
def spent_approvals(limits, approvals):
    pair = asking(limits)
    calls = [pair.call("ask") for _ in range(approvals)]
    assert calls[0].answer(True).error is None
    return calls[-1].error or True


@seconds(40)
def idle_time(limits, delay):
    call = Pair(limits=limits).call("a")
    call.pair.advance(delay)
    return call.error or True


@seconds(80)
def call_time(limits, delay):
    call = Pair(limits=limits).call("a")
    call.pair.advance(30)
    call.pair.server.send_progress(call.pair.requests[0], 1)
    call.pair.advance(delay - 30)
    return call.error or True


@seconds(7)
def probe_time(limits, delay):
    client = ClientConnection(name="c", version="1", limits=limits)
    client.request("tools/list", now=0)
    client.advance(delay)
    return [message["method"] for message in raw.sent(client)] == ["server/discover"]


# Clients


@count(3)
def pages(limits, last):
    def page(request):
        number = int(request["params"].get("cursor", 1))
        return mocks.result(request, tools=[], **{"nextCursor": str(number + 1)} if number < last else {})

    with Pair(mocks.working({"tools/list": page})).connect(limits=limits) as client:
        return attempt(client.list_tools)


@edge((1000, 999), (1000, 1001))  # a message may be kept with its line's end
def cached_bytes(limits, size):
    def listing(request):
        bare = mocks.result(request, tools=[], ttlMs=600_000, cacheScope="private", padding="")
        padded = mocks.result(request, **bare["result"] | {"padding": "x" * (size - len(json.dumps(bare)))})
        return json.dumps(padded).encode()

    server = mocks.working({"tools/list": listing})
    with Pair(server).connect(limits=limits) as client:
        client.list_tools(), client.list_tools()
    return server.methods.count("tools/list") == 1


def listening(limits, listen):
    """On a clock that stands still. `pauses` are the waits between its tries."""
    scheduler = Scheduler(lambda: None, lambda: 0)
    follower = Listening(Driver(scheduler, None, {"limits": limits}), {}, {})
    follower.pauses, follower._listen = [], listen
    scheduler.sleep = lambda delay: follower.pauses.append(delay) or ()
    return follower, scheduler


@count(4)
def backlog(limits, changes):
    follower, _ = listening(limits, None)
    for number in range(changes):
        follower._report("notifications/resources/updated", {"uri": f"x://{number}"})
    return follower.changes.items[0].params == {"uri": "x://0"}


@edge((7, 6.9), (7, 7.1))
def reconnect_time(limits, pause):
    def listen():
        raise ConnectionClosed("Refused.") if len(follower.pauses) < 20 else LookupError

    follower, scheduler = listening(limits, listen)
    follower.started.close()
    scheduler.settle()
    return max(follower.pauses) >= pause


def meeting(parties, limit):
    """Whether this many calls are under way at once. Only where they should be is it worth a long wait."""
    barrier = threading.Barrier(parties, timeout=30 if parties <= limit else 0.2)

    def meet() -> None:
        with suppress(threading.BrokenBarrierError):
            barrier.wait()

    return meet, barrier


@count(3)
def calls_in_flight(limits, calls):
    meet, barrier = meeting(calls, limits.calls_in_flight)
    with mocks.Http({"tools/call": lambda it: (meet(), it.usual())}) as server:  # noqa: SIM117
        with connect(server.url, limits=limits) as client:
            for future in [client.submit_tool("work") for _ in range(calls)]:
                future.result()
    return not barrier.broken


@count(3)
def redirects(limits, hops):
    def redirect(it):
        it.reply(307, headers={"location": f"{it.path}x"}) if it.path.count("x") < hops else it.usual()

    with mocks.Http({"tools/list": redirect}) as server, connect(server.url, limits=limits) as client:
        return attempt(client.list_tools)


@edge((30, 0.1), (0.02, 0.1))
def reuse_time(limits, pause):
    with mocks.Http() as server, connect(server.url, limits=limits) as client:
        client.request("tools/list")
        before = server.connections
        time.sleep(pause)
        client.call_tool("work")
        return server.connections == before


@real_seconds
def close_time(limits, delay):
    with tempfile.TemporaryDirectory() as folder:
        serve = "subprocess.run(sys.argv[1:], stdin=sys.stdin, stdout=sys.stdout)"
        lingering = f"import subprocess, sys, time; {serve}; time.sleep({delay}); open('done', 'w')"
        with connect([sys.executable, "-c", lingering, *SERVER], limits=limits, cwd=folder) as client:
            client.list_tools()
        return Path(folder, "done").exists()


# Authorization


@count(3)
def auth_attempts(limits, refusals):
    world = oauth.World()
    auth, refusal = world.client(limits=limits), HttpResponse(401, {"www-authenticate": "Bearer"})
    return attempt(world.run, auth.recover(HttpRequest("POST", oauth.SERVER), refusal, refusals - 1))


@seconds(7)
def auth_wait_time(limits, delay):
    world = oauth.World()
    world.call(auth := world.client(limits=limits))
    world.now += 100
    held, until = auth.storage.try_lock(), world.now + delay
    steps = world.steps(world.calling(auth))
    return attempt(lambda: [held.close() for _ in steps if world.now >= until])


def sign_in(limits, begun, delay):
    world = oauth.World()
    auth, redirects = world.client(WebRedirect(oauth.REDIRECT), limits=limits), []
    for _ in range(begun):
        redirects.append(world.visit(attempt(world.call, auth).url))
    world.now += delay
    return attempt(world.run, auth.finishing(redirects[0]))


@seconds(40)
def sign_in_time(limits, delay):
    return sign_in(limits, 1, delay)


@count(3)
def sign_ins(limits, begun):
    return sign_in(limits, begun, 0) is True


@real_seconds
def issuer_time(limits, delay):
    with mocks.Http({"GET": lambda it: (time.sleep(delay), it.reply(200))}) as issuer:
        return attempt(fetch, HttpRequest("GET", issuer.url), limits)


def guarded(limits):
    """A guard that has fetched the keys, and a function that presents a new token to it."""
    world = oauth.World()
    guard = world.guard(limits=limits)
    assert world.present(world.mint(), guard).principal
    return world, guard, lambda *key: isinstance(world.present(world.mint(*key), guard), Identity)


@count(3)
def verified_tokens(limits, tokens):
    world = oauth.World()
    guard, first = world.guard(limits=limits), world.mint()
    identity = world.present(first, guard)
    for _ in range(tokens - 1):
        world.present(world.mint(), guard)
    return world.present(first, guard) is identity


@seconds(40)
def key_age(limits, age):
    world, _, accepts = guarded(limits)
    world.now += age
    assert accepts()
    return len(world.to(oauth.KEYS)) == 1


@seconds(7)
def key_retry_time(limits, delay):
    world, _, accepts = guarded(limits)
    key = oauth.new_key("two")
    assert not accepts(key)
    world.keys.append(key)
    world.now += delay
    return not accepts(key)


@seconds(7)
def key_wait_time(limits, delay):
    world = oauth.World()
    guard, outcomes, until = world.guard(limits=limits), [], world.now + delay
    fetching = world.steps(world.presenting(world.mint(), guard))
    next(fetching)

    def waiting():
        outcomes.append((yield from world.presenting(world.mint(), guard)))

    for _ in world.steps(waiting()):
        if world.now >= until:
            list(fetching)
    return isinstance(outcomes[0], Identity)


@count(1000)
def form_size(limits, size):
    response = broker.World(limits=limits).post("token", x="x" * (size - 2))
    return response.status == 400 or response.body


def described_by(limits, url):
    """A world, and a client whose id is `url`."""
    world = broker.World(limits=limits)
    world.sites[url] = reply({"client_id": url, "client_name": "Host", "redirect_uris": [broker.REDIRECT]})
    return world, broker.Client(world, url)


@count(100)
def client_id_size(limits, size):
    page = described_by(limits, "https://host.example/".ljust(size, "x"))[1].page()
    return page.status == 200 or page.body


@count(3)
def client_fetches(limits, at_once):
    world, client = described_by(limits, "https://host.example/client.json")
    document, pages = world.sites[client.id], []

    def while_another_begins(request):
        if world.fetched.count(client.id) < at_once:
            pages.append(client.page())
        return document

    world.sites[client.id] = while_another_begins
    assert client.page().status == 200
    return pages[0].status == 200 or pages[0].body


@count(3)
def client_documents(limits, number):
    world, first = described_by(limits, "https://host.example/0.json")
    for url in (f"https://host.example/{it}.json" for it in [*range(number), 0]):
        world.sites[url] = reply({"client_id": url, "client_name": "Host", "redirect_uris": [broker.REDIRECT]})
        assert broker.Client(world, url).page().status == 200
    return world.fetched.count(first.id) == 1


@seconds(30)
def client_document_time(limits, wait):
    world, client = described_by(limits, "https://host.example/client.json")
    client.page()
    world.now += wait
    assert client.page().status == 200
    return world.fetched.count(client.id) == 1


@seconds(30)
def code_time(limits, wait):
    client = broker.World(limits=limits).client()
    code = client.sign_in()["code"]
    client.world.now += wait
    return "access_token" in client.redeem(code)


@seconds(100)
def access_token_time(limits, wait):
    world = broker.World(limits=limits)
    tokens = world.client().tokens()
    world.now += wait
    return world.call(tokens["access_token"]) == "ada"


@count(3)
def user_sign_ins(limits, begun):
    world = broker.World(limits=limits)
    tokens = [world.client().tokens() for _ in range(begun)]
    return world.call(tokens[0]["access_token"]) == "ada"


@seconds(5000)
def signed_in_time(limits, wait):
    client = broker.World(limits=limits).client()
    tokens = client.tokens()
    for _ in range(2):
        client.world.now += wait / 2
        tokens = client.refresh(tokens)
    return "access_token" in tokens


@seconds(4000)
def key_outage_time(limits, outage):
    world, _, accepts = guarded(limits)
    world.routes[oauth.KEYS] = HttpResponse(500)
    world.now += outage
    return accepts()


# Serving


@count(3)
def threads(limits, calls):
    meet, barrier = meeting(calls, limits.threads)
    (app := App("a", limits=limits)).tool(meet)
    with connect(app) as client:
        for future in [client.submit_tool("meet") for _ in range(calls)]:
            future.result()
    return not barrier.broken


@edge((5000, 4700), (5000, 5000))
def result_size(limits, size):
    (app := App("a", limits=limits)).tool(lambda: "x" * size, name="dump")
    reply = Pair(app).call("dump")
    return reply.text if reply.is_error else True


@count(3)
def connections(limits, peers):
    listener = listener_for(App("a", limits=limits), "tcp://127.0.0.1:0")
    listener.close()
    return all(listener.admit() for _ in range(peers))


@count(1000)
def unsent_bytes(limits, size):
    channel, runtime = Mock(data_to_send=bytes, deadline=None, finished=False, close=list, share=None), Runtime(limits)
    ours, theirs = socket.socketpair()
    with ours, theirs, closing(runtime):
        runtime.attach(ours, pump := Pump(runtime, lambda _: channel))
        with patch.object(pump.wire, "_send", side_effect=BlockingIOError):
            pump.wire.write(b"x" * size)
    return not channel.congest.called


# What the system's own buffer takes at once is not queued.
@edge((4_000_000, 3_990_000), (4_000_000, 4_500_000))
def queued_bytes(limits, size):
    app = App("sink")
    app.tool(lambda text: "", name="take")
    with connect(app, limits=limits) as client:
        return attempt(client.call_tool, "take", {"text": "x" * size})


def refusal(output):
    return output.decode() if output and not output.startswith(b"HTTP/1.1 200") else True


@count(1000)
def header_size(limits, size):
    served = site(limits)
    bare = len(Peer(0).wire(served.calling("plain"), "x: ")[0])
    request = b"".join(Peer(0).wire(served.calling("plain"), "x: " + "x" * (size - bare)))
    return refusal(feed(HttpChannel(served.endpoint, "http", int), [request[:500], request[500:]]))


@seconds(7)
def header_time(limits, delay):
    channel = HttpChannel(site(limits).endpoint, "http", int)
    feed(channel, [b"POST /mcp HT"])
    channel.advance(delay)
    return refusal(channel.data_to_send())


@seconds(40)
def connection_idle_time(limits, delay):
    channel = HttpChannel((served := site(limits)).endpoint, "http", int)
    feed(channel, Peer(0).wire(served.calling("plain")))
    channel.advance(delay)
    return not channel.finished


@seconds(7)
def keep_alive_time(limits, delay):
    served = site(limits).initialize()
    stream, _ = served.send(None, "GET")
    stream.advance(served.now + delay)
    return stream.data_to_send() == b""


@real_seconds
def stop_time(limits, delay):
    app, finished = App("a", limits=limits), []

    async def main():
        @app.tool
        async def work() -> None:
            serving.cancel()
            finished.append(await asyncio.sleep(delay))

        urls = asyncio.Queue()
        serving = asyncio.create_task(on_asyncio.serve(app, "tcp://127.0.0.1:0", ready=urls.put_nowait))
        async with on_asyncio.connect(await urls.get()) as client:
            with suppress(McpError):
                await client.call_tool("work")
        await asyncio.wait([serving])

    asyncio.run(main())
    return bool(finished)


@count(3)
def sessions(limits, ended):
    served, ids = site(limits), []
    for _ in range(ended):
        ids.append(served.initialize().session)
        served.send(None, "DELETE")
    return served.call("plain", mcp_session_id=ids[0])[0] == 404


@edge((100, 99), (100, 101))
def session_time(limits, age):
    served = site(limits).initialize()
    served.now += age
    return served.call("plain")[0] == 200


@count(300)
def session_bytes(limits, size):
    pair = Pair(limits=limits, version="2025-11-25")
    uris = ["a" * (size - 100), "b" * 100]
    return [pair.request("resources/subscribe", {"uri": uri}) for uri in uris][-1].error or True


@seconds(3)
def session_wait_time(limits, delay):
    served = site(limits).initialize()
    served.call("plain")
    served.endpoint.relay = Mock(resting=False, read=lambda id: iter([Sleep(60)]))
    exchange, _ = served.open(served.calling("plain"))
    exchange.advance(served.now)
    return not exchange.advance(served.now + delay)


def resumable(limits, size, delay):
    served = site(limits).initialize()
    events = served.call("chatty", {"size": size})[1]
    served.call("chatty", {"size": 0})
    served.now += delay
    return served.send(None, "GET", last_event_id=events[0]["id"])[0].status == 200


@edge((10_000, 9000), (10_000, 10_000))  # the events around the text count too
def resume_bytes(limits, size):
    return resumable(limits, size, 0)


@seconds(40)
def resume_time(limits, delay):
    return resumable(limits, 0, delay)


# Replicas and tasks


def replica(world, limits, holding=False):
    Tasks(app := App("a", limits=limits))
    app.tool(lambda: "done", name="work", task="required", annotations={"idempotentHint": True})
    app.resource("x://{name}")(lambda name: name)
    with patch.object(world, "settle"):  # until it is known whether its handlers are slow
        world.serve(app).runner.holding = holding
    world.settle()
    return app


def task(world, app, id):
    world.settle()
    reply = world.client(app).request("tasks/get", {"taskId": id})
    return reply.result or {"status": "gone"}


@count(3)
def unsent_notices(limits, notices):
    world = virtual.World()
    one, other = replica(world, limits), replica(world, limits)
    heard = world.client(other).listen(resourceSubscriptions=["x://0"])
    world.store.down = True
    for name in ("being sent", *range(notices)):
        one.notify("notifications/resources/updated", {"uri": f"x://{name}"})
        world.settle()
    world.store.down = False
    world.advance(30)
    return heard.chunks[-1].method == "notifications/resources/updated"


@count(3)
def tasks(limits, started):
    pair = (world := virtual.World()).client(replica(world, limits))
    return [pair.call("work") for _ in range(started)][-1].error or True


@edge((64, 63), (64, 67))  # a record may outstay its time by a little, but never goes early
def task_time(limits, age):
    app = replica(world := virtual.World(), limits)
    id = world.client(app).call("work").result["taskId"]
    world.advance(age)
    return task(world, app, id)["status"] == "completed"


@count(3)
def running_tasks(limits, started):
    app = replica(world := virtual.World(), limits, holding=True)
    for _ in range(started):
        world.client(app).call("work")
    world.advance(30)
    return len(app.runner.held) == started


def after_crashes(limits, crashes, delay):
    """Each process but the last dies while it runs the task. The next starts at once, and is given the delay."""
    app = replica(world := virtual.World(), limits, holding=True)
    id = world.client(app).call("work").result["taskId"]
    for crash in range(1, crashes + 1):
        world.settle()
        assert app.runner.held
        app.runner.alive = False
        app = replica(world, limits, holding=crash < crashes)
        world.advance(delay)
    return task(world, app, id)


@seconds(20)
def task_lease_time(limits, silence):
    return after_crashes(limits, 1, silence)["status"] == "working"


@count(3)
def task_attempts(limits, runs):
    ended = after_crashes(limits, runs - 1, 12)
    return ended["status"] == "completed" or ended["error"]["message"]


# Gateways


def through_gateway(limits, upstream, use):
    async def main():
        gateway = Gateway(app := App("gateway", limits=limits))
        gateway.mount("one", upstream), gateway.mount("other", App("other"))
        try:
            return await use(app)
        except McpError as error:
            return error
        finally:
            await gateway.close()

    return asyncio.run(main())


@count(3)
def upstream_connections(limits, users):
    upstream, arrived = App("upstream"), asyncio.Queue()

    @upstream.tool
    async def stay() -> None:
        arrived.put_nowait(None)
        await asyncio.Future()

    async def use(app, user=1):
        async with on_asyncio.connect(app, principal=str(user)) as client:
            if user == users:
                return not (await client.call_tool("one_leave")).is_error
            staying = asyncio.create_task(client.call_tool("one_stay"))
            try:
                await arrived.get()
                return await use(app, user + 1)
            finally:
                staying.cancel()

    upstream.tool(lambda: "left", name="leave")
    return through_gateway(limits, upstream, use)


@real_seconds
def upstream_time(limits, delay):
    (upstream := App("upstream")).tool(lambda: "done", name="work")

    @upstream.middleware
    def slowly(ctx):
        yield ctx.run(asyncio.sleep, delay)

    async def use(app):
        async with on_asyncio.connect(app) as client:
            return bool(await client.list_tools())

    return through_gateway(limits, upstream, use)


@real_seconds
def upstream_turn_time(limits, delay):
    upstream, asked = App("upstream", versions=["2025-11-25"]), asyncio.Queue()

    @upstream.tool
    def place(ask: bool, ctx: Context) -> str:
        return str(id(ctx.connection)) if not ask or ctx.confirm("Go on?") else ""

    async def think(question):
        asked.put_nowait(question)
        await asyncio.sleep(delay)
        return True

    async def use(app):
        async with on_asyncio.connect(app, on_elicit=think) as client:
            first = asyncio.create_task(client.call_tool("one_place", {"ask": True}))
            await asked.get()
            second = await client.call_tool("one_place", {"ask": False})
            return second.content == (await first).content

    return through_gateway(limits, upstream, use)


@edge((4000, 3500), (4000, 4000))
def api_schema_size(limits, size):
    schemas = {"Long": {"description": "x" * size}}
    body = openapi.record(field={"items": openapi.ref("Long")})
    api = openapi.one(openapi.operation(body=body), components={"schemas": schemas}, app_options={"limits": limits})
    return api.schema()["$defs"] == schemas


@pytest.mark.parametrize("name", EDGES)
def test_what_is_just_within_a_limit_is_allowed(name):
    case, (limit, reach), _ = EDGES[name]
    assert case(Limits(**{name: limit}), reach) is True


@pytest.mark.parametrize("name", EDGES)
def test_what_is_just_past_a_limit_is_not_and_any_error_names_it(name):
    case, _, (limit, reach) = EDGES[name]
    outcome = case(Limits(**{name: limit}), reach)
    assert outcome is False or f"Limits.{name}" in str(outcome)


def test_every_limit_has_a_case_and_a_row_in_the_manual():
    rows = [line.split("`")[1] for line in (ROOT / "docs/limits.md").read_text().splitlines() if line.startswith("| `")]
    assert sorted(EDGES) == sorted(Limits.__struct_fields__) == sorted(rows)
