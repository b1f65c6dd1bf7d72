"""Rules for clients that no other test checks."""

import json
import sys

import pytest

from sansio_mcp import App, ClientConnection, Context, Misuse, Response, RpcError, types
from sansio_mcp.auth import Headless, OAuthError
from sansio_mcp.client.tool_cache import ResultCache
from sansio_mcp.http.values import HttpRequest, HttpResponse
from sansio_mcp.testing import Pair
from sansio_mcp_adapters.threads import connect
from tests import raw
from tests.auth.world import ISSUER, ISSUER_METADATA, REDIRECT, RESOURCE_METADATA, SERVER, TOKEN, World, form, reply
from tests.client.mocks import OBJECT, Http, error, result, usual, working
from tests.schemas import NEWEST

PREFIX = "io.modelcontextprotocol/"
SAMPLE = {"messages": [], "maxTokens": 1}


def asking(pair, call, **members):
    return pair.client.receive_data(raw.line(id=call.id, result={"resultType": "input_required", **members}))[0]


def test_every_request_has_its_own_id_and_token_and_describes_its_client():
    pair = Pair(capabilities={"roots": {}})
    pair.call("a"), pair.request("tools/list"), pair.listen(toolsListChanged=True)
    sent = [json.loads(line) for _, sender, line in pair.messages if sender == "client"]
    metas = [it["params"]["_meta"] for it in sent]
    assert len({it["id"] for it in sent}) == len({it.get("progressToken") for it in metas}) == 4
    for meta in metas:
        described = [meta[PREFIX + key] for key in ("protocolVersion", "clientCapabilities", "clientInfo")]
        assert described == [NEWEST, {"roots": {}}, {"name": "client", "version": "1"}]
    for token in metas[1]["progressToken"], 1.5:
        with pytest.raises(Misuse, match="progress token"):
            pair.request("tools/list", {"_meta": {"progressToken": token}})


def test_a_result_with_no_type_is_complete():
    pair = Pair()
    call = pair.call("a").call
    [event] = pair.client.receive_data(raw.line(id=call.id, result={"content": []}))
    assert (type(event), event.kind) == (Response, "complete")


def test_a_2026_client_sends_no_response_and_cancels_only_what_is_open():
    pair = Pair()
    ended, waiting = pair.call("a").call, pair.call("b").call
    pair.client.receive_data(raw.line(id=ended.id, result={}) + raw.line(id="q", method="roots/list") + b"{\n")
    for call in ended, waiting, waiting:
        pair.client.cancel(call)
    assert raw.sent(pair.client) == [json.loads(raw.cancel(waiting.id))]


def test_a_servers_cancellation_ends_a_listen_and_nothing_else():
    pair = Pair()
    call, listen = pair.call("a").call, pair.listen(toolsListChanged=True).call
    events = pair.client.receive_data(raw.cancel(call.id) + raw.cancel(listen.id))
    assert [(type(it), it.call) for it in events] == [(Response, listen)]


def test_a_retry_has_a_new_id_and_only_its_own_rounds_state():
    pair = Pair()
    call, state = pair.call("a").call, ' é"\n{} '
    first = call.id
    event = asking(pair, call, inputRequests={"q": raw.CONFIRM}, requestState=state)
    assert raw.sent(pair.client) == []
    pair.client.provide_input(event, {"q": {"action": "accept"}})
    pair.client.request("tools/call", {"name": "a"})
    retry, other = raw.sent(pair.client)
    assert (retry["id"] != first, retry["params"]["requestState"]) == (True, state)
    assert retry["params"]["inputResponses"] == {"q": {"action": "accept"}}
    assert other["params"].keys() == {"name", "_meta"}
    pair.client.provide_input(asking(pair, call, inputRequests={"q": raw.CONFIRM}), {"q": {"action": "accept"}})
    assert "requestState" not in raw.sent(pair.client)[0]["params"]


@pytest.mark.parametrize("more", [{"tools": []}, {"toolChoice": {"mode": "none"}}])
def test_sampling_with_tools_is_an_error_unless_declared(more):
    pair = Pair(capabilities={"sampling": {}})
    question = {"method": "sampling/createMessage", "params": SAMPLE | more}
    assert "sampling.tools" in asking(pair, pair.call("a").call, inputRequests={"q": question}).error.message


