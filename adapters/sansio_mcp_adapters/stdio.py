"""The standard streams, taken over for the protocol."""

import functools
import os
import stat
import sys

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


def pool_large_blocks() -> None:
    """glibc maps and unmaps each block over 128 KiB, such as a read's, until it has once freed a larger one.

    This block is never touched, and makes large messages about twice as fast.
    """
    bytes(8 * 1024 * 1024)


def write_all(descriptor: int, data: bytes) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


def can_be_polled(as_sockets: bool) -> bool:
    """Whether an event loop can watch both streams itself. Node gives its children sockets, and others pipes."""
    kinds = {stat.S_IFMT(os.fstat(descriptor).st_mode) for descriptor in claim()}
    return os.name == "posix" and kinds <= ({stat.S_IFIFO, stat.S_IFSOCK} if as_sockets else {stat.S_IFIFO})
