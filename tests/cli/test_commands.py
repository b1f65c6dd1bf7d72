"""The command as a user runs it: in a process of its own, on pipes and on a terminal."""

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from sansio_mcp_adapters.cli.values import convert, kind, properties, required
from sansio_mcp_adapters.threads import connect
from tests.auth.processes import HERE as AUTH
from tests.auth.processes import await_listener, issuer, running  # noqa: F401
from tests.needs import TERMINATED, as_browser, free_port, skip_on_windows

CLI = [sys.executable, "-m", "sansio_mcp_adapters"]
SERVER = [*CLI, "serve", str(Path(__file__).with_name("server.py"))]


def run(*words, server=("--", *SERVER), input="", **env):
    return subprocess.run([*CLI, *words, *server], input=input, capture_output=True, text=True, env=os.environ | env)


@contextmanager
def on_terminal(*words, server=("--", *SERVER)):
    skip_on_windows("pseudo-terminals; tests/platforms types at a console")
    ours, theirs = os.openpty()
    process = subprocess.Popen(
        [*CLI, *words, *server], stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True
    )
    os.close(theirs)

    def expect(text, then=""):
        seen = b""
        while text.encode() not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 1)
        os.write(ours, then.encode())

    try:
        yield process, expect
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def test_call_prints_the_result_and_nothing_else():
    done = run("call", "add", "a=1", "b=2")
    assert (done.stdout, done.stderr, done.returncode) == ("3\n", "", 0)


def test_arguments_are_converted_by_the_schema():
    done = run("call", "echo", "text=007", "--json", "flag=yes", "numbers=1,2")
    assert json.loads(done.stdout)["structuredContent"] == ["007", True, [1, 2], ""]


@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        ("null", {"type": ["string", "null"]}, "null"),
        ("null", {"anyOf": [{"type": "integer"}, {"type": "null"}]}, None),
        ("9007199254740993", {"type": "number"}, 9007199254740993),
        ("1", {"enum": ["1", "2"]}, "1"),
        ("1.10", {"$ref": "#/$defs/version"}, "1.10"),
        ('{"a": 1}', True, {"a": 1}),
        ("NaN", {}, "NaN"),
    ],
)
def test_text_stays_text_wherever_the_schema_allows(text, field, value):
    schema = {"properties": {"it": field}, "$defs": {"version": {"type": "string"}}}
    assert convert(text, properties(schema)["it"]) == value


def test_list_read_and_prompt(tmp_path):
    listed = run("list").stdout
    assert "  add a=<integer> b=<integer>\n      Add two numbers.\n" in listed
    assert "kit://notes/{name}" in listed and "review code=<string>" in listed and "\x1b" not in listed
    assert json.loads(run("list", "--json").stdout)["tools"][0]["inputSchema"]["required"] == ["a", "b"]
    assert run("read", "kit://notes/a").stdout == "note a\n"
    run("read", "kit://bytes", "-o", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == b"\xff\x1b\x00"
    assert run("prompt", "review", "code=a=b").stdout == "user: Review a=b\n"


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["call", "add", "a=1", "--", *SERVER], 1, "b"),
        (["call", "nothing", "--", *SERVER], 1, "no tool"),
        (["call", "add", "a=one", "--", *SERVER], 2, "a: expected integer"),
        (["call", "add", "a=1", "a=2", "--", *SERVER], 2, "once"),
        (["call", "add"], 2, "name one server"),
        (["list", "--", "no-such-program"], 3, "Cannot start"),
        (["list", "http://127.0.0.1:{port}/mcp"], 3, "127.0.0.1"),
    ],
)
def test_a_failure_is_one_line_and_a_status(words, status, cause):
    done = run(*(word.replace("{port}", str(free_port())) for word in words), server=())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert cause in done.stderr


@pytest.mark.parametrize("words", [["--trace"], ["fail=true"], ["--json"]])
def test_control_characters_are_shown_as_text(words):
    done = subprocess.run([*CLI, "call", "hostile", *words, "--", *SERVER], capture_output=True)
    output = (done.stdout + done.stderr).decode()
    assert "a\\u001b[2Jb\\u009bc\\u202ed" in output and output.replace(os.linesep, "").isprintable()
    if words == ["--json"]:
        assert json.loads(done.stdout)["content"][0]["text"] == "a\x1b[2Jb\x9bc\u202ed\re\x7f"


def test_a_trace_hides_secrets_even_when_they_come_back():
    done = run("call", "echo", "password=hunter22", "text=from-the-env", "-e", "KEY=from-the-env", "--trace")
    assert '"tools/call"' in done.stderr and "hunter22" not in done.stderr and "from-the-env" not in done.stderr


def test_with_no_terminal_nothing_is_accepted(version):
    done = run("call", "remove", "--revision", version, input="y\n")
    assert (done.returncode, done.stdout) == (1, "") and "in a terminal" in done.stderr


@pytest.mark.parametrize(("typed", "outcome"), [("y\n", "removed"), ("\n", "kept"), ("\x04", "kept")])
def test_only_yes_confirms(typed, outcome):
    with on_terminal("call", "remove") as (process, expect):
        expect("Remove it?\r\nAccept? [y/N] ", typed)
        expect(outcome)
        assert process.wait() == 0


