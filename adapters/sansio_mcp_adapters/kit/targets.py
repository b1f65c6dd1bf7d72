"""From what `connect` was given to the way that a client opens its transport."""

import os
import socket
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from sansio_mcp import ConnectionClosed, Limits, Misuse
from sansio_mcp.client.calls import OpenTransport
from sansio_mcp.client.lines import LineTransport
from sansio_mcp.client.options import ClientOptions
from sansio_mcp.client.transport import Stream
from sansio_mcp.http.values import Credentials, Identity
from sansio_mcp.work.scheduler import Operation

from .dialling import Streams
from .messages import Messages
from .pump import Call, Pump
from .streams import of_target

if TYPE_CHECKING:
    import ssl

    from sansio_mcp.app.service import Service


class ConnectOptions(ClientOptions, total=False):
    """The options of `connect`."""

    # For a URL
    auth: str | Credentials | None
    headers: Mapping[str, str] | None
    http: Any
    tls: "ssl.SSLContext | None"
    proxy: str | bool
    cbor: bool
    # For a command
    env: Mapping[str, str] | None
    cwd: str | os.PathLike[str] | None
    stderr: Callable[[str], object] | None
    # For an App
    principal: Any
    identity: Identity | None
    trusted: bool
    request: Any
    log_requests: bool  # False leaves this client's requests out of the request log


_OF_TARGETS = ConnectOptions.__annotations__.keys() - ClientOptions.__annotations__.keys()
_OF_APPS = "principal", "identity", "trusted", "request"


def check(options: ConnectOptions) -> None:
    known = ConnectOptions.__annotations__
    if unknown := options.keys() - known.keys():
        raise TypeError(f"connect() has no option {min(unknown)!r}; it has {', '.join(known)}.")


def is_app(target: Any) -> bool:
    """Without importing App, which a client need not load."""
    return hasattr(target, "async_handlers")


def _network(streams: Streams, options: ConnectOptions, limits: Limits) -> Any:
    from .network import Network

    return Network(streams, limits, options.get("tls"), options.get("proxy", True))


def _only(options: ConnectOptions, what: str, *names: str) -> None:
    for name in sorted(_OF_TARGETS.difference(names)):
        if options.get(name) is not None:
            raise Misuse(f"{name}= does not apply to {what}.")


def _http(streams: Streams, url: str, options: ConnectOptions, limits: Limits) -> OpenTransport:
    from sansio_mcp.client.http1 import Http1Pool
    from sansio_mcp.client.http_values import Carrier
    from sansio_mcp.client.requests import Remote
    from sansio_mcp.client.streamable import HttpTransport

    carrier: Carrier
    if options.get("http") is not None:
        from .httpx import HttpxCarrier

        _only(options, "a URL that your httpx client reaches", "auth", "headers", "http")
        carrier = HttpxCarrier(streams, options["http"])
    else:
        _only(options, "a URL", "auth", "headers", "tls", "proxy")
        carrier = Http1Pool(streams.scheduler, _network(streams, options, limits), limits)
    remote = Remote(streams.scheduler, carrier, url, options.get("headers") or {}, options.get("auth"), limits)
    return partial(HttpTransport, remote)


def _socket(streams: Streams, url: str, options: ConnectOptions, limits: Limits) -> OpenTransport:
    from .network import open_socket

    _only(options, "a tcp:// or unix:// address")
    try:
        parts = urlsplit(url)
        if parts.scheme == "tcp" and not (parts.hostname and parts.port):
            raise ValueError("it needs a host and a port")
        if parts.scheme == "unix" and not hasattr(socket, "AF_UNIX"):
            raise ValueError("Python has no Unix sockets on this system; use tcp:// or http://")
    except ValueError as error:
        raise Misuse(f"Cannot connect to {url!r}: {error}.") from None
    address = (parts.hostname or "", parts.port or 0) if parts.scheme == "tcp" else unquote(parts.netloc + parts.path)
    return partial(LineTransport, partial(open_socket, streams, address, limits))


def _websocket(streams: Streams, url: str, options: ConnectOptions, limits: Limits) -> OpenTransport:
    from sansio_mcp.client.websocket import WebSocketTransport, remote_for

    _only(options, "a WebSocket", "auth", "headers", "tls", "proxy", "cbor")
    network, headers = _network(streams, options, limits), options.get("headers") or {}
    remote = remote_for(streams.scheduler, network, url, headers, options.get("auth"), limits)
    return partial(WebSocketTransport, remote, options.get("cbor", False))


SCHEMES = {"http": _http, "https": _http, "ws": _websocket, "wss": _websocket, "tcp": _socket, "unix": _socket}


def to_service(streams: Streams, service: "Service", options: ConnectOptions) -> OpenTransport:
    """An app in this process. Its client is its owner, unless it is given an identity or `trusted=False`."""
    _only(options, "an App", *_OF_APPS, "log_requests")
    caller: dict[str, Any] = {name: options.get(name) for name in _OF_APPS}
    caller["trusted"] = options.get("trusted", True)
    service.require_guard(identity=caller["identity"], trusted=caller["trusted"])

    def open_channel(wake: Call) -> Any:
        channel: Any = service.lines(wake, **caller)
        if not options.get("log_requests", True):
            channel.connection.log = None
        return channel

    def open_stream() -> Operation[Stream]:
        yield from ()
        pump = Pump(streams.runtime, open_channel)
        ours, theirs = socket.socketpair()
        streams.runtime.attach(theirs, pump)
        return streams.open(ours)

    return partial(LineTransport, open_stream)


def _given(streams: Streams, stream: Any, unused: list[Any]) -> Operation[Stream]:
    yield from ()
    if isinstance(stream, Messages) and stream.failure is not None:
        raise stream.failure
    if not unused:
        raise ConnectionClosed("The stream has ended. If the server hung up on server/discover, pass older versions=.")
    return streams.open(unused.pop())


def to_target(streams: Streams, target: Any, options: ConnectOptions, limits: Limits) -> OpenTransport:
    if isinstance(target, str) and (scheme := target.partition("://")[0].lower()) in SCHEMES:
        return SCHEMES[scheme](streams, target, options, limits)
    parts = target if isinstance(target, list | tuple) else ()
    if parts and all(isinstance(part, str | os.PathLike) for part in parts):
        from .child import open_child, to_our_stderr

        _only(options, "a command", "env", "cwd", "stderr")
        how = options.get("env"), options.get("cwd"), options.get("stderr", to_our_stderr), limits.close_time
        return partial(LineTransport, partial(open_child, streams, parts, *how))
    stream = target if isinstance(target, Messages) else of_target(target, streams.runtime.awaits)
    if stream is None:
        raise Misuse(
            f'connect() takes a command as a list, such as ["python", "server.py"]; a URL ({", ".join(SCHEMES)}); '
            "an App; a socket; or a (reader, writer) pair."
        )
    _only(options, "a stream")
    options["reconnect"] = False
    return partial(LineTransport, partial(_given, streams, stream, [stream]))
