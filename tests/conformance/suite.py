"""Runs the official conformance suite, and judges it more strictly than its exit status does."""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.http.processes import uvicorn
from tests.needs import node_module, program

COMMAND = shlex.join([sys.executable, str(Path(__file__).with_name("client.py"))])
BINDINGS = {"h11": ("tests/conformance/server.py", "{port}"), "asgi": uvicorn("tests.conformance.server:application")}


def _cli(*arguments, timeout):
    script = node_module("@modelcontextprotocol/conformance") / "dist" / "index.js"
    command = [program("node"), script, *map(str, arguments)]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout)


def scenarios(side, version=None):
    """The names of the scenarios for "server" or "client", or of those that apply to one revision."""
    listed = re.findall(r"^  - (\S+) \[(.*)\]$", _cli("list", f"--{side}", timeout=60).stdout, re.MULTILINE)
    return [name for name, versions in listed if version is None or version in versions.split(",")]


def run(side, *arguments, timeout=110):
    """Each scenario's checks, by name: run("server", "--url", url, "--suite", "all")."""
    with tempfile.TemporaryDirectory() as folder:
        done = _cli(side, *arguments, "--output-dir", folder, timeout=timeout)
        results = {}
        for path in Path(folder).rglob("checks.json"):
            name = re.sub(r"-\d{4}-\d\d-\d\dT[\d-]+Z$", "", path.parent.relative_to(folder).as_posix())
            results[name.removeprefix("server-") if side == "server" else name] = json.loads(path.read_text())
    assert results, f"The suite ran nothing:\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
    return results


def problems(results, expected):
    """What keeps any expected scenario from having passed: a failure, a warning, or no check that succeeded."""
    found = [] if expected else ["no scenario was expected"]
    for name in expected:
        checks = results.get(name, [])
        for check in checks:
            if check["status"] in ("FAILURE", "WARNING"):
                why = check.get("errorMessage") or check.get("description")
                found.append(f"{name}: {check['status']} {check['id']}: {why}")
        # The suite adds a check of the wire's schema to every scenario, even one that skipped all of its own.
        if not any(check["status"] == "SUCCESS" and not check["id"].startswith("wire-schema") for check in checks):
            found.append(f"{name}: {'no check succeeded' if checks else 'did not run'}")
    return found


def assert_passed(results, expected):
    found = problems(results, expected)
    assert not found, "\n".join(found)
