"""A test's own mistake is named, and does not spill into the next test."""

import asyncio
from contextlib import asynccontextmanager, contextmanager

import pytest

from sansio_mcp import App, Misuse
from sansio_mcp.extensions.tasks import Tasks
from sansio_mcp.testing import Pair
from sansio_mcp_adapters.oauth import Identity, ResourceServer


def test_a_pair_that_is_refused_leaves_the_lifespan():
    seen = []

    @contextmanager
    def lifespan(app):
        seen.append("entered")
        yield
        seen.append("left")

    guard = ResourceServer("https://shop.example/mcp", issuer="https://login.example", scopes=["shop"])
    app = App("shop", auth=guard, lifespan=lifespan)
    with pytest.raises(Misuse, match="requires the scopes shop"):
        Pair(app, identity=Identity("bob", frozenset()))
    Pair(app).close()
    assert seen == ["entered", "left", "entered", "left"]


@pytest.mark.parametrize("options", [{}, {"task": "required"}])
@pytest.mark.parametrize("raise_errors", [False, True])
def test_a_handler_that_sleeps_with_no_loop_names_the_option(options, raise_errors):
    app = App("shop")
    Tasks(app)

    @app.tool(**options)
    async def rest() -> str:
        await asyncio.sleep(0.001)
        return "rested"

    with Pair(app, raise_errors=raise_errors) as pair, pytest.raises(Misuse, match=r"run=asyncio\.run"):
        pair.call("rest")
    with Pair(app, run=asyncio.run) as pair:
        assert pair.call("rest").text == "rested"


def test_a_lifespan_that_sleeps_with_no_loop_names_the_option():
    @asynccontextmanager
    async def lifespan(app):
        await asyncio.sleep(0.001)
        yield

    with pytest.raises(Misuse, match=r"run=asyncio\.run"):
        Pair(App("shop", lifespan=lifespan))


def test_a_plain_handler_that_wants_a_loop_has_a_bug_of_its_own():
    app = App("shop")
    app.tool(lambda: str(asyncio.get_running_loop()), name="loop")
    with Pair(app) as pair:
        assert pair.call("loop").is_error
        assert [type(it) for it in pair.failures] == [RuntimeError]
