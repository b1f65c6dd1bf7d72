"""python -m tests.stress.interrupts RUNTIME server|client COUNT [URL] prints what went wrong, as JSON.

Each victim is a fork, which makes a moment cost milliseconds and keeps the signal out of the interpreter's start-up.
"""

import faulthandler
import importlib
import json
import os
import random
import re
import signal
import socket
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack, suppress
from functools import partial

from sansio_mcp_adapters import run
from tests import raw
from tests.http.peer import Peer, message
from tests.needs import free_port
from tests.stress.census import processes
from tests.stress.client import PARROT, Host
from tests.stress.server import make_app

PATIENCE = 15
# What Python itself says on its way out, if it is interrupted while it makes an event loop, a thread or a class.
PYTHONS_OWN = re.compile(r"BaseEventLoop\.__del__|Error calling __set_name__|release unlocked lock")


def press_again(unraisable):
    """Python drops an interrupt that falls inside a finalizer, such as Popen's. A user would press Ctrl-C again."""
    if unraisable.exc_type is not KeyboardInterrupt:
        return sys.__unraisablehook__(unraisable)
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.setitimer(signal.ITIMER_REAL, 0.001)


def victim(action, stdin, stdout, stderr):
    code = 1
    try:
        try:
            os.setsid()
            for number, descriptor in enumerate((stdin.fileno(), stdout.fileno(), stderr.fileno())):
                os.dup2(descriptor, number)
            faulthandler.dump_traceback_later(PATIENCE, exit=True)
            sys.unraisablehook = press_again
            stdin.send(b"!")
            action()
            code = 0
        except* KeyboardInterrupt:
            code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def interrupt(action, load, delay):
    """What went wrong, if anything."""
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        stdout, stderr = (stack.enter_context(tempfile.TemporaryFile("a+b")) for _ in range(2))
        if not (pid := os.fork()):
            ours.close()
            victim(action, theirs, stdout, stderr)
        ours.recv(1)
        load(ours, stack)
        time.sleep(delay)
        os.kill(pid, signal.SIGINT)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        deadline = time.monotonic() + 5
        while (left := processes("session", pid)) and time.monotonic() < deadline:
            time.sleep(0.01)
        stderr.seek(0)
        said = stderr.read().decode()
        if left or ((code or "Traceback" in said) and ("Timeout" in said or not PYTHONS_OWN.search(said))):
            return f"After {delay:.4f} s: exit code {code}, processes left {left}\n{said}"


def serving(runtime, moment):
    if moment % 2:
        calls = b"".join(raw.call("add", n, a=n, b=1) for n in range(100))
        return partial(run, make_app(runtime), runtime=runtime), lambda stdin, _: stdin.sendall(calls)
    port = free_port()

    def load(_, stack):
        peer = stack.enter_context(Peer(port))
        request = b"".join(peer.wire(message("tools/call", {"name": "add", "arguments": {"a": 1, "b": 2}})))
        for _ in range(1000 if moment % 4 else 0):  # otherwise the signal comes while it starts
            with suppress(ConnectionRefusedError):
                return peer.socket().sendall(request * 50)
            time.sleep(0.002)

    return partial(run, make_app(runtime), port, runtime=runtime), load


if __name__ == "__main__":
    runtime, side, count, *urls = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it as ignored
    host, chance, faults = Host(runtime), random.Random(1), []
    importlib.import_module(f"sansio_mcp_adapters.{runtime}.server")
    for name in ("listening", "reach.child", "reach.network"):  # or most moments would fall in an import
        importlib.import_module(f"sansio_mcp_adapters.{name}")
    host.run(host.sleep, 0)
    for moment in range(int(count)):
        if side == "server":
            action, load = serving(runtime, moment)
        else:
            action, load = partial(host.run, host.forever, [PARROT, *urls][moment % 2]), lambda *_: None
        faults.append(interrupt(action, load, chance.uniform(0, 0.4) ** 2))
    print(json.dumps(list(filter(None, faults))))
