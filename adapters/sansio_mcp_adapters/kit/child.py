"""A server as a child process: started with no shell, and ended with all that it started."""

import atexit
import codecs
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from sansio_mcp import ConnectionClosed
from sansio_mcp.client.transport import Stream
from sansio_mcp.work.effects import Run
from sansio_mcp.work.scheduler import Operation

from .dialling import PumpedStream, Streams
from .streams import READ_SIZE, OwnPipes

if sys.platform == "win32":
    from ..windows.family import Family
else:
    from .family import Family

# What programs need in order to run at all. Anything else may be a secret.
INHERITED = (
    "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER",
    "APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT", "PROCESSOR_ARCHITECTURE", "PROGRAMFILES",
    "PROGRAMDATA", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE", "WINDIR",
    # Where certificate authorities are, without which nothing behind a company's proxy can be reached.
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA", "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "DENO_CERT", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)  # fmt: skip
_TAIL = 2000  # characters of its stderr, kept for the error that says why it ended


def to_our_stderr(text: str) -> None:
    sys.stderr.write(text)
    sys.stderr.flush()


def open_child(
    streams: Streams,
    command: Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None,
    cwd: str | os.PathLike[str] | None,
    stderr: Callable[[str], object] | None,
    patience: float,
) -> Operation[Stream]:
    yield from ()  # an operation, though it has nothing to wait for
    child = Child([os.fspath(part) for part in command], env or {}, cwd, stderr, patience)
    try:
        child.stream = streams.open(child.pipes.stream)
    except BaseException:
        child.kill()
        raise
    return child


class Child:
    """A client's stream to a child process. `patience` is how long each step of ending it may take."""

    quiet = False
    stream: PumpedStream

    def __init__(
        self,
        command: list[str],
        env: Mapping[str, str],
        cwd: str | os.PathLike[str] | None,
        stderr: Callable[[str], object] | None,
        patience: float,
    ) -> None:
        environment = {name: os.environ[name] for name in INHERITED if name in os.environ} | dict(env)
        self._name, self._patience, self._tail = command[0], patience, ""
        try:
            self._family = Family(command, environment, cwd)
        except (OSError, ValueError, TypeError) as error:
            raise ConnectionClosed(f"Cannot start {self._name!r}: {error}.") from None
        self._process = self._family.process
        self.pipes = OwnPipes(self._process.stdout, self._process.stdin)
        self._exited, self._drained = threading.Event(), threading.Event()
        atexit.register(self._at_exit, os.getpid())
        threading.Thread(target=self._drain, args=(stderr,), name="sansio-mcp stderr", daemon=True).start()
        threading.Thread(target=self._reap, name="sansio-mcp child", daemon=True).start()

    def _drain(self, forward: Callable[[str], object] | None) -> None:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        assert self._process.stderr is not None
        with self._process.stderr as pipe:
            while data := pipe.read(READ_SIZE):
                text = decode(data)
                self._tail = (self._tail + text)[-_TAIL:]
                if forward is not None:
                    with suppress(Exception):  # a pipe that nobody drains would stop the server
                        forward(text)
        self._drained.set()

    def _reap(self) -> None:
        self._process.wait()
        # A process that the server leaves behind may hold its stdout open, and so hide that it has gone.
        self.kill()
        atexit.unregister(self._at_exit)
        self._exited.set()

    def _at_exit(self, parent: int) -> None:
        """For a client that was never closed. A fork of ours must leave it alone."""
        if os.getpid() == parent:
            self._family.find_strays()
            self.pipes.close_writing()
            self._end()

    def kill(self, gently: bool = False) -> None:
        if not self._exited.is_set():
            self._family.kill(gently)

    def _end(self) -> ConnectionClosed:
        """Wait for it to exit, then ask it to, then kill it. Gives the error for the calls that are left."""
        if not self._exited.wait(self._patience):
            self.kill(gently=True)
            if not self._exited.wait(self._patience):
                self.kill()
                self._exited.wait(self._patience)
        self._drained.wait(0.2)
        status = self._process.returncode
        how = f"exited with status {status}" + (f" (signal {-status})" if status and status < 0 else "")
        tail = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", self._tail).strip()
        return ConnectionClosed(f"The server {self._name!r} {how}." + (f" Its stderr ends:\n{tail}" if tail else ""))

    def read(self) -> Operation[bytes]:
        if data := (yield from self.stream.read()):
            return data
        self.stream.abort()
        raise (yield Run(self._end))

    def write(self, data: bytes) -> None:
        self.stream.write(data)

    def close(self) -> Operation[None]:
        yield Run(self._family.find_strays)
        self.stream.finish()
        yield Run(self._end)

    def abort(self) -> None:
        self.stream.abort()
        self.kill()
