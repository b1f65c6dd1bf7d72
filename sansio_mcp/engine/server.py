"""The server's side of a connection."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from msgspec import Struct

from ..wire import envelope, errors, json, types
from ..wire.binary import Detached, Encoded, detach
from ..wire.envelope import NO_META, NO_PARAMS, SUBSCRIPTION_ID, Envelope, Id, Malformed
from ..wire.errors import Misuse, PeerError, RpcError
from ..wire.types import Json
from . import negotiation, projection, questions, request_log, rounds, subscriptions
from .budget import LIGHT, Share
from .connection import LARGE, Connection, Routed, error_for
from .events import Cancelled, Closed, Error, Event, Notification, OlderSession, Request
from .lifecycle import CANCELLED, DONE, OPEN, TRANSITIONS
from .limits import Limits
from .projection import AnyResult
from .revisions import CUSTOM, LOG_LEVELS, METHODS, RESOURCE_UPDATED, declares
from .seal import Secret
from .settings import ServerSettings
from .subscriptions import Topic
from .time_limits import TimeLimits
from .transport import Transport

if TYPE_CHECKING:
    from .open_questions import Asked, OpenQuestions
    from .opening import Opening

# Once this many posts are waiting, only the last with each `replaces` is kept.
_BACKLOG = 100_000
# Past this many open requests, an integer id must fit 64 bits. Longer ones can be chosen to share one hash, and a table
# of many such ids takes quadratic time.
_LONG_IDS = 64
# This many light requests can be open on a connection before they take shares of the budget.
_FEW = 2
# About what a request, its job and their context take beyond the message, and what a post takes.
_REQUEST_COST, _POST_COST = 2048, 256

_Post = tuple[Callable[..., object], tuple[Any, ...]]


class _Said(Struct):
    """The log lines that have been posted since output was last taken."""

    share: Share
    size: int = 0


class ServerConnection(Connection[Request]):
    """Takes a client's bytes and gives events; takes replies and gives bytes.

    Give it the keywords of `ServerSettings`, or settings that several connections share. `principal` is the user whom
    approvals are bound to, `request` is kept for the caller, and `wake` is called whenever another thread posts.
    """

    # HTTP makes a connection for each request, so making one must stay cheap. Each `super()` would add a tenth.
    __slots__ = (
        "_asking", "_endings", "_listens", "_now", "_open", "_opening", "_said", "congested", "latest", "log",
        "posted", "principal", "request", "session", "settings", "time_limits", "transport", "wake",
    )  # fmt: skip

    @overload
    def __init__(
        self,
        settings: ServerSettings,
        principal: str | None = None,
        request: Any = None,
        wake: Callable[[], object] | None = None,
        session: OlderSession | None = None,
        transport: Transport | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        *,
        name: str,
        version: str,
        capabilities: Mapping[str, Any] | None = None,
        instructions: str | None = None,
        info: Mapping[str, Any] | None = None,
        versions: Iterable[str] | None = None,
        secret: Secret | None = None,
        reusable_approvals: bool = False,
        limits: Limits | None = None,
        clock: Callable[[], float] = ...,
        random: Callable[[int], bytes] = ...,
        principal: str | None = None,
        request: Any = None,
        wake: Callable[[], object] | None = None,
    ) -> None: ...

    def __init__(
        self,
        settings: ServerSettings | None = None,
        principal: str | None = None,
        request: Any = None,
        wake: Callable[[], object] | None = None,
        session: OlderSession | None = None,
        transport: Transport | None = None,
        **options: Any,
    ) -> None:
        self.settings = settings or ServerSettings(**options)
        Connection.__init__(self, self.settings.limits)
        self.principal = principal
        self.request = request
        self.wake = wake
        self.session = session
        self.transport = transport or Transport()
        self.congested = False  # the transport sets this while it holds more than Limits.unsent_bytes
        self.posted: deque[_Post] = deque()
        self.latest: dict[Hashable, _Post] = {}  # the last post of each kind, while the peer is not keeping up
        self._open: dict[Id, Request] = {}
        self._listens: dict[Request, frozenset[Topic]] = {}
        # Most connections need none of these, so each is made on first use.
        self._asking: OpenQuestions | None = None
        self._said: _Said | None = None
        self._endings: dict[Request, list[Callable[[], object]]] | None = None
        self.time_limits: TimeLimits[bytes] | None = None  # the timeouts of tools
        self._opening: Opening | None = None
        self._now = 0.0
        # What is not metered, such as a task's replay, is no client's request.
        self.log = (
            request_log.RequestLog(self.settings.clock) if request_log.is_on() and self.transport.metered else None
        )

    @property
    def open_requests(self) -> list[Request]:
        """The requests that have not ended."""
        return list(self._open.values())

    @property
    def idle(self) -> bool:
        """Whether every request has ended."""
        return not self._open and not (self._opening and self._opening.behind)

    # Receiving

    def _receive(self, message: Envelope, data: bytes) -> None:
        id, method = message.id, message.method
        if method is None:
            return self._receive_answer(message, data)
        if self._opening is not None and method != "ping" and self._keep_behind(self._opening, message, data):
            return
        if id is None:
            return self._receive_notification(method, json.decode(data).get("params") or {})
        settings = self.settings
        params = message.params or NO_PARAMS
        meta = params.meta or NO_META
        rule, request, open_count = METHODS.get(method, CUSTOM), None, len(self._open)
        try:
            revision, session = settings.stateless.get(meta.version), None  # type: ignore[arg-type]
            if revision is None or meta.capabilities is None:
                revision, session = negotiation.older_revision(settings, self.session, method, meta, data), self.session
            elif meta.log_level is not None and meta.log_level not in LOG_LEVELS:
                raise RpcError(errors.INVALID_PARAMS, f"{envelope.LOG_LEVEL} must be one of {', '.join(LOG_LEVELS)}.")
            if rule.stateless is not None and rule.stateless is not revision.stateless:
                raise RpcError(errors.METHOD_NOT_FOUND, f"Revision {revision.version} has no method {method}.")
            if rule.capability is not None and rule.capability not in settings.capabilities:
                raise RpcError(errors.METHOD_NOT_FOUND, f"This server has no {rule.capability}, so no {method}.")
            if open_count >= _LONG_IDS and type(id) is int and id.bit_length() > 64:
                raise RpcError(errors.INVALID_REQUEST, f"Past {_LONG_IDS} open requests, an integer id fits 64 bits.")
            if id in self._open:
                raise RpcError(errors.INVALID_REQUEST, f"The id {id!r} belongs to a request that is still open.")
            if open_count >= self.limits.open_requests:
                raise RpcError(errors.INTERNAL_ERROR, self.limits.exceeded("open_requests", "This request"))
            if self.principal is not None and not rule.builtin and self.transport.metered:
                settings.rates.spend(self.principal, settings.clock())
            request = Request(method, id, revision, session, params, meta, data)
            if len(data) > LIGHT or (open_count >= _FEW and not self.transport.trusted):
                self._take_share(request)
            if (params.state is not None or params.answers is not None) and rule.may_ask and revision.stateless:
                request.round = rounds.resume(settings, request, self.principal, params.state, params.answers)
            if rule.builtin and method == "initialize":
                negotiation.open_session(settings, request)
        except RpcError as error:
            if request is not None:
                self._release(request)
            return self._refuse(id, method, error)
        self._open[id] = request
        if self.log is not None:
            self.log.began(request)
        if rule.builtin and not settings.intercept:
            self._serve_now(request)
        else:
            self._events.append(request)
            if rule.builtin and method == "initialize":
                self._await_opening(request)

    def _await_opening(self, initialize: Request) -> None:
        from .opening import Opening

        self._opening = Opening(initialize, self.limits)

    def _keep_behind(self, opening: "Opening", message: Envelope, data: bytes) -> bool:
        """False if the message need not wait for `initialize`."""
        if opening.ended and not opening.behind:
            self._opening = None
            return False
        try:
            opening.keep(message, data)
        except RpcError as error:
            if message.id is not None:
                self._refuse(message.id, message.method, error)
        return True

    def _receive_kept(self, opening: "Opening") -> None:
        self._opening = None
        for message, data in opening.behind:
            self._receive(message, data)

    def _screen(self, data: bytes) -> Malformed | None:
        if self.transport.trusted or not self.transport.metered:
            return None
        if json.weight(data) <= self.settings.budget.capacity * 3 // 4:
            return None
        reason = self.limits.exceeded("held_bytes", "The memory for so many values in one message")
        return envelope.salvage(data, errors.INVALID_REQUEST, reason, "held_bytes")

    def _take_share(self, request: Request) -> None:
        """Raises the RpcError to reply with if there is no room for the request."""
        if not self.transport.metered:
            return
        data, budget, trusted = request.message, self.settings.budget, self.transport.trusted
        # A tool's arguments stay as text until its handler runs. Weighing them would slow every call that has a file.
        as_text = trusted or len(data) <= LIGHT or (request.method == "tools/call" and len(data) <= LARGE)
        share = Share(budget, self.owner, None if trusted else partial(self.post, self._shed, request))
        if not share.resize(_REQUEST_COST + (len(data) if as_text else json.weight(data))):
            raise budget.refusal()
        self.at_end(request, share.release)

    def at_end(self, request: Request, function: Callable[[], object]) -> None:
        """Have a function called when an open request ends, to let go of something that is held for it."""
        if self._endings is None:
            self._endings = {}
        self._endings.setdefault(request, []).append(function)

    def _release(self, request: Request) -> None:
        if self._endings:
            for function in self._endings.pop(request, ()):
                function()

    def _shed(self, request: Request) -> None:
        """End a request whose room another client needs. Its handler may have begun."""
        if self._open.get(request.id) is request:
            error = RpcError(errors.INTERNAL_ERROR, f"This request was cancelled. {self.settings.budget.reason}")
            self.cancel(request, error.message)
            self._emit("error", envelope.error(request.id, error.to_wire()), request, error.code)

    @property
    def owner(self) -> Hashable:
        """Whom this connection's memory and threads are counted against."""
        if self.principal is not None:
            return self.principal
        return id(self if self.session is None else self.session)

    def _receive_notification(self, method: str, params: Json) -> None:
        if method == "notifications/cancelled":
            id, reason = params.get("requestId"), params.get("reason")
            if type(id) in (int, str) and id in self._open:
                self.cancel(self._open[id], reason if isinstance(reason, str) else None)
        elif method != "notifications/initialized":
            self._events.append(Notification(method, params))

    def _receive_late(self, message: Envelope | Malformed | None, data: bytes) -> None:
        # A server that is stopping still finishes its calls, so they can still be cancelled.
        if isinstance(message, Envelope) and message.method == "notifications/cancelled" and message.id is None:
            self._receive(message, data)

    def _receive_malformed(self, malformed: Malformed) -> None:
        self._events.append(Error(error_for(malformed)))
        error = RpcError(malformed.code, malformed.reason)
        if malformed.kind == "response" and self._asking and (asker := self._asking.asker_of(malformed.id)):
            self._abort(asker, error)
        elif malformed.kind in ("request", "unknown") or malformed.code == errors.PARSE_ERROR:
            # An error that named an open request's id would end that request for the client, so it names none.
            nameless = malformed.code == errors.PARSE_ERROR or malformed.id in self._open
            self._emit("error", envelope.error(None if nameless else malformed.id, error.to_wire()), code=error.code)
            if self.log is not None:
                request_log.write(id=malformed.id, principal=self.principal, outcome="malformed", code=error.code)

    def _refuse(self, id: Id, method: str, error: RpcError) -> None:
        self._emit("error", envelope.error(id, error.to_wire()), code=error.code)
        if self.log is not None:
            request_log.write(method=method, id=id, principal=self.principal, outcome="error", code=error.code)
        self._events.append(Error(error))

    # Replying: any number of notifications, then one result or one error

    def respond(self, request: Request, result: AnyResult) -> None:
        """End a request with a result: a dict, a wire type, or encoded JSON."""
        self.respond_encoded(request, self.encode_result(request, result))

    def encode_result(self, request: Request, result: AnyResult) -> bytes:
        """The result as this request's revision spells it. Safe from any thread."""
        members = projection.members(result)
        projection.project_result(request, members, self.settings.info)
        return json.encode(members)

    def encode_content(self, request: Request, result: AnyResult) -> Encoded:
        """As `encode_result`, with images, audio and blobs detached if the transport carries bytes."""
        if not self.transport.carries_bytes:
            return self.encode_result(request, result)
        members = json.builtins(projection.members(result))  # a copy, since detaching changes it
        projection.project_result(request, members, self.settings.info)
        payloads = detach(members)
        return Detached(json.encode(members), payloads) if any(payloads) else json.encode(members)

    def respond_detached(self, request: Request, result: Detached) -> None:
        self.respond_encoded(request, result.outline)
        if request.phase is DONE:  # and not cancelled
            self._out[-1].payloads = result.payloads

    def respond_encoded(self, request: Request, result: bytes) -> None:
        """End a request with what `encode_result` gave, which is sent as it is."""
        if self._allows(request, "reply"):
            request.phase = DONE
            del self._open[request.id]
            if self._endings:
                self._release(request)
            self._out.append(Routed("result", envelope.result(request.id, result), request))

    def fail(self, request: Request, error: RpcError | Mapping[str, Any]) -> None:
        """End a request with an error."""
        self._send_error(request, error if isinstance(error, RpcError) else PeerError.from_wire(error), "reply")

    def limit_time(self, request: Request, seconds: float, result: bytes) -> None:
        """Unless the limit is lifted within this time, send this encoded result and report the request as cancelled."""
        self.time_limits = self.time_limits or TimeLimits()
        self.time_limits.add(request, seconds, result)
        if self.wake is not None:
            self.wake()

    def lift_time_limit(self, request: Request, seconds: float) -> None:
        if self.time_limits is not None:
            self.time_limits.remove(request, seconds)

    def _stop_overdue(self, time_limits: TimeLimits[bytes]) -> None:
        for request, result in time_limits.advance(self._now):
            if request.phase is OPEN:
                self.respond_encoded(request, result)
                request.phase = CANCELLED  # so that its handler stops, and whatever that still sends is dropped
                self._events.append(Cancelled(request, "Its timeout ran out."))

    def send_progress(
        self, request: Request, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Dropped if the client did not ask for progress, or if it does not increase."""
        token, last = request.routing_meta.progress_token, request.progress
        if self._allows(request, "stream") and token is not None and (last is None or progress > last):
            self._stream(request, "notifications/progress", types.Progress(token, progress, total, message))
            request.progress = progress

    def send_log(self, request: Request, level: types.LogLevel, data: Any, logger: str | None = None) -> None:
        """Dropped if the client did not ask for lines of this level."""
        if self._allows(request, "stream") and self.wants_log(request, level):
            self._stream(request, "notifications/message", types.LogMessage(level, data, logger))

    def wants_log(self, request: Request, level: str) -> bool:
        if level not in LOG_LEVELS:
            raise Misuse(f"The log level {level!r} is not one of {', '.join(LOG_LEVELS)}.")
        wanted = request.session.log_level if request.session else request.routing_meta.log_level
        return (
            wanted is not None and LOG_LEVELS[level] >= LOG_LEVELS[wanted] and "logging" in self.settings.capabilities
        )

    def send_chunk(self, request: Request, method: str, params: Mapping[str, Any] | None = None) -> None:
        """Send any notification as part of a request."""
        if method == "notifications/progress" and params:
            self.send_progress(request, params["progress"], params.get("total"), params.get("message"))
        elif method == "notifications/message" and params:
            self.send_log(request, params["level"], params.get("data"), params.get("logger"))
        elif self._allows(request, "stream"):
            self._stream(request, method, params)

    def _stream(self, request: Request | None, method: str, params: Any) -> None:
        self._emit("notification", envelope.notification(method, params), request)

    def _allows(self, request: Request, action: str) -> bool:
        """False if the action is allowed but sends nothing, because the request was cancelled."""
        after = TRANSITIONS[request.phase].get(action)
        if after is CANCELLED:
            return False
        if after is None or self._open.get(request.id) is not request:
            raise Misuse(f"Cannot {action}: {request!r} has been answered already, or is another connection's.")
        return True

    def _move(self, request: Request, action: str) -> bool:
        if allowed := self._allows(request, action):
            request.phase = TRANSITIONS[request.phase][action]
        return allowed

    def _send_error(self, request: Request, error: RpcError, action: str) -> None:
        session = request.session
        if error.code == errors.MISSING_CAPABILITY and session and not session.has_id and self.transport.single:
            error = questions.needs_session()  # Whatever the client declared has been forgotten.
        error = projection.project_error(request.revision, error)
        message = envelope.error(request.id, error.to_wire())
        if self._move(request, action):
            self._forget(request)
            self._emit("error", message, request, error.code)

    def _abort(self, request: Request, error: RpcError) -> None:
        self._send_error(request, error, "abort")
        self._events.append(Error(error))

    # Asking: in 2026 by a result that ends the round, and before that by requests of the server's own

    def require_input(
        self, request: Request, asked: Mapping[str, Any], state: Any = None, *, stored: bytes | None = None
    ) -> None:
        """Ask the client questions, by key. The request comes again, with `answers` and `state`.

        A client that cannot be asked is sent the error that says so, which ends the request. `stored` is for an App,
        which has recorded the approval in its store under that id.
        """
        if not METHODS.get(request.method, CUSTOM).may_ask:
            raise Misuse(f"Only tools/call, prompts/get and resources/read can ask questions, not {request.method}.")
        if not self._allows(request, "ask"):
            return
        asked = projection.plain(asked)
        try:
            for question in asked.values():
                questions.check(question)
        except ValueError as error:
            raise Misuse(f"A question is malformed: {error}.") from None
        try:
            token = rounds.seal(self.settings, request, self.principal, asked, state, stored)
        except RpcError as error:
            return self.fail(request, error)
        if not request.revision.stateless:
            return self._ask_directly(request, asked, token)
        sent = {key: {"method": it["method"], "params": it.get("params") or {}} for key, it in asked.items()}
        self.respond(request, {"resultType": "input_required", "inputRequests": sent, "requestState": token})

    def _ask_directly(self, request: Request, asked: Mapping[str, Json], token: str) -> None:
        self._move(request, "ask")
        if self.at_eof:
            return self._send_error(request, _unanswerable(), "abort")
        if self._asking is None:
            from .open_questions import OpenQuestions

            self._asking = OpenQuestions(self.limits.answer_time)
        # Over HTTP an answer finds its question by id alone, so ids must be unguessable.
        round = self._asking.add(request, token, asked, prefix=self.settings.random(12).hex())
        for id, key in round.waiting.items():
            params = questions.project(asked[key], request.revision, str(id))
            self._emit("request", envelope.request(id, asked[key]["method"], params), request)
        self._resume_if_answered(self._asking, request, round)

    def awaits(self, id: Id) -> bool:
        """Whether this is the id of a question that has not been answered."""
        return self._asking is not None and self._asking.asker_of(id) is not None

    def _receive_answer(self, message: Envelope, data: bytes) -> None:
        if message.result is None and message.error is None:
            kind: Any = "response" if envelope.is_reply(message, data) else "request"
            reason = "A message has a method, a result or an error."
            return self._receive_malformed(Malformed(errors.INVALID_REQUEST, reason, message.id, kind))
        if self._asking is None or message.id is None or (request := self._asking.asker_of(message.id)) is None:
            return
        round, key = self._asking.take(message.id)
        if message.error is not None:
            cause = PeerError.from_wire(message.error)
            return self._abort(request, RpcError(errors.INTERNAL_ERROR, f"The client did not answer {key!r}: {cause}"))
        round.answers[key] = json.decode(data)["result"]
        self._resume_if_answered(self._asking, request, round)

    def _resume_if_answered(self, asking: "OpenQuestions", request: Request, round: "Asked") -> None:
        if round.waiting:
            return
        try:
            request.round = rounds.resume(self.settings, request, self.principal, round.token, round.answers)
        except RpcError as error:
            return self._abort(request, error)
        asking.remove(request)
        self._move(request, "answer")
        self._events.append(request)

    # The methods that the engine answers itself

    def _serve_now(self, request: Request) -> None:
        try:
            result = self.serve(request)
        except RpcError as error:
            return self._abort(request, error)
        if result is not None:
            self.respond(request, result)

    def serve(self, request: Request, allow: Callable[[Topic], bool] | None = None) -> Json | None:
        """Carry out one of the engine's own methods, and return its result or raise its error.

        None means a listen, which the engine ends. `allow` narrows what may be subscribed to.
        """
        settings, session = self.settings, request.session
        match request.method:
            case "server/discover":
                return {"supportedVersions": list(settings.revisions), **self._describe(), **settings.discovery_hints}
            case "initialize":
                self.join(session)
                return {"protocolVersion": request.version, "serverInfo": settings.info, **self._describe()}
            case "subscriptions/listen":
                self._listen(request, list(filter(allow, self.topics_of(request))))
                return None
            case "logging/setLevel" if session:
                session.log_level = request.params_as(types.SetLevelParams).level
            case "resources/subscribe" if session:
                self._subscribe(session, request.params_as(types.UriParams).uri, allow)
            case "resources/unsubscribe" if session:
                session.subscribed.discard(request.params_as(types.UriParams).uri)
        return {}

    def _describe(self) -> Json:
        description: Json = {"capabilities": self.settings.capabilities}
        if self.settings.instructions is not None:
            description["instructions"] = self.settings.instructions
        return description

    def topics_of(self, listen: Request) -> list[Topic]:
        """What a listen asks for and this server promises. Raises the RpcError to reply with."""
        wanted = listen.params_as(types.ListenParams).notifications
        topics = subscriptions.select(self.settings.notices, wanted, self.settings.capabilities)
        longest = max((len(subject or "") for _, subject in topics), default=0)
        subscriptions.check_room(self.limits, len(topics), longest)
        return topics

    def _subscribe(self, session: OlderSession, uri: str, allow: Callable[[Topic], bool] | None) -> None:
        if not declares(self.settings.capabilities, ("resources", "subscribe")):
            raise RpcError(errors.METHOD_NOT_FOUND, "This server's resources cannot be subscribed to.")
        subscriptions.check_room_in_session(self.limits, session.subscribed, uri)
        if allow is None or allow((RESOURCE_UPDATED, uri)):
            session.subscribed.add(uri)

    # Change notices: they go to a 2026 client's open listens, or to an older client's session

    def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        """Send a change notice to whatever listens for it: 2026 subscriptions, and an older client's session."""
        topic = subscriptions.topic_of(self.settings.notices, method, params)
        for request, topics in self._listens.items():
            if topic in topics:
                meta = {**(params or {}).get("_meta", {}), SUBSCRIPTION_ID: request.id}
                self._stream(request, method, {**(params or {}), "_meta": meta})
        if self._session_wants(topic):
            self._stream(None, method, params)

    def listens_for(self, topic: Topic) -> bool:
        """Safe from any thread."""
        return self._session_wants(topic) or any(topic in topics for topics in self._listens.copy().values())

    def _session_wants(self, topic: Topic) -> bool:
        method, subject = topic
        if self.session is None or self.at_eof:
            return False
        notice = self.settings.notices.get(method)
        if notice and notice.subject:
            return subject in self.session.subscribed
        return notice is None or declares(self.settings.capabilities, notice.capability)

    def join(self, session: OlderSession | None) -> None:
        """Carry an older client's session, and the change notices that are sent to it."""
        self.session = session
        if not self.at_eof:
            self.settings.audience.add(self)

    def _listen(self, request: Request, topics: list[Topic]) -> None:
        if request.phase is not OPEN:
            return
        agreed = types.ListenParams(
            subscriptions.filter_of(self.settings.notices, topics), meta={SUBSCRIPTION_ID: request.id}
        )
        self._listens[request] = frozenset(topics)
        self.settings.audience.add(self)
        self._stream(request, "notifications/subscriptions/acknowledged", agreed)
        if not topics or self.at_eof:
            self._close_listen(request)

    def _close_listen(self, request: Request) -> None:
        self._end_listening(request)
        self.respond(request, {"_meta": {SUBSCRIPTION_ID: request.id}})

    def _end_listening(self, request: Request) -> None:
        if self._listens.pop(request, None) is not None and not self._listens and self.session is None:
            self.settings.audience.discard(self)

    # Other threads

    def post(self, function: Callable[..., object], *args: Any, replaces: Hashable = None) -> None:
        """From any thread, have a function called by the one that uses this connection.

        While the peer is not keeping up, only the last post with the same `replaces` is kept.
        """
        if replaces is not None and (self.congested or len(self.posted) >= _BACKLOG):
            self.latest[replaces] = function, args
        else:
            self.posted.append((function, args))
        if self.wake is not None:
            self.wake()

    def has_room_for(self, size: int) -> bool:
        """From any thread, whether to post a log line of this size, which is then counted until it is taken to send."""
        if self.congested or (self.at_eof and not self._open):
            return False
        said = self._said
        if said is None:
            said = self._said = _Said(Share(self.settings.budget, self.owner))
            said.share.measure = lambda: said.size if said is self._said else 0
        total = said.size + size + _POST_COST
        if total > self.limits.unsent_bytes or (total > LIGHT and not said.share.resize(total)):
            return False
        said.size = total
        return True

    def run_posted(self) -> None:
        """Call what has been posted. Sending and `advance` do this by themselves."""
        if posted := self.posted:
            # Only the posts that are here now are run, so that a thread which never stops cannot hold this one up.
            for _ in range(len(posted)):
                if posted:
                    function, args = posted.popleft()
                    function(*args)
        if self.latest and not self.congested:
            for key in self.latest.copy():
                function, args = self.latest.pop(key)
                function(*args)

    def _take_output(self) -> list[Routed[Request]]:
        if self.posted or self.latest:
            self.run_posted()
        if (said := self._said) is not None:
            self._said = None
            said.share.release()
        if self.log is not None:
            self.log.sent(self._out, self.principal)
        return Connection._take_output(self)

    # Time and endings

    @property
    def deadline(self) -> float | None:
        """When `advance` is next needed, or None. An older client's questions have a timer, as do time limits."""
        if self._events or (self._opening is not None and self._opening.behind and self._opening.ended):
            return self._now
        limited = None if self.time_limits is None else self.time_limits.deadline(self._now)
        if self._asking is None or (due := self._asking.deadline(self._now)) is None:
            return limited
        return due if limited is None else min(due, limited)

    def advance(self, now: float) -> list[Event]:
        """Tell it the time, in monotonic seconds."""
        self._now = now
        self.run_posted()
        if self._opening is not None and self._opening.ended:
            self._receive_kept(self._opening)
        if self._asking is not None:
            for request in self._asking.expired(now):
                self._abort(request, rounds.expired(self.settings))
        if self.time_limits is not None:
            self._stop_overdue(self.time_limits)
        return self._take_events()

    def cancel(self, request: Request, reason: str | None = None) -> None:
        """Treat a request as cancelled by its client. The event comes with the next ones."""
        if "cancel" in TRANSITIONS[request.phase]:
            request.phase = CANCELLED
            self._forget(request)
            self._events.append(Cancelled(request, reason))
            if self.log is not None:
                self.log.ended(request, self.principal, "cancelled")

    def _forget(self, request: Request) -> None:
        """Drop all that is held for a request which has failed or been cancelled, and withdraw its questions."""
        del self._open[request.id]
        self._release(request)
        self._end_listening(request)
        if self._asking is not None:
            for id in self._asking.remove(request):
                self._stream(request, "notifications/cancelled", types.CancelledParams(id))

    def receive_eof(self) -> list[Event]:
        """The client will send nothing more. Requests that can still be answered stay open."""
        return [*self.receive_data(b"\n"), *self.shut_down()]

    def shut_down(self) -> list[Event]:
        """Take no more requests, and end the subscriptions and questions that would keep the connection open."""
        if not self.at_eof:
            self.at_eof = True
            for request in list(self._listens):
                self._close_listen(request)
            for request in self._asking.requests if self._asking else ():
                self._abort(request, _unanswerable())
            self.settings.audience.discard(self)
            self._events.append(Closed())
        return self._take_events()

    def close(self) -> list[Event]:
        """The transport is gone, so every open request is cancelled and nothing more is sent."""
        self._opening = None
        for request in self.open_requests:
            self.cancel(request, "The connection was closed.")
        events = self.shut_down()
        self._take_output()
        return events


def _unanswerable() -> RpcError:
    return RpcError(errors.INTERNAL_ERROR, "The connection was closed before the client answered a question.")
