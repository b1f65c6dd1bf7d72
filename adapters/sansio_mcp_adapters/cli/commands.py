"""The commands that are a client: list, call, read, prompt, check and bridge."""

import argparse
import io
import json
import logging
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from sansio_mcp import App, McpError, Misuse, RpcError, types
from sansio_mcp.client import Client, InputNeeded
from sansio_mcp.wire.errors import MISSING_CAPABILITY, MissingCapability

from ..config import Input, from_config
from ..program.run import run
from ..threads import connect
from . import files, signing_in, values
from .terminal import Terminal, is_secret, one_line, show, show_server

FAILED, USAGE, UNREACHED = 1, 2, 3
_BROKEN_PIPE = 141  # as a shell reports SIGPIPE
_OPERANDS = {"call": "TOOL [NAME=VALUE...] ", "prompt": "PROMPT [NAME=VALUE...] ", "read": "URI "}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Misuse(f"{message}; see {self.prog} --help")


def _parse(command: str, summary: str, words: list[str]) -> argparse.Namespace:
    usage = f"%(prog)s [OPTIONS] {_OPERANDS.get(command, '')}(URL | --config FILE SERVER | -- COMMAND...)"
    parser = _Parser(prog=f"sansio-mcp {command}", usage=usage, description=f"{summary.capitalize()}.")
    add = parser.add_argument
    add("operands", nargs="*", help=argparse.SUPPRESS)
    add("--config", metavar="FILE", help="a host's config file, in which SERVER is a name")
    add("--input", action="append", default=[], metavar="ID=VALUE", help="for that file's ${input:ID}")
    add("-H", "--header", action="append", default=[], metavar="'NAME: VALUE'", help="for a URL")
    add("-e", "--env", action="append", default=[], metavar="NAME[=VALUE]", help="for a command; NAME passes on yours")
    add("--timeout", type=float, metavar="SECONDS", help="how long to wait with no reply or progress")
    add("--revision", metavar="DATE", help="speak only this revision to the server")
    add("--trace", action="store_true", help="print every message on stderr, with secrets hidden")
    if command == "bridge":
        add("--listen", default="stdio", metavar="stdio|URL|PORT")
        add("--allow-host", action="append", default=[], metavar="HOST", help="a name that clients use")
        add("--allow-origin", action="append", default=[], metavar="ORIGIN", help="a web page's origin")
    else:
        add("--json", action="store_true", help="print the result as JSON")
        add("--no-browser", action="store_true", help="sign in by pasting an address")
    if command == "read":
        add("-o", "--output", metavar="FILE", help="save the contents exactly as they are")
    if command == "call":
        add("-o", "--output", metavar="FILE", type=Path, help="save the binary content or, if there is none, the text")
    if command == "check":
        add("--save", metavar="FILE", type=Path, help="write a snapshot of what the server offers")
        add("--against", metavar="FILE", type=Path, help="say what has changed since this snapshot")
    signing_in.describe(parser)
    split = words.index("--") if "--" in words else len(words)
    options = parser.parse_intermixed_args(words[:split])
    operands, options.target = options.operands, words[split + 1 :]
    if not options.target and operands and (options.config or "://" in operands[-1]):
        options.target = operands.pop()
    if not options.target or (options.config and isinstance(options.target, list)):
        parser.error("name one server: a URL, a name with --config FILE, or a command after --")
    if command in _OPERANDS and not operands:
        parser.error(f"give both {_OPERANDS[command].split()[0]} and a server")
    expected = 1 if command == "read" else 0
    if command not in ("call", "prompt") and len(operands) > expected:
        parser.error(f"unexpected {operands[expected]!r}")
    options.arguments = values.pairs(operands[1:], "=", "An argument is NAME=VALUE")
    return options


