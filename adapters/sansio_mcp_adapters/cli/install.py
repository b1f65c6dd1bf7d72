"""`sansio-mcp install`."""

import argparse
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from urllib.parse import quote

from sansio_mcp import Misuse

from ..config.installing import HOSTS, Draft, host_of
from . import api, serve
from .terminal import one_line, show
from .values import environment

_ALIASES = {"gemini": "gemini-cli", "vs-code": "vscode"}


def _parse(summary: str, words: list[str]) -> argparse.Namespace:
    usage = "%(prog)s server.py[:app] (--host NAME | --config FILE) [OPTIONS] [-- OPTIONS OF serve]"
    parser = argparse.ArgumentParser("sansio-mcp install", usage, f"{summary.capitalize()}.")
    add = parser.add_argument
    add("target", metavar="server.py[:app]", help="as for serve")
    add("--host", choices=HOSTS, type=lambda it: _ALIASES.get(it, it), help="write to its file for all projects")
    add("--config", metavar="FILE", type=Path, help="write to this file")
    add("--name", help="of the entry, in place of the app's")
    add("-e", "--env", action="append", default=[], metavar="NAME[=VALUE]", help="for the server; NAME copies yours")
    add("--print", action="store_true", help="show the entry, and write nothing")
    split = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:split])
    if not (options.host or options.config or options.print):
        parser.error("give --host NAME, --config FILE or --print")
    options.for_serve = words[split + 1 :]
    return options


def _as_a_host_needs(words: list[str], served: argparse.Namespace) -> list[str]:
    """These options of `serve`, respelled to mean the same in a host's file and in whatever folder it starts them."""
    values = {header: api.hidden_from_hosts(header) for header in served.header or ()}
    if (served.store or "").lower().startswith("sqlite:"):
        from ..stores.sqlite import path_of

        values[served.store] = "sqlite:///" + quote(path_of(served.store).as_posix(), safe="/:")

    def respelled(word: str) -> str:
        value = max(filter(word.endswith, values), key=len, default="")  # it may be joined to its option's name
        return word.removesuffix(value) + values.get(value, "")

    return [respelled(word) for word in words]


def main(summary: str, words: list[str]) -> int:
    options = _parse(summary, words)
    env = environment(options.env)
    source, _ = serve.split_target(options.target)
    if os.path.isfile(source):
        target = os.path.abspath(source) + options.target[len(source) :]
    else:
        target, env = options.target, {"PYTHONPATH": os.getcwd(), **env}  # a host starts it in another folder
    parser = argparse.ArgumentParser("sansio-mcp serve")
    serve.describe(parser)
    served = parser.parse_args([target, *options.for_serve])
    if served.listen != "stdio":
        raise Misuse("A host starts its servers on stdio, so --listen cannot be installed.")
    host = HOSTS[options.host] if options.host else host_of(options.config or Path())
    path = (options.config or host.file()).expanduser().absolute()
    os.environ.update(env)
    with redirect_stdout(sys.stderr):
        app = serve.app_for(served)
    try:
        draft = Draft(host, None if options.print else path)
        name = draft.name_for(options.name or app.name)
        before = draft.entry(name)
        draft.add(name, serve.command_for(["serve", target, *_as_a_host_needs(options.for_serve, served)]), env)
        needed = {variable for header in served.header or () for variable in api.variables_in(header)}
        for variable in sorted(needed.difference(draft.entry(name).get("env", ()))):
            print(
                f"sansio-mcp: Most hosts will not pass on {variable}; to be sure, give -e {variable}.", file=sys.stderr
            )
        if options.print:
            show(draft.text)
            return 0
        draft.save(path)
    except (OSError, ValueError, RecursionError) as error:
        raise Misuse(f"Cannot install into {path}: {one_line(getattr(error, 'strerror', None) or error)}.") from None
    old = {key: before[key] for key in ("command", "args") if before.get(key) not in (None, draft.entry(name)[key])}
    if old:
        show(f"It replaces {old!r}.")
    show(f"{name!r} is in {path}. Restart the host to use it.")
    return 0
