"""A real Valkey server on loopback: `with Valkey(tmp_path) as valkey: open_store(valkey.url)`."""

import signal
import socket
import subprocess
import time

from tests.needs import free_port, program


def eventually(condition, timeout=20):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


class Valkey:
    """With `durable`, every acknowledged write is in the append-only file. `options` go on its command line."""

    def __init__(self, folder, *options, durable=True):
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.command = [
            program("valkey-server", "redis-server"),
            *("--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(folder), "--save", ""),
            *("--appendonly", "yes" if durable else "no", "--appendfsync", "always", "--logfile", "valkey.log"),
            *options,
        ]

    def start(self):
        self.process = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        try:
            eventually(self._ready)
        except BaseException:
            self.kill()
            raise

    def _ready(self):
        assert self.process.poll() is None, f"the server exited; see {self.folder}/valkey.log"
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as probe:
                probe.sendall(b"EXISTS ready\r\n")
                return probe.recv(100).startswith((b":", b"-NOAUTH", b"-CLUSTERDOWN"))
        except OSError:
            return False

    def kill(self):
        """As `kill -9`. `start` brings it back on the same port, with the same files."""
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def freeze(self):
        """Keep connections open but answer nothing, as a broken network does."""
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
