import base64
import json

import pytest
from joserfc import jwk

from sansio_mcp import App
from sansio_mcp.auth import Identity, Introspection
from sansio_mcp.auth.discovery import read_challenge
from sansio_mcp.engine.limits import Limits
from sansio_mcp.http.server import Endpoint
from sansio_mcp.http.values import HttpRequest, HttpResponse
from sansio_mcp.wire.errors import ConnectionClosed, Misuse
from tests.auth.world import ISSUER, KEYS, RESOURCE_METADATA, SERVER, form, new_key, reply

INTROSPECT = f"{ISSUER}/introspect"


def challenge(response):
    return read_challenge(response.headers["www-authenticate"], "Bearer")


def segment(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


def unreachable(request):
    raise ConnectionClosed("The connection was refused.")


@pytest.mark.parametrize("headers", [{}, {"authorization": "Basic YTpi"}])
def test_a_request_with_no_token_is_told_where_to_get_one(world, headers):
    response = world.run(world.server.identify(HttpRequest("POST", f"{SERVER}?access_token={world.mint()}", headers)))
    assert (response.status, challenge(response)) == (401, {"scope": "read", "resource_metadata": RESOURCE_METADATA})


@pytest.mark.parametrize("chosen", ["", "https://mcp.example/meta.json"])
def test_under_a_prefix_the_advertised_metadata_is_below_the_resource_unless_chosen(world, chosen):
    guard, headers = world.guard(scopes="write", metadata_url=chosen), {"x-forwarded-prefix": "/anything"}
    for token in ({}, {"authorization": f"Bearer {world.mint()}"}):
        url = challenge(world.run(guard.identify(HttpRequest("POST", SERVER, headers | token))))["resource_metadata"]
        assert url == (chosen or f"{SERVER}/.well-known/oauth-protected-resource")
        assert guard.metadata(HttpRequest("GET", url)).status == 200


def test_metadata_names_the_configured_resource_whatever_the_host(world):
    response = world.server.metadata(
        HttpRequest("GET", "http://other.example/.well-known/oauth-protected-resource/mcp")
    )
    assert json.loads(response.body) == {
        "resource": SERVER,
        "authorization_servers": [ISSUER],
        "bearer_methods_supported": ["header"],
        "scopes_supported": ["read"],
    }
    assert world.server.metadata(HttpRequest("POST", RESOURCE_METADATA)).status == 405
    assert world.server.metadata(HttpRequest("GET", f"{SERVER}?/.well-known/oauth-protected-resource")) is None


@pytest.mark.parametrize(
    "claims",
    [
        {"aud": "https://other.example/mcp"},
        {"aud": f"{SERVER}2"},
        {"aud": "https://mcp.example"},
        {"aud": []},
        {"aud": {SERVER: 1}},
        {"aud": None},
        {"iss": "https://other.example"},
        {"iss": None},
        {"exp": 1_000_000},
        {"exp": "2000000"},
        {"exp": float("nan")},
        {"exp": None},
        {"nbf": 1_000_100},
        {"sub": None, "client_id": "app"},
        {"sub": ""},
        {"sub": ["ada"]},
        {"scope": 5},
        {"cnf": {"jkt": "x"}},
        {"header": {"typ": "oauth-id-jag+jwt"}},
        {"key": new_key("one")},
        {"key": jwk.OctKey.generate_key(256, {"kid": "one"}), "header": {"alg": "HS256"}},
    ],
    ids=lambda claims: str(next(iter(claims))),
)
def test_a_token_that_breaks_any_rule_gets_401(world, claims):
    response = world.present(world.mint(**claims))
    assert (response.status, challenge(response)["error"]) == (401, "invalid_token")


@pytest.mark.parametrize(
    "header",
    [
        {"alg": "none"},
        {"alg": ["ES256"]},
        ["alg"],
        "alg",
        5,
        {"alg": "ES256", "kid": {}},
        {"alg": "ES256", "typ": None},
    ],
)
def test_a_malformed_token_gets_401_and_fetches_nothing(world, header):
    payload = world.mint().split(".")[1]
    for token in (f"{segment(header)}.{payload}.", "", "a.b", "a b", "\u00e9\udc80", "a" * 200_000):
        assert world.present(token).status == 401
    assert world.sent == []


@pytest.mark.parametrize(
    "claims",
    [
        {"aud": ["https://other.example", SERVER]},
        {"scope": None, "scp": ["read"]},
        {"nbf": 1_000_030},
        {"header": {"typ": "application/at+JWT"}},
        {"header": {"kid": None}},
        {"header": {"x5c": ["A" * 2000]}},
    ],
)
def test_the_forms_that_issuers_use_are_accepted(world, claims):
    identity = world.present(world.mint(**claims))
    assert (identity.principal, identity.scopes) == ("ada", {"read"})


def test_only_listed_algorithms_are_accepted(world):
    assert world.present(world.mint(), world.guard(algorithms=["RS256"])).status == 401
    with pytest.raises(Misuse, match="algorithms"):
        world.guard(algorithms=["HS256"])


def test_a_remembered_token_still_expires(world):
    token = world.mint()
    assert world.present(token) is world.present(token)
    world.now += 100
    assert world.present(token).status == 401


def test_remembered_tokens_are_bounded(world):
    guard = world.guard(limits=Limits(verified_tokens=2))
    first, *others = (world.mint() for _ in range(3))
    identity = world.present(first, guard)
    assert all(world.present(token, guard).principal for token in others)
    assert world.present(first, guard) is not identity


def test_a_missing_scope_gets_403_naming_all_that_is_needed(world):
    assert world.present(world.mint(scope="other")).status == 403
    response = world.server.permit(world.present(world.mint()), frozenset({"write", "admin"}))
    assert response.status == 403
    assert challenge(response).items() >= {"error": "insufficient_scope", "scope": "read admin write"}.items()


def test_a_broader_scope_implies_narrower_ones(world):
    guard = world.guard(scopes="read", implies={"admin": ["write"], "write": ["read", "admin"]})
    assert world.present(world.mint(scope="admin"), guard).scopes == {"admin", "write", "read"}


def test_the_principal_can_come_from_another_claim(world):
    guard = world.guard(principal=lambda claims: claims["oid"])
    assert world.present(world.mint(oid="7"), guard).principal == "7"
    assert world.present(world.mint(), guard).status == 401


def test_the_first_requests_share_one_fetch_of_the_keys(world):
    identities = world.together(*(world.presenting(world.mint()) for _ in range(20)))
    assert {identity.principal for identity in identities} == {"ada"}
    assert len(world.to(KEYS)) == 1


def test_a_new_key_is_picked_up_and_a_withdrawn_one_stops_working(world):
    old = world.mint()
    world.present(old)
    world.keys = [new_key("two")]
    assert all(identity.principal for identity in world.together(*(world.presenting(world.mint()) for _ in range(5))))
    assert world.present(old).status == 401


def test_unknown_keys_cause_fetches_at_a_limited_rate(world):
    world.present(world.mint())
    for index in range(100):
        world.now += 0.1
        assert world.present(world.mint(new_key(str(index)))).status == 401
    assert len(world.to(KEYS)) == 3


def test_a_slow_fetch_does_not_stall_tokens_with_a_known_key(world):
    world.present(world.mint())
    world.now += 601
    slow = world.presenting(world.mint())
    assert isinstance(next(slow), HttpRequest)
    assert list(world.presenting(world.mint())) == []
    assert world.present(world.mint()).principal == "ada"
    assert world.present(world.mint(new_key("two"))).status == 503


def test_an_abandoned_fetch_is_taken_over_by_a_request_that_waits(world):
    first, second = world.presenting(world.mint()), world.steps(world.presenting(world.mint()))
    next(first), next(second)
    first.close()
    with pytest.raises(StopIteration) as finished:
        while True:
            next(second)
    assert finished.value.value.principal == "ada"


@pytest.mark.parametrize("broken", [unreachable, HttpResponse(500), HttpResponse(404), reply({"keys": 5})])
def test_unreachable_keys_give_503_until_they_are_back(world, broken):
    working, world.routes[KEYS] = world.routes[KEYS], broken
    for _ in range(3):
        response = world.present(world.mint())
        assert (response.status, response.headers["retry-after"]) == (503, "5")
    assert len(world.to(KEYS)) == 1
    world.routes[KEYS] = working
    world.now += 5
    assert world.present(world.mint()).principal == "ada"


def test_known_keys_outlast_an_outage_but_not_for_ever(world):
    world.present(world.mint())
    world.routes[KEYS] = unreachable
    world.now += 3600
    assert world.present(world.mint()).principal == "ada"
    world.now += 21_600
    assert world.present(world.mint()).status == 503


def test_an_unsupported_key_gives_401_and_spares_the_others(world):
    odd = [{"kty": "AKP", "kid": "odd"}, {"kty": "EC", "crv": "P-1", "x": "A", "y": "A"}, {"kty": "RSA", "n": 1}, 5]
    world.routes[KEYS] = reply({"keys": [*odd, world.keys[0].as_dict(private=False)]})
    assert world.present(world.mint(new_key("odd"))).status == 401
    assert world.present(world.mint()).principal == "ada"


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (reply({"active": False}), 401),
        (reply({"active": "false", "sub": "ada", "aud": SERVER}), 401),
        (reply({"active": True, "sub": "ada"}), 401),
        (reply({"active": True, "aud": SERVER}), 401),
        (reply({"active": True, "sub": "ada", "aud": SERVER, "iss": "https://other.example"}), 401),
        (reply({"active": True, "sub": "ada", "aud": SERVER, "token_type": "refresh_token"}), 401),
        (reply({"error": "invalid_client"}, 401), 503),
        (unreachable, 503),
    ],
)
def test_introspection_fails_closed(world, answer, status):
    world.routes[INTROSPECT] = answer
    assert world.present("opaque", world.guard(verify=Introspection("app", "secret"))).status == status