def test_an_unsupported_version_leads_to_one_that_both_speak():
    client = ClientConnection(name="c", version="1")
    client.negotiate()
    client.data_to_send()
    refusal = {"code": -32022, "message": "No.", "data": {"supported": ["2099-01-01", "2025-06-18"]}}
    client.receive_data(raw.line(id=1, error=refusal))
    assert raw.sent(client)[0]["params"]["protocolVersion"] == "2025-06-18"


def test_callbacks_declare_their_capabilities_and_the_era_is_found_once():
    server = working()
    with Pair(server).connect(on_url=print, on_sample=print, on_roots=list) as client:
        client.request("one"), client.request("other")
    assert server.methods == ["server/discover", "one", "other"]
    declared = server.seen[-1]["params"]["_meta"][PREFIX + "clientCapabilities"]
    assert (declared.keys(), declared["elicitation"]) == ({"elicitation", "sampling", "roots"}, {"url": {}})


def test_both_codes_for_a_missing_resource_are_errors_of_the_call():
    server = working({"resources/read": lambda it: error(it, int(it["params"]["uri"]))})
    with Pair(server).connect() as client:
        for code in -32002, -32602:
            with pytest.raises(RpcError) as raised:
                client.read_resource(str(code))
            assert raised.value.code == code


@pytest.mark.parametrize("roots", [["/srv"], [types.Root("https://a.example")], {"roots": [{"uri": "/srv"}]}])
def test_a_root_that_is_no_file_uri_is_not_sent(roots):
    app = App("a")

    @app.tool
    def where(ctx: Context) -> str:
        return ctx.roots()[0].uri

    with connect(app, on_roots=lambda: roots) as client, pytest.raises(Misuse, match="file://"):
        client.call_tool("where")


@pytest.mark.parametrize(
    ("returned", "text"),
    [({"action": "accept"}, "accept"), ({"action": "cancel"}, "cancel"), (types.ElicitResult("cancel"), "unanswered")],
)
def test_a_field_called_action_is_not_taken_for_the_users_action(returned, text):
    app = App("a")

    @app.tool
    def invite(ctx: Context) -> str:
        fields = {"type": "object", "properties": {"action": {"type": "string"}}, "required": ["action"]}
        answer = ctx.elicit("What about the invitation?", fields)
        return answer["action"] if answer else "unanswered"

    with connect(app, on_elicit=lambda _: returned) as client:
        assert client.call_tool("invite").content[0].text == text


def test_a_url_is_handed_over_and_never_fetched():
    app, seen = App("a"), []

    @app.tool
    def pay(ctx: Context) -> bool:
        return ctx.elicit("Pay", url=elsewhere.url)

    with Http() as elsewhere, connect(app, on_url=lambda it: seen.append(it.url) or True) as client:
        assert client.call_tool("pay").structured_content is True
    assert (seen, elsewhere.connections) == ([elsewhere.url], 0)


# Caching


@pytest.mark.parametrize(("hint", "fresh"), [({"ttlMs": 2000}, 2), ({"ttlMs": 0}, 0), ({"ttlMs": -1}, 0), ({}, 0)])
def test_a_result_is_fresh_for_its_time_to_live(hint, fresh):
    cache, call = ResultCache(1000), Pair().request("tools/list").call
    cache.put("key", Response(call, raw.line(id=1, result=hint)), 10, cache.epoch)
    assert [cache.get("key", now) is not None for now in (10, 11.999, 12)] == [True] * fresh + [False] * (3 - fresh)


def test_the_cache_tells_parameters_apart_and_keeps_nothing_that_followed_a_question():
    def read(it):
        uri = it["params"]["uri"]
        if uri == "x://asks" and "inputResponses" not in it["params"]:
            return result(it, resultType="input_required", inputRequests={"q": raw.CONFIRM})
        return result(it, contents=[{"uri": uri, "text": str(it["id"])}], ttlMs=60_000)

    with Pair(working({"resources/read": read})).connect(on_elicit=lambda _: True) as client:
        texts = [client.read_resource(f"x://{name}").contents[0].text for name in ("a", "b", "a", "asks", "asks")]
    assert texts[0] == texts[2] and len(set(texts)) == 4


