import json
import pickle
import subprocess
import sys

import pytest
from joserfc import jwk, jws, jwt

from sansio_mcp.auth import ClientCredentials, Headless, OAuthError, SignInRequired, WebRedirect, WorkloadIdentity
from sansio_mcp.engine.limits import Limits
from sansio_mcp.http.values import HttpRequest, HttpResponse
from sansio_mcp.wire.errors import Misuse
from sansio_mcp_adapters.oauth import CredentialsFile, Memory
from tests.auth.world import ISSUER, REDIRECT, RESOURCE_METADATA, SERVER, TOKEN, form, new_key, query, reply

REGISTER = f"{ISSUER}/register"


def failure(action, *args):
    with pytest.raises(OAuthError) as caught:
        action(*args)
    return caught.value


def machine(world, **options):
    secret = world.clients["app"]
    return world.client(ClientCredentials(), issuer=ISSUER, client_id="app", client_secret=secret, **options)


@pytest.fixture
def auth(world):
    auth = world.client()
    assert world.call(auth).principal == "ada"
    return auth


def test_a_valid_token_costs_no_further_request(world, auth):
    world.sent.clear()
    world.call(auth)
    assert world.sent == []


def test_a_token_goes_to_no_other_server(world, auth):
    for url in ("https://other.example/mcp", "https://mcp.example/other", "http://mcp.example/mcp"):
        assert world.run(auth.authorize(HttpRequest("POST", url))) == {}


def test_five_calls_as_a_rotating_token_expires_share_one_refresh(world, auth):
    world.now += 100
    identities = world.together(*(world.calling(auth) for _ in range(5)))
    assert len({identity.claims["jti"] for identity in identities}) == 1
    assert world.grants() == ["authorization_code", "refresh_token"]


def test_five_calls_refused_together_share_one_refresh(world, auth):
    world.keys = [new_key("two")]
    world.server = world.guard(scopes=["read"])
    assert all(identity.principal for identity in world.together(*(world.calling(auth) for _ in range(5))))
    assert world.grants() == ["authorization_code", "refresh_token"]


def test_programs_that_share_a_file_share_the_sign_in_and_each_refresh(world, tmp_path):
    programs = [world.client(storage=CredentialsFile(tmp_path / "credentials.json")) for _ in range(3)]
    for program in programs:
        world.call(program)
    for _ in range(2):
        world.now += 100
        world.together(*map(world.calling, programs))
    assert world.grants() == ["authorization_code", "refresh_token", "refresh_token"]


def test_an_abandoned_refresh_releases_the_lock(world, auth):
    world.now += 100
    flow = auth.authorize(HttpRequest("POST", SERVER))
    next(step for step in world.steps(flow) if isinstance(step, HttpRequest))
    assert auth.storage.try_lock() is None
    flow.close()
    assert world.call(auth).principal == "ada"


def test_a_lock_that_is_never_released_names_the_limit(world, auth):
    world.now += 100
    held = auth.storage.try_lock()
    assert "Limits.auth_wait_time" in str(failure(world.call, auth))
    held.close()


def test_a_refresh_token_that_is_not_rotated_is_kept(world, auth):
    world.routes[TOKEN] = lambda _: reply({"access_token": world.mint(), "expires_in": "100", "scope": None})
    for _ in range(2):
        world.now += 100
        world.call(auth)
    first, second = (form(request)["refresh_token"] for request in world.to(TOKEN)[1:])
    assert first == second


def test_an_outage_of_the_issuer_loses_nothing(world, auth):
    world.routes[TOKEN] = HttpResponse(503)
    world.now += 95
    assert world.call(auth).principal == "ada"
    world.now += 5
    assert failure(world.call, auth).code == "temporarily_unavailable"
    world.routes[TOKEN] = world.token
    world.call(auth)
    assert len(world.visits) == 1


def test_a_revoked_grant_leads_to_one_sign_in_with_the_same_scopes(world, auth):
    world.call(auth, "write")
    world.refresh_tokens.clear()
    world.now += 100
    assert world.call(auth).scopes == {"read", "write"}
    assert world.grants()[2:] == ["refresh_token", "authorization_code"]


@pytest.mark.parametrize(
    "refusal", [reply({"error": "bad_refresh_token"}), reply({"error": {"code": 1}}, 400), HttpResponse(401)]
)
def test_a_refresh_refused_in_any_words_leads_to_a_sign_in(world, auth, refusal):
    world.routes[TOKEN] = lambda request: refusal if "refresh_token" in form(request) else world.token(request)
    world.now += 100
    assert world.call(auth).principal == "ada"


def test_a_forgotten_registration_is_replaced(world, auth):
    world.clients.clear()
    world.now += 100
    world.call(auth)
    assert len(world.to(REGISTER)) == 2


def test_a_registration_whose_sign_ins_never_finish_is_replaced(world):
    auth = world.client(WebRedirect(REDIRECT))
    counts = []
    for _ in range(3):
        failure(world.call, auth)
        counts.append(len(world.to(REGISTER)))
        world.now += 40
    assert counts == [1, 1, 2]


