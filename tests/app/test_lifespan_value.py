"""FastMCP and the official SDK hand over what a lifespan yields, so ported lifespans yield their state."""

import re
from collections.abc import Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import count
from typing import TypedDict

import pytest

from sansio_mcp import App
from sansio_mcp.testing import Pair
from sansio_mcp_adapters import threads


@dataclass
class State:
    run: int


class Special(State):
    pass


class Settings(TypedDict):
    run: int


def plain(make, log):
    @contextmanager
    def lifespan(app):
        try:
            yield make(app)
        finally:
            log.append("left")

    return lifespan


def awaited(make, log):
    @asynccontextmanager
    async def lifespan(app):
        with plain(make, log)(app) as value:
            yield value

    return lifespan


def showing(kind, lifespan, name="shop"):
    app = App(name, lifespan=lifespan)
    app.provide(kind)

    @app.tool
    def show(state: kind) -> str:
        return repr(state)

    return app


@pytest.mark.parametrize("form", [plain, awaited])
def test_handlers_get_what_each_run_of_the_lifespan_yields(form):
    runs = count()
    app = showing(State, form(lambda _: State(next(runs)), []))
    with Pair(app) as pair:
        assert pair.call("show").text == "State(run=0)"
    with threads.connect(app) as client:
        assert client.call_tool("show").text == "State(run=1)"


@pytest.mark.parametrize(
    ("kind", "value"), [(State, Special(1)), (Settings, {"run": 1}), (Mapping[str, int], {"a": 1})]
)
def test_the_value_may_be_of_a_subclass_or_fit_an_annotation(kind, value):
    with Pair(showing(kind, plain(lambda _: value, []))) as pair:
        assert pair.call("show").text == repr(value)


def test_each_included_app_keeps_its_own_value():
    outer = showing(State, plain(lambda _: State(1), []))
    outer.include(showing(State, awaited(lambda _: State(2), []), "inner"), prefix="inner")
    with Pair(outer) as pair:
        assert (pair.call("show").text, pair.call("inner_show").text) == ("State(run=1)", "State(run=2)")


def test_a_value_that_was_provided_by_hand_is_not_replaced():
    app = showing(State, plain(lambda _: State(2), []))
    Pair(app).close()
    app.provide(State, State(1))
    with Pair(app) as pair:
        assert pair.call("show").text == "State(run=1)"


def test_a_lifespan_may_provide_a_value_and_yield_it_too():
    def make(app):
        app.provide(State, state := State(1))
        return state

    with Pair(showing(State, plain(make, []))) as pair:
        assert pair.call("show").text == "State(run=1)"


def test_the_value_of_a_manager_that_is_no_generator_need_not_be_taken():
    with Pair(App("shop", lifespan=lambda _: nullcontext(True))) as pair:
        assert pair.request("server/discover").error is None


@pytest.mark.parametrize("form", [plain, awaited])
@pytest.mark.parametrize(("value", "fix"), [(State(1), r"call app.provide\(State\)"), ({"db": 1}, "a TypedDict")])
def test_a_value_that_nothing_can_get_is_logged_with_the_fix_and_stops_nothing(form, value, fix, caplog):
    log = []
    with threads.connect(App("shop", lifespan=form(lambda _: value, log))) as client:
        assert client.list_tools() == []
    assert re.search(f"no handler can get.*{fix}", caplog.text)
    assert log == ["left"]
