"""Streamable HTTP in both eras, which falls back to the HTTP+SSE transport of 2024-11-05."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import count

import attrs

from ..engine.client import LISTEN, ClientConnection
from ..engine.events import Call
from ..engine.lifecycle import ASKING, OPEN
from ..engine.revisions import CUSTOM, METHODS
from ..http import mirror
from ..http.values import HttpRequest
from ..wire import envelope, json
from ..wire.errors import INVALID_REQUEST, UNAVAILABLE, ConnectionClosed, InvalidMessage, McpError, PeerError, RpcError
from ..wire.sse import EventReader
from ..work.jobs import Routine
from ..work.scheduler import Inbox, Operation, take
from .http_values import HttpError, Reply, Unreachable, checked_headers, read_body, same_origin
from .requests import Remote, rpc_error_in
from .transport import Receiver, Transport, Unsent, log

_EVENTS = "text/event-stream"
_POST = {"content-type": "application/json", "accept": f"application/json, {_EVENTS}"}
_SESSION = "mcp-session-id"
# These say nothing of the server's era, whatever their body.
_REFUSALS = frozenset({401, 403, 407, 408, 429})
# How long to wait for what a server should do at once: end an answered stream, or start a GET's reply.
_GRACE = 1.0


@attrs.define
class _Place:
    """Where an event stream has got to."""

    id: str | None = None
    retry: float = 1.0


def _kind(reply: Reply) -> str:
    return reply.headers.get("content-type", "").partition(";")[0].strip().lower()


class HttpTransport(Transport):
    mirrors = True
    one_stream = False

    def __init__(self, remote: Remote, receiver: Receiver, connection: ClientConnection) -> None:
        super().__init__(receiver, connection)
        self._remote = remote
        self._limits = connection.limits
        self._session: dict[str, str] = {}
        self._expired = False
        self._checks = count(1)
        self._exchanges: dict[Call, Routine] = {}
        self._told: set[Inbox] = set()  # a gate for each notification or answer that is on its way
        self._greeted: Inbox | None = None
        self._watcher: Routine | None = None
        self._old_url: str | None = None  # where HTTP+SSE takes messages
        self._slots, self._own_slot = Inbox(self.scheduler), Inbox(self.scheduler)
        self._own_slot.put()
        self._slots.items += [None] * self._limits.calls_in_flight

    @property
    def _stateless(self) -> bool:
        return self.connection.server is not None and self.connection.server.revision.stateless

    def send(self) -> None:
        messages = self.connection.routed_to_send()
        server = self.connection.server
        if self._greeted is None and server is not None and not server.revision.stateless:
            self._greeted = Inbox(self.scheduler)
            first = [(it.message, it.owner) for it in messages if it.owner is None or it.owner.internal]
            messages = [it for it in messages if it.owner is not None and not it.owner.internal]
            self.scheduler.spawn(self._greet(first, self._greeted))
        for routed in messages:
            message, call = routed.message, routed.owner
            if call is not None and routed.kind == "request":
                variables = None if call.internal else call.owner.variables
                self._exchanges[call] = self.scheduler.spawn(self._request(message, call, call.id), variables)
                continue
            if routed.is_reply:
                self._start_telling(self._tell(message, call))
                continue
            if call in self._exchanges:
                self.scheduler.cancel(self._exchanges.pop(call))
            # From 2026 on, hanging up is how a call is cancelled.
            if call is None or not self._stateless:
                self._start_telling(self._tell(message, call))

    def ready(self) -> Operation[None]:
        if self._greeted is not None and not self._greeted.closed:
            yield self._greeted

    def _greet(self, messages: list[tuple[bytes, Call | None]], greeted: Inbox) -> Operation[None]:
        """POSTs can overtake each other, so calls wait until the session is set up."""
        for message, call in messages:
            told = self._start_telling(self._post(message, call, call.id if call else None))
            yield from self.scheduler.within(self._limits.probe_time, take(told))
        if self._old_url is None and not self._expired:
            opened = Inbox(self.scheduler)
            self._watcher = self.scheduler.spawn(self._watch(opened))
            yield from self.scheduler.within(_GRACE, take(opened))
        greeted.close()

    def _request(self, message: bytes, call: Call, id: int | None) -> Operation[None]:
        posting, slots = self._post(message, call, id), None
        if not call.internal and call.method != LISTEN:
            slots = self._slots
        elif call.internal and self.connection.server is not None:
            # One at a time, or an unsubscribe could overtake the subscribe that follows it.
            posting, slots = self.scheduler.within(self._limits.idle_time, posting), self._own_slot
        yield from self.ready()
        if slots is not None and not slots.take_at_once():
            yield slots
        try:
            yield from posting
        finally:
            if slots is not None:
                slots.put()
            if call.id == id:
                self._exchanges.pop(call, None)

    def _tell(self, message: bytes, about: Call | None) -> Operation[None]:
        yield from self.ready()
        yield from self._post(message, None, None, about)

    def _start_telling(self, posting: Operation[None]) -> Inbox:
        def steps() -> Operation[None]:
            try:
                yield from self.scheduler.within(self._limits.idle_time, posting)
            finally:
                self._told.discard(told)
                told.close()

        self._told.add(told := Inbox(self.scheduler))
        self.scheduler.spawn(steps())
        return told

    def _headers(self, call: Call | None, own: Mapping[str, str]) -> dict[str, str]:
        server = self.connection.server
        callers = None if call is None or call.internal else call.owner.headers
        headers = {**(callers or {}), **own}
        if server is not None:
            headers["mcp-protocol-version"] = server.version
            if not server.revision.stateless:
                headers |= self._session
        return headers

    def _post_headers(self, message: bytes, call: Call | None, about: Call | None) -> dict[str, str]:
        headers = self._headers(call or about, _POST)
        probe = call is not None and call.internal and call.method == "server/discover"
        if probe:
            headers["mcp-protocol-version"] = next(iter(self.connection.revisions))
        if probe or self._stateless:
            method = call.method if call else json.decode(message)["method"]
            headers["mcp-method"] = mirror.encode(method)
            target = METHODS.get(method, CUSTOM).target
            if call and target and isinstance(name := call.params.get(target), str):
                headers["mcp-name"] = mirror.encode(name)
        return headers

    def _post(self, message: bytes, call: Call | None, id: int | None, about: Call | None = None) -> Operation[None]:
        def awaited() -> bool:
            if call is None or call.id != id:
                return False
            # A 2026 call that is being asked questions has had its reply; an older one has not.
            return call.phase is OPEN or (call.phase is ASKING and not self._stateless)

        try:
            headers = self._post_headers(message, call, about)
            request = HttpRequest("POST", self._old_url or self._remote.url, headers, self.traced("sent", message))
            reply = yield from self._remote.send(self, request)
            if reply.status >= 300:
                yield from self._refused(request, reply, call)
            elif call is None or self._old_url is not None:
                yield from self._remote.whole(reply)
            else:
                if call.method == "initialize" and _SESSION in reply.headers:
                    self._session = {_SESSION: reply.headers[_SESSION]}
                yield from self._read_answer(reply, call, awaited)
        except Exception as error:
            if about is not None and about.phase in (OPEN, ASKING):
                # The server would wait for the answer, and the call for the server.
                cause = f"The server did not take the answer to its question, so {about.method} was cancelled"
                lost = ConnectionClosed(f"{cause}; it may have run. {error}")
                self.deliver(self.connection.abort(about, lost, cancel=True))
            elif call is None:
                log.warning("The server did not take a notification or an answer: %s", error)
            elif awaited():
                self._fail(call, error)

    def _fail(self, call: Call, error: Exception) -> None:
        if not isinstance(error, McpError):
            cause, error = error, Unreachable(f"The request failed with {type(error).__name__}: {error}")
            error.__cause__ = cause
        if self._may_fall_back(call) and type(error) in (ConnectionClosed, InvalidMessage):
            error = RpcError(INVALID_REQUEST, error.message)
        self.deliver(self.connection.abort(call, error))

    def _may_fall_back(self, call: Call) -> bool:
        older = not all(revision.stateless for revision in self.connection.revisions.values())
        return older and call is self.connection.first_probe

    def _refused(self, request: HttpRequest, reply: Reply, call: Call | None) -> Operation[None]:
        response = yield from self._remote.whole(reply)
        status, error = response.status, self._remote.error_for(response)
        if _SESSION in request.headers and (yield from self._is_forgotten(status, call)):
            raise self._expire(error)
        said = rpc_error_in(response.body)
        # The Java SDK's servers answer a method that they do not know with 500.
        unknown_method = status in (500, 501) and call is not None and self._may_fall_back(call)
        is_down = status >= 500 and self.connection.server is None and not unknown_method
        if call is None or status in _REFUSALS or is_down:
            raise error
        if call.method == "initialize" and status in (400, 404, 405) and self._old_url is None:
            found = Inbox(self.scheduler)
            watcher = self.scheduler.spawn(self._watch_old(found))
            if (yield from self.scheduler.within(self._limits.probe_time, take(found))):
                self._watcher = watcher
                return (yield from self._post(request.body, call, call.id))
            self.scheduler.cancel(watcher)
        # Behind these statuses nothing has judged the request, whatever code comes with them, so it may yet succeed.
        if said is not None and (status not in (502, 503, 504) or said["code"] == UNAVAILABLE):
            self.traced("received", response.body)
            raise PeerError.from_wire(said)
        raise RpcError(INVALID_REQUEST, error.message) if self._may_fall_back(call) else error

    def _is_forgotten(self, status: int, call: Call | None) -> Operation[bool]:
        """Many servers say 400 where they should say 404. A ping shows whether the session or the request is bad."""
        if not self._session or status not in (400, 404):
            return False
        if status == 404 or self._expired:
            return True
        message = self.traced("sent", envelope.request(f"session-check-{next(self._checks)}", "ping", {}))
        ping = HttpRequest("POST", self._remote.url, self._headers(call, _POST), message)
        try:
            reply = yield from self._remote.send(self, ping)
        except McpError:
            return False
        reply.close()
        return reply.status in (400, 404)

    def _expire(self, cause: McpError) -> Unsent:
        error = Unsent(f"The server no longer knows this session. {cause}")
        if not self._expired:
            self._expired = True
            self.receiver.retire(self, error)
            if self._watcher is not None:
                self.scheduler.cancel(self._watcher)
        return error

    def _receive(self, message: bytes, call: Call | None) -> None:
        self.deliver(self.connection.receive_message(self.traced("received", message), call))

    def _read_answer(self, reply: Reply, call: Call, awaited: Callable[[], bool]) -> Operation[None]:
        place, status, kind = _Place(), reply.status, _kind(reply)
        if kind != _EVENTS:
            try:
                body = yield from read_body(reply, self._limits)
            finally:
                reply.close()
            if kind == "application/json":
                self._receive(body, call)
            if awaited():
                raise InvalidMessage(f"The reply to {call.method} (HTTP {status}, {kind!r}) holds no answer to it.")
            return
        yield from self._read_events(reply, place, call, awaited)
        failures = 0
        while awaited():
            if place.id is None or self._stateless or self.connection.server is None:
                raise ConnectionClosed(f"The server's event stream ended with no answer to {call.method}.")
            yield from self.scheduler.sleep(place.retry)
            try:
                reply = yield from self._get(place, call)
            except (ConnectionClosed, HttpError) as error:
                if isinstance(error, HttpError) and (yield from self._is_forgotten(error.status, call)):
                    self._expire(error)
                if isinstance(error, HttpError) or (failures := failures + 1) > 2:
                    cause = f"The event stream ended with no answer to {call.method} and cannot be resumed"
                    raise ConnectionClosed(f"{cause}; the call may have run. {error}") from None
            else:
                yield from self._read_events(reply, place, call, awaited)

    def _get(self, place: _Place, call: Call | None = None) -> Operation[Reply]:
        own = {"accept": _EVENTS, **(checked_headers({"last-event-id": place.id}) if place.id else {})}
        reply = yield from self._remote.send(self, HttpRequest("GET", self._remote.url, self._headers(call, own)))
        if reply.status != 200 or _kind(reply) != _EVENTS:
            raise self._remote.error_for((yield from self._remote.whole(reply)))
        return reply

    def _read_events(
        self,
        reply: Reply,
        place: _Place,
        call: Call | None = None,
        awaited: Callable[[], bool] = lambda: True,
        found: Inbox | None = None,
    ) -> Operation[None]:
        reader, silence = EventReader(self._limits.message_size), None
        try:
            while awaited() and (data := (yield from reply.read())):
                if silence is not None:
                    silence.cancel()
                for event in reader.feed(data):
                    place.id = place.id if event.id is None else event.id or None
                    place.retry = place.retry if event.retry is None else max(event.retry / 1000, 0.01)
                    if event.name == "message" and event.data:
                        self._receive(event.data, call)
                    elif event.name == "endpoint" and found is not None and not found.closed:
                        url = event.data.decode(errors="replace")
                        self._old_url = same_origin(self._remote.url, url, "The server wants messages sent to")
                        found.close(True)
                if call is not None and reader.may_hold_message:
                    silence = self.scheduler.after(_GRACE, partial(self._end_silent_stream, reader, call, awaited))
            if awaited():
                if call is not None and reader.may_hold_message:
                    self._take_unended_reply(reader, call)
            elif not reply.skip():
                # A stream that is read to its end leaves a connection that can be used again.
                yield from self.scheduler.within(_GRACE, read_body(reply, self._limits))
        except ConnectionClosed:
            pass
        finally:
            if silence is not None:
                silence.cancel()
            reply.close()

    def _take_unended_reply(self, reader: EventReader, call: Call) -> None:
        """Some servers leave out the blank line that ends the last event. A reply that is whole JSON lacks nothing."""
        message, data = self.connection.parse(reader.unended_data())
        if isinstance(message, envelope.Envelope) and message.method is None:
            self._receive(data, call)

    def _end_silent_stream(self, reader: EventReader, call: Call, awaited: Callable[[], bool]) -> None:
        exchange = self._exchanges.get(call)
        self._take_unended_reply(reader, call)
        if exchange is not None and not awaited():
            self.scheduler.cancel(exchange)

    def _watch(self, opened: Inbox) -> Operation[None]:
        """Keep open the stream on which an older server sends what belongs to no call."""
        place, failures, worked = _Place(), 0, False
        while True:
            try:
                reply = yield from self._get(place)
                if worked:
                    self.receiver.interrupt(self, ConnectionClosed("The server's event stream was interrupted."))
                failures, worked = 0, True
                opened.close()
                yield from self._read_events(reply, place)
            except McpError as error:
                opened.close()
                failures += 1
                if isinstance(error, HttpError) and error.status < 500 and error.status not in (408, 429):
                    # At first, 404 only means that the server has no route for GET.
                    if worked and (yield from self._is_forgotten(error.status, None)):
                        self._expire(error)
                    if not worked or error.status == 405:
                        return
                    place.id = None
                elif not isinstance(error, ConnectionClosed | HttpError):
                    place.id = None
                    log.warning("The server's event stream failed: %s", error)
                    if not worked:
                        return
            backoff = min(2.0 ** min(failures, 20) / 4, self._limits.reconnect_time) if failures else 0
            yield from self.scheduler.sleep(max(place.retry, backoff))

    def _watch_old(self, found: Inbox) -> Operation[None]:
        """HTTP+SSE: one stream names where to POST, and then carries everything that the server sends."""
        error: McpError = ConnectionClosed("The server's event stream ended.")
        reply = None
        try:
            reply = yield from self._get(_Place())
            yield from self._read_events(reply, _Place(), found=found)
        except McpError as raised:
            error = raised
        found.close(error if reply is not None and isinstance(error, HttpError) else False)
        if self._old_url is not None:
            self.lose(error)

    def close(self) -> Operation[None]:
        yield from self.scheduler.within(self._limits.close_time, self._say_goodbye())
        self.scheduler.soon(self._remote.carrier.close)

    def _say_goodbye(self) -> Operation[None]:
        while self._told:
            yield next(iter(self._told))
        if self._watcher is not None:
            self.scheduler.cancel(self._watcher)
        if self._session and not self._expired:
            request = HttpRequest("DELETE", self._remote.url, self._headers(None, self._session))
            try:
                yield from self._remote.whole((yield from self._remote.send(self, request)))
            except Exception as error:
                log.debug("The session was not ended: %s", error)
