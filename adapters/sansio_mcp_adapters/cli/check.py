"""`sansio-mcp check`: connects once in each era, and prints what the rules in `sansio_mcp.checking` find."""

import argparse
import difflib
import json
import logging
from collections import Counter
from pathlib import Path
from typing import Any

import attrs

from sansio_mcp import McpError, Misuse, RpcError
from sansio_mcp.checking import Change, compare, snapshots
from sansio_mcp.checking.problems import Problem
from sansio_mcp.checking.replies import Transcript
from sansio_mcp.checking.tools import context_size
from sansio_mcp.checking.visit import Visit, failure, visit
from sansio_mcp.engine.revisions import REVISIONS
from sansio_mcp.wire.errors import INTERNAL_ERROR

from ..threads import connect
from .terminal import Terminal, one_line, show, show_server

_OLDER = [version for version, revision in REVISIONS.items() if not revision.stateless]
_BYTES_PER_TOKEN = 4
_MOST_NAMED = 5
_PATIENCE = 10.0  # seconds, for a reply that takes no work


def main(target: Any, given: dict[str, Any], options: argparse.Namespace, terminal: Terminal) -> bool:
    """Returns whether there is a fault or a breaking change."""
    baseline = _read(options.against) if options.against else None
    if options.save and not options.save.parent.is_dir():
        raise Misuse(f"--save is a file in a folder that exists, which {str(options.save)!r} is not.")
    if options.save and options.save.exists() and options.save.stat().st_size:
        _read(options.save)  # so that only a snapshot is ever replaced
    terminal.setLevel(logging.ERROR)  # the report says what the client would warn of
    if "stderr" in given and not options.trace:
        given["stderr"] = None
    visits, problems = _visit_each_era(target, given, terminal)
    current = visits[0].snapshot if visits else None
    changes = compare(baseline, current) if baseline and current else []
    sizes = {tool.name: context_size(tool) for it in visits[:1] for tool in it.tools}
    if options.json:
        report = {"revisions": [it.server.version for it in visits], "toolBytes": sizes}
        lists = {"problems": list(map(attrs.asdict, problems)), "changes": list(map(attrs.asdict, changes))}
        show(json.dumps(report | lists, indent=2))
    else:
        _show_server(visits, sizes)
        _show_problems(problems)
        _show_changes(changes)
        counts = Counter(it.level for it in problems)
        totals = [_count(counts["fault"], "fault"), _count(counts["warning"], "warning")]
        if baseline and current:
            breaking = sum(it.breaking for it in changes)
            totals += [_count(breaking, "breaking change"), _count(len(changes) - breaking, "other change")]
        show(f"\n{', '.join(totals)}")
    if current is None and (options.save or options.against):
        terminal.write("sansio-mcp: The server's lists could not be read, so nothing was saved or compared.\n")
    elif current is not None and options.save:
        options.save.write_bytes(current.encode())
    return any(it.level == "fault" for it in problems) or any(it.breaking for it in changes)


def _read(path: Path) -> bytes:
    try:
        snapshots.read(data := path.read_bytes())
    except OSError as error:
        raise Misuse(f"Cannot read {str(path)!r}: {error.strerror}. A snapshot is a file made by --save.") from None
    except Misuse as error:
        raise Misuse(f"{path}: {error}") from None
    return data


def _visit_each_era(target: Any, given: dict[str, Any], terminal: Terminal) -> tuple[list[Visit], list[Problem]]:
    transcript, visits, problems = Transcript(), [], []

    def trace(direction: str, data: bytes) -> None:
        transcript.record(direction, data)
        if given["trace"]:
            terminal.trace(direction, data)

    def visit_with(versions: list[str] | None) -> None:
        options: dict[str, Any] = given | {"versions": versions, "trace": trace}
        with connect(target, **options) as client:
            visits.append(client.run(visit, given.get("timeout", _PATIENCE)))

    try:
        visit_with(given["versions"])
    except McpError as error:
        if not any(transcript.problems()):
            raise
        problems.append(failure("connecting", error, "correct the other faults, and check again"))
    if visits and visits[0].server.revision.stateless and not given["versions"]:
        try:
            visit_with(_OLDER)
        except McpError as error:
            problem = failure(
                "initialize", error, "serve the older era too, or hosts that speak only it cannot connect"
            )
            refused = isinstance(error, RpcError) and error.code != INTERNAL_ERROR
            problems.append(attrs.evolve(problem, level="warning") if refused else problem)
    problems += [*transcript.problems(), *(problem for it in visits for problem in it.problems())]
    return visits, list(dict.fromkeys(problems))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _show_server(visits: list[Visit], sizes: dict[str, int]) -> None:
    if visits:
        show_server(visits[0].server.info, ", ".join(it.server.version for it in visits))
    if sizes:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
        each = ", ".join(f"{name} ({sizes[name] // _BYTES_PER_TOKEN:,})" for name in largest)
        tokens = sum(sizes.values()) // _BYTES_PER_TOKEN
        show(one_line(f"{_count(len(sizes), 'tool')}, about {tokens:,} tokens of context. The largest: {each}"))


def _show_problems(problems: list[Problem]) -> None:
    """A problem that several tools share is shown once, and notes are only counted."""
    for level in ("fault", "warning"):
        subjects: dict[Problem, list[str]] = {}
        for problem in problems:
            if problem.level == level:
                subjects.setdefault(attrs.evolve(problem, subject=""), []).append(problem.subject)
        for problem, names in subjects.items():
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            show(f"\n{level} [{problem.rule}] {one_line(', '.join(names[:_MOST_NAMED]))}{more}")
            show(f"    {one_line(problem.cause)}\n    Fix: {one_line(problem.fix)}")
    if noted := {it.subject for it in problems if it.level == "note"}:
        show(f"\nSome provider's strict mode cannot take {_count(len(noted), 'tool')}; --json says why.")


def _show_changes(changes: list[Change]) -> None:
    if changes:
        show("")
    for change in changes:
        show(f"{'breaking' if change.breaking else 'changed'}: {one_line(f'{change.subject}: {change.what}')}")
        old, new = ((text or "").splitlines() for text in (change.old, change.new))
        for line in list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]:
            if not line.startswith("@@"):
                show(f"    {line[0]} {line[1:]}")
