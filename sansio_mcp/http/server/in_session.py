"""The exchanges that only the older era has: a call that can be resumed, an answer, a cancellation, GET and DELETE."""

from msgspec import Struct

from ...engine import negotiation
from ...engine.lifecycle import ASKING
from ...engine.server import ServerConnection
from ...engine.transport import Caller
from ...wire import errors, json, sse
from ...wire.envelope import Envelope, Id, Malformed, is_reply
from ...work.effects import Steps
from ...work.store import StoreUnavailable
from ..values import HttpResponse
from .common import Common, Work
from .exchange import Exchange
from .head import Head
from .replies import ELSEWHERE, EVENTS, refusal, status_of
from .sessions import Record, Relay, Sessions
from .streams import STANDING, Stream

_NO_SESSION = "The session is unknown, or has ended; send initialize to start another."
_KEPT = "Limits.resume_time and Limits.resume_bytes bound what is."
# A process hears of changes to the sessions that it holds. For any other's record it waits this many times as long.
STRANGER = 20


class _Pending(Struct):
    """A request that waits for its session's record."""

    body: bytes
    caller: Caller
    patience: float
    due: float | None = None  # set by the first `advance`


class SessionExchange(Exchange[Work]):
    """A request that names a session, or needs to.

    Its body may yet show it to be `initialize` or a 2026 request. Then it enters no session, and is a plain exchange.
    A stream knows the exchange that reads or writes it by that exchange's `_rouse` method.
    """

    __slots__ = ("_pending", "_record", "_relay", "_session_id", "_sessions", "_stream")

    def __init__(self, common: Common[Work], head: Head, sessions: Sessions, relay: Relay | None) -> None:
        super().__init__(common, head)
        self._sessions, self._relay = sessions, relay
        self._session_id: str | None = None  # once it has entered
        self._record: Record | None = None
        self._pending: _Pending | None = None
        self._stream: Stream | None = None

    # What a binding calls

    def data_to_send(self) -> bytes:
        data, stream, streams = super().data_to_send(), self._stream, self._sessions.streams
        if stream is None or self.settled:
            return data
        if stream.name == STANDING and not self._is_superseded() and (notices := self.connection.messages_to_send()):
            streams.write(stream, notices, self._rouse, last=False)
        events, last = streams.read(stream, self._rouse)
        if last or self.head.letting_go:
            self._finish()
        if self.finished and not self._serving:
            self._settle()
        return data + events

    def disconnect(self) -> list[Work]:
        if self._session_id is None or not self._serving or not self._sessions.keep(self, self.connection.principal):
            return self.abandon()
        self._finish()
        return []

    def abandon(self) -> list[Work]:
        if self._serving and self._stream is not None:
            self._sessions.streams.write(self._stream, [], self._rouse, last=True)
        return super().abandon()

    def shut_down(self) -> list[Work]:
        if self._stream is not None and self._stream.name == STANDING:
            return self.abandon()
        return super().shut_down()

    # What the session's other exchanges and other processes call, from any thread

    def offer_answer(self, message: Envelope | Malformed, data: bytes) -> bool:
        if message.id is None or not self.connection.awaits(message.id):
            return False
        self._defer(lambda: self._start(self.connection.receive_parsed(message, data)))
        return True

    def cancel(self, reason: str | None) -> None:
        self._defer(self._cancel, reason)

    def relayed(self, events: bytes, last: bool) -> None:
        self._defer(self._send_relayed, events, last)

    def unclaimed(self, asked: bool) -> None:
        self._defer(self._give_up, asked)

    # Time

    @property
    def deadline(self) -> float | None:
        if self._pending is None or self.settled:
            return super().deadline
        return self._pending.due or 0.0

    def _pass_time(self, now: float) -> list[Work]:
        if (pending := self._pending) is not None:
            if pending.due is None:
                pending.due = now + pending.patience
            return self._take_pending() if now >= pending.due else []
        if self._is_superseded():
            return []
        if self._serving and self._stream is not None and self._stream.dropped_because is not None:
            self._cancel(self._stream.dropped_because)
        is_slow = now >= self._due and self._session_id is not None and self._serving and not self.status
        if is_slow and self._live and not self.finished:
            # Its status is 200 whatever comes, so a slow call can be made resumable.
            self._begin_stream()
            self._due = now + self.connection.limits.keep_alive_time
        return super()._pass_time(now)

    def _has_lapsed(self) -> bool:
        return (self._session_id is None or self.head.method == "GET") and super()._has_lapsed()

    def _cancel(self, reason: str | None) -> None:
        for request in self.connection.open_requests:
            self.connection.cancel(request, reason)

    # Receiving

    def _take(self, body: bytes, verdict: Caller | HttpResponse) -> list[Work]:
        relay = self._relay
        if relay is None or relay.resting or isinstance(verdict, HttpResponse):
            return super()._take(body, verdict)
        id = self.head.text(b"mcp-session-id")
        if id is None or self.head.text(b"mcp-protocol-version") in self.connection.settings.stateless:
            return super()._take(body, verdict)
        patience = self.connection.limits.session_wait_time * (1 if self._sessions.knows(id) else STRANGER)
        self._pending = _Pending(body, verdict, patience)
        return self._begin(self._read_record(relay, id))

    def _read_record(self, relay: Relay, id: str) -> Steps[None]:
        record = yield from relay.read(id)
        if self._pending is not None:
            self._record = record
            self._defer(self._take_pending)
        elif record is not None:
            self._sessions.sync(id, record)  # it has come late, and may yet end the request

    def _take_pending(self) -> list[Work]:
        """With the record or, if the store has stalled, with what this process knows."""
        pending, self._pending = self._pending, None
        return [] if pending is None else super()._take(pending.body, pending.caller)

    def _serve(self, body: bytes) -> list[Work] | HttpResponse:
        if self.head.method == "POST":
            return super()._serve(body)
        if b"mcp-session-id" not in self.head.headers and self.head.method == "GET":
            return refusal(405, "GET needs an Mcp-Session-Id; POST a message instead.", allow="POST")
        if (refused := self._admit_older(None)) is not None:
            return refused
        assert self._session_id is not None
        return self._get(self._session_id) if self.head.method == "GET" else self._delete(self._session_id)

    def _admit_older(self, request_id: Id | None) -> HttpResponse | None:
        """Enter the session that the request names."""
        connection, id = self.connection, self.head.text(b"mcp-session-id")
        version = self.head.text(b"mcp-protocol-version")
        if id is None:
            return refusal(400, "Mcp-Session-Id is missing; send initialize first.")
        if version is not None and version not in connection.settings.revisions:
            return refusal(400, negotiation.unsupported_version(connection.settings, version), request_id)
        connection.session = self._sessions.enter(id, connection.principal, self)
        if connection.session is not None and self._record is not None:
            self._sessions.sync(id, self._record)
        if connection.session is None or (self._record is not None and self._record.ended):
            return refusal(404, _NO_SESSION, request_id)
        self._session_id = id
        return None

    def _take_malformed(self, message: Malformed | None, data: bytes) -> HttpResponse:
        if message is not None and message.kind == "response" and self._admit_older(None) is None and self._session_id:
            self._sessions.answer(self._session_id, message, data)  # so that its request need not wait
        return super()._take_malformed(message, data)

    def _take_answer(self, message: Envelope, data: bytes) -> list[Work] | HttpResponse:
        if self._session_id is not None:
            if self._sessions.answer(self._session_id, message, data):
                return HttpResponse(202)
            if self._relay is not None and self._common.streams and is_reply(message, data):
                self._relay.ask(self, "answer", self._session_id, data)
                return []
        return super()._take_answer(message, data)

    def _take_notification(self, message: Envelope, data: bytes) -> list[Work]:
        if message.method == "notifications/cancelled" and self._session_id is not None:
            params = json.decode(data).get("params") or {}
            id, reason = params.get("requestId"), params.get("reason")
            reason = reason if isinstance(reason, str) else None
            if isinstance(id, int | str) and not isinstance(id, bool):
                is_here = self._sessions.cancel(self._session_id, id, reason)
                if not is_here and self._relay is not None:
                    return self._begin(self._reply_after(self._relay.cancel(self._session_id, id, reason), 202))
        return super()._take_notification(message, data)

    def _delete(self, id: str) -> list[Work] | HttpResponse:
        if self._relay is not None:
            return self._begin(self._reply_after(self._relay.end(id), 200))
        self._sessions.end(id)
        return HttpResponse(200)

    def _get(self, id: str) -> list[Work] | HttpResponse:
        streams, relay, event_id = self._sessions.streams, self._relay, self.head.text(b"last-event-id")
        stream = streams.find(id, event_id)
        if stream is None and event_id and not event_id.startswith(STANDING):
            if relay is None:
                return refusal(410, f"That stream is not kept here; {_KEPT} {ELSEWHERE}")
            relay.ask(self, "resume", id, event_id)
            return []
        if stream is None:
            notices = ServerConnection(self.connection.settings, self.connection.principal, transport=self.head)
            notices.join(self.connection.session)
            stream = streams.open(id, notices.principal, None, notices)
            if relay is not None:
                relay.took_standing(id, notices, resumed=bool(event_id), synced=self._record is not None)
        if relay is not None and stream.notices is not None:
            relay.announce_standing(id)
        if stream.drained:
            return HttpResponse(204)  # which tells a client of event streams to stop reconnecting
        self._read_from(stream)
        if stream.notices is not None:
            self.connection = stream.notices
            self.connection.wake, self.connection.congested = self._wake, False
        return []

    def _reply_after(self, steps: Steps[None], status: int) -> Steps[None]:
        response = HttpResponse(status)
        try:
            yield from steps
        except StoreUnavailable:
            response = refusal(503, errors.unavailable())
        self._defer(self.reply, response)

    # Sending

    def _may_reply_whole(self) -> bool:
        return not (self.head.letting_go and self._live)

    def _status_of(self, code: int, accepted: bool) -> int:
        return status_of(code, self._session_id is not None, accepted)

    def _send_events(self, messages: list[bytes], ended: bool) -> None:
        if self._session_id is None or not self._live:
            return super()._send_events(messages, ended)
        if self._stream is None and self.finished:
            # A client that left before the first event has no id to resume from, so it can be told or asked nothing.
            if not ended and self.connection.open_requests[0].phase is ASKING:
                self.connection.close()
                ended = True
        elif self._stream is None and (messages or self.head.letting_go):
            self._begin_stream()
        if self._stream is not None and (messages or ended):
            self._sessions.streams.write(self._stream, messages, self._rouse, ended)
        if ended:
            self._serving = False
            if self._stream is None:  # cancelled before anything was sent
                self._respond(200, EVENTS, b"")
        return None

    def _send_relayed(self, events: bytes, last: bool) -> None:
        if self.head.method == "POST" or (last and not events and not self.status):
            return self._respond(202 if self.head.method == "POST" else 204, (), b"")
        self._begin_events()
        self._unsent += events or sse.KEEP_ALIVE
        if last:
            self._settle()

    def _give_up(self, asked: bool) -> None:
        if self.status:
            self._settle()
        elif not asked:
            self.reply(refusal(503, errors.unavailable()))
        elif self.head.method == "POST":
            self.reply(refusal(400, "No question on any replica awaits this answer."))
        else:
            self.reply(refusal(410, f"That stream is not kept on any replica; {_KEPT}"))

    def _begin_stream(self) -> None:
        assert self._session_id is not None
        self._read_from(self._sessions.streams.open(self._session_id, self.connection.principal, self._rouse))

    def _read_from(self, stream: Stream) -> None:
        assert self.connection.session is not None
        self._stream = stream
        self._sessions.streams.attach(stream, self._rouse)
        self._begin_events()
        self._unsent += stream.opening("primed_streams" in self.connection.session.revision.features)

    def _is_superseded(self) -> bool:
        """Whether the standing stream, and with it our connection, has gone to a later GET."""
        return self._stream is not None and self._stream.name == STANDING and self._stream.reader != self._rouse

    def _finish(self) -> None:
        """End the response. The request may carry on."""
        self.finished = True
        if self._stream is not None:
            self._sessions.streams.detach(self._stream, self._rouse)

    def _settle(self) -> None:
        super()._settle()
        if self._session_id is not None:
            self._finish()
            self._sessions.leave(self._session_id, self)
            self._inbox.clear()
