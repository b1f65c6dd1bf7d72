"""One HTTP request and its response, around a connection of its own."""

from collections.abc import Callable
from types import GeneratorType
from typing import TYPE_CHECKING, Any

from ...engine import negotiation
from ...engine.connection import ENDED, ONGOING
from ...engine.effects import Steps
from ...engine.events import Event, Request
from ...engine.lifecycle import ASKING
from ...engine.server import ServerConnection
from ...engine.store import StoreUnavailable
from ...wire import envelope, errors, json, sse
from ...wire.envelope import NO_META, NO_PARAMS, Envelope, Id, Malformed
from ...wire.errors import RpcError
from ..credentials import Identity
from ..values import HttpResponse
from .head import Head
from .replies import EVENTS, JSON, Fields, fields_of, refusal, status_of
from .sessions import Record, Relay
from .streams import STANDING, Stream

if TYPE_CHECKING:
    from .endpoint import Endpoint

_NO_SESSION = "The session is unknown, or has ended; send initialize to start another."
_CANNOT_ASK = (
    "This call has a question, and a client before 2026-07-28 can be asked only on an open event stream. Use a newer "
    "client, or serve with asgi(app), wsgi(app, streams=True) or --listen, to a client that accepts text/event-stream."
)
_KEPT = "Limits.resume_time and Limits.resume_bytes bound what is."
_ELSEWHERE = "If it was another process's, route each session to one process, or share a store (store=, --store)."


