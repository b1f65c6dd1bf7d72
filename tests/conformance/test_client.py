import shlex
import sys
from pathlib import Path

import pytest

from tests.conformance import suite

COMMAND = shlex.join([sys.executable, str(Path(__file__).with_name("client.py"))])


@pytest.mark.parametrize(("version", "count"), [("2025-11-25", 5), ("2026-07-28", 8)])
def test_every_core_client_scenario_passes_with_no_warning(version, count):
    names = [name for name in suite.scenarios("client", version) if not name.startswith("auth/")]
    assert len(names) >= count
    results = {}
    for name in names:
        results |= suite.run("client", "--command", COMMAND, "--scenario", name, "--spec-version", version)
    suite.assert_passed(results, names)
