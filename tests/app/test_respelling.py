"""A resource matches in any spelling, so middleware that compares its URI must see only one."""

import pytest

from sansio_mcp import App, RpcError
from sansio_mcp.testing import Pair

SPELLINGS = {
    "vault://keys/main": ["VAULT://keys/main", "vault://k%65ys/m%61in"],
    "vault://café bar": ["vault://caf%C3%A9%20bar", "vault://caf%c3%a9%20bar/"],
    "https://Example.com/": ["https://example.com", "https://EXAMPLE.com/"],
    "vault://my notes/a": ["vault://my%20notes/a", "Vault://%6Dy%20notes/a"],
    "vault://users/ann/secret": [
        "vault://users/ann/s%65cret",
        "VAULT://users/ann/secret",
        "vault://users/%61nn/secret",
    ],
    "vault://users/secretary/secret": ["vault://users/secretary/s%65cret"],
}


def vault():
    app = App("vault")
    for uri in list(SPELLINGS)[:3]:
        app.resource(uri, lambda: "secret", name=uri)
    app.resource("vault://my notes/{name}", lambda name: "secret", name="notes")
    app.resource("vault://users/{name}/secret", lambda name: "secret", name="users")
    return app


@pytest.mark.parametrize("included", [False, True])
@pytest.mark.parametrize("registered", SPELLINGS)
def test_a_rule_on_the_registered_uri_holds_in_every_spelling(registered, included):
    app = served = vault()
    if included:
        served = App("outer")
        served.include(app)
    refusing = []

    @app.middleware
    def refuse(ctx):
        if ctx.target in refusing and ctx.params["uri"] in refusing:
            raise RpcError(-32602, "Not for you.")

    def read(uri):
        return Pair(served).request("resources/read", {"uri": uri})

    spellings = [registered, *SPELLINGS[registered]]
    for uri in spellings:
        assert read(uri).result["contents"][0]["text"] == "secret"
    refusing.append(registered)
    for uri in spellings:
        assert read(uri).error.message == "Not for you."


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("notes://my%20tags/a%2Cb,c", "a,b|c"),
        ("notes://my%20tags/a%2C..", "a,.."),
        ("notes://span/a%2Db%2Dc-d%2De", "a-b-c|d-e"),
    ],
)
def test_middleware_does_not_change_what_a_uri_gives_the_handler(uri, expected):
    app = App("notes")

    @app.resource("notes://my tags/{tags}")
    def tagged(tags: list[str]) -> str:
        return "|".join(tags)

    app.resource("notes://span/{first}-{last}", lambda first, last: f"{first}|{last}", name="span")
    assert Pair(app).request("resources/read", {"uri": uri}).result["contents"][0]["text"] == expected
    app.middleware(lambda ctx: None)
    assert Pair(app).request("resources/read", {"uri": uri}).result["contents"][0]["text"] == expected


@pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])
@pytest.mark.parametrize("registered", SPELLINGS)
def test_a_rule_on_the_registered_uri_holds_for_subscriptions(registered, version):
    app = vault()

    @app.middleware
    def refuse(ctx):
        listened = ctx.params.get("notifications", {}).get("resourceSubscriptions", [])
        if registered in [ctx.params.get("uri"), *listened]:
            raise RpcError(-32602, "Not for you.")

    for uri in [registered, *SPELLINGS[registered]]:
        pair = Pair(app, version=version)
        if version == "2026-07-28":
            assert pair.listen(resourceSubscriptions=["vault://other", uri]).error.message == "Not for you."
        else:
            assert pair.request("resources/subscribe", {"uri": uri}).error.message == "Not for you."
            assert pair.request("resources/unsubscribe", {"uri": uri}).error.message == "Not for you."


@pytest.mark.parametrize("version", ["2025-11-25", "2026-07-28"])
def test_a_client_is_told_of_changes_in_its_own_spelling(version):
    app = vault()
    app.middleware(lambda ctx: None)
    uri = "vault://caf%C3%A9%20bar"
    with Pair(app, version=version) as pair, pair.connect() as client, client.listen(uris=[uri]) as changes:
        app.resource_changed("vault://café bar")
        assert next(iter(changes)).params["uri"] == uri


def test_what_middleware_takes_out_of_a_listen_is_not_followed_in_any_spelling():
    app = vault()

    @app.middleware
    def narrow(ctx):
        if ctx.method == "subscriptions/listen":
            ctx.params["notifications"]["resourceSubscriptions"].remove("vault://café bar")

    listen = Pair(app).listen(resourceSubscriptions=["vault://caf%C3%A9%20bar", "vault://my%20notes/a"])
    assert listen.chunks[0].params["notifications"] == {"resourceSubscriptions": ["vault://my%20notes/a"]}
