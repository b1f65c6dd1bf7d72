"""The official suite's scenarios for tasks and skills."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conformance import suite
from tests.conformance.suite import BINDINGS, COMMAND
from tests.http.processes import serving


def run_each(side, names, *arguments):
    with ThreadPoolExecutor(3) as pool:
        runs = pool.map(lambda name: suite.run(side, *arguments, "--scenario", name), names)
        return {name: checks for results in runs for name, checks in results.items()}


@pytest.mark.parametrize("binding", BINDINGS)
def test_every_server_scenario_passes(binding):
    names = [name for name in suite.scenarios("server") if name.startswith(("tasks-", "sep-2640-"))]
    names.remove("tasks-status-notifications")  # the suite skips it for every server
    assert len(names) == 9 + 3
    with serving(*BINDINGS[binding]) as server:
        results = run_each("server", names, "--url", server.url)
        suite.assert_passed(results, names)
        assert "Traceback" not in server.output()
    assert [check["id"] for checks in results.values() for check in checks if check["status"] == "SKIPPED"] == []


def test_every_client_scenario_passes():
    names = [name for name in suite.scenarios("client") if name.startswith("sep-2640-")]
    assert len(names) == 4
    suite.assert_passed(run_each("client", names, "--command", COMMAND), names)
