"""Real processes on every runtime, under caps on memory and processor time. scripts/stress runs these at full size."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest
from websockets.sync.client import connect as dial

from tests import raw
from tests.adapters.child import RUNTIMES
from tests.http.peer import Peer, message, read_until
from tests.http.processes import serving, until
from tests.needs import ROOT
from tests.stress.census import MIB, leaked, memory, status

if sys.platform != "linux":
    pytest.skip("These read /proc.", allow_module_level=True)
import resource

pytestmark = pytest.mark.parametrize("runtime", RUNTIMES)
FULL = os.environ.get("STRESS") == "full"
CALLS, CONNECTIONS, SLOW, CANCELS, CYCLES, UNREAD, MOMENTS = (
    (1_000_000, 10_000, 1000, 100_000, 1000, 2000, 100) if FULL else (2000, 100, 20, 1000, 15, 200, 4)
)
ADD = b"".join(Peer(0).wire(message("tools/call", {"name": "add", "arguments": {"a": 1, "b": 2}})))


def cap(pid, threads=0):
    """A thread's stack counts as memory, though hardly any of it is ever touched."""
    size = 1024 * MIB + threads * 8 * MIB
    resource.prlimit(pid, resource.RLIMIT_DATA, (size, size))
    resource.prlimit(pid, resource.RLIMIT_CPU, (600 if FULL else 60,) * 2)


@pytest.fixture(autouse=True)
def descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, CONNECTIONS + 1000), hard))


@contextmanager
def served(runtime, scheme, *limits, peers=20):
    listen = f"{scheme}://127.0.0.1:{{port}}" + "/mcp" * (scheme != "tcp")
    with serving("-m", "tests.stress.server", runtime, listen, *limits) as server:
        server.pid, server.listen = server.process.pid, listen.format(port=server.port)
        cap(server.pid, 2 * peers * (runtime == "threads"))
        yield server
        assert server.process.poll() is None
        assert server.output() == ""


