import pytest

from tests.conformance import suite
from tests.conformance.suite import COMMAND


@pytest.mark.parametrize(("version", "count"), [(None, 11), ("2026-07-28", 8)])
def test_every_core_client_scenario_passes_with_no_warning(version, count):
    names = [name for name in suite.scenarios("client", version) if not name.startswith(("auth/", "sep-2640"))]
    assert len(names) == count
    results, pinned = {}, ["--spec-version", version] if version else []
    for name in names:
        results |= suite.run("client", "--command", COMMAND, "--scenario", name, *pinned)
    suite.assert_passed(results, names)
