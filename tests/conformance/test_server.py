"""Every server scenario of the official suite, other than those of extensions."""

import pytest

from tests.conformance import suite
from tests.conformance.suite import BINDINGS
from tests.http.processes import serving


@pytest.mark.parametrize("version", [None, "2026-07-28"], ids=["all", "2026-07-28"])
@pytest.mark.parametrize("binding", BINDINGS)
def test_every_scenario_passes(binding, version):
    expected = [name for name in suite.scenarios("server", version) if not name.startswith(("tasks-", "sep-2640-"))]
    assert len(expected) == (40 if version else 52)
    with serving(*BINDINGS[binding]) as server:
        narrowed = ["--spec-version", version] if version else []
        suite.assert_passed(suite.run("server", "--url", server.url, "--suite", "all", *narrowed), expected)
        assert "Traceback" not in server.output()


def test_a_scenario_has_not_passed_if_it_warned_or_only_skipped():
    results = {
        "warned": [{"id": "a", "status": "SUCCESS"}, {"id": "b", "status": "WARNING"}],
        "skipped": [{"id": "a", "status": "SKIPPED"}, {"id": "wire-schema-valid", "status": "SUCCESS"}],
        "passed": [{"id": "a", "status": "SUCCESS"}, {"id": "b", "status": "INFO"}],
    }
    found = suite.problems(results, [*results, "absent"])
    assert [problem.partition(":")[0] for problem in found] == ["warned", "skipped", "absent"]