def test_a_step_up_adds_to_the_scopes_already_asked_for(world, auth):
    world.call(auth, "write")
    assert world.call(auth, "admin").scopes == {"read", "write", "admin"}
    assert [visit["scope"] for visit in world.visits] == ["read", "read write", "read write admin"]


def test_a_withheld_scope_is_asked_for_once_and_other_calls_go_on(world, auth):
    world.withheld = {"admin"}
    assert failure(world.call, auth, "admin").code == "insufficient_scope"
    assert world.call(auth).principal == "ada"
    assert len(world.visits) == 2


def test_a_server_that_always_wants_another_scope_meets_the_limit(world):
    auth = world.client(limits=Limits(auth_attempts=3))
    world.server = world.guard()
    world.routes[RESOURCE_METADATA] = world.server.metadata(HttpRequest("GET", RESOURCE_METADATA))

    def insatiable():
        for attempt in range(10):
            request = HttpRequest("POST", SERVER, (yield from auth.authorize(HttpRequest("POST", SERVER))))
            challenge = {"www-authenticate": f'Bearer error="insufficient_scope", scope="s{attempt}"'}
            yield from auth.recover(request, HttpResponse(403, challenge), attempt)

    assert "Limits.auth_attempts" in str(failure(world.run, insatiable()))
    assert len(world.visits) == 3


def test_a_new_token_that_is_refused_does_not_reopen_the_browser(world):
    world.server = world.guard(audience="https://other.example")
    error = failure(world.call, world.client())
    assert error.code == "invalid_token" and "another audience" in str(error)
    assert len(world.visits) == 1


def test_a_403_that_is_not_about_scopes_is_left_alone(world, auth):
    assert world.run(auth.recover(HttpRequest("POST", SERVER), HttpResponse(403), 0)) is False


def test_newly_configured_scopes_are_not_served_by_a_stored_token(world, auth):
    assert world.call(world.client(storage=auth.storage, scopes="write")).scopes == {"read", "write"}


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda url: url.replace("state=", "state=x"), "state_mismatch"),
        (lambda url: url + "&iss=https://other.example", "state_mismatch"),
        (lambda url: url + "%2F", "issuer_mismatch"),
        (lambda url: url.partition("&iss")[0], "issuer_mismatch"),
        (lambda url: url + "x&error=access_denied&error_description=forged", "issuer_mismatch"),
        (lambda url: url + "&error=access_denied&error_description=%1B[2J", "access_denied"),
    ],
)
def test_a_code_from_a_wrong_redirect_is_never_redeemed(world, change, code):
    error = failure(world.call, world.client(Headless(REDIRECT, lambda url: change(world.visit(url)))))
    assert error.code == code and "forged" not in str(error) and str(error).isprintable()
    assert world.to(TOKEN) == []


def test_a_web_sign_in_is_finished_once_by_another_process_of_the_same_user(world, tmp_path):
    def process(user="ada"):
        return world.client(WebRedirect(REDIRECT), storage=CredentialsFile(tmp_path / user))

    first = process()
    required = failure(world.call, first)
    failure(world.call, first)
    assert isinstance(required, SignInRequired) and pickle.loads(pickle.dumps(required)).url == required.url
    redirect = world.visit(required.url)
    assert failure(world.run, process("grace").finishing(redirect)).code == "state_mismatch"
    world.run(process().finishing(redirect))
    assert failure(world.run, process().finishing(redirect)).code == "state_mismatch"
    assert world.call(first).principal == "ada"

    world.run(process().finishing(world.visit(failure(world.call, first, "write").url)))
    assert world.call(first, "write").scopes == {"read", "write"}
    assert json.loads(world.to(REGISTER)[0].body)["application_type"] == "web"


def test_a_web_sign_in_expires(world):
    auth = world.client(WebRedirect(REDIRECT))
    redirect = world.visit(failure(world.call, auth).url)
    world.now += 601
    assert failure(world.run, auth.finishing(redirect)).code == "state_mismatch"


@pytest.mark.parametrize("supported", [True, False])
def test_a_metadata_document_is_preferred_to_registration(world, supported):
    document = "https://app.example/client.json"
    world.clients[document] = None
    world.metadata["client_id_metadata_document_supported"] = supported
    world.call(world.client(client_metadata_url=document))
    assert (world.visits[0]["client_id"] == document) is supported
    assert bool(world.to(REGISTER)) is not supported


def test_parameters_of_the_authorization_endpoint_are_kept_but_cannot_replace_ours(world):
    world.metadata["authorization_endpoint"] += "?tenant=7&redirect_uri=https://other.example"
    url = failure(world.call, world.client(WebRedirect(REDIRECT))).url
    assert query(url)["tenant"] == "7" and "other.example" not in url


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_client_credentials_renew_themselves_and_are_never_stored(world, tmp_path, method):
    world.metadata["token_endpoint_auth_methods_supported"] = [method]
    auth = machine(world, storage=CredentialsFile(tmp_path / "file"))
    world.call(auth)
    world.now += 100
    assert world.call(auth).scopes == {"read"}
    assert world.grants() == ["client_credentials"] * 2
    assert ("client_secret" in form(world.to(TOKEN)[0])) is (method == "client_secret_post")
    assert "s3cr" not in (tmp_path / "file").read_text()