def _reach(options: argparse.Namespace, terminal: Terminal) -> tuple[Any, dict[str, Any]]:
    """The arguments of `connect`."""
    inputs = values.pairs(options.input, "=", "--input is ID=VALUE")

    def ask(wanted: Input) -> str | None:
        answer = inputs[wanted.id] if wanted.id in inputs else terminal.ask_input(wanted)
        if answer and (wanted.password or is_secret(wanted.id)):
            terminal.keep_secret([answer])
        return answer

    target, found = from_config(options.config, options.target, ask=ask) if options.config else (options.target, {})
    given: dict[str, Any] = {**found, "versions": options.revision and [options.revision]}
    env = values.environment(options.env)
    headers = {name: it.strip() for name, it in values.pairs(options.header, ":", "A header is 'NAME: VALUE'").items()}
    kept = {name: it for name, it in given.get("headers", {}).items() if name.lower() not in map(str.lower, headers)}
    env, headers = given.get("env", {}) | env, kept | headers
    given |= {"env": env or None, "headers": headers or None, "trace": terminal.trace if options.trace else None}
    terminal.keep_secret(it for name, it in env.items() if is_secret(name) or len(it) >= 8)
    terminal.keep_secret(part for it in headers.values() for part in (it, it.rpartition(" ")[2]))
    if options.timeout is not None:
        given["timeout"] = options.timeout
    if isinstance(target, list):
        given["stderr"] = terminal.write
    elif target.lower().startswith(("http", "ws")) and "authorization" not in map(str.lower, headers):
        given["auth"] = signing_in.credentials(options)
    return target, given


def main(command: str, summary: str, words: list[str]) -> int:
    terminal = Terminal()
    logging.getLogger("sansio_mcp").addHandler(terminal)
    try:
        options = _parse(command, summary, words)
        target, given = _reach(options, terminal)
        if command == "bridge":
            return _bridge(target, given, options, terminal)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        if command == "check":
            from . import check

            return FAILED if check.main(target, given, options, terminal) else 0
        if terminal.interactive:
            given |= {"on_elicit": terminal.ask, "on_url": terminal.ask}
        with connect(target, on_progress=terminal.progress, on_log=terminal.log, log_level="info", **given) as client:
            failed = _COMMANDS[command](client, options, terminal)
            sys.stdout.flush()
            return FAILED if failed else 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return _BROKEN_PIPE
    except (McpError, OSError) as error:
        message = one_line(error)
        if isinstance(error, RpcError):
            unasked = error.code == MISSING_CAPABILITY and "elicitation" in str(error.data) and not terminal.interactive
            message += " Run this in a terminal to answer it." if unasked else f" ({error.code})"
        terminal.write(f"sansio-mcp: {message}\n")
        if isinstance(error, RpcError | MissingCapability | InputNeeded) or not isinstance(error, McpError):
            return FAILED
        return USAGE if isinstance(error, Misuse) else UNREACHED
    finally:
        terminal.write()


def _json(value: Any) -> None:
    # Escaped if need be, since what the terminal's encoding would put in a character's place is not JSON.
    is_narrow = "utf" not in sys.stdout.encoding.lower()
    show(json.dumps(msgspec.json.decode(msgspec.json.encode(value)), indent=2, ensure_ascii=is_narrow))


def _list(client: Client, options: argparse.Namespace, terminal: Terminal) -> None:
    tools, resources = client.list_tools(), client.list_resources()
    templates, prompts = client.list_resource_templates(), client.list_prompts()
    if options.json:
        return _json({"tools": tools, "resources": resources, "resourceTemplates": templates, "prompts": prompts})

    def tool_signature(tool: types.Tool) -> str:
        required = values.required(tool.input_schema)
        fields = values.properties(tool.input_schema).items()
        return " ".join([tool.name, *(operand(name, values.kind(it), name in required) for name, it in fields)])

    def prompt_signature(prompt: types.Prompt) -> str:
        return " ".join([prompt.name, *(operand(it.name, "string", it.required) for it in prompt.arguments or ())])

    def operand(name: str, kind: str, required: bool | None) -> str:
        return f"{name}=<{kind}>" if required else f"[{name}=<{kind}>]"

    sections = {
        "Tools": [(tool_signature(it), it.description) for it in tools],
        "Resources": [(it.uri, it.description) for it in resources]
        + [(it.uri_template, it.description) for it in templates],
        "Prompts": [(prompt_signature(it), it.description) for it in prompts],
    }
    show_server(client.server.info, client.server.version)
    for title, rows in sections.items():
        if rows:
            show(f"\n{title}")
        for heading, description in rows:
            show(f"  {one_line(heading)}")
            if description:
                show("      " + one_line(description.strip().partition("\n\n")[0]))


