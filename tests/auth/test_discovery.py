from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sansio_mcp.auth import OAuthError, issuer_of
from sansio_mcp.auth.discovery import read_challenge
from sansio_mcp.auth.urls import parse
from sansio_mcp.http.values import HttpResponse
from tests.auth.world import ISSUER, ISSUER_METADATA, RESOURCE_METADATA, SERVER, TOKEN, reply


def hosts(scheme, names):
    return [f"{scheme}://{name}/x" for name in names.split()]


UNSAFE = [
    "http://other.example/x",
    "http://localhost.example/x",
    "http://127.0.0.1.example/x",
    "http://notlocalhost/x",
    "javascript:alert(1)",
    "file:///etc/passwd",
    "//other.example/x",
    "https://other.example\\@127.0.0.1/",
    "https://other.example/a\\b",
    "https://other.example/a b",
    " https://other.example/",
    "https://other.example/\n",
    "https://oth\ter.example/",
    "https://user:hunter2@other.example/",
    "https://other%2eexample/",
    "https://b\u00fccher.example/",
    "https://\u212a.example/",
    "https://127\u30020\u30020\u30021/",
    "https://other.example/x#y",
    "https://other.example:0/",
    "https://other.example:65536/",
    "https://other..example/",
    "https:///x",
    *hosts("https", "0.0.0.0 0 0.1.2.3 127.1 2130706433 0x7f000001 0x7f.0.0.1 0177.0.0.1 127.0.0.1. 1.2.3.04"),
    *hosts("https", "1.2.3.256 [::] [::ffff:7f00:1] [::ffff:10.0.0.1] [fe80::1%25eth0] [2002:7f00:1::] [:::]"),
]
PRIVATE = [
    *hosts("https", "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 169.254.169.254 224.0.0.1"),
    *hosts("https", "[fd00::1] [fe80::1] [fec0::1] [2002:a00:1::] [64:ff9b::a00:1] intranet.example"),
    *hosts("http", "127.0.0.1 127.8.9.10 localhost LOCALHOST. app.localhost [::1]"),
]
PLACES = ["resource_metadata", "issuer", "authorization_endpoint", "token_endpoint", "registration_endpoint"]


def serve_metadata(world, url=RESOURCE_METADATA, **members):
    world.routes[url] = reply({"resource": SERVER, "authorization_servers": [ISSUER], **members})


def refused(world, *args, **options):
    with pytest.raises(OAuthError) as caught:
        world.refuse(world.client(), *args, **options)
    return caught.value


@pytest.mark.parametrize("place", PLACES)
def test_a_public_server_cannot_name_an_unsafe_or_private_url(world, place):
    world.names["intranet.example"] = ["93.184.216.34", "10.1.2.3"]
    for url in UNSAFE + PRIVATE:
        challenge = "Bearer"
        if place == "resource_metadata":
            challenge += ' resource_metadata="' + url.replace("\\", "\\\\") + '"'
        elif place == "issuer":
            serve_metadata(world, authorization_servers=[url])
        else:
            world.metadata[place] = url
        error = refused(world, challenge)
        assert error.code == "unsafe_url", url
        assert "hunter2" not in str(error) and str(error).isprintable()
    assert {request.url for request in world.sent} <= {RESOURCE_METADATA, ISSUER_METADATA}
    assert world.visits == []


@pytest.mark.parametrize(
    ("server", "target", "allowed"),
    [
        ("http://localhost:1", "http://127.0.0.2:2", True),
        ("http://[::1]:1", "http://auth.localhost:2", True),
        ("http://127.0.0.1:1", "https://10.0.0.1", True),
        ("https://intranet.example", "https://10.0.0.1", True),
        ("https://intranet.example", "http://127.0.0.1", False),
        ("http://127.0.0.1:1", "https://169.254.169.254", False),
        ("https://rebound.example", "http://127.0.0.1", False),
        ("https://mixed.example", "https://10.0.0.1", False),
        ("https://unresolved.example", "https://10.0.0.1", False),
    ],
)
def test_a_server_may_name_only_what_is_no_more_private_than_itself(world, server, target, allowed):
    world.names = {
        "intranet.example": ["10.1.2.3"],
        "rebound.example": ["127.0.0.1"],
        "mixed.example": ["10.1.2.3", "93.184.216.34"],
        "unresolved.example": [],
    }
    error = refused(world, f'Bearer resource_metadata="{target}/metadata"', url=f"{server}/mcp")
    assert (error.code, len(world.sent)) == (("invalid_metadata", 1) if allowed else ("unsafe_url", 0))


def test_a_public_issuer_of_a_local_server_cannot_name_a_local_endpoint(world):
    local = "http://localhost:1"
    serve_metadata(world, f"{local}/.well-known/oauth-protected-resource", resource=local)
    world.metadata["registration_endpoint"] = "http://localhost:2/admin"
    assert refused(world, url=local).code == "unsafe_url"


def test_a_pinned_issuer_may_be_private(world):
    world.names["auth.example"] = ["10.1.2.3"]
    assert "set issuer" in str(refused(world))
    assert world.call(world.client(issuer=ISSUER)).principal == "ada"


