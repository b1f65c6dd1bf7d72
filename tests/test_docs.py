"""The manual is true: its code runs, its excerpts are current, and its tables match the source."""

import importlib
import re
import subprocess
import sys
import tomllib

import pytest
from msgspec import structs

from sansio_mcp import Limits
from sansio_mcp.engine.lifecycle import TRANSITIONS
from sansio_mcp_adapters.threads import connect
from tests import reference
from tests.needs import ROOT, posix_only, python_module

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    program = []
    for block in re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        if excerpt := re.match(r"# (docs/examples/\S+)\n", block):
            assert block[excerpt.end() :].strip() in (ROOT / excerpt[1]).read_text("utf-8")
        else:
            program.append(block)
    (tmp_path / "page.py").write_text("\n".join(program), "utf-8")
    done = subprocess.run(
        [sys.executable, "-c", "import page"], cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


@posix_only("standard streams that Twisted can watch without pywin32")
def test_the_readmes_server_runs_on_twisted(tmp_path, version):
    python_module("twisted")
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL | re.MULTILINE)
    (tmp_path / "server.py").write_text("\n".join(blocks), "utf-8")
    with connect([sys.executable, str(tmp_path / "server.py")], versions=[version]) as client:
        assert client.call_tool("add", {"a": 1, "b": 2}).text == "3"


def test_the_changelog_begins_with_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert re.search(r"^## (.*)", (ROOT / "docs" / "changelog.md").read_text("utf-8"), re.MULTILINE)[1] == version


def test_every_limit_is_documented():
    documented = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs" / "limits.md").read_text("utf-8"), re.MULTILINE)
    assert sorted(documented) == sorted(Limits.__struct_fields__)


def test_each_limit_is_documented_with_its_default():
    units = {"": 1, "KiB": 1024, "MiB": 1024 * 1024, "days": 86_400}
    rows = re.findall(
        r"^\| `(\w+)` \| ([\d,.]+) ?(\w*) \|", (ROOT / "docs" / "limits.md").read_text("utf-8"), re.MULTILINE
    )
    stated = {name: float(number.replace(",", "")) * units[unit] for name, number, unit in rows}
    assert stated == structs.asdict(Limits())


def test_each_adapter_is_within_a_tenth_of_its_stated_size():
    def lines(name):
        folder = ROOT / "adapters" / "sansio_mcp_adapters"
        return sum(
            path.read_bytes().count(b"\n") for path in [*folder.glob(f"{name}.py"), *folder.glob(f"{name}/*.py")]
        )

    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)` \|([^|]*)\| (\d+) \| (\d+) \|$", page.replace(",", ""), re.MULTILINE)
    assert {"asyncio", "anyio", "trio", "sockets", "threads"} <= {row[0] for row in rows}
    for name, beneath, own, total in rows:
        assert lines(name) == pytest.approx(int(own), rel=0.1, abs=10), name
        assert sum(map(lines, [name, *re.findall(r"\w+", beneath)])) == pytest.approx(int(total), rel=0.1), name


def test_the_files_that_the_architecture_names_exist():
    folders = [ROOT, ROOT / "sansio_mcp", ROOT / "adapters" / "sansio_mcp_adapters"]
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / "architecture.md").read_text("utf-8"))
    assert named and [path for path in named if not any((folder / path).exists() for folder in folders)] == []


def diagram() -> str:
    """The table as a Mermaid state diagram."""
    arrows = [
        f"    {state} --> {target}: {', '.join(action for action in actions if actions[action] == target)}"
        for state, actions in TRANSITIONS.items()
        for target in dict.fromkeys(actions.values())
    ]
    return "\n".join(["stateDiagram-v2", *arrows])


def test_the_state_diagram_is_the_engines_table():
    assert diagram() in (ROOT / "docs" / "engine.md").read_text("utf-8")


def test_the_reference_lists_exactly_the_public_names():
    documented = {}
    for heading, table in re.findall(
        r"^## (.*)\n\n((?:\|.*\n)+)", (ROOT / "docs/reference.md").read_text("utf-8"), re.M
    ):
        for module in re.findall(r"`(.*?)`", heading):
            module = "sansio_mcp_adapters" + module if module.startswith(".") else module
            documented[module] = sorted(re.findall(r"\[`(\w+)`\]", table))

    # That module also holds every message of the protocol, which users do not need.
    assert set(documented.pop("sansio_mcp.types")) <= set(dir(importlib.import_module("sansio_mcp.types")))
    public = reference.public_modules()
    assert documented == {module: sorted(importlib.import_module(module).__all__) for module in public}


def test_the_reference_has_the_signatures_and_docstrings_of_the_source():
    is_current = reference.PAGE.read_text("utf-8") == reference.written()
    assert is_current, "docs/reference.md is out of date; run scripts/reference."


def test_every_public_class_and_function_has_a_docstring():
    entries = re.findall(
        r"^### (\w+)\n\n```pyi\n(.*?)^```", reference.PAGE.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )
    defined = {name: text for name, text in entries if text.startswith(("class ", "def ", "async def "))}
    # What a class or function says of itself comes before any member.
    bare = [name for name, text in defined.items() if '"""' not in text.partition("\n\n")[0]]
    assert len(defined) > 100 and bare == []


def test_the_site_builds_with_no_broken_link_or_unlisted_page(tmp_path):
    python_module("mkdocs")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