@pytest.mark.parametrize(("cache_time", "questions"), [(0, 3), (15, 2)])
def test_an_introspected_token_is_remembered_only_if_asked(world, cache_time, questions):
    world.routes[INTROSPECT] = reply({"active": True, "sub": "ada", "aud": SERVER})
    guard = world.guard(verify=Introspection("app", "secret", cache_time=cache_time))
    for _ in range(3):
        assert world.present("opaque", guard).principal == "ada"
        world.now += 10
    assert [form(request)["token"] for request in world.to(INTROSPECT)] == ["opaque"] * questions


def test_a_verifier_of_the_users_own_fails_closed_and_logs_no_token(world, caplog):
    known = {"good": Identity("ada", frozenset({"read"})), "weak": Identity("ada"), "nobody": Identity("")}
    guard = world.guard(scopes="read", verify={**known, "unknown": None, "truthy": True}.__getitem__)
    assert world.present("good", guard).principal == "ada"
    tokens = ("weak", "nobody", "unknown", "truthy", "secret-token")
    assert [world.present(token, guard).status for token in tokens] == [403, 401, 401, 401, 503]
    assert "KeyError" in caplog.text and "secret-token" not in caplog.text


def test_a_request_that_cannot_wait_for_anothers_fetch_of_the_keys_makes_its_own(world):
    def fetch(request):
        if request.url == KEYS and not overtaking:
            overtaking.append("another thread's request comes now")
            statuses.append(status_of_a_request())
        return world.perform(request)

    def status_of_a_request():
        headers = {"host": "mcp.example", "authorization": f"Bearer {world.mint()}", "content-type": "application/json"}
        exchange = endpoint.open("POST", "https", "/mcp", b"", headers)
        exchange.receive(b'{"jsonrpc":"2.0","method":"notifications/initialized"}', 0)
        return exchange.status

    overtaking, statuses = [], []
    endpoint = Endpoint(App("a").settings, allowed_hosts=["mcp.example"], auth=world.server, fetch=fetch)
    statuses.append(status_of_a_request())
    assert (statuses, len(world.to(KEYS))) == ([202, 202], 2)