def test_a_stale_page_is_fetched_by_its_cursor_and_a_refused_cursor_drops_the_rest():
    def page(it):
        if "cursor" not in it["params"]:
            return result(it, tools=[], nextCursor="next", ttlMs=60_000)
        return error(it, -32602) if len(server.seen) in (4, 7, 9) else usual(it)

    server = working({"tools/list": page})
    with Pair(server).connect() as client:
        client.list_tools()
        assert client.list_tools()
        with pytest.raises(RpcError):
            client.list_tools()
    cursors = [it["params"].get("cursor") for it in server.seen[1:]]
    assert cursors == [None, "next", *["next", None, "next"] * 2]


@pytest.mark.parametrize("header", ["authorization", "Authorization"])
def test_a_new_token_is_served_nothing_that_the_old_one_cached(header):
    class Changing:
        token = "ada"

        def authorize(self, request):
            yield from ()
            return {header: self.token}

    def read(it):
        it.reply(200, result(it.message, contents=[{"uri": "x://a", "text": it.headers["authorization"]}], ttlMs=9e4))

    with Http({"resources/read": read}) as server, connect(server.url, auth=(auth := Changing())) as client:
        assert client.request("resources/read", {"uri": "x://a"})["contents"][0]["text"] == "ada"
        auth.token = "bo"
        client.ping()
        assert client.request("resources/read", {"uri": "x://a"})["contents"][0]["text"] == "bo"


# Transports


def test_closing_gives_a_child_eof_and_time_to_exit(tmp_path):
    script = f"""import sansio_mcp, sansio_mcp_adapters, time
sansio_mcp_adapters.run(sansio_mcp.App("a"))
time.sleep(0.1)
open({str(tmp_path / "done")!r}, "w")"""
    connect([sys.executable, "-c", script]).open().close()
    assert (tmp_path / "done").exists()


def test_each_message_is_a_post_with_the_standard_headers_and_the_token():
    streamed = {"prompts/get": lambda it: it.stream(": a comment", result(it.message, n=1))}
    capable = {"supportedVersions": [NEWEST], "capabilities": {"prompts": {}, "resources": {}}}
    scripts = {"server/discover": lambda it: it.reply(200, result(it.message, **capable)), **streamed}
    with Http(scripts) as server, connect(server.url, auth="secret") as client:
        assert client.request("prompts/get", {"name": "é"}) == {"n": 1}
        client.request("resources/read", {"uri": "x://a"})
    assert [headers.get("mcp-name") for _, _, headers in server.seen] == [None, "=?base64?w6k=?=", "x://a"]
    for method, path, headers in server.seen:
        assert (path, headers["mcp-method"], headers["mcp-protocol-version"]) == ("/mcp", method, NEWEST)
        assert (headers["accept"], headers["authorization"]) == ("application/json, text/event-stream", "Bearer secret")


def test_absent_and_null_arguments_have_no_header_and_a_bad_tool_is_named(caplog):
    fields = {name: {"type": "integer", "x-mcp-header": name} for name in "abc"}
    tools = [
        {"name": "work", "inputSchema": {**OBJECT, "properties": fields}},
        {"name": "bad", "inputSchema": {**OBJECT, "x-mcp-header": "A"}},
    ]
    with Http({"tools/list": lambda it: it.reply(200, result(it.message, tools=tools))}) as server:
        with connect(server.url) as client:
            assert [it.name for it in client.list_tools()] == ["work"]
            client.call_tool("work", {"a": 0, "b": None})
            client.request("tools/call", {"name": "work", "arguments": {"a": 0, "b": None}})
        sent = server.headers_of("tools/call")
    assert [{name: it for name, it in each.items() if "param" in name} for each in sent] == [{"mcp-param-a": "0"}] * 2
    assert "'bad' is left out: x-mcp-header" in caplog.text


# Authorization


def test_a_sign_in_names_the_resource_and_uses_pkce_and_a_registered_redirect():
    world = World()
    auth = world.client()
    world.call(auth)
    world.now += 100
    world.call(auth)
    [visit], registered = world.visits, json.loads(world.to(f"{ISSUER}/register")[0].body)
    assert [visit["resource"], *(form(it)["resource"] for it in world.to(TOKEN))] == [SERVER] * 3
    assert (visit["code_challenge_method"], [visit["redirect_uri"]]) == ("S256", registered["redirect_uris"])
    assert "refresh_token" in registered["grant_types"]


