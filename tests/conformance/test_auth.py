import shlex
import sys
from pathlib import Path

import pytest

from tests.conformance import suite

COMMAND = shlex.join([sys.executable, str(Path(__file__).with_name("client.py"))])


@pytest.mark.parametrize(("version", "count"), [(None, 33), ("2026-07-28", 25)])
def test_every_auth_scenario_passes_with_no_warning(version, count):
    names = [name for name in suite.scenarios("client", version) if name.startswith("auth/")]
    assert len(names) == count
    # The suite starts all of its clients at once, so each may have to wait for a core.
    options = ["--suite", "all", "--timeout", 100_000, *(["--spec-version", version] if version else [])]
    suite.assert_passed(suite.run("client", "--command", COMMAND, *options), names)
