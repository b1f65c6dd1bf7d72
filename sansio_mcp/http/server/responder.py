"""The sending half of an exchange: a JSON body, an event stream, or a stream that an older client can resume."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...engine.connection import ENDED, ONGOING
from ...engine.events import Event, Request
from ...engine.lifecycle import ASKING
from ...engine.server import ServerConnection
from ...wire import envelope, errors, sse
from ...wire.envelope import Id
from ...wire.errors import RpcError
from ..values import HttpResponse
from .head import Head
from .replies import EVENTS, JSON, Fields, fields_of, refusal, status_of
from .sessions import Record
from .streams import STANDING, Stream

if TYPE_CHECKING:
    from .endpoint import Endpoint

_CANNOT_ASK = (
    "This call has a question, and a client before 2026-07-28 can be asked only on an open event stream. Use a newer "
    "client, or serve with asgi(app), wsgi(app, streams=True) or --listen, to a client that accepts text/event-stream."
)
KEPT = "Limits.resume_time and Limits.resume_bytes bound what is."


class Responder:
    """An exchange's state, and all that sessions, streams and other processes see of it."""

    __slots__ = (
        "_due", "_endpoint", "_inbox", "_live", "_record", "_request", "_serving", "_session_id", "_stream",
        "_unsent", "_wake", "connection", "finished", "head", "headers", "request_id", "settled", "status",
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
            self.reply(refusal(410, f"That stream is not kept on any replica; {KEPT}"))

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
        if self._stream is None and self.finished:
            # A client that left before the first event has no id to resume from, so it can be told or asked nothing.
            if not ended and self.connection.open_requests[0].phase is ASKING:
                self.connection.close()
                ended = True
        elif self._stream is None and (messages or self.head.letting_go):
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
        self._read_from(self._endpoint.sessions.streams.open(self._session_id, self))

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