def test_a_program_and_a_user_in_one_storage_do_not_swap_tokens(world, auth):
    world.call(machine(world, storage=auth.storage))
    assert world.grants() == ["authorization_code", "client_credentials"]


def test_a_configured_secret_goes_only_to_its_issuer(world):
    world.routes[RESOURCE_METADATA] = reply({"resource": SERVER, "authorization_servers": ["https://other.example"]})
    assert failure(world.call, machine(world)).code == "issuer_mismatch"
    assert [request.url for request in world.sent] == [RESOURCE_METADATA]


@pytest.mark.parametrize(
    ("grant", "options", "named"),
    [
        (None, {"client_id": "app", "client_secret": "s"}, "issuer"),
        (WorkloadIdentity("jwt"), {}, "issuer"),
        (None, {"client_secret": "s"}, "client_id"),
        (ClientCredentials(), {"issuer": ISSUER, "client_id": "app"}, "client_secret"),
        (None, {"client_metadata_url": "https://app.example"}, "path"),
        (None, {"issuer": ISSUER, "client_id": "app", "private_key": "not a key"}, "PEM"),
        (SERVER, {}, "Browser"),
    ],
)
def test_a_wrong_configuration_is_refused_at_once(world, grant, options, named):
    with pytest.raises(Misuse, match=named):
        world.client(grant, **options)


@pytest.mark.parametrize(
    ("kind", "size", "algorithm"), [("RSA", 2048, "RS256"), ("EC", "P-384", "ES384"), ("OKP", "Ed25519", "Ed25519")]
)
def test_a_private_key_signs_an_assertion_for_the_issuer(world, kind, size, algorithm):
    key = jwk.generate_key(kind, size)
    world.clients["app"] = None
    for spelling in (key.as_pem(private=True).decode(), key.as_dict(private=True)):
        world.call(world.client(ClientCredentials(), issuer=ISSUER, client_id="app", private_key=spelling, key_id="k"))
        assertion = jwt.decode(form(world.to(TOKEN)[-1])["client_assertion"], key, [algorithm])
        assert (assertion.header["kid"], assertion.claims["sub"], assertion.claims["aud"]) == ("k", "app", ISSUER)


def test_a_workload_token_is_read_afresh_for_each_grant(world):
    world.clients[None] = None
    auth = world.client(WorkloadIdentity(iter(["first\n", "second\n"]).__next__), issuer=ISSUER)
    for _ in range(2):
        world.call(auth)
        world.now += 100
    assert [form(request)["assertion"] for request in world.to(TOKEN)] == ["first", "second"]


def test_a_dpop_key_outlives_the_program_with_its_refresh_token(world):
    storage = Memory()
    for _ in range(2):
        world.call(world.client(storage=storage, dpop=True))
        world.now += 100
    first, second = (jws.extract_compact(r.headers["dpop"].encode()).headers()["jwk"] for r in world.to(TOKEN))
    assert first == second and "d" not in first
    assert world.grants()[-1] == "refresh_token"


@pytest.mark.parametrize(
    "response",
    [
        HttpResponse(200, body=b"<html>"),
        HttpResponse(302, {"location": "https://other.example"}),
        reply({"access_token": "a\r\nx-injected: 1"}),
        reply({"access_token": 5}),
    ],
)
def test_a_malformed_token_reply_is_an_oauth_error(world, response):
    world.routes[TOKEN] = response
    assert failure(world.call, machine(world)).code == "invalid_response"


def test_no_secret_appears_in_an_error_or_a_repr(world):
    auth = world.client(issuer=ISSUER, client_id="app", client_secret=world.clients["app"])
    identity = world.call(auth)
    world.now += 100
    world.routes[TOKEN] = lambda request: reply(
        {"error": "server_error", "error_description": f"{form(request)} {request.headers} {world.clients}"}, 400
    )
    error = failure(world.call, auth)
    assert pickle.loads(pickle.dumps(error)).code == "server_error"
    shown = repr([auth, auth.storage, identity, error, world.sent, WorkloadIdentity("secret-jwt")])
    basic = world.to(TOKEN)[0].headers["authorization"].split()[1]
    assert not any(secret in shown for secret in ("secret-", "s3cr", basic, *world.minted))


def test_only_signing_and_verifying_need_the_extra():
    program = """
import sys
sys.modules["joserfc"] = None
from sansio_mcp_adapters.oauth import OAuth, ResourceServer
OAuth()
ResourceServer("https://mcp.example", issuer="https://auth.example", verify=print)
print("fine")
ResourceServer("https://mcp.example", issuer="https://auth.example")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "fine\n" and "install sansio-mcp with [auth]" in done.stderr
