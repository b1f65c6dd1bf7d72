"""The manual is true: its code runs, its excerpts are current, and its tables match the source."""

import re
import subprocess
import sys

import attrs
import pytest

from sansio_mcp import Limits
from sansio_mcp.engine.lifecycle import diagram
from tests.needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    program = []
    for block in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if excerpt := re.match(r"# (docs/examples/\S+)\n", block):
            assert block[excerpt.end() :].strip() in (ROOT / excerpt[1]).read_text()
        else:
            program.append(block)
    (tmp_path / "page.py").write_text("\n".join(program))
    done = subprocess.run(
        [sys.executable, "-c", "import page"], cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_limit_is_documented():
    documented = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs" / "limits.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(attrs.fields_dict(Limits))


def test_the_state_diagram_is_the_engines_table():
    assert diagram() in (ROOT / "docs" / "engine.md").read_text()
