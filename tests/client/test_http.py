import contextlib
import itertools
import queue
import select
import socket
import threading
import time

import pytest

from sansio_mcp import ConnectionClosed, InvalidMessage, LimitExceeded, Limits, McpError, Misuse, RpcError
from sansio_mcp.client import HttpError
from sansio_mcp.http.values import HttpRequest
from sansio_mcp.work.effects import Run
from sansio_mcp_adapters import threads
from tests.client.harness import SERVER, listening, wait_until
from tests.client.mocks import OBJECT, Handler, Http, error, result, usual
from tests.needs import free_port

OLDER = ["2025-11-25"]


@pytest.fixture(params=["h11", "httpx"])
def connect(request, adapter):
    if request.param == "h11":
        yield adapter.connect
    else:
        http = adapter.http(verify=False)
        yield lambda url, **options: adapter.connect(url, http=http, **options)
        adapter.close_http(http)


def sessions():
    numbers = itertools.count(1)
    return lambda it: it.usual({"mcp-session-id": f"s{next(numbers)}"})


@pytest.mark.parametrize(
    "reply",
    [
        lambda it: it.reply(400),
        lambda it: it.reply(404, b"<html>"),
        lambda it: it.reply(400, error({"id": "server-error"}, -32600)),
        lambda it: it.reply(200, error({}, -32601)),
        lambda it: it.reply(202),
        Handler.hang_up,
        lambda it: it.rfile.read(1),
    ],
    ids=["400", "404", "foreign id", "null id", "202", "hang-up", "silence"],
)
def test_an_older_servers_reply_to_the_probe_leads_to_initialize(connect, reply):
    with Http({"server/discover": reply}) as server, connect(server.url, limits=Limits(probe_time=0.3)) as client:
        assert client.server.version == "2025-11-25"


@pytest.mark.parametrize(("status", "code"), [(401, -32600), (403, -32600), (502, -32603), (400, -32020)])
def test_a_refusal_or_an_outage_does_not_lead_to_initialize(connect, status, code):
    with Http({"server/discover": lambda it: it.reply(status, error(it.message, code))}) as server:
        with pytest.raises(McpError) as raised:
            connect(server.url, limits=Limits(probe_time=30)).open()
        assert server.methods() == ["server/discover"]
    assert raised.value.code == code if status == 400 else raised.value.status == status


def test_nothing_listening_is_a_prompt_error_that_keeps_the_query_private(connect):
    with pytest.raises(ConnectionClosed, match=r"127\.0\.0\.1") as raised:
        connect(f"http://127.0.0.1:{free_port()}/mcp?key=secret").open()
    assert "secret" not in str(raised.value)


def test_calls_share_a_connection_and_are_capped(adapter):
    with Http() as server, adapter.connect(server.url, limits=Limits(reuse_time=60, calls_in_flight=3)) as client:
        for _ in range(10):
            client.call_tool("work")
        assert server.connections == 1
        assert not any(future.result().is_error for future in [adapter.start(client, "work") for _ in range(30)])
        assert server.connections <= 3


def test_callers_with_different_headers_never_share_a_cached_result(connect):
    def read(it):
        contents = [{"uri": "a://b", "text": it.headers["x-user"]}]
        it.reply(200, result(it.message, contents=contents, ttlMs=60_000, cacheScope="private"))

    with Http({"resources/read": read}) as server, connect(server.url, headers={"X-User": "nobody"}) as client:
        for user in ("ada", "bo", "ada"):
            assert client.read_resource("a://b", headers={"X-User": user}).contents[0].text == user
        assert client.read_resource("a://b").contents[0].text == "nobody"
        assert server.methods().count("resources/read") == 3
        with pytest.raises(Misuse, match="printable"):
            client.read_resource("a://b", headers={"X-User": "ada\r\nx-admin: 1"})


