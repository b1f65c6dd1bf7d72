"""One URL: what its requests share, and the ways in."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context as Variables
from contextvars import copy_context
from typing import Any, Generic, overload

from ...engine.events import Event
from ...engine.server import ServerConnection
from ...engine.settings import ServerSettings
from ...wire.errors import Misuse
from ...work.channel import Channel
from ...work.effects import Steps
from ...work.jobs import Gate, Job, begin, complete
from ..values import Guard, HttpRequest, HttpResponse
from .common import Common, Start, Work
from .conversation import Conversation
from .exchange import Exchange
from .guard_pages import GuardPageExchange
from .guards import EndpointGuards
from .head import AnyHeaders, Head, lowered
from .http_sse import QUERY, OpenStreams, SsePost, SseStream
from .in_session import SessionExchange
from .replies import refusal
from .sessionless import SessionlessExchange
from .sessions import Relay, Sessions


class Endpoint(Generic[Work]):
    """Serves both eras. Its exchanges give the engine's events or, with an App's `start`, Jobs.

    `path` is the only one served, if given. `streams=False` is for a host that cannot hold a response open. The guard
    is `auth`, or else the App's; `fetch` makes the blocking HTTP requests that it asks for. With no `start` there is
    no Job to carry the guard's work, so that is done within `Exchange.receive`. With `sessions=False`, older
    clients are given no session id, and any that they send is ignored. `sse=True` also serves HTTP+SSE.
    """

    @overload
    def __init__(
        self: "Endpoint[Event]",
        settings: ServerSettings,
        *,
        path: str | None = ...,
        allowed_hosts: Iterable[str] = ...,
        allowed_origins: Iterable[str] = ...,
        streams: bool = ...,
        sessions: bool = ...,
        sse: bool = ...,
        auth: Guard | None = ...,
        fetch: Callable[[HttpRequest], HttpResponse] | None = ...,
        lock: AbstractContextManager[Any] | None = ...,
    ) -> None: ...

    @overload
    def __init__(self: "Endpoint[Job]", settings: ServerSettings, *, start: Start[Job], **options: Any) -> None: ...

    def __init__(
        self,
        settings: ServerSettings,
        *,
        path: str | None = None,
        allowed_hosts: Iterable[str] = (),
        allowed_origins: Iterable[str] = (),
        streams: bool = True,
        sessions: bool = True,
        sse: bool = False,
        auth: Guard | None = None,
        fetch: Callable[[HttpRequest], HttpResponse] | None = None,
        lock: AbstractContextManager[Any] | None = None,
        start: Start[Any] | None = None,
        variables: Variables | None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            raise TypeError(f"Endpoint has no option {min(unknown)!r}.")
        if sse and not (streams and sessions and settings.older):
            raise Misuse("sse= needs a binding that holds streams open, sessions, and a version before 2026-07-28.")
        self._sse_streams: OpenStreams | None = {} if sse else None
        guards = EndpointGuards(settings, path, allowed_hosts, allowed_origins, streams, auth, fetch, sessions)
        self._is_sessionless = not sessions and bool(settings.older)
        self.settings, self.limits, self.streams, self.auth = settings, settings.limits, streams, guards.auth
        self.sessions = Sessions(settings, lock or nullcontext())
        self.relay: Relay | None = None
        to_work: Start[Any] = start or _as_event
        own_work: Callable[[Steps[None], Variables], Any] = _complete_in_place if start is None else begin
        variables = copy_context() if variables is None else variables
        issue = self.sessions.issue if sessions else None
        self.common: Common[Work] = Common(settings, guards, streams, to_work, own_work, issue, variables)

    def open(
        self, method: str, scheme: str, path: str, query: bytes, headers: AnyHeaders, mount: str = ""
    ) -> Exchange[Work]:
        """Begin one request. If the exchange is `finished` already, the body need not be read.

        `headers` is a mapping or pairs, of bytes or of text, in any case. `mount` is the part of `path` under which
        the host has mounted this endpoint.
        """
        return self.exchange_for(Head(method, scheme, path, query, lowered(headers), self.auth, mount))

    def exchange_for(self, head: Head) -> Exchange[Work]:
        guards, method = self.common.guards, head.method
        if guards.sign_in is not None and guards.is_guards_own(head):
            return GuardPageExchange(self.common, head)
        response = guards.screen(head)
        exchange: Exchange[Work]
        if self._is_sessionless:
            exchange = SessionlessExchange(self.common, head)
        elif self._sse_streams is not None and method == "GET" and b"mcp-session-id" not in head.headers:
            exchange = SseStream(self.common, head, self._sse_streams)
        elif self._sse_streams is not None and method == "POST" and head.query.startswith(QUERY):
            exchange = SsePost(self.common, head, self._sse_streams)
        elif (method != "POST" or b"mcp-session-id" in head.headers) and self.settings.older:
            exchange = SessionExchange(self.common, head, self.sessions, self.relay)
        else:
            exchange = Exchange(self.common, head)
        if response is not None:
            exchange.reply(response)
        return exchange

    def converse(
        self: "Endpoint[Job]",
        wake: Callable[[], object],
        scheme: str,
        path: str,
        query: bytes,
        headers: AnyHeaders,
        mount: str = "",
        subprotocols: Iterable[str] | None = None,
    ) -> Conversation:
        """Begin a WebSocket whose framing the host does. `subprotocols` are those offered, if no header has them."""
        secure = scheme in ("https", "wss")
        head = Head("GET", "https" if secure else "http", path, query, lowered(headers), self.auth, mount)
        if subprotocols is None:
            subprotocols = (head.text(b"sec-websocket-protocol") or "").replace(",", " ").split()
        return Conversation(self.common, head, list(subprotocols), wake)

    def http1(self: "Endpoint[Job]", wake: Callable[[], object], secure: bool = False, full: bool = False) -> Channel:
        """Speak HTTP/1.1 on one byte stream. `secure` says that it has TLS; `full`, that it is one too many."""
        from .http1 import HttpChannel

        return HttpChannel(self, "https" if secure else "http", wake, self._too_many() if full else None)

    def websocket(
        self: "Endpoint[Job]", wake: Callable[[], object], secure: bool = False, full: bool = False
    ) -> Channel:
        """As `http1`, and a request may turn the stream into a WebSocket."""
        from .upgrade import WebSocketChannel

        return WebSocketChannel(self, "https" if secure else "http", wake, self._too_many() if full else None)

    def _too_many(self) -> HttpResponse:
        return refusal(503, self.limits.exceeded("connections", "The number of connections"))


def _as_event(connection: ServerConnection, event: Event, variables: Variables, gate: Gate | None) -> Event:
    return event


def _complete_in_place(steps: Steps[None], variables: Variables) -> None:
    complete(begin(steps, variables), "an Endpoint that has no App")