def figures(program, *arguments):
    command = [sys.executable, "-m", f"tests.stress.{program}", *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            cap(process.pid)
            output, errors = process.communicate()
        finally:
            process.kill()
    assert (process.returncode, errors) == (0, ""), errors
    return json.loads(output)


def holdings(server):
    if server.listen.startswith("ws"):
        with dial(server.listen) as peer:
            peer.send(raw.call("holdings").decode())
            return json.loads(peer.recv(20))["result"]["structuredContent"]
    with Peer(server.port) as peer:
        if server.listen.startswith("http"):
            return peer.call("holdings").json["result"]["structuredContent"]
        (line := peer.socket()).sendall(raw.call("holdings"))
        return json.loads(read_until(line, b"\n"))["result"]["structuredContent"]


@contextmanager
def leaking_nothing(server):
    before = holdings(server)
    yield
    with suppress(AssertionError):
        until(lambda: not leaked(before, holdings(server)))
        return
    pytest.fail(f"It holds {holdings(server)}, and held {before}.")


def test_memory_stays_flat_on_both_sides_however_many_calls_are_made(runtime):
    first, *_, last = figures("client", runtime, "calls", CALLS)
    for side in first:
        print(f"{side}: {first[side] / MIB:.1f} MiB after {CALLS // 10} calls, {last[side] / MIB:.1f} after {CALLS}")
        assert last[side] - first[side] < 3 * MIB


@pytest.mark.parametrize("scheme", ["http", "tcp"])
def test_a_client_that_never_reads_costs_bounded_memory_and_holds_up_nobody(runtime, scheme):
    with served(runtime, scheme, f"unsent_bytes={MIB}") as server, leaking_nothing(server), Peer(server.port) as peer:
        over_http = b"".join(peer.wire(peer.calling("blob", size=100_000)))
        before, deaf = memory(server.pid), peer.socket()
        deaf.settimeout(0.2)
        with suppress(TimeoutError):
            for number in range(UNREAD * 5):
                deaf.sendall(over_http if scheme == "http" else raw.call("blob", number, size=100_000))
        sizes = []
        while len(sizes) < 5 or sizes[-5] != sizes[-1]:
            assert holdings(server)
            sizes.append(status(server.pid, "VmHWM") * 1024)
        print(f"{(sizes[-1] - before) / MIB:.1f} MiB for {number + 1} unread replies of 100 kB")
        assert sizes[-1] - before < 64 * MIB


def test_calls_to_a_server_that_never_reads_all_end_and_cost_bounded_memory(runtime):
    found = figures("client", runtime, "unanswered", UNREAD)
    print(f"{found['growth'] / MIB:.1f} MiB for {UNREAD} unread calls of 100 kB")
    assert found["endings"] == ["LimitExceeded", "RequestTimeout"]
    assert found["growth"] < 24 * MIB


def test_every_one_of_many_open_connections_is_served(runtime):
    patient = "connection_idle_time=900", "header_time=900"
    with served(runtime, "http", *patient, peers=CONNECTIONS) as server, leaking_nothing(server):  # noqa: SIM117
        with Peer(server.port) as peer:
            before, sockets = memory(server.pid), []
            for _ in range(CONNECTIONS // 100):
                sockets += [peer.socket() for _ in range(100)]
                holdings(server)  # so that the kernel's queue of connections never overflows
            for each in sockets:
                each.settimeout(120)  # one turn of a loop may read them all before any is answered
                each.sendall(ADD)
            for each in sockets:
                assert read_until(each, b'"structuredContent":3').startswith(b"HTTP/1.1 200")
            assert holdings(server)["descriptors"] > CONNECTIONS
            print(f"{(memory(server.pid) - before) / CONNECTIONS / 1024:.0f} KiB each for {CONNECTIONS} connections")


def test_headers_that_trickle_in_are_cut_off_while_others_are_served(runtime):
    with served(runtime, "http", f"header_time={3 if FULL else 0.3}", peers=SLOW) as server:  # noqa: SIM117
        with leaking_nothing(server), Peer(server.port) as peer:
            slow, deadline = [], time.monotonic() + 60
            for _ in range(SLOW):
                slow.append(each := peer.socket())
                each.sendall(b"POST /mcp HTTP/1.1\r\nx-slow: ")
                each.setblocking(False)
            while slow:
                assert time.monotonic() < deadline
                assert holdings(server)
                for each in list(slow):
                    try:
                        assert each.recv(100).startswith(b"HTTP/1.1 408")
                        slow.remove(each)
                    except BlockingIOError:
                        each.send(b"x")
                time.sleep(0.05)


def test_a_flood_of_cancellations_stops_every_handler_and_leaves_nothing(runtime):
    with served(runtime, "tcp") as server, leaking_nothing(server), Peer(server.port) as peer:
        line, sizes = peer.socket(), []
        for start in range(0, CANCELS, 100):
            numbers = range(start, start + 100)
            line.sendall(b"".join(raw.call(("wait", "block")[number % 2], number) for number in numbers))
            line.sendall(b"".join(raw.cancel(number) + raw.cancel(f"never {number}") for number in numbers))
            line.sendall(raw.call("add", "last", a=1, b=2))
            replies = read_until(line, b'"structuredContent":3')
            assert runtime == "sockets" or replies.count(b'"id"') == 1
            sizes.append(memory(server.pid))
        growth = sizes[-1] - sizes[max(len(sizes) // 10, 5)]  # by when the pool has all of its threads
        print(f"{growth / MIB:.1f} MiB for {CANCELS} cancelled calls")
        assert growth < 3 * MIB


def test_connecting_and_closing_leaks_nothing_on_either_side(runtime):
    with ExitStack() as stack:
        servers = [stack.enter_context(served(runtime, scheme)) for scheme in ("http", "ws", "tcp")]
        for server in servers:
            stack.enter_context(leaking_nothing(server))
        found = figures("client", runtime, "cycles", CYCLES, *(server.listen for server in servers))
        print(f"client: {found['growth'] / MIB:.1f} MiB for {CYCLES} cycles on each of four transports")
        assert found["leaked"] == {}
        waiting = b"".join(Peer(0).wire(Peer(0).calling("wait")))
        for cycle in range(CYCLES):  # and peers that leave with no goodbye, at any point of a request
            for server in servers:
                with Peer(server.port) as peer:
                    data = raw.call("add", a=1, b=2) if server is servers[2] else waiting
                    peer.socket().sendall(data[: len(data) * (cycle % 3) // 2])
                if cycle % 10 == 0:
                    holdings(server)


def test_ctrl_c_ends_a_server_cleanly_at_any_moment(runtime):
    faults = figures("interrupts", runtime, "server", MOMENTS)
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(("how", "count"), [("client", MOMENTS), ("places", 3 * MOMENTS)])
def test_ctrl_c_reaches_a_clients_program_at_any_moment(runtime, how, count):
    with served("asyncio", "http") as server:
        faults = figures("interrupts", runtime, how, count, server.listen)
    assert not faults, "\n".join(faults)