def test_arguments_are_mirrored_and_a_mismatch_is_retried_with_the_new_schema(connect):
    schema = {**OBJECT, "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}

    def call(it):
        server.scripts["tools/list"] = lambda it: it.reply(
            200, result(it.message, tools=[{"name": "work", "inputSchema": schema}])
        )
        it.usual() if "mcp-param-region" in it.headers else it.reply(400, error(it.message, -32020))

    with Http({"tools/call": call}) as server, connect(server.url) as client:
        assert not client.call_tool("work", {"region": "é"}).is_error
    headers = server.headers_of("tools/call")[-1]
    assert (headers["mcp-name"], headers["mcp-param-region"]) == ("work", "=?base64?w6k=?=")


@pytest.mark.parametrize(
    ("reply", "kind", "cause"),
    [
        (lambda it: it.stream(": nothing"), ConnectionClosed, "ended with no answer"),
        (lambda it: it.reply(200, result(it.message, text="x" * 20_000)), LimitExceeded, "message_size"),
        (lambda it: it.stream(result(it.message, text="x" * 20_000)), LimitExceeded, "message_size"),
        (lambda it: it.reply(200, b"<html>", {"content-type": "text/html"}), InvalidMessage, "text/html"),
        (lambda it: it.reply(200, result({"id": 999})), InvalidMessage, "no answer"),
        (lambda it: it.reply(502, b"Bad gateway"), HttpError, "502.*Bad gateway"),
        (lambda it: it.reply(400, error(it.message, -32602)), RpcError, "No"),
        (Handler.hang_up, ConnectionClosed, "closed the connection|disconnected"),
    ],
)
def test_a_bad_reply_is_a_prompt_error_and_the_call_is_not_sent_again(connect, version, reply, kind, cause):
    with Http({"odd": reply}) as server:
        with connect(server.url, versions=[version], limits=Limits(message_size=10_000)) as client:
            with pytest.raises(kind, match=cause):
                client.request("odd")
            assert client.request("other") == {}
        assert server.methods().count("odd") == 1


def test_a_lost_session_is_replaced_once_for_all_its_calls_and_ended_on_close(connect, adapter):
    def forgetful(it):
        it.reply(404) if it.headers["mcp-session-id"] == "s1" else it.usual()

    with Http({"initialize": sessions(), "tools/call": forgetful}) as server:
        with connect(server.url, versions=OLDER) as client:
            changes = client.listen(uris=["a://b"])
            assert not any(future.result().is_error for future in [adapter.start(client, "work") for _ in range(5)])
            assert next(changes).params == {"uri": "a://b"}
        assert ["mcp-session-id" in it for it in server.headers_of("initialize")] == [False, False]
        assert [it["mcp-session-id"] for it in server.headers_of("resources/subscribe")] == ["s1", "s2"]
        assert [it["mcp-session-id"] for it in server.headers_of("DELETE")] == ["s2"]


def test_a_second_lost_session_is_an_error(connect):
    with Http({"initialize": sessions(), "odd": lambda it: it.reply(404)}) as server:
        with connect(server.url, versions=OLDER) as client, pytest.raises(ConnectionClosed, match="session"):
            client.request("odd")
        assert server.methods().count("odd") == 2


@pytest.mark.parametrize("resumable", [True, False])
def test_an_older_stream_is_resumed_and_its_call_never_resent(connect, resumable):
    posted = []

    def resume(it):
        if it.headers["last-event-id"] != "e1":
            return it.reply(405)
        it.stream(result(posted[0], n=1)) if resumable else it.reply(404)

    def drop(it):
        posted.append(it.message)
        it.stream("id: e1\nretry: 10\ndata:")

    with Http({"initialize": sessions(), "odd": drop, "GET": resume}) as server:
        with connect(server.url, versions=OLDER) as client:
            with contextlib.nullcontext() if resumable else pytest.raises(ConnectionClosed, match="may have run"):
                assert client.request("odd") == {"n": 1}
            assert client.request("other") == {}
        assert len(posted) == 1


@pytest.mark.parametrize("lose", [Handler.hang_up, lambda it: it.reply(503)], ids=["hang-up", "503"])
def test_a_lost_answer_ends_its_call_at_once_and_cancels_it(connect, lose):
    def ask(it):
        it.stream({"jsonrpc": "2.0", "id": "q", "method": "roots/list"})
        it.rfile.read(1)

    with Http({"odd": ask, "POST": lose}) as server, connect(server.url, versions=OLDER, on_roots=list) as client:
        with pytest.raises(ConnectionClosed, match="did not take the answer"):
            client.request("odd", headers={"x-tenant": "a"})
        wait_until(lambda: "notifications/cancelled" in server.methods())
        assert server.headers_of("POST")[0]["x-tenant"] == "a"


@pytest.mark.parametrize("code", [503, -32600], ids=["no store", "stopping"])
def test_a_subscription_outlives_an_outage_while_it_is_being_renewed(connect, code):
    def listen(it):
        if server.methods().count(it.what) == 2:
            return it.reply(503, error(it.message, code))
        params = {**it.message["params"], "_meta": {"io.modelcontextprotocol/subscriptionId": it.message["id"]}}
        it.stream({"jsonrpc": "2.0", "method": "notifications/subscriptions/acknowledged", "params": params})

    with Http({"subscriptions/listen": listen}) as server, connect(server.url) as client:
        client.listen(tools=True)
        wait_until(lambda: server.methods().count("subscriptions/listen") > 2)


@pytest.mark.parametrize("fail", [Handler.hang_up, lambda it: it.reply(503, error(it.message, 503))])
def test_a_subscribe_that_fails_is_not_taken_for_a_refusal(connect, fail):
    with Http({"resources/subscribe": fail}) as server, connect(server.url, versions=OLDER) as client:
        with pytest.raises(McpError):
            client.listen(uris=["x://a"])
        assert server.methods().count("resources/subscribe") == 1


@pytest.mark.parametrize("status", [408, 429])
def test_the_stream_of_notices_is_asked_for_again_after_a_passing_refusal(status):
    with Http({"GET": lambda it: it.reply(status)}) as server, threads.connect(server.url, versions=OLDER):
        wait_until(lambda: server.methods().count("GET") > 1)


def test_a_redirect_is_followed_only_within_the_origin(connect):
    def moved(it):
        it.usual() if it.path == "/mcp/" else it.reply(307, headers={"location": "/mcp/"})

    with Http() as elsewhere, Http({"*": moved}) as server, connect(server.url, auth="token") as client:
        assert not client.call_tool("work").is_error
        assert {it["authorization"] for _, _, it in server.seen} == {"Bearer token"}
        server.scripts["away"] = lambda it: it.reply(307, headers={"location": elsewhere.url})
        server.scripts["loop"] = lambda it: it.reply(308, headers={"location": "/mcp"})
        with pytest.raises(HttpError, match=elsewhere.url):
            client.request("away")
        with pytest.raises(LimitExceeded, match="redirects"):
            client.request("loop")
        assert elsewhere.connections == 0


def old_transport(endpoint):
    outbox = queue.Queue()

    def events(it):
        it.stream(f"event: endpoint\ndata: {endpoint}")
        while message := outbox.get():
            it.event(message)

    def post(it):
        it.reply(405 if it.path == "/mcp" else 202)
        if it.path != "/mcp" and (answer := usual(it.message)):
            outbox.put(answer)

    return Http({"GET": events, "*": post}), outbox


def test_the_deprecated_transport_is_found_and_comes_back_after_its_stream_ends(connect):
    server, outbox = old_transport("/messages?session=1")
    deaths = []
    with server, connect(server.url, on_close=deaths.append) as client:
        assert client.call_tool("work").content[0].text == "worked"
        outbox.put(None)
        wait_until(lambda: deaths)
        assert client.call_tool("work").content[0].text == "worked"
    outbox.put(None)


def test_the_deprecated_transport_may_not_name_another_origin(connect):
    with Http() as elsewhere:
        server, outbox = old_transport(elsewhere.url)
        with server, pytest.raises(HttpError, match="another origin"):
            connect(server.url).open()
        outbox.put(None)
        assert elsewhere.connections == 0


class Rotating:
    """Credentials whose sign-in takes longer than any call may."""

    def __init__(self, issuer):
        self.issuer, self.token = issuer, "old"

    def authorize(self, request):
        yield from ()
        return {"authorization": self.token}

    def recover(self, request, response, attempt):
        if request.headers["authorization"] == self.token:
            yield Run(time.sleep, (1.2,))
            self.token = (yield HttpRequest("GET", self.issuer)).body.decode()
        return attempt == 0


def test_calls_share_one_refresh_whose_time_does_not_count(adapter):
    def guarded(it):
        it.usual() if it.headers["authorization"] == "new" else it.reply(401)

    with Http({"GET": lambda it: it.reply(200, b"new")}) as issuer, Http({"tools/call": guarded}) as server:
        with adapter.connect(server.url, auth=Rotating(issuer.url), headers={"x-private": "1"}) as client:
            futures = [adapter.start(client, "work", timeout=1) for _ in range(5)]
            assert not any(future.result().is_error for future in futures)
        assert ["x-private" in headers for headers in issuer.headers_of("GET")] == [False]


@pytest.mark.parametrize("token", [b"bytes", None, "a\r\nx-more: b"])
def test_a_header_from_credentials_that_cannot_be_sent_is_named(token):
    credentials = Rotating(None)
    credentials.token = token
    with Http({}) as server:
        with pytest.raises(Misuse, match="the header authorization must be a string"):
            threads.connect(server.url, auth=credentials).open()
        assert server.seen == []


def test_tls_is_verified(adapter, certificate):
    with Http({"echo": lambda it: it.reply(200, result(it.message, **it.message["params"]))}, certificate[0]) as server:
        with pytest.raises(ConnectionClosed, match=r"certificate verify failed.*tls="):
            adapter.connect(server.url).open()
        with pytest.raises(ConnectionClosed, match="mismatch"):
            adapter.connect(server.url.replace("127.0.0.1", "localhost"), tls=certificate[1]).open()
        assert server.seen == []
        with adapter.connect(server.url, tls=certificate[1], limits=Limits(reuse_time=60)) as client:
            assert client.request("echo", {"text": "x" * 1_000_000})["text"] == "x" * 1_000_000
        assert server.connections == 1


def test_a_proxy_tunnels_tls_and_alone_sees_its_password(adapter, certificate):
    def join(it):
        it.close_connection = True
        with socket.create_connection(("127.0.0.1", server.server_port)) as far:
            it.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: it.connection, it.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    with Http(tls=certificate[0]) as server, Http({"CONNECT": join}) as proxy:
        address = f"http://me:p%40ss@127.0.0.1:{proxy.server_port}"
        with adapter.connect(server.url, tls=certificate[1], proxy=address, auth="token") as client:
            assert not client.call_tool("work").is_error
    assert proxy.seen[0][2] == {"host": f"127.0.0.1:{server.server_port}", "proxy-authorization": "Basic bWU6cEBzcw=="}
    assert not any("proxy-authorization" in headers for _, _, headers in server.seen)


def test_the_environment_names_the_proxy_for_all_but_loopback(adapter, monkeypatch):
    with Http() as proxy, Http() as local:
        monkeypatch.setenv("http_proxy", f"127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("no_proxy", "other.invalid")
        # The proxy answers by itself, so the name is never resolved.
        for url in ("http://mcp.invalid/mcp", local.url):
            adapter.connect(url).open().close()
    assert {path for _, path, _ in proxy.seen} == {"http://mcp.invalid/mcp"}
    assert local.seen


def test_closing_leaves_no_thread_behind(connect):
    def events(it):
        it.stream(": open")
        it.rfile.read(1)

    with Http({"GET": events}) as server:
        before = set(threading.enumerate())
        with connect(server.url, versions=OLDER) as client:
            client.call_tool("work")
        wait_until(lambda: not any(it.name.startswith("sansio") for it in set(threading.enumerate()) - before))


def test_a_subscription_and_calls_outlive_a_restart_of_the_server(adapter, version):
    address = ("127.0.0.1", free_port())
    url = f"http://127.0.0.1:{address[1]}/mcp"
    with contextlib.ExitStack() as stack:
        with listening([*SERVER, url], address):
            client = stack.enter_context(adapter.connect(url, versions=[version], limits=Limits(reconnect_time=0.1)))
            changes = client.listen(uris=["menu://today"])
        with listening([*SERVER, url], address):
            assert next(changes).params["uri"] == "menu://today"
            client.call_tool("touch", {"uri": "menu://today"})
            assert next(changes).params["uri"] == "menu://today"


def test_a_connection_is_not_used_again_after_a_500(adapter):
    """uvicorn hangs up after an unhandled exception, without a word in the reply."""

    def fail_and_stop_reading(it):
        it.reply(500, b"Internal Server Error")
        it.close_connection = True
        it.rfile.read(1)

    limits = Limits(reuse_time=60)
    with Http({"fail": fail_and_stop_reading}) as server, adapter.connect(server.url, limits=limits) as client:
        with pytest.raises(HttpError, match="500"):
            client.request("fail")
        assert not client.call_tool("work").is_error
