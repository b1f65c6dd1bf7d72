"""docs/examples/query.py runs what was confirmed and nothing else."""

import runpy

import pytest

from sansio_mcp.testing import Pair
from tests.needs import ROOT

SQL = "CREATE TABLE t (n)"
app = runpy.run_path(str(ROOT / "docs" / "examples" / "query.py"))["app"]


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE", str(tmp_path / "test.db"))
    return tmp_path / "test.db"


def test_a_confirmed_query_runs(database):
    pair = Pair(app)
    assert pair.call("query", sql=SQL, answering=pair.call("query", sql=SQL)).structured == []
    assert database.exists()


def test_a_changed_query_is_refused(database):
    pair = Pair(app)
    assert pair.call("query", sql=SQL, answering=pair.call("query", sql="SELECT 1")).error.code == -32602
    assert not database.exists()


@pytest.mark.parametrize("state", [None, "AQforged"])
def test_missing_or_forged_state_is_refused(database, state):
    pair = Pair(app)
    answers = {key: {"action": "accept"} for key in pair.call("query", sql=SQL).questions}
    retry = pair.request("tools/call", {"name": "query", "arguments": {"sql": SQL}}, state=state, answers=answers)
    assert (retry.error.code, database.exists()) == (-32602, False)


def test_expired_state_is_refused(database):
    pair = Pair(app)
    question = pair.call("query", sql=SQL)
    pair.advance(901)
    assert (question.answer(True).error.code, database.exists()) == (-32602, False)


def test_a_client_that_cannot_be_asked_is_refused(database, version):
    reply = Pair(app, version=version, capabilities={}).call("query", sql=SQL)
    assert (reply.error.code, database.exists()) == (-32021, False)