def test_a_server_on_plain_http_is_never_signed_in_to(world):
    assert refused(world, url="http://mcp.example/mcp").code == "unsafe_url"
    assert world.sent == []


@settings(derandomize=True, max_examples=300, database=None)
@given(st.sampled_from(["https://", "http://", "https://[", ""]), st.text("a01x.:/[]@\\%?#f- \u00e9", max_size=16))
def test_an_accepted_url_has_the_host_that_the_standard_library_reads(start, rest):
    try:
        url = parse(start + rest)
    except OAuthError as error:
        assert error.code == "unsafe_url"
    else:
        assert url.host.strip("[]") == urlsplit(start + rest).hostname


@pytest.mark.parametrize("issuer", ["https://other.example", f"{ISSUER}//", f"{ISSUER}/x", ISSUER.upper()])
def test_metadata_naming_another_issuer_is_refused(world, issuer):
    world.metadata["issuer"] = issuer
    assert refused(world).code == "issuer_mismatch"
    assert [request.method for request in world.sent] == ["GET", "GET"]


@pytest.mark.parametrize(
    "resource", ["https://other.example/mcp", "https://mcp.example/m", f"{SERVER}/x", "https://mcp.example:8443/mcp"]
)
def test_metadata_for_another_resource_is_refused(world, resource):
    serve_metadata(world, resource=resource)
    assert refused(world).code == "resource_mismatch"


@pytest.mark.parametrize(
    "url", [f"{SERVER}/", f"{SERVER}?team=1", "HTTPS://MCP.example:443/mcp", "wss://mcp.example/mcp"]
)
def test_other_spellings_of_the_server_get_a_token_for_the_same_resource(world, url):
    assert world.call(world.client(), url=url).claims["aud"] == SERVER


def test_an_issuer_with_a_path_is_looked_up_in_the_specified_order(world):
    serve_metadata(world, authorization_servers=[f"{ISSUER}/team"])
    assert refused(world).code == "invalid_metadata"
    assert [request.url.removeprefix(ISSUER) for request in world.sent[1:]] == [
        "/.well-known/oauth-authorization-server/team",
        "/.well-known/openid-configuration/team",
        "/team/.well-known/openid-configuration",
    ]


@pytest.mark.parametrize("page", [HttpResponse(404), HttpResponse(401), HttpResponse(200, body=b"<html>")])
def test_a_server_with_no_metadata_is_its_own_issuer(world, page):
    world.routes = {RESOURCE_METADATA: page}
    assert refused(world).code == "registration_failed"
    assert world.sent[-1].url == "https://mcp.example/register"


def test_an_outage_is_not_taken_for_missing_metadata(world):
    world.routes[RESOURCE_METADATA] = HttpResponse(503)
    assert refused(world).code == "temporarily_unavailable"


def test_metadata_redirects_are_followed_only_within_the_origin(world):
    world.routes[RESOURCE_METADATA] = HttpResponse(307, {"location": "/moved"})
    serve_metadata(world, "https://mcp.example/moved")
    assert world.refuse(world.client())
    world.routes[RESOURCE_METADATA] = HttpResponse(307, {"location": "https://other.example/moved"})
    assert "https://other.example/moved" in str(refused(world))
    assert world.to("https://other.example/moved") == []


@pytest.mark.parametrize("members", [{"authorization_servers": ISSUER}, {"authorization_servers": []}, {"resource": 5}])
def test_malformed_metadata_is_an_oauth_error(world, members):
    serve_metadata(world, **members)
    assert refused(world).code == "invalid_metadata"


def test_an_issuer_without_pkce_is_refused(world):
    world.metadata["code_challenge_methods_supported"] = None
    assert "PKCE" in str(refused(world))
    assert world.visits == world.to(TOKEN) == []


def test_the_issuer_can_be_discovered_without_credentials(world):
    world.routes[SERVER] = HttpResponse(401, {"www-authenticate": 'Bearer resource_metadata="https://mcp.example/m"'})
    del world.routes[RESOURCE_METADATA]
    serve_metadata(world, "https://mcp.example/m")
    assert world.run(issuer_of(SERVER, world.resolve)) == ISSUER


@pytest.mark.parametrize(
    ("header", "parameters"),
    [
        ('Basic realm="x", scope="no", bearer Scope = "a b"', {"scope": "a b"}),
        ('Bearer realm="say \\"scope=x\\", then", scope=a', {"realm": 'say "scope=x", then', "scope": "a"}),
        ("Negotiate abc==, Bearer resource_metadata=https://a/b?c=d", {"resource_metadata": "https://a/b?c=d"}),
        ('Bearer error="a", DPoP error="b", algs="ES256"', {"error": "a", "algs": "ES256"}),
        ('Bearer x="' + "\\" * 200_000, {"x": "\\" * 100_000}),
    ],
    ids=range(5),
)
def test_challenges_are_read_by_their_grammar(header, parameters):
    assert read_challenge(header, "Bearer") == parameters


def test_missing_metadata_is_put_down_to_a_missing_route(world):
    error = refused(world, 'Bearer resource_metadata="https://mcp.example/unrouted"')
    assert "https://mcp.example/unrouted" in str(error)
    assert "must be routed" in str(error)
