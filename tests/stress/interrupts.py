"""python -m tests.stress.interrupts RUNTIME server|client|places COUNT [URL] prints what went wrong, as JSON.

Each victim is a fork, which makes a moment cost milliseconds and keeps the signal out of the interpreter's start-up.
A server or a client gets the signal at a random moment. With `places`, a client gets it at chosen places in the code.
"""

import dis
import faulthandler
import gc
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
# What Python itself says on its way out, if it is interrupted while a server makes its loop, a thread or a class.
PYTHONS_OWN = re.compile(r"BaseEventLoop\.__del__|Error calling __set_name__|release unlocked lock")
# As a blocking client opens or closes, it is dropped in a weak reference's callback or while msgspec hashes a type, and
# a thread's start turns it into another error.
NOT_PROMISED = re.compile(
    r"left \[\]\nPressed at [^\n]*(_weakrefset.py|importlib._bootstrap>|typing.py):.*Ctrl-C was lost"
    r"|left \[\]\nPressed at [^\n]*threading.py:.*release unlocked lock",
    re.DOTALL,
)


def inside_ours(frame):
    return any(each.f_globals.get("__name__", "").startswith("sansio_mcp") for each, _ in traceback.walk_stack(frame))


def press_again(unraisable):
    """Python drops an interrupt that falls in a finalizer, in any program."""
    if unraisable.exc_type is not KeyboardInterrupt:
        return sys.__unraisablehook__(unraisable)
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.setitimer(signal.ITIMER_REAL, 0.001)


class Presser:
    """Counts the distinct places in our code, and in what it calls, where CPython runs a signal's handler."""

    def __init__(self, place):
        self.place, self.seen, self.pressed = place, set(), False

    def __enter__(self):
        sys.setprofile(self.passing)
        return self

    def __exit__(self, *_):
        sys.setprofile(None)

    def passing(self, frame, event, function):
        code, at = frame.f_code, frame.f_lasti
        if event == "call":  # but not a generator that is thrown into, or that resumes after `yield from` or `await`
            if code.co_code[at] != dis.opmap["RESUME"] or code.co_code[at + 1] & 2:
                return
        elif event != "c_return" or function.__name__ == "__enter__":
            return  # Newer Pythons report a lock's `__enter__` here, but run no handler before its block has begun.
        if (code, at) not in self.seen and inside_ours(frame):
            self.seen.add((code, at))
            if len(self.seen) == self.place:
                sys.setprofile(None)
                self.pressed = True
                print(f"Pressed at {code.co_filename}:{frame.f_lineno}", file=sys.stderr, flush=True)
                signal.raise_signal(signal.SIGINT)


def victim(action, stdin, stdout, stderr):
    code = 1
    try:
        try:
            os.setsid()
            for number, descriptor in enumerate((stdin.fileno(), stdout.fileno(), stderr.fileno())):
                os.dup2(descriptor, number)
            faulthandler.dump_traceback_later(PATIENCE, exit=True)
            gc.disable()  # or the finalizers of any garbage could run anywhere
            action(partial(stdin.send, b"!"))
            code = 0
        except* KeyboardInterrupt:
            code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def outcome(action, meanwhile=lambda *_: None):
    """What went wrong, if anything, and what the victim printed."""
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        stdout, stderr = (stack.enter_context(tempfile.TemporaryFile("a+b")) for _ in range(2))
        if not (pid := os.fork()):
            ours.close()
            victim(action, theirs, stdout, stderr)
        meanwhile(pid, ours, stack)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        deadline = time.monotonic() + 5
        while (left := processes("session", pid)) and time.monotonic() < deadline:
            time.sleep(0.01)
        said, printed = (os.pread(file.fileno(), 100_000, 0).decode() for file in (stderr, stdout))
        wrong = left or code or "Traceback" in said
        return f"Exit code {code}, processes left {left}\n{said}" if wrong else None, printed


def at_random(side, action, load, delay):
    def start(ready):
        sys.unraisablehook = press_again
        action(ready)

    def press(pid, stdin, stack):
        stdin.recv(1)
        load(stdin, stack)
        time.sleep(delay)
        os.kill(pid, signal.SIGINT)

    fault, _ = outcome(start, press)
    if fault and side == "server" and "left []" in fault and "Timeout" not in fault and PYTHONS_OWN.search(fault):
        return None
    return fault and f"After {delay:.4f} s: {fault}"


def at_places(host, target, count):
    """A client's whole life, interrupted at `count` places that are evenly spread."""

    async def live(presser):
        with presser:
            await host.cycle(target)
        await host.sleep(0)  # an event loop delivers it at an `await`

    def once(place, _):
        host.run(live, presser := Presser(place))
        assert not presser.pressed, "Ctrl-C was lost."
        print(len(presser.seen), flush=True)

    fault, total = outcome(partial(once, 0))
    assert not fault and int(total) > 100, fault
    faults = [outcome(partial(once, place))[0] for place in range(1, int(total), max(int(total) // count, 1))]
    return [fault for fault in faults if fault and not NOT_PROMISED.search(fault)]


def serving(runtime, moment):
    def serve(app, listen, ready):
        ready()
        run(app, listen, runtime=runtime)

    if moment % 2:
        calls = b"".join(raw.call("add", n, a=n, b=1) for n in range(100))
        return partial(serve, make_app(runtime), "stdio"), lambda stdin, _: stdin.sendall(calls)
    port = free_port()

    def load(_, stack):
        peer = stack.enter_context(Peer(port))
        request = b"".join(peer.wire(message("tools/call", {"name": "add", "arguments": {"a": 1, "b": 2}})))
        for _ in range(1000 if moment % 4 else 0):  # otherwise the signal comes while it starts
            with suppress(ConnectionRefusedError):
                return peer.socket().sendall(request * 50)
            time.sleep(0.002)

    return partial(serve, make_app(runtime), port), load


if __name__ == "__main__":
    runtime, side, count, *urls = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it as ignored
    host, chance, faults = Host(runtime), random.Random(1), []
    for name in ("listening", "child", "network"):  # or most moments would fall in an import
        importlib.import_module(f"sansio_mcp_adapters.kit.{name}")
    host.run(host.sleep, 0)
    if side == "places":
        faults = [fault for target in (PARROT, *urls) for fault in at_places(host, target, int(count))]
    for moment in range(0 if side == "places" else int(count)):
        if side == "server":
            action, load = serving(runtime, moment)
        else:
            action, load = partial(host.run, host.forever, [PARROT, *urls][moment % 2]), lambda *_: None
        faults.append(at_random(side, action, load, chance.uniform(0, 0.4) ** 2))
    print(json.dumps(list(filter(None, faults))))
