"""Our clients against other people's servers."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from tests.client.conftest import adapter  # noqa: F401
from tests.client.harness import listening, wait_until
from tests.needs import ROOT, free_port, node_module, program

PEERS = ROOT / "tests" / "benchmarks" / "servers"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@pytest.fixture(scope="module", params=["stdio", "streamableHttp", "sse"])
def everything(request):
    script = node_module("@modelcontextprotocol/server-everything") / "dist" / "index.js"
    command = [program("node"), "--import", Path(__file__).with_name("loopback.mjs").as_uri(), script, request.param]
    port = free_port()
    if request.param == "stdio":
        yield command
    else:
        with listening(command, ("127.0.0.1", port), env={"PORT": str(port)}, **QUIET):
            yield f"http://127.0.0.1:{port}/{'sse' if request.param == 'sse' else 'mcp'}"


def test_server_everything(adapter, everything):  # noqa: F811
    steps, lines = [], []
    callbacks = {
        "on_elicit": lambda form: {"name": "Ada"},
        "on_sample": lambda request: "a sampled line",
        "on_roots": lambda: ["file:///srv/project"],
        "on_log": lines.append,
    }
    with adapter.connect(everything, **callbacks) as client:

        def said(name, arguments=None, **options):
            result = client.call_tool(name, arguments, **options)
            assert not result.is_error
            return " ".join(block.text for block in result.content if block.type == "text")

        assert client.server.version == "2025-11-25"
        assert "hello" in said("echo", {"message": "hello"})
        assert "temperature" in client.call_tool("get-structured-content", {"location": "Chicago"}).structured_content
        assert client.call_tool("get-tiny-image").content[1].data.startswith(b"\x89PNG")
        said("trigger-long-running-operation", {"duration": 0.1, "steps": 2}, on_progress=steps.append)
        assert [it.progress for it in steps] == [1, 2]
        assert "Ada" in said("trigger-elicitation-request")
        assert "a sampled line" in said("trigger-sampling-request", {"prompt": "Say it."})
        assert "file:///srv/project" in said("get-roots-list")
        assert "Paris" in client.get_prompt("args-prompt", {"city": "Paris"}).messages[0].content.text
        assert client.complete("completable-prompt", "department", "Eng").values == ["Engineering"]
        assert client.list_resource_templates()
        uri = client.list_resources()[0].uri
        assert client.read_resource(uri).contents[0].text
        with client.listen(uris=[uri]) as changes:
            said("toggle-subscriber-updates")
            assert next(changes).params["uri"] == uri
            said("toggle-subscriber-updates")
        wait_until(lambda: lines)


@pytest.fixture(
    scope="module",
    params=[
        (name, how) for name in ("mcp", "fastmcp", "zeromcp", "tmcp", "typescript_sdk") for how in ("stdio", "http")
    ],
    ids="-".join,
)
def peer(request):
    name, how = request.param
    if name in ("tmcp", "typescript_sdk"):
        node_module("tmcp")
        command = [program("node"), PEERS / f"{name}.mjs"]
    else:
        command = [sys.executable, PEERS / "python_peers.py", name]
    port = free_port()
    with listening([*command, str(port)], ("127.0.0.1", port), **QUIET) if how == "http" else contextlib.nullcontext():
        yield f"http://127.0.0.1:{port}/mcp" if how == "http" else command


@pytest.mark.parametrize("versions", [None, ["2025-11-25", "2025-06-18"]], ids=["negotiated", "older"])
def test_servers_on_other_libraries(adapter, peer, versions):  # noqa: F811
    if versions and adapter.name not in ("threads", "asyncio") and isinstance(peer, list):
        pytest.skip("Starting a peer is slow, and the choice of revision is the same code on every runtime.")
    with adapter.connect(peer, versions=versions) as client:
        assert client.call_tool("add", {"a": 1, "b": 2}).structured_content == {"result": 3}
        assert {tool.name for tool in client.list_tools()} == {"add", "rows", "echo"}
        assert len(client.call_tool("rows", {"n": 100}).structured_content["result"]) == 100
        assert "é" * 3 in client.call_tool("echo", {"text": "é" * 100_000}).content[0].text.replace("\\u00e9", "é")
        client.ping()
