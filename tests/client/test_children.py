import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sansio_mcp import ConnectionClosed, Limits
from tests.client.harness import SERVER, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these read /proc")


def after(code):
    """The server, once `code` has run in the same process."""
    return [sys.executable, "-c", f"import os, subprocess, sys\n{code}\nos.execv(sys.executable, {SERVER!r})"]


def about(client):
    return client.call_tool("process").structured_content


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_an_exit_at_start_gives_its_status_and_the_end_of_stderr(adapter):
    with pytest.raises(ConnectionClosed, match=r"(?s)status 1\b.*no API key"):
        adapter.connect([sys.executable, "-c", "raise SystemExit('no API key')"], stderr=None).open()
    with pytest.raises(ConnectionClosed, match=r"Cannot start '\./no such program'"):
        adapter.connect(["./no such program"]).open()


@pytest.mark.parametrize("code", ["", "subprocess.Popen(['sleep', '60'])"], ids=["alone", "stdout held open"])
def test_an_exit_mid_call_is_prompt_and_the_next_call_starts_it_again(adapter, code):
    with adapter.connect(after(code), stderr=None) as client:
        with pytest.raises(ConnectionClosed, match=r"(?s)status 7\b.*out of cheese"):
            client.call_tool("crash", timeout=30)
        assert client.call_tool("add", {"a": 1, "b": 1}).content[0].text == "2"


def test_a_server_that_exits_at_the_probe_is_started_again_for_initialize(adapter):
    script = """import sys, json
for line in sys.stdin:
    message = json.loads(line)
    if message["method"] == "server/discover": sys.exit(1)
    result = dict(protocolVersion="2025-06-18", capabilities=dict())
    if "id" in message: print(json.dumps(dict(jsonrpc="2.0", id=message["id"], result=result)), flush=True)"""
    with adapter.connect([sys.executable, "-c", script]) as client:
        assert client.server.version == "2025-06-18"


def test_a_banner_and_a_flood_on_stderr_stop_nothing(adapter):
    heard = []
    noisy = after("print('Welcome!', flush=True); sys.stderr.write('x' * 262144); sys.stderr.flush()")
    with adapter.connect(noisy, stderr=heard.append) as client:
        assert client.list_tools()
    assert "".join(heard) == "x" * 262144


@pytest.mark.parametrize("own_session", [False, True])
def test_closing_ends_the_whole_tree(adapter, tmp_path, own_session):
    stubborn = f"import os, signal, time; signal.signal(15, signal.SIG_IGN); open({str(tmp_path)!r} + '/' + str(os.getpid()), 'w'); time.sleep(60)"  # noqa: E501
    wrapper = f"""import subprocess, sys
other = subprocess.Popen([sys.executable, "-c", {stubborn!r}], start_new_session={own_session})
subprocess.run({SERVER!r})
other.wait()"""
    with adapter.connect([sys.executable, "-c", wrapper], limits=Limits(close_time=0.2)) as client:
        pids = [about(client)["pid"], wait_until(lambda: os.listdir(tmp_path))[0]]
        assert all(map(is_running, pids))
    wait_until(lambda: not any(map(is_running, pids)))


def test_the_child_gets_a_small_environment_plus_what_is_passed(adapter, monkeypatch, tmp_path):
    monkeypatch.setenv("CLOUD_SECRET", "hidden")
    with adapter.connect(SERVER, env={"GIVEN": "$HOME; x"}, cwd=tmp_path) as client:
        seen = about(client)
    assert "CLOUD_SECRET" not in seen
    assert (seen["GIVEN"], seen["PATH"], seen["cwd"]) == ("$HOME; x", os.environ["PATH"], str(tmp_path))


def test_the_death_of_an_idle_server_is_reported_and_subscriptions_come_back(adapter, version):
    deaths = []
    with adapter.connect(SERVER, versions=[version], on_close=deaths.append) as client:
        changes = client.listen(uris=["menu://today", "menu://dishes/soup"])
        os.kill(int(about(client)["pid"]), signal.SIGKILL)
        assert "signal 9" in wait_until(lambda: deaths)[0].message
        assert {next(changes).params["uri"] for _ in range(2)} == {"menu://today", "menu://dishes/soup"}
        client.call_tool("touch", {"uri": "menu://today"})
        assert next(changes).params["uri"] == "menu://today"
    assert (len(deaths), list(changes)) == (1, [])


def test_without_reconnect_a_dead_server_stays_dead(adapter):
    with adapter.connect(SERVER, reconnect=False, stderr=None) as client:
        changes = client.listen(tools=True)
        for name in ("crash", "process"):
            with pytest.raises(ConnectionClosed, match="status 7"):
                client.call_tool(name)
        assert list(changes) == []


def test_a_program_that_never_closes_its_client_leaves_no_child():
    stubborn = after("subprocess.Popen(['sleep', '60'])")
    script = f"""from sansio_mcp_adapters.threads import connect
print(connect({stubborn!r}).open().call_tool("process").structured_content["pid"])"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (is_running(int(done.stdout)), done.stderr) == (False, "")


def test_a_reply_arrives_from_a_server_that_has_stopped_reading(adapter):
    script = """import json, os, sys
for line in sys.stdin:
    message = json.loads(line)
    result = dict(protocolVersion="2025-06-18", capabilities=dict())
    if message["method"] == "last":
        os.close(0)
        print(json.dumps(dict(jsonrpc="2.0", id="its answer cannot be written", method="ping")), flush=True)
        result = dict(text="x" * 1_000_000)
    if "id" in message: print(json.dumps(dict(jsonrpc="2.0", id=message["id"], result=result)), flush=True)
    if "text" in result: break"""
    with adapter.connect([sys.executable, "-c", script], versions=["2025-06-18"]) as client:
        assert len(client.request("last")["text"]) == 1_000_000
