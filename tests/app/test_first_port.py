"""What fastmcp's manual has people write, and what becomes of it here."""

import fastmcp.exceptions
import pytest
from mcp.server.mcpserver import exceptions as sdk_exceptions

import sansio_mcp
from sansio_mcp import App, Context, Misuse
from sansio_mcp.testing import Pair
from sansio_mcp_adapters import threads
from sansio_mcp_adapters.oauth import Identity, OpenId, ResourceServer


def test_a_resources_uri_may_be_given_by_keyword():
    class Desk:
        @sansio_mcp.resource(uri="desk://open")
        def open(self) -> str:
            return "yes"

    app = App("shop")
    app.resource(uri="shop://name")(lambda: "Acme")
    app.include(Desk())
    with Pair(app).connect() as client:
        assert [client.read_resource(it).text for it in ("shop://name", "desk://open")] == ["Acme", "yes"]


@pytest.mark.parametrize("uri", ["files://{path*}", "files://root{/path*}", "files://{path*}/raw"])
def test_a_wildcard_that_could_never_fill_its_parameter_is_refused(uri):
    def read(path: str) -> str:
        return path

    with pytest.raises(Misuse, match=r"\{\+path\}"):
        App("files").resource(uri, read)


def test_a_list_of_choices_is_told_of_literal():
    app = App("shop")

    @app.tool
    def pick(ctx: Context) -> str:
        return ctx.elicit("Which?", ["low", "high"])

    with pytest.raises(TypeError, match="Literal"):
        Pair(app, raise_errors=True).call("pick")


def test_a_provider_is_not_taken_for_a_guard():
    with pytest.raises(Misuse, match=r"ResourceServer or a Broker .* not OpenId"):
        App("shop", auth=OpenId("https://login.example", client_id="shop", client_secret="secret"))


def test_a_configurations_url_is_not_taken_for_an_issuer():
    with pytest.raises(Misuse, match=r"such as https://login\.example/staff,"):
        OpenId("https://login.example/staff/.well-known/openid-configuration", client_id="shop", client_secret="secret")


@pytest.fixture
def guarded():
    app = App("shop", auth=ResourceServer("https://shop.example/mcp", issuer="https://login.example", scopes=["shop"]))
    app.tool(lambda: "open", name="status")
    return app


def test_an_identity_needs_the_scopes_that_the_guard_requires_of_everyone(guarded):
    assert Pair(guarded, identity=Identity("ann", frozenset({"shop"}))).call("status").text == "open"
    bob = Identity("bob", frozenset({"other"}))
    with pytest.raises(Misuse, match="requires the scopes shop"):
        Pair(guarded, identity=bob)
    with pytest.raises(Misuse, match="requires the scopes shop"):
        threads.serve_messages(guarded, lambda: None, print, identity=bob)
    with pytest.raises(Misuse, match="requires the scopes shop"):
        threads.connect(guarded, identity=bob).open()


def test_a_refusal_names_the_scopes_that_are_lacking(guarded):
    refusal = guarded.settings.auth.permit(Identity("ann", frozenset({"shop"})), frozenset({"shop", "erase"}))
    assert b"lacks the scopes erase." in refusal.body


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        (fastmcp.exceptions.ResourceError, -32603),
        (fastmcp.exceptions.PromptError, -32603),
        (sdk_exceptions.ResourceError, -32603),
        (sdk_exceptions.ResourceNotFoundError, -32602),
        (sansio_mcp.ToolError, -32603),
    ],
)
def test_an_error_that_is_meant_for_the_client_reaches_it_from_a_resource_or_prompt(kind, code):
    def refuse() -> str:
        raise kind("There is no issue 9.")

    app = App("tracker")
    app.resource("issues://9", refuse)
    app.prompt(refuse)
    with Pair(app) as pair:
        for call in (
            pair.request("resources/read", {"uri": "issues://9"}),
            pair.request("prompts/get", {"name": "refuse"}),
        ):
            assert (call.error.code, call.error.message) == (code, "There is no issue 9.")


@pytest.mark.parametrize(
    ("name", "fix"), [("info", "ctx.log"), ("report_progress", "ctx.progress"), ("lifespan_context", "app.provide")]
)
def test_the_log_names_what_replaces_a_member_of_their_context(name, fix, caplog):
    app = App("tracker")

    @app.tool
    async def work(ctx: Context) -> None:
        getattr(ctx, name)

    assert Pair(app).call("work").text.startswith("Internal error")
    assert fix in caplog.text.partition(f"In place of ctx.{name}, use ")[2]
