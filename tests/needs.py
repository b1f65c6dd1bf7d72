"""What tests need from outside the project. Its absence is a skip for a contributor and a failure in CI."""

import atexit
import ctypes
import functools
import importlib.util
import itertools
import os
import shlex
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# A copy of the specification's schema/ folder. It is no part of a clone, so tests marked `needs_spec` skip without it.
SPEC = ROOT.parent / "shared" / "spec"
_BLOCK = 500  # ports for each test process
WINDOWS = sys.platform == "win32"
IN_WINE = WINDOWS and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
# The exit status of one of our servers after Popen.terminate(), which on Windows kills it.
TERMINATED = 1 if WINDOWS else 0


def windows_only(why):
    return pytest.mark.skipif(not WINDOWS, reason=f"Windows only: {why}")


def posix_only(what):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {what}")


def skip_on_windows(what):
    """As `posix_only`, for a helper, a fixture or a whole module."""
    if WINDOWS:
        pytest.skip(f"Windows has no {what}", allow_module_level=True)


def python_module(name):
    if importlib.util.find_spec(name) is None:
        missing(f"{name} is not installed")


def missing(reason):
    # scripts/tools installs everything only on Linux.
    if os.environ.get("CI") == "true" and sys.platform == "linux":
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def program(*names):
    """The path of the first of these programs that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or missing(f"{names[0]} is missing; run scripts/tools")


def node_module(name):
    path = ROOT / "tests" / "node_modules" / name
    return path if path.exists() else missing(f"npm's {name} is missing; run scripts/tools")


def as_browser(script):
    """A value for BROWSER, which Python splits as a POSIX shell would on every system."""
    return f"{shlex.join([sys.executable, str(script)])} %s"


@functools.cache
def _own_ports():
    """A block that no other test process has. To claim it is to hold its first port in UDP, until the process ends.

    All are below the ports that the system hands out, or another process could be given one before a server binds it.
    """
    claim = socket.socket(type=socket.SOCK_DGRAM)
    atexit.register(claim.close)
    for first in range(16_000, 32_000, _BLOCK):
        with suppress(OSError):
            claim.bind(("127.0.0.1", first))
            return itertools.cycle(range(first, first + _BLOCK))
    raise OSError("Other test processes hold every block of ports.")


def free_port():
    for port in itertools.islice(_own_ports(), _BLOCK):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError(f"None of this process's {_BLOCK} ports is free.")
