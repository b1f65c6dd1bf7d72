import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.conformance import suite

COMMAND = shlex.join([sys.executable, str(Path(__file__).with_name("client.py"))])


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("version", "count"), [(None, 33), ("2026-07-28", 25)])
def test_every_auth_scenario_passes_with_no_warning(version, count):
    names = [name for name in suite.scenarios("client", version) if name.startswith("auth/")]
    assert len(names) == count
    options = ["--command", COMMAND, "--timeout", 100_000, *(["--spec-version", version] if version else [])]
    # Two at a time: `--suite` starts fifty clients at once, and on a busy machine some then time out.
    with ThreadPoolExecutor(2) as pool:
        runs = pool.map(lambda name: suite.run("client", *options, "--scenario", name), names)
        suite.assert_passed({name: checks for run in runs for name, checks in run.items()}, names)
