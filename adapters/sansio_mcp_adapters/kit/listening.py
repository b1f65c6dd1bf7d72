"""All of `listen=` that is the same on every runtime. A runtime only accepts sockets and moves their bytes."""

import errno
import os
import socket
import stat
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self
from urllib.parse import SplitResult, quote, unquote, urlsplit

from sansio_mcp import Limits, Misuse
from sansio_mcp.app.service import Service
from sansio_mcp.wire.http import is_loopback
from sansio_mcp.work.channel import Channel, OpenChannel

from .streams import is_owners_own

# Over HTTP, this many connections beyond Limits.connections are sent a 503. Any more are just closed.
_TOLD = 100
_GUARDS = "allowed_hosts", "allowed_origins", "auth", "sessions", "sse"
_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}


class _SocketFile(NamedTuple):
    """A Unix socket's file, as one process has seen it."""

    path: str
    inode: int
    process: int

    @classmethod
    def at(cls, path: str) -> Self:
        return cls(path, os.stat(path).st_ino, os.getpid())


class Listener:
    """A bound socket. For each connection call `admit` and, unless that gives None, `release` when it has closed.

    To stop: `close` it, `shut_down` each channel, and wait `limits.stop_time` at most for them to close.
    """

    backlog = 2048

    def __init__(self, service: Service, listen: str | int | socket.socket, options: Mapping[str, Any]) -> None:
        guards = {name: value for name, value in options.items() if name in _GUARDS and value is not None}
        if unknown := options.keys() - {*_GUARDS, "ssl", "ready", "public", "trusted"}:
            raise Misuse(f"There is no option {min(unknown)!r}.")
        self._ssl, self._ready = options.get("ssl"), options.get("ready")
        self.service, self.limits = service, service.app.settings.limits
        self._count, self._lock = 0, threading.Lock()
        self._file: _SocketFile | None = None
        self._channel: Callable[..., Channel]
        url = urlsplit("tcp://") if isinstance(listen, socket.socket) else _parse(listen, self._ssl is not None)
        name, path, self._is_http = url.hostname or "", "", url.scheme in _PORTS
        if self._is_http:
            if not is_loopback(name) and not options.get("allowed_hosts"):
                why = f"{name} can be reached from other machines"
                raise Misuse(f"{why}, so give the names that clients will use as allowed_hosts (--allow-host).")
            if options.get("trusted"):
                raise Misuse("trusted= is for transports that carry no token; over HTTP, give auth= to grant scopes.")
            path = url.path or "/mcp"
            endpoint = service.endpoint(path=path, **guards)
            speak = endpoint.websocket if url.scheme.startswith("ws") else endpoint.http1
            self._channel = partial(speak, secure=self._ssl is not None)
        elif given := [option for option, value in {**guards, "ssl": self._ssl}.items() if value]:
            raise Misuse(f"{given[0]} has no meaning on tcp:// or unix://, which carry no headers; use http or ws.")
        elif url.scheme == "tcp" and name and not is_loopback(name) and not options.get("public"):
            raise Misuse(f"Anyone who can reach {name} could call every tool on tcp://; say so with public (--public).")
        else:
            trusted = options.get("trusted", False) or is_owners_own(listen)
            service.require_guard(trusted=trusted)
            self._channel = partial(service.lines, trusted=trusted, exposed=True)
        if isinstance(listen, socket.socket):
            self.socket, self.url = listen, str(listen.getsockname())
        elif url.scheme == "unix":
            path = os.path.abspath(unquote(url.netloc + url.path))
            self.socket, self.url = _bind_file(path), f"unix://{quote(path)}"
            self._file = _SocketFile.at(path)
        else:
            self.socket = _bind(name, _PORTS[url.scheme] if url.port is None else url.port, self.limits)
            host, port = f"[{name}]" if ":" in name else name, self.socket.getsockname()[1]
            self.url = f"{url.scheme}://{host}:{port}{path}"
        self.socket.setblocking(False)

    def unlink(self) -> None:
        """Remove a Unix socket's file, unless it is the parent's or has been replaced."""
        with suppress(OSError):
            if self._file is not None and self._file == _SocketFile.at(self._file.path):
                os.unlink(self._file.path)
        self._file = None

    def close(self) -> None:
        self.unlink()
        self.socket.close()

    def announce(self) -> None:
        """Call `ready`, once."""
        ready, self._ready = self._ready, None
        if ready is not None:
            ready(self.url)

    def admit(self) -> OpenChannel | None:
        """How to open a new connection's channel, or None if it is to be closed."""
        with self._lock:
            if self._count >= self.limits.connections + (_TOLD if self._is_http else 0):
                return None
            self._count += 1
            full = self._count > self.limits.connections
        open_channel: OpenChannel = partial(self._channel, full=True) if full else self._channel
        if self._ssl is None:
            return open_channel
        from .tls import TlsChannel

        return partial(TlsChannel, self._ssl, open_channel)

    def release(self) -> None:
        with self._lock:
            self._count -= 1


def _parse(listen: str | int, secure: bool) -> SplitResult:
    scheme = "https" if secure else "http"
    try:
        url = urlsplit(f"{scheme}://127.0.0.1:{listen}/mcp" if str(listen).isdecimal() else str(listen))
        if url.scheme == "unix":
            is_whole = bool(url.netloc + url.path)
        else:
            has_port = url.port is not None or url.scheme in _PORTS
            is_whole = bool(url.hostname) and url.scheme in (*_PORTS, "tcp") and has_port
    except ValueError:
        is_whole = False
    if not is_whole:
        forms = "http://127.0.0.1:8000/mcp, ws://127.0.0.1:8000/mcp, tcp://127.0.0.1:8000 or unix:///path"
        raise Misuse(f"Cannot listen on {listen!r}; give stdio, a port, or a URL such as {forms}.")
    if url.scheme == "unix" and not hasattr(socket, "AF_UNIX"):
        raise Misuse(f"Cannot listen on {listen!r}: Python has no Unix sockets on this system; use tcp:// or http://.")
    if (url.scheme in ("https", "wss")) != secure:
        raise Misuse("An https:// or wss:// address and ssl= (an ssl.SSLContext; --certificate) go together.")
    return url


def _bind(name: str, port: int, limits: Limits) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in name else socket.AF_INET
        bound = socket.create_server((name, port), family=family, backlog=Listener.backlog)
    except OSError as error:
        raise Misuse(f"Cannot listen on port {port} of {name}: {error.strerror}.") from None
    # Accepted sockets inherit these. The last two find out sooner that a peer has vanished from the network.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        patience = int(min(limits.connection_idle_time, 86_400) * 1000)
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, patience)
    return bound


def _bind_file(path: str) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as bound, socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.setblocking(False)
            is_socket = os.path.lexists(path) and stat.S_ISSOCK(os.lstat(path).st_mode)
            if is_socket and probe.connect_ex(path) == errno.ECONNREFUSED:
                os.unlink(path)  # its server died
            bound.bind(path)
            os.chmod(path, 0o600)  # nobody can connect before `listen`
            bound.listen(Listener.backlog)
        except OSError as error:
            raise Misuse(f"Cannot listen on {path}: {error.strerror or error}.") from None
        return bound.dup()