def _call(client: Client, options: argparse.Namespace, terminal: Terminal) -> bool:
    name, arguments = options.operands[0], {}
    if options.output:
        files.check_output(options.output)
    fields = next((values.properties(it.input_schema) for it in client.list_tools() if it.name == name), {})
    for key, given in options.arguments.items():
        text = files.argument(key, given, fields.get(key))
        try:
            arguments[key] = values.convert(text, fields.get(key, {}))
        except ValueError as error:
            raise Misuse(f"{key}: {error}.") from None
    result = client.call_tool(name, arguments)
    terminal.write()
    unsaved = _save(result, options.output, terminal) if options.output and not result.is_error else None
    if options.json:
        if result.structured_content is None:
            result.structured_content = msgspec.UNSET  # which leaves it out, as the server did
        _json(result)
    elif result.is_error:
        terminal.write(f"sansio-mcp: {one_line(' '.join(map(_text, result.content))) or 'The tool failed.'}\n")
    elif unsaved is not None:
        for block in unsaved:
            show(_text(block))
    elif not result.content and result.structured_content is not None:
        _json(result.structured_content)
    else:
        for block in result.content:
            show(_text(block))
    return bool(result.is_error)


def _save(result: types.CallToolResult, path: Path, terminal: Terminal) -> list[types.Content]:
    """Returns the blocks that are left to show."""
    parts = [data for block in result.content if (data := files.binary(block)) is not None]
    rest = [block for block in result.content if files.binary(block) is None]
    if not parts and not rest and result.structured_content is not None:
        parts = [msgspec.json.encode(result.structured_content)]
    elif not parts:
        parts, rest = ["\n".join(map(_text, rest)).encode()], []
    for saved in files.save(parts, path):
        terminal.write(f"Saved {saved}\n")
    return rest


def _read(client: Client, options: argparse.Namespace, terminal: Terminal) -> None:
    result = client.read_resource(options.operands[0])
    terminal.write()
    if options.output:
        if len(result.contents) != 1:
            raise Misuse(f"The resource has {len(result.contents)} parts, and --output saves one; use --json.")
        Path(options.output).write_bytes(result.contents[0].blob or (result.contents[0].text or "").encode())
    elif options.json:
        _json(result)
    else:
        for contents in result.contents:
            show(_text(contents))


def _prompt(client: Client, options: argparse.Namespace, terminal: Terminal) -> None:
    arguments = {name: files.argument(name, text, None) for name, text in options.arguments.items()}
    result = client.get_prompt(options.operands[0], arguments)
    terminal.write()
    if options.json:
        return _json(result)
    for message in result.messages:
        show(f"{message.role}: {_text(message.content)}")


def _text(block: Any) -> str:
    block = getattr(block, "resource", block)
    if getattr(block, "text", None) is not None:
        return str(block.text)
    if isinstance(block, types.ResourceLink):
        return f"[link: {block.uri}]"
    data = getattr(block, "data", None) or getattr(block, "blob", None) or b""
    return f"[{block.mime_type or 'binary'}, {len(data)} bytes]"


def _bridge(target: Any, given: dict[str, Any], options: argparse.Namespace, terminal: Terminal) -> int:
    from ..gateway import Gateway

    gateway = Gateway(app := App("sansio-mcp bridge"))
    gateway.mount("", target, **given)
    app.middleware(gateway.other_methods)
    ready = None if options.listen == "stdio" else lambda url: terminal.write(f"Serving {url}\n")
    run(app, options.listen, allowed_hosts=options.allow_host, allowed_origins=options.allow_origin, ready=ready)
    return 0


_COMMANDS: dict[str, Any] = {"list": _list, "call": _call, "read": _read, "prompt": _prompt}
