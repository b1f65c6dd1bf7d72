"""The standard streams, taken over for the protocol."""

import functools
import os
import stat
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import socket

READ_SIZE = 256 * 1024
_PIPE_SIZE = 256 * 1024


@functools.cache
def claim() -> tuple[int, int]:
    """Move the protocol to private descriptors, which no child inherits.

    From then on stdout leads to stderr and stdin is empty, for C extensions and subprocesses as much as for `print`.
    """
    reading, writing = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    # Only now, so that what was printed earlier and is still buffered goes to stderr too.
    sys.stdout.flush()
    sys.stdout = sys.stderr
    for descriptor in (reading, writing):
        if sys.platform == "win32":
            import msvcrt

            msvcrt.setmode(descriptor, os.O_BINARY)
        elif not os.isatty(descriptor):
            os.set_blocking(descriptor, True)
            widen(descriptor)
    return reading, writing


def widen(descriptor: int) -> None:
    """Let a large message cross a Linux pipe in a few steps rather than in one for each 64 KiB."""
    if sys.platform == "linux":
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        except OSError:
            pass  # it is no pipe, or the user's allowance is spent


def write_all(descriptor: int, data: bytes) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


def are_pipes() -> bool:
    """Whether an event loop can watch both streams itself."""
    return os.name == "posix" and all(stat.S_ISFIFO(os.fstat(descriptor).st_mode) for descriptor in claim())


def bridge() -> tuple["socket.socket", Callable[[], None]]:
    """A socket that two threads join to the standard streams, and a function that waits for its output to be written.

    This is for what an event loop cannot watch: files, terminals, and every pipe on Windows.
    """
    import socket

    reading, writing = claim()
    ours, theirs = socket.socketpair()

    def copy(read: Callable[[], bytes], write: Callable[[bytes], object], end: int) -> None:
        try:
            try:
                while data := read():
                    write(data)
            finally:
                theirs.shutdown(end)
        except OSError:
            pass

    inward = (lambda: os.read(reading, READ_SIZE), theirs.sendall, socket.SHUT_WR)
    outward = (lambda: theirs.recv(READ_SIZE), functools.partial(write_all, writing), socket.SHUT_RDWR)
    threads = [threading.Thread(target=copy, args=args, daemon=True) for args in (inward, outward)]
    for thread in threads:
        thread.start()
    return ours, threads[1].join