class Exchange:
    """Give it the body, carry out the work, and send `data_to_send` once `status` is set, until it is `finished`.

    An older client's request can outlast its response, so go on until it is `settled`: call `advance` at `deadline`
    and when woken, and `data_to_send` after any work. One thread uses it at a time; others `post`.
    """

    __slots__ = (
        "_due",
        "_endpoint",
        "_inbox",
        "_live",
        "_record",
        "_request",
        "_serving",
        "_session_id",
        "_stream",
        "_unsent",
        "_wake",
        "connection",
        "finished",
        "head",
        "headers",
        "request_id",
        "settled",
        "status",
    )  # fmt: skip

    def __init__(self, endpoint: "Endpoint", head: Head) -> None:
        self._endpoint, self.head = endpoint, head
        self.connection = ServerConnection(endpoint.settings)
        self.connection.transport = head
        self.status = 0
        self.headers: Fields = ()
        self.finished = self.settled = self._serving = False
        self.request_id: Id | None = None
        self._request: Request | None = None
        self._record: Record | None = None
        self._session_id: str | None = None
        self._stream: Stream | None = None
        self._wake: Callable[[], object] | None = None
        self._inbox: list[tuple[Callable[..., list[Event] | None], tuple[Any, ...]]] = []
        self._live = endpoint.streams  # whether the response may be held open
        self._unsent = b""
        self._due = 0.0

    # What a binding calls

    def watch(self, wake: Callable[[], object]) -> None:
        """`wake` is called from any thread. If this comes after `receive`, `advance` once for what came between."""
        self._wake = self.connection.wake = wake

    def receive(self, body: bytes, now: float, user: Any = None, request: Any = None) -> list[Any]:
        """`user` is the host's: a principal, an Identity, a refusal or None. `request` becomes `ctx.request`."""
        if self.finished:
            return []
        endpoint = self._endpoint
        self._due = now + endpoint.limits.keep_alive_time
        self.connection.request = request
        if endpoint.auth is None:
            events = self._receive(body, user)
            if len(events) != 1 or type(events[0]) is GeneratorType:
                return self._work(events)
            job = endpoint.start(self.connection, events[0])
            return [] if job is None else [job]
        job = endpoint.run(self._authenticate(body))
        return self.advance(now) if job is None else [job]

    def advance(self, now: float) -> list[Any]:
        events: list[Event] = []
        while self._inbox and not self.settled:
            function, args = self._inbox.pop(0)
            events += function(*args) or ()
        if self.settled or self._superseded():
            return self._work(events)
        if now >= self._due:
            self._due = now + self._endpoint.limits.keep_alive_time
            if self.status and not self.finished:
                self._unsent += sse.KEEP_ALIVE
                # Notices stop with the token, and the client asks again with its next. A call may finish.
                expires = self.head.identity and self.head.identity.claims.get("exp")
                lapsed = isinstance(expires, int | float) and expires <= self._endpoint.settings.clock()
                if lapsed and (self._session_id is None or self.head.method == "GET"):
                    return self._work(events) + self.shut_down()
            elif self._session_id and self._serving and self._live and not self.finished and self._stream is None:
                self._begin_stream()  # its status is 200 whatever comes, so a slow call can be made resumable
        return self._work(events + self.connection.advance(now))

    @property
    def deadline(self) -> float | None:
        if self.settled:
            return None
        due = self.connection.deadline
        return self._due if due is None else min(due, self._due)

    def data_to_send(self) -> bytes:
        """The next part of the response's body."""
        if self._serving:
            connection, head = self.connection, self.head
            # Without streams, messages wait in the connection until the last.
            routed = connection.routed_messages() if self._live or connection.idle else None
            usual = head.admitted and head.takes_json and head.refusal is None and not head.letting_go
            if usual and routed and routed[0][2] == ENDED and not self.status and self._session_id is None:
                self.status, self.headers = 200, JSON + self.headers
                self.finished = self.settled = True
                self._serving = False
                return routed[0][0]
            self._collect(routed)
        if self._stream is not None and not self.settled:
            self._relay(self._stream)
        data, self._unsent = self._unsent, b""
        return data

    def disconnect(self) -> list[Any]:
        """The client is gone. That cancels a 2026 request, but an older one carries on."""
        if self._session_id is None or not self._serving or not self._endpoint.sessions.keep(self):
            return self.abandon()
        self._finish()
        return []

    def abandon(self) -> list[Any]:
        """The binding will call nothing more."""
        if self.settled:
            return []
        work = self._work(self.connection.close()) if self._serving else []
        if self._serving and self._stream is not None:
            self._endpoint.sessions.streams.write(self._stream, [], self, last=True)
        self._settle()
        return work

    def shut_down(self) -> list[Any]:
        """Let a call finish, and end whatever would stay open."""
        if self._stream is not None and self._stream.name == STANDING:
            return self.abandon()
        return [] if self.settled else self._work(self.connection.shut_down())

    def reply(self, response: HttpResponse) -> None:
        """Answer with this, in place of anything from the engine."""
        self._respond(response.status, fields_of(response), response.body)

    # What other exchanges call

    def post(self, function: Callable[..., list[Event] | None], *args: Any) -> None:
        self._inbox.append((function, args))
        self.wake()

    def wake(self) -> None:
        if self._wake is not None:
            self._wake()

    def cancel(self, reason: str | None) -> None:
        """Post this."""
        for request in self.connection.open_requests:
            self.connection.cancel(request, reason)

    def relayed(self, events: bytes, last: bool) -> None:
        """Post this: the process that has the call took our answer, or sends the next part of its stream."""
        if self.head.method == "POST" or (last and not events and not self.status):
            return self._respond(202 if self.head.method == "POST" else 204, (), b"")
        self._begin_events()
        self._unsent += events or sse.KEEP_ALIVE
        if last:
            self._settle()

    def unclaimed(self, asked: bool) -> None:
        """Post this: no process has the call, or else the store is down and none could be asked."""
        if self.status:
            self._settle()
        elif not asked:
            self.reply(refusal(503, errors.unavailable()))
        elif self.head.method == "POST":
            self.reply(refusal(400, "No question on any replica awaits this answer."))
        else:
            self.reply(refusal(410, f"That stream is not kept on any replica; {_KEPT}"))

    # Receiving

    def _work(self, events: list[Any]) -> list[Any]:
        work = []
        for event in events:
            steps = type(event) is GeneratorType  # what needs the store
            job = self._endpoint.run(event) if steps else self._endpoint.start(self.connection, event)
            if job is not None:
                work.append(job)
        return work

    def _authenticate(self, body: bytes) -> Steps[None]:
        try:
            user = yield from self._endpoint.identify(self.head)
            if not isinstance(user, Identity | HttpResponse):
                raise TypeError(f"identify must give an Identity or an HttpResponse, not {type(user).__name__}")
        except GeneratorExit:
            raise
        except BaseException as error:
            errors.log_failure("auth=", error)
            user = refusal(500, RpcError(errors.INTERNAL_ERROR, "Internal error; the server's log has the cause."))
        self.post(self._receive, body, user)

    def _receive(self, body: bytes, user: Any) -> list[Any]:
        relay, headers = self._endpoint.relay, self.head.headers
        if relay is not None and b"mcp-session-id" in headers and not relay.resting:
            version = headers.get(b"mcp-protocol-version", b"").strip()
            if version not in self._endpoint.stateless_versions and not isinstance(user, HttpResponse):
                return [self._read_record(relay, body, user)]
        return self._dispatch(body, user)

    def _read_record(self, relay: Relay, body: bytes, user: Any) -> Steps[None]:
        self._record = yield from relay.read(self.head.text(b"mcp-session-id") or "")
        self.post(self._dispatch, body, user)

    def _through_store(self, steps: Steps[None], response: HttpResponse) -> Steps[None]:
        try:
            yield from steps
        except StoreUnavailable:
            response = refusal(503, errors.unavailable())
        self.post(self.reply, response)

    def _dispatch(self, body: bytes, user: Any) -> list[Event]:
        connection = self.connection
        outcome: list[Event] | HttpResponse
        if user is not None and isinstance(user, HttpResponse):
            outcome = user
        elif connection.at_eof:
            outcome = refusal(503, "The server is stopping.")
        elif len(body) > connection.limits.message_size:
            outcome = self._endpoint.too_large()
        else:
            if user is not None:
                self.head.identity = identity = user if isinstance(user, Identity) else None
                connection.principal = str(user) if identity is None else identity.principal
            outcome = self._post(body) if self.head.method == "POST" else self._get_or_delete()
        if isinstance(outcome, list):
            return outcome
        self.reply(outcome)
        return []

    def _post(self, body: bytes) -> list[Event] | HttpResponse:
        connection, head = self.connection, self.head
        message, data = connection.parse(body)
        if not isinstance(message, Envelope):
            return self._malformed(message, data)
        id, method = message.id, message.method
        version = ((message.params or NO_PARAMS).meta or NO_META).version
        stated = head.headers.get(b"mcp-protocol-version", b"").strip()
        settings = connection.settings
        if stated in self._endpoint.stateless_versions or version in settings.stateless:
            if id is not None and method is not None and (error := head.mismatch(message, data, version, stated)):
                return refusal(400, error, id)
        elif b"mcp-session-id" in head.headers and settings.older and method != "initialize":
            refused = self._enter_session(id if method else None)
            if refused is not None:
                return refused
        if method is None:
            return self._answer(message, data)
        if id is None:
            return self._notification(message, data)
        if method == "initialize" or not head.takes_events:
            self._live = False
        if not self._live and method == "subscriptions/listen":
            # With nowhere to carry notices, none is agreed to, and the listen ends at once.
            params = json.decode(data).get("params") or {}
            message, data = connection.parse(envelope.request(id, method, {**params, "notifications": {}}))
        self.request_id, self._serving = id, True
        events = connection.receive_parsed(message, data)
        if method == "tools/call" and events and type(request := events[0]) is Request:
            self._request = request
            # Middleware may hide the tool, which a refusal here would give away. Then the router does this later.
            if not settings.intercept:
                try:
                    head.admit(request)
                except RpcError as refused_call:
                    connection.fail(request, refused_call)
                    return []
        return events

    def _malformed(self, message: Malformed | None, data: bytes) -> HttpResponse:
        if message is None:
            return refusal(400, RpcError(errors.PARSE_ERROR, "The body is empty."))
        if message.kind == "response" and self._enter_session(None) is None and self._session_id:
            self._endpoint.sessions.answer(self._session_id, message, data)  # so that its request need not wait
        named = message.kind != "response" and message.code != errors.PARSE_ERROR
        return refusal(400, RpcError(message.code, message.reason), message.id if named else None)

    def _enter_session(self, request_id: Id | None) -> HttpResponse | None:
        connection, id = self.connection, self.head.text(b"mcp-session-id")
        version = self.head.text(b"mcp-protocol-version")
        if id is None:
            return refusal(400, "Mcp-Session-Id is missing; send initialize first.")
        if version is not None and version not in connection.settings.revisions:
            return refusal(400, negotiation.unsupported_version(connection.settings, version), request_id)
        connection.session = self._endpoint.sessions.enter(id, connection.principal, self)
        if connection.session is not None and self._record is not None:
            self._endpoint.sessions.sync(id, self._record)
        if connection.session is None or (self._record is not None and self._record.ended):
            return refusal(404, _NO_SESSION, request_id)
        self._session_id = id
        return None

    def _answer(self, message: Envelope, data: bytes) -> list[Event] | HttpResponse:
        if self._session_id and self._endpoint.sessions.answer(self._session_id, message, data):
            return HttpResponse(202)
        if message.result is None and message.error is None:
            return refusal(400, "A message has a method, a result or an error.", message.id)
        if self._session_id and self._endpoint.relay and self._endpoint.streams:
            self._endpoint.relay.ask(self, "answer", self._session_id, data)
            return []
        return refusal(400, f"No question here awaits this answer. {_ELSEWHERE}")

    def _notification(self, message: Envelope, data: bytes) -> list[Any]:
        if message.method == "notifications/cancelled" and self._session_id:
            params = json.decode(data).get("params") or {}
            id, reason = params.get("requestId"), params.get("reason")
            if isinstance(id, int | str) and not isinstance(id, bool):
                cancellation, relay = (
                    (self._session_id, id, reason if isinstance(reason, str) else None),
                    self._endpoint.relay,
                )
                if not self._endpoint.sessions.cancel(*cancellation) and relay is not None:
                    return [self._through_store(relay.cancel(*cancellation), HttpResponse(202))]
        self._respond(202, (), b"")
        return self.connection.receive_parsed(message, data)

    def _get_or_delete(self) -> list[Any] | HttpResponse:
        if b"mcp-session-id" not in self.head.headers and self.head.method == "GET":
            return refusal(405, "GET needs an Mcp-Session-Id; POST a message instead.", allow="POST")
        if (refused := self._enter_session(None)) is not None:
            return refused
        sessions, id, event_id = self._endpoint.sessions, self._session_id, self.head.text(b"last-event-id")
        session = self.connection.session
        assert id is not None and session is not None
        relay = self._endpoint.relay
        if self.head.method == "DELETE" and relay is not None:
            return [self._through_store(relay.end(id), HttpResponse(200))]
        if self.head.method == "DELETE":
            sessions.end(id)
            return HttpResponse(200)
        stream = sessions.streams.find(id, event_id)
        if stream is None and event_id and not event_id.startswith(STANDING):
            if relay is None:
                return refusal(410, f"That stream is not kept here; {_KEPT} {_ELSEWHERE}")
            relay.ask(self, "resume", id, event_id)
            return []
        if stream is None:
            notices = ServerConnection(self.connection.settings, self.connection.principal)
            notices.join(session)
            stream = sessions.streams.open(id, None, notices)
            if relay is not None:
                relay.took_standing(id, notices, resumed=bool(event_id), synced=self._record is not None)
        if stream.drained:
            return HttpResponse(204)  # which tells a client of event streams to stop reconnecting
        self._read_from(stream)
        if stream.notices is not None:
            self.connection = stream.notices
            self.connection.wake, self.connection.congested = self._wake, False
        return []

    # Sending

    def _collect(self, routed: list[tuple[bytes, Request | None, int | None]] | None) -> None:
        """Move what the engine has for our request into the response, or into its stream."""
        connection, head = self.connection, self.head
        if routed is None:
            if connection.open_requests[0].phase is ASKING:
                connection.close()
                self.reply(refusal(200, RpcError(errors.INTERNAL_ERROR, _CANNOT_ASK), self.request_id))
            return
        ended = connection.idle
        if not head.admitted and self._request is not None and routed and routed[-1][2] == ENDED:
            try:
                head.admit(self._request)  # middleware has answered in the tool's place
            except RpcError as error:
                routed[-1] = envelope.error(self.request_id, error.to_wire()), self._request, error.code
        if not self.status and routed and routed[-1][2] is not ONGOING and not (head.letting_go and self._live):
            message, owner, code = routed[-1]
            if head.refusal is not None:
                return self.reply(head.refusal)
            status = 200 if code == ENDED else status_of(code or 0, self._session_id is not None, owner is not None)
            if code == ENDED and self._session_id is None and connection.session is not None:
                id = self._endpoint.sessions.issue(connection.session, connection.principal)
                self.headers += ((b"mcp-session-id", id.encode()),)
            if (len(routed) == 1 and head.takes_json) or status != 200 or not head.takes_events:
                return self._respond(status, JSON, message)
        # The connection of `initialize` is also sent change notices, which belong on the standing stream.
        messages = [message for message, owner, code in routed if owner is not None or code is not ONGOING]
        if self._session_id is not None and self._live:
            self._write_resumable(messages, ended)
        elif messages or ended:
            self._begin_events()
            self._unsent += b"".join(map(sse.encode, messages))
            if ended:
                self._settle()

    def _write_resumable(self, messages: list[bytes], ended: bool) -> None:
        if self._stream is None and (messages or (self.head.letting_go and not self.finished)):
            self._begin_stream()
        if self._stream is not None and (messages or ended):
            self._endpoint.sessions.streams.write(self._stream, messages, self, ended)
        if ended:
            self._serving = False
            if self._stream is None:  # cancelled before anything was sent
                self._respond(200, EVENTS, b"")

    def _begin_events(self) -> None:
        if not self.status:
            self.status, self.headers = 200, EVENTS + self.headers

    def _begin_stream(self) -> None:
        assert self._session_id is not None
        self._stream = self._endpoint.sessions.streams.open(self._session_id, self)
        if not self.finished:
            self._read_from(self._stream)

    def _read_from(self, stream: Stream) -> None:
        assert self.connection.session is not None
        self._stream = stream
        self._endpoint.sessions.streams.attach(stream, self)
        self._begin_events()
        self._unsent += stream.opening("primed_streams" in self.connection.session.revision.features)

    def _superseded(self) -> bool:
        """Whether the standing stream, and with it our connection, has gone to a later GET."""
        return self._stream is not None and self._stream.name == STANDING and self._stream.reader is not self

    def _relay(self, stream: Stream) -> None:
        streams = self._endpoint.sessions.streams
        if stream.name == STANDING and not self._superseded() and (notices := self.connection.messages_to_send()):
            streams.write(stream, notices, self, last=False)
        self._unsent += streams.read(stream, self)
        if stream.reader is not self or stream.drained or self.head.letting_go:
            self._finish()
        if self.finished and not self._serving:
            self._settle()

    def _respond(self, status: int, headers: Fields, body: bytes) -> None:
        self.status, self.headers, self._unsent = status, headers + self.headers, body
        self._settle()

    def _finish(self) -> None:
        self.finished = True
        if self._stream is not None:
            self._endpoint.sessions.streams.detach(self._stream, self)

    def _settle(self) -> None:
        self.finished = self.settled = True
        self._serving = False
        if self._session_id is not None:
            self._finish()
            self._endpoint.sessions.leave(self._session_id, self)
            self._inbox.clear()