def test_a_redirect_is_https_or_else_on_loopback_and_native():
    world = World()
    world.call(world.client(Headless("http://127.0.0.1:1/back", world.visit)))
    assert json.loads(world.to(f"{ISSUER}/register")[0].body)["application_type"] == "native"
    with pytest.raises(OAuthError, match="https"):
        Headless("http://app.example/back", world.visit)


def test_a_configured_client_comes_before_a_metadata_document_and_registration():
    world = World()
    world.metadata["client_id_metadata_document_supported"] = True
    options = {"client_id": "app", "client_secret": world.clients["app"], "client_metadata_url": "https://a.example/c"}
    world.call(world.client(issuer=ISSUER, **options))
    assert (world.visits[0]["client_id"], world.to(f"{ISSUER}/register")) == ("app", [])


@pytest.mark.parametrize(
    ("refusal", "cause"), [(None, "set client_id"), (reply({"error": "invalid_redirect_uri"}, 400), "redirect_uri")]
)
def test_a_registration_that_cannot_be_had_says_why(refusal, cause):
    world = World()
    world.routes[f"{ISSUER}/register"] = refusal
    if refusal is None:
        del world.metadata["registration_endpoint"]
    with pytest.raises(OAuthError, match=cause):
        world.call(world.client())


def test_another_issuer_is_sent_nothing_that_the_first_one_gave():
    world, other = World(), "https://other.example"
    auth = world.client(Headless(REDIRECT, lambda url: world.visit(url).partition("&iss")[0]))
    world.metadata["authorization_response_iss_parameter_supported"] = False
    world.call(auth)
    world.routes[RESOURCE_METADATA] = reply({"resource": SERVER, "authorization_servers": [other]})
    for url in ISSUER_METADATA, TOKEN, f"{ISSUER}/register":
        world.routes[url.replace(ISSUER, other)] = world.routes[url]
    world.metadata = json.loads(json.dumps(world.metadata).replace(ISSUER, other))
    refused = HttpRequest("POST", SERVER, world.run(auth.authorize(HttpRequest("POST", SERVER))))
    assert world.run(auth.recover(refused, HttpResponse(401), 0))
    [redeemed] = map(form, world.to(f"{other}/token"))
    assert redeemed["grant_type"] == "authorization_code"
    assert redeemed["client_id"] == world.visits[1]["client_id"] != world.visits[0]["client_id"]


def test_metadata_is_looked_for_in_the_specified_order():
    world, root = World(), RESOURCE_METADATA.removesuffix("/mcp")
    openid = f"{ISSUER}/.well-known/openid-configuration"
    world.routes[root], world.routes[openid] = world.routes.pop(RESOURCE_METADATA), world.routes.pop(ISSUER_METADATA)
    assert world.refuse(world.client())
    assert [it.url for it in world.sent[:4]] == [RESOURCE_METADATA, root, ISSUER_METADATA, openid]


@pytest.mark.parametrize(
    ("challenge", "supported", "asked"),
    [('Bearer scope="x"', "a b", "x"), ("Bearer", "a b", "a b"), ("Bearer", "", None)],
)
def test_scopes_come_from_the_challenge_or_else_the_metadata(challenge, supported, asked):
    world = World()
    world.server = world.guard(scopes=supported)
    world.refuse(world.client(), challenge)
    assert world.visits[0].get("scope") == asked


def test_an_iss_that_was_not_promised_is_compared_all_the_same():
    world = World()
    world.metadata["authorization_response_iss_parameter_supported"] = False
    with pytest.raises(OAuthError, match="as its issuer"):
        world.call(world.client(Headless(REDIRECT, lambda url: world.visit(url) + "%3A443")))


def test_with_no_refresh_token_the_user_signs_in_again():
    world = World()
    world.routes[TOKEN] = lambda _: reply({"access_token": world.mint(), "expires_in": 100})
    auth = world.client()
    world.call(auth)
    world.now += 100
    assert world.call(auth).principal == "ada"
    assert world.grants() == ["authorization_code"] * 2
