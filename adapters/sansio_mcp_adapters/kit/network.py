"""Reaching an origin: sockets and proxies."""

import base64
import functools
import os
import socket
import ssl
import sys
import urllib.request
from collections.abc import Mapping
from typing import Protocol
from urllib.parse import unquote, urlsplit

from sansio_mcp import Limits, Misuse
from sansio_mcp.client.http1 import tunnel
from sansio_mcp.client.http_values import Origin, Unreachable, split
from sansio_mcp.client.transport import Stream
from sansio_mcp.wire.http import is_loopback
from sansio_mcp.work.effects import Run
from sansio_mcp.work.scheduler import Operation

from .tls import TlsStream


@functools.cache
def _default_context() -> ssl.SSLContext:
    """OpenSSL does not read the Keychain, and python.org's builds for macOS come with no authorities of their own."""
    if sys.platform == "darwin" and not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return ssl.create_default_context()


class Streams(Protocol):
    def open(self, connected: socket.socket, /) -> Stream:
        """The stream then owns the socket."""


def _dial(address: tuple[str, int] | str, timeout: float) -> socket.socket:
    if isinstance(address, tuple):
        connected = socket.create_connection(address, timeout)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connected
    with socket.socket(socket.AF_UNIX) as unix:
        unix.settimeout(timeout)
        unix.connect(address)
        return unix.dup()


def open_socket(streams: Streams, address: tuple[str, int] | str, limits: Limits) -> Operation[Stream]:
    try:
        connected = yield Run(_dial, (address, limits.idle_time))
        return streams.open(connected)
    except (OSError, UnicodeError) as error:
        where = address if isinstance(address, str) else f"{address[0]}:{address[1]}"
        raise Unreachable(f"Cannot connect to {where}: {error}.") from None


class Network:
    """`proxy` is a URL, or True for the one that the environment names, or False for none."""

    def __init__(self, streams: Streams, limits: Limits, tls: ssl.SSLContext | None, proxy: str | bool) -> None:
        self._streams, self._limits, self._tls, self._proxy = streams, limits, tls, proxy

    def _proxy_for(self, origin: Origin) -> tuple[Origin, dict[str, str]] | None:
        url = self._proxy or None
        if url is True:
            if is_loopback(origin.host) or urllib.request.proxy_bypass(origin.address):
                return None
            proxies = urllib.request.getproxies()
            url = proxies.get("https" if origin.secure else "http") or proxies.get("all")
        if not url:
            return None
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https"):
            raise Misuse(f"A {parts.scheme} proxy is not supported; pass proxy=, or an httpx client as http=.")
        secret = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
        headers = {"proxy-authorization": f"Basic {secret}"} if parts.username else {}
        return split(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")[0], headers

    def open(self, origin: Origin, forward: bool = True) -> Operation[tuple[Stream, Mapping[str, str] | None]]:
        """A stream, and the headers to add to each request if a proxy is to forward them.

        Without `forward`, a proxy is asked for a tunnel even to a plain origin.
        """
        first, headers = self._proxy_for(origin) or (origin, None)
        stream = yield from open_socket(self._streams, (first.host, first.port), self._limits)
        try:
            if first.secure:
                stream = yield from self._secure(stream, first)
            if headers is None or (forward and not origin.secure):
                return stream, headers
            yield from tunnel(stream, origin, headers)
            if origin.secure:
                stream = yield from self._secure(stream, origin)
            return stream, None
        except BaseException:
            stream.abort()
            raise

    def _secure(self, stream: Stream, origin: Origin) -> Operation[Stream]:
        secured = TlsStream(stream, self._tls or (yield Run(_default_context)), origin.host)
        try:
            yield from secured.shake_hands()
        except ssl.SSLError as error:
            fix = " To trust another authority, pass tls=." if isinstance(error, ssl.SSLCertVerificationError) else ""
            raise Unreachable(f"TLS with {origin} failed: {error}.{fix}") from None
        return secured