def test_a_form_is_filled_field_by_field(version):
    with on_terminal("call", "order", "--revision", version) as (_, expect):
        expect("(integer): ", "many\n")
        expect("expected integer")
        expect("(integer): ", "2\n")
        expect("[small]: ", "huge\n")
        expect("[small]: ", "\n")
        expect("[y/N] ", "y\n")
        expect("Order(count=2, size='small')")


def test_an_interrupt_cancels_the_call_under_the_progress_bar(tmp_path):
    with on_terminal("call", "wait", f"mark={tmp_path / 'cancelled'}") as (process, expect):
        expect("50% half")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130 and (tmp_path / "cancelled").exists()


def test_an_interrupt_ends_a_question():
    with on_terminal("call", "remove") as (process, expect):
        expect("[y/N] ")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130


def test_a_server_is_taken_by_name_from_a_hosts_file(tmp_path):
    entry = {"command": SERVER[0], "args": SERVER[1:], "env": {"KEY": "${OURS}"}, "cwd": "."}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"kit": entry}}))
    done = run("call", "surroundings", "name=KEY", server=("--config", tmp_path / "mcp.json", "kit"), OURS="value")
    assert json.loads(done.stdout) == ["value", str(tmp_path)]


def test_a_files_inputs_are_asked_for_on_a_terminal_and_given_as_options_elsewhere(tmp_path):
    entry = {"command": SERVER[0], "args": SERVER[1:], "env": {"KEY": "${input:zone}-${input:pin}"}}
    inputs = [{"id": "zone", "options": ["eu", "us"]}, {"id": "pin", "description": "Your\x1bPIN", "password": True}]
    (tmp_path / "mcp.json").write_text(json.dumps({"inputs": inputs, "servers": {"kit": entry}}))
    words, server = ("call", "surroundings", "name=KEY"), ("--config", tmp_path / "mcp.json", "kit")
    with on_terminal(*words, server=server) as (process, expect):
        expect("zone (eu, us): ", "mars\n")
        expect("zone (eu, us): ", "us\n")
        expect("Your\\u001bPIN: ", "2468\n")
        expect("us-2468")
        assert process.wait() == 0
    assert "--input zone=VALUE" in run(*words, server=server).stderr
    done = run(*words, "--input", "zone=eu", "--input", "pin=2468", "--trace", server=server)
    assert "eu-2468" in done.stdout and "2468" not in done.stderr


def test_one_sign_in_serves_later_commands_and_an_older_host_through_the_bridge(issuer, tmp_path):  # noqa: F811
    url = f"http://127.0.0.1:{free_port()}/mcp"
    env = {"XDG_CONFIG_HOME": str(tmp_path), "BROWSER": as_browser(AUTH / "browser.py")}
    with running(sys.executable, AUTH / "server.py", "asyncio", url, issuer) as server:
        await_listener(server, url)
        first = run("call", "write", server=[url], **env)
        assert "wrote" in first.stdout and "Sign in" in first.stderr
        assert run("call", "write", server=[url], **env).stderr == ""
        bridge = [*CLI, "bridge", url, "--revision", "2026-07-28"]
        with connect(bridge, env=env | {"BROWSER": "false"}, versions=["2025-06-18"], on_elicit=lambda _: True) as host:
            assert "erased" in host.call_tool("erase").content[0].text


def test_the_bridge_serves_an_older_command_to_a_2026_client_over_http():
    command = [*CLI, "bridge", "--listen", str(free_port()), "-e", "VERSION=2025-06-18", "--", *SERVER]
    with running(*command, stderr=subprocess.PIPE) as bridge:
        with connect(bridge.stderr.readline().split()[1], versions=["2026-07-28"], on_elicit=lambda _: True) as client:
            assert client.server.instructions == "Be kind."
            assert client.call_tool("remove").content[0].text == "removed"
            assert client.request("acme/count")["count"] == 1
        bridge.terminate()
        assert (bridge.wait(), bridge.stderr.read()) == (TERMINATED, "")


def test_serve_sse_tells_an_old_client_where_to_post():
    with running(*SERVER, "--listen", "0", "--sse", stderr=subprocess.PIPE) as server:
        url = server.stderr.readline().split()[1]
        with httpx.stream("GET", url, headers={"accept": "text/event-stream"}, trust_env=False) as stream:
            assert "event: endpoint" in stream.iter_lines()


def test_serve_imports_no_client():
    done = subprocess.run([sys.executable, "-X", "importtime", *SERVER[1:]], input="", capture_output=True, text=True)
    assert "cli.serve" in done.stderr
    assert not [
        name for name in ("cli.commands", "cli.terminal", "gateway", "sansio_mcp.client") if name in done.stderr
    ]


@pytest.mark.parametrize("malformed", [True, 5, "a", {"a": 1}])
def test_a_schema_with_malformed_keywords_can_still_be_shown_and_filled(malformed):
    field = {"anyOf": malformed, "enum": malformed}
    schema = {"properties": {"a": field, "b": {"type": "array", "items": field}}, "required": malformed}
    assert [kind(it) for it in properties(schema).values()] == ["any", "[any]"]
    assert (required(schema), convert("1", properties(schema)["a"])) == ([], 1)
