"""All of `listen=` that is the same on every runtime. A runtime only accepts sockets and moves their bytes."""

import socket
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack
from urllib.parse import SplitResult, urlsplit

from sansio_mcp import App, Misuse
from sansio_mcp.app.channel import OpenChannel
from sansio_mcp.http.server.http1 import HttpChannel
from sansio_mcp.http.server.replies import refusal
from sansio_mcp.http.server.sites import is_loopback

from .hosting import Guards, host

if TYPE_CHECKING:
    from ssl import SSLContext

# So many connections over the cap are told why. Any more are just closed.
_TOLD = 100


class Options(Guards, total=False):
    ssl: "SSLContext | None"
    ready: Callable[[str], object] | None


class Listener:
    """A bound socket. For each connection call `admit` and, unless that gives None, `release` when it has closed.

    To stop: close `socket`, `shut_down` each channel, and wait `limits.stop_time` at most for them to close.
    """

    backlog = 2048

    def __init__(self, app: App, listen: str | int, **options: Unpack[Options]) -> None:
        rest: Any = options
        self._ssl, self._ready = rest.pop("ssl", None), rest.pop("ready", None)
        self.limits = app.settings.limits
        self._count, self._lock = 0, threading.Lock()
        url = _parse(listen, secure=self._ssl is not None)
        assert url.hostname is not None
        if not is_loopback(url.hostname) and not options.get("allowed_hosts"):
            why = f"{url.hostname} can be reached from other machines"
            raise Misuse(f"{why}, so give the names that clients will use as allowed_hosts (--allow-host).")
        self._channel = partial(HttpChannel, host(app, rest, path=url.path or "/mcp"), url.scheme)
        self.socket = _bind(url.hostname, {"http": 80, "https": 443}[url.scheme] if url.port is None else url.port)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Otherwise a peer that never reads keeps its connection, and its place under the cap, for ever.
            patience = int(min(self.limits.connection_idle_time, 86_400) * 1000)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, patience)
        name = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
        self.url = f"{url.scheme}://{name}:{self.socket.getsockname()[1]}{url.path or '/mcp'}"

    def announce(self) -> None:
        """Call `ready`, once."""
        ready, self._ready = self._ready, None
        if ready is not None:
            ready(self.url)

    def admit(self) -> OpenChannel | None:
        """How to open a new connection's channel, or None if it is to be closed."""
        with self._lock:
            if self._count >= self.limits.connections + _TOLD:
                return None
            self._count += 1
            full = self._count > self.limits.connections
        open_channel: OpenChannel = self._channel
        if full:
            why = self.limits.exceeded("connections", "The number of connections")
            open_channel = partial(self._channel, refuse=refusal(503, why))
        if self._ssl is None:
            return open_channel
        from .tls import TlsChannel

        return partial(TlsChannel, self._ssl, open_channel)

    def release(self) -> None:
        with self._lock:
            self._count -= 1


def listener_for(app: App, listen: str | int | Listener, options: Options) -> Listener:
    return listen if isinstance(listen, Listener) else Listener(app, listen, **options)


def _parse(listen: str | int, secure: bool) -> SplitResult:
    scheme = "https" if secure else "http"
    try:
        url = urlsplit(f"{scheme}://127.0.0.1:{listen}/mcp" if str(listen).isdecimal() else str(listen))
        sound = url.scheme in ("http", "https") and url.hostname and (url.port or 0) >= 0
    except ValueError:
        sound = False
    if not sound:
        raise Misuse(f"Cannot listen on {listen!r}; give stdio, a port, or a URL such as http://127.0.0.1:8000/mcp.")
    if url.scheme != scheme:
        raise Misuse("An https:// address and ssl= (an ssl.SSLContext; --certificate) go together.")
    return url


def _bind(name: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in name else socket.AF_INET
        bound = socket.create_server((name, port), family=family, backlog=Listener.backlog)
    except OSError as error:
        raise Misuse(f"Cannot listen on port {port} of {name}: {error.strerror}.") from None
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # accepted sockets inherit it
    bound.setblocking(False)
    return bound
