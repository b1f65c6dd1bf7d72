"""The client's side of a connection."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any

from ..wire import envelope, errors, json, lenient, types
from ..wire.binary import Payloads
from ..wire.envelope import SUBSCRIPTION_ID, Envelope, Id, Malformed
from ..wire.errors import InvalidMessage, LimitExceeded, McpError, Misuse, PeerError, RpcError
from ..wire.types import Json
from . import negotiation, questions, subscriptions
from .connection import Connection, Routed, error_for
from .events import Call, Cancelled, Closed, Error, Event, InputRequired, Notification, Response, StreamChunk
from .lifecycle import ASKING, CANCELLED, DONE, OPEN, QUEUED, TRANSITIONS
from .limits import Limits
from .negotiation import Server
from .projection import plain
from .revisions import CUSTOM, LOG_LEVELS, METHODS, NOTICES, RESOURCE_UPDATED, Revision, spoken
from .timers import Timers

LISTEN = "subscriptions/listen"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
# Keys of `_meta` that describe whoever sends the request, so the engine puts its own in place of any that it is given.
OF_ONE_HOP = (envelope.VERSION, envelope.CLIENT_CAPABILITIES, envelope.CLIENT_INFO)

_encode_method = lru_cache(maxsize=64)(json.encode)


class ClientConnection(Connection[Call]):
    """Takes requests and gives bytes; takes a server's bytes and gives events.

    `log_level` asks for the server's log lines. `result_types` are those of the extensions that the caller knows.
    """

    _measures_first = False

    def __init__(
        self,
        *,
        name: str,
        version: str,
        capabilities: Mapping[str, Any] | None = None,
        info: Mapping[str, Any] | None = None,
        versions: Iterable[str] | None = None,
        log_level: types.LogLevel | None = None,
        result_types: Iterable[str] = (),
        limits: Limits | None = None,
    ) -> None:
        super().__init__(limits or Limits())
        if log_level is not None and log_level not in LOG_LEVELS:
            raise Misuse(f"The log level {log_level!r} is not one of {', '.join(LOG_LEVELS)}.")
        self.info = plain({"name": name, "version": version, **(info or {})})
        self.capabilities = plain(capabilities or {})
        self.revisions = spoken(versions)
        self._log_level = log_level
        self._result_types = frozenset({"complete", *result_types})
        self._timers = Timers(self.limits.call_time)

        self.server: Server | None = None
        self.first_probe: Call | None = None  # the `server/discover` that is sent before anything is known
        self._handshake: list[Call] = []  # the probe, `initialize`, or both if the probe is slow
        self._early: list[tuple[str, Any]] = []  # notifications that wait for the handshake
        self._self_description = b""  # the `_meta` members of a 2026 request, encoded once

        self._calls: dict[Call, None] = {}  # all of the caller's that have not ended
        self._sent: dict[Id, Call] = {}  # those that the server owes a reply, and the engine's own
        self._tokens: dict[Id, Call] = {}  # by progress token
        self._last_id = 0
        self._hint: Call | None = None  # the call that the message in hand belongs to, if the transport says
        self._payloads: Payloads | None = None  # of the message in hand

        self._listens: dict[Call, None] = {}
        self._subscribed: Counter[str] = Counter()  # on an older server, how many listens want each URI
        self._asked: dict[Id, InputRequired] = {}  # an older server's unanswered requests
        self._waiting: Counter[Call | None] = Counter()  # how many of those requests each call has

    @property
    def open_calls(self) -> list[Call]:
        """Oldest first."""
        return list(self._calls)

    # Calling

    def request(
        self,
        method: str,
        params: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
        now: float | None = None,
        capabilities: Mapping[str, Any] | None = None,
        state: str | None = None,
        answers: Mapping[str, Any] | None = None,
    ) -> Call:
        """Start a call, which ends in exactly one Response or Error unless it is cancelled.

        `timeout` is idle time, `Limits.idle_time` by default. `capabilities` replaces the connection's own for a
        2026 call. `state` and `answers` continue a 2026 call whose questions came to another connection.
        """
        self._check_can_start(method)
        if method == "initialize":
            raise Misuse("The engine sends initialize by itself; use negotiate() to have it done now.")
        params = params or {}
        call = Call(method, params, self.limits.idle_time if timeout is None else timeout, b"")
        if "_meta" in params:
            meta = dict(params["_meta"] or {})
            call.token = meta.pop("progressToken", None)
            if type(call.token) not in (int, str, type(None)) or call.token in self._tokens:
                raise Misuse(f"The progress token {call.token!r} must be a string or an integer that is not in use.")
            for key in OF_ONE_HOP:
                meta.pop(key, None)
            call.meta_members = _members_of(meta)
            params = {key: value for key, value in params.items() if key != "_meta"}
        call.members = _members_of(params)
        if capabilities is not None and capabilities != self.capabilities:
            call.capabilities = plain(capabilities)
        if state is not None or answers is not None:
            call.round_members = _round_members(state, answers)
        return self._start(call, now)

    def negotiate(self, *, timeout: float | None = None, now: float | None = None) -> Call:
        """A call that sends nothing of its own, and ends with an empty result once `server` is known."""
        self._check_can_start("server/discover")
        timeout = self.limits.idle_time if timeout is None else timeout
        return self._start(Call("negotiation", {}, timeout, b"", negotiates_only=True), now)

    def expect(self, result: type[types.Result] | None) -> None:
        """Say what `result_as` will probably be asked for, so that a reply is read once and not twice."""
        self._decode = envelope.decoder(result)

    def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        """Send any notification."""
        message = envelope.notification(method, params)
        if self.server is None and self._handshake:
            self._early.append((method, params))
        else:
            self._emit("notification", message)

    def _check_can_start(self, method: str) -> None:
        if self.at_eof:
            raise errors.ConnectionClosed(f"Cannot send {method}: the connection is closed.")
        if len(self._calls) >= self.limits.open_requests:
            raise LimitExceeded(self.limits.exceeded("open_requests", "This call"))

    def _start(self, call: Call, now: float | None) -> Call:
        self._calls[call] = None
        if call.token is not None:
            self._tokens[call.token] = call
        call.pauses = self._timers.pauses
        self._timers.restart(call, now)
        if self.server is not None:
            self._submit(call, self.server)
        elif not self._handshake:
            self._greet(next(iter(self.revisions.values())), call.timeout, now)
        return call

    def _submit(self, call: Call, server: Server) -> None:
        self._move(call, "send")
        rule = METHODS.get(call.method, CUSTOM)
        if call.negotiates_only:
            self._succeed(call)
        elif rule.capability is not None and rule.capability not in server.capabilities:
            self._end(call, errors.MissingCapability(f"The server has no {rule.capability}, so no {call.method}."))
        elif call.method == LISTEN and not server.revision.stateless:
            self._listen_in_session(call, server)
        elif call.round_members and not server.revision.stateless:
            self._end(call, errors.MissingCapability(f"state= needs a 2026 server; this one is {server.version}."))
        else:
            if call.method == LISTEN:
                self._listens[call] = None
            self._send(call, server.revision)

    def _send(self, call: Call, revision: Revision) -> None:
        """Send a round of one of the caller's calls."""
        call.id = id = self._last_id = self._last_id + 1
        self._sent[id] = call
        if call.token is None:
            call.token = f"call-{id}"
            while self._tokens.setdefault(call.token, call) is not call:  # the caller chose this token for another call
                call.token += "+"
        description = self._self_description
        if revision.stateless and (call.capabilities is not None or (call.meta_members and _has_log_level(call))):
            description = _members_of(self._describe(revision, call))
        head = b'{"jsonrpc":"2.0","id":%d,"method":%b,"params":{' % (id, _encode_method(call.method))
        tail = b'"_meta":{%b%b"progressToken":%b}}}' % (call.meta_members, description, json.encode(call.token))
        self._out.append(Routed("request", (head, call.members, call.round_members, tail), call))

    def _send_own(
        self, method: str, params: Json, revision: Revision, then: Callable[[Call, Response | McpError], None] | None
    ) -> Call:
        """A request that the engine makes for itself. Its outcome goes to `then`."""
        id = self._last_id = self._last_id + 1
        call = Call(method, params, self.limits.idle_time, b"", id=id, phase=OPEN, internal=True, owner=then)
        self._sent[id] = call
        sent = {**params, "_meta": self._describe(revision)} if revision.stateless else params
        self._emit("request", envelope.request(id, method, sent), call)
        return call

    def _describe(self, revision: Revision, call: Call | None = None) -> Json:
        """What a 2026 request says of its client, in `_meta`."""
        meta = {
            envelope.VERSION: revision.version,
            envelope.CLIENT_INFO: self.info,
            envelope.CLIENT_CAPABILITIES: self._capabilities_of(call),
        }
        if self._log_level and not (call and _has_log_level(call)):
            meta[envelope.LOG_LEVEL] = self._log_level
        return meta

    def _capabilities_of(self, call: Call | None) -> Json:
        return self.capabilities if call is None or call.capabilities is None else call.capabilities

    # Negotiating: `server/discover` first, then `initialize` if that is refused or unanswered

    def _greet(self, revision: Revision, timeout: float, now: float | None = None, retried: bool = False) -> None:
        if revision.stateless:
            probe = self._send_own("server/discover", {}, revision, self._probed)
            if not retried:
                self.first_probe = probe
            self._handshake.append(probe)
            if not retried and not all(it.stateless for it in self.revisions.values()):
                # Some older servers never answer a method that they do not know. So the probe gets at most half of the
                # call's time, and `initialize` the rest.
                probe.timeout = min(self.limits.probe_time, timeout / 2)
                self._timers.restart(probe, now)
        elif not any(call.method == "initialize" for call in self._handshake):
            params = {"protocolVersion": revision.version, "capabilities": self.capabilities, "clientInfo": self.info}
            self._handshake.append(self._send_own("initialize", params, revision, self._initialized))

    def _probed(self, probe: Call, outcome: Response | McpError) -> None:
        if probe.phase is DONE:
            self._handshake.remove(probe)
        self._proceed(negotiation.read_discover(outcome, self.revisions, retried=probe is not self.first_probe))

    def _initialized(self, call: Call, outcome: Response | McpError) -> None:
        self._handshake.remove(call)
        found = negotiation.read_initialize(outcome, self.revisions)
        # A 2026-only server refuses `initialize`, and its answer to the probe may be just behind.
        if not (isinstance(found, McpError) and found.code == errors.UNSUPPORTED_VERSION and self._handshake):
            self._proceed(found)

    def _proceed(self, step: Server | Revision | McpError) -> None:
        """The server is known, or another revision is to be tried, or there is none in common."""
        if isinstance(step, McpError):
            return self._give_up(step)
        if isinstance(step, Revision):
            return self._greet(step, self.limits.idle_time, retried=True)
        self._drop_handshake()
        self.server = step
        if step.revision.stateless:
            self._self_description = _members_of(self._describe(step.revision))
        else:
            self.notify("notifications/initialized")
            if self._log_level and "logging" in step.capabilities:
                self._send_own("logging/setLevel", {"level": self._log_level}, step.revision, None)
        while self._early:
            self.notify(*self._early.pop(0))
        for call in list(self._calls):
            self._submit(call, step)

    def _drop_handshake(self) -> None:
        while self._handshake:
            if (call := self._handshake.pop()).phase is not DONE:  # as it is if Ctrl-C came just after its reply
                self._finish(call, "abort")

    # Receiving

    def receive_message(
        self, data: bytes | str, call: Call | None = None, *, payloads: Payloads | None = None
    ) -> list[Event]:
        """Take one whole message. Pass `call` if the transport knows which call it belongs to.

        With `payloads`, the message holds only the outline of its result.
        """
        self._hint, self._payloads = call, payloads
        try:
            return self.receive_parsed(*self.parse(data))
        finally:
            self._hint = self._payloads = None

    def _receive(self, message: Envelope, data: bytes) -> None:
        if len(data) > 2 * self.limits.nesting and self._too_deep(message, data):
            self._receive_malformed(envelope.too_deep(data, self.limits.nesting))
        elif message.method is not None:
            params = json.decode(data).get("params") or {}
            if message.id is None:
                self._receive_notification(message.method, params)
            else:
                self._receive_question(message.id, {"method": message.method, "params": params})
        elif message.error is not None:
            self._receive_error(message.id, PeerError.from_wire(message.error))
        elif message.result is None:
            self._receive_error(message.id, InvalidMessage("The server's reply has neither a result nor an error."))
        elif (call := self._sent.get(message.id) or self._call_with(message.id)) is not None:
            kind = message.result.result_type or "complete"
            if kind in self._result_types:
                decoded = message.result if self._payloads is None else None
                self._end(call, Response(call, data, kind, decoded, self._payloads))
            elif kind == "input_required" and METHODS.get(call.method, CUSTOM).may_ask:
                self._receive_questions(call, Response(call, data))
            else:
                self._end(call, InvalidMessage(f"The result of {call.method} has the unexpected type {kind!r}."))

    def _call_with(self, id: Any) -> Call | None:
        """Some servers give our id 1 back as "1"."""
        is_digits = type(id) is str and id.isascii() and id.isdigit() and len(id) < 20
        return self._sent.get(int(id) if is_digits else _id(id))

    def _too_deep(self, message: Envelope, data: bytes) -> bool:
        """A tool's result is exempt. None of our Python code walks it, and measuring costs as much as decoding."""
        call = self._call_with(message.id) if message.method is None and message.error is None else None
        result = message.result
        if call and call.method == "tools/call" and result and result.result_type in (None, "complete"):
            return False
        return json.nests_deeper(data, self.limits.nesting)

    def _receive_error(self, id: Id | None, error: McpError) -> None:
        call = self._call_with(id)
        # An error with no id is the reply to a request that the server could not read.
        if id is None and isinstance(error, PeerError):
            call = self._hint or (self._handshake[0] if self._handshake else self._parent())
        if call is not None and call.id in self._sent:
            self._end(call, error)
        elif id is None:
            self._events.append(Error(error))

    def _receive_malformed(self, malformed: Malformed) -> None:
        if malformed.decoded is not None and self._receive_respelled(malformed.decoded):
            return
        error = error_for(malformed)
        if malformed.kind == "request" and malformed.id is not None:
            self._reply_with_error(malformed.id, RpcError(malformed.code, malformed.reason))
        id = malformed.id if malformed.kind == "response" else None
        # What is plainly no reply, such as a heartbeat, does not end the call on whose stream it came.
        if isinstance(malformed.decoded, dict) and malformed.decoded.keys().isdisjoint(("id", "result", "error")):
            return self._events.append(Error(InvalidMessage(malformed.reason)))
        if self._hint:
            id = self._hint.id
        if id is None and malformed.limit and (parent := self._parent()):
            id = parent.id
        if id is None or self._call_with(id) is not None:
            self._receive_error(id, error if malformed.limit else InvalidMessage(malformed.reason))

    def _receive_respelled(self, decoded: Any) -> bool:
        """False if the message is no better in the specification's spelling."""
        try:
            message, data = self.parse(json.encode(lenient.respelled_message(decoded)))
        except (ValueError, RecursionError):
            return False
        if isinstance(message, Envelope):
            self._receive(message, data)
        return isinstance(message, Envelope)

    def _receive_notification(self, method: str, params: Json) -> None:
        meta = params.get("_meta") or {}
        if method == "notifications/progress":
            call = self._tokens.get(_id(params.get("progressToken")))
            if call is not None and call.phase is not QUEUED:
                if call.phase is OPEN and call.topics is None:
                    self._timers.restart(call)
                self._events.append(StreamChunk(call, method, params))
        elif method == "notifications/cancelled":
            id = _id(params.get("requestId"))
            if id in self._asked:
                self._withdraw(id, params.get("reason"))
            elif (call := self._call_with(id)) is not None and call in self._listens:
                self._succeed(call)
        elif SUBSCRIPTION_ID in meta:
            call = self._call_with(meta[SUBSCRIPTION_ID])
            if call is not None and call in self._listens:
                if method == ACKNOWLEDGED:
                    self._timers.stop(call)
                    call.topics = frozenset()
                self._events.append(StreamChunk(call, method, params))
        elif method in NOTICES:
            topic = subscriptions.topic_of(NOTICES, method, params)
            chunks = [StreamChunk(call, method, params) for call in self._listens if topic in (call.topics or ())]
            self._events += chunks or [Notification(method, params)]
        elif (call := self._parent()) or method == "notifications/message":
            self._events.append(StreamChunk(call, method, params))
        else:
            self._events.append(Notification(method, params))

    def _parent(self) -> Call | None:
        """The call that a message which names none belongs to, if that can be told."""
        if self._hint is not None:
            return self._hint if self._hint in self._calls else None
        if len(self._calls) - len(self._listens) != 1:
            return None
        return next(call for call in self._calls if call not in self._listens)

    # Questions: in 2026 a result that ends the round, and before that requests of the server's own

    def provide_input(self, event: InputRequired, answers: Mapping[str, Any]) -> None:
        """Answer by key. Nothing is sent if the call or the question has since been cancelled."""
        given = plain({key: answers[key] for key in event.questions if key in answers})
        try:
            for key, answer in given.items():
                questions.check_answer(event.questions[key]["method"], answer)
        except ValueError as error:
            raise Misuse(f"The answer to {key!r} is malformed: {error}.") from None
        if event.id is not None and not given:
            raise Misuse(f"There is no answer to {next(iter(event.questions))!r}; give one, or use refuse_input.")
        if not self._settle(event):
            return
        if event.id is not None:
            self._out.append(Routed("result", envelope.result(event.id, json.encode(given.popitem()[1])), event.call))
        elif event.call is not None and self.server is not None:
            event.call.round_members = _round_members(event.state, given if event.questions else None)
            self._move(event.call, "answer")
            self._timers.restart(event.call)
            self._send(event.call, self.server.revision)

    def refuse_input(self, event: InputRequired, error: McpError) -> None:
        """Say that the questions cannot be answered. A 2026 call ends with `error`; an older server is sent it."""
        if not self._settle(event):
            return
        if event.id is not None:
            sent = error if isinstance(error, RpcError) else RpcError(errors.INTERNAL_ERROR, error.message)
            self._emit("error", envelope.error(event.id, sent.to_wire()), event.call, sent.code)
        elif event.call is not None:
            self._end(event.call, error)

    def _settle(self, event: InputRequired) -> bool:
        """Mark the questions as dealt with. False if nobody waits for that any more."""
        after = TRANSITIONS[event.phase].get("reply")
        if after is None:
            raise Misuse("These questions have been answered already.")
        event.phase = after
        if event.id is None:
            return event.call in self._calls
        if after is not CANCELLED:
            self._stop_asking(event.id)
        return after is not CANCELLED

    def _receive_questions(self, call: Call, response: Response) -> None:
        assert self.server is not None
        try:
            result = response.result_as(types.InputRequiredResult)
            asked = result.input_requests or {}
            if not asked and result.request_state is None:
                raise ValueError("it has neither inputRequests nor requestState")
            for question in asked.values():
                questions.check(question)
            questions.require(asked, self._capabilities_of(call), self.server.revision)
        except (ValueError, McpError) as error:
            return self._end(call, InvalidMessage(f"The server's input_required cannot be answered: {error}"))
        if call.rounds >= self.limits.rounds:
            return self._end(call, LimitExceeded(self.limits.exceeded("rounds", "The number of rounds of questions")))
        call.rounds += 1
        del self._sent[call.id]  # type: ignore[arg-type]
        self._move(call, "ask")
        self._timers.stop(call)
        self._events.append(InputRequired(call, asked, result.request_state))

    def _receive_question(self, id: Id, question: Json) -> None:
        if self.server is not None and self.server.revision.stateless:
            return self._events.append(Error(InvalidMessage("A 2026 server may not send requests.")))
        if question["method"] == "ping":
            return self._out.append(Routed("result", envelope.result(id, b"{}")))
        try:
            if question["method"] not in questions.SHAPES or self.server is None:
                raise RpcError(errors.METHOD_NOT_FOUND, f"This client has no method {question['method']}.")
            if id in self._asked or len(self._asked) >= self.limits.open_requests:
                raise RpcError(errors.INVALID_REQUEST, "The id is in use, or Limits.open_requests is exceeded.")
            questions.check(question)
            capability = questions.capability_for(question)
            if not questions.can(self.capabilities, self.server.revision, capability):
                code = errors.INVALID_PARAMS if capability.partition(".")[0] in self.capabilities else None
                raise RpcError(code or errors.METHOD_NOT_FOUND, f"This client has no {capability} capability.")
        except ValueError as error:
            return self._reply_with_error(id, RpcError(errors.INVALID_PARAMS, f"The request is malformed: {error}."))
        except RpcError as error:
            return self._reply_with_error(id, error)
        key = str(id).partition(":")[2] or str(id)  # our own server puts the key in the id
        event = self._asked[id] = InputRequired(self._parent(), {key: question}, id=id)
        event.inferred = self._hint is None or event.call is None
        if event.call is None:
            self._timers.pause()  # any of the calls may be the one that waits for the user
        elif event.call.phase is OPEN and event.call not in self._listens:
            self._move(event.call, "ask")
            self._timers.stop(event.call)
        self._waiting[event.call] += 1
        self._events.append(event)

    def _withdraw(self, id: Id, reason: Any) -> None:
        event = self._stop_asking(id)
        event.phase = CANCELLED
        self._events.append(Cancelled(event, reason if isinstance(reason, str) else None))

    def _stop_asking(self, id: Id) -> InputRequired:
        event, waiting = self._asked.pop(id), self._waiting
        waiting[event.call] -= 1
        if not waiting[event.call]:
            del waiting[event.call]
            if event.call is None:
                self._timers.resume()
            elif event.call.phase is ASKING:
                self._move(event.call, "answer")
                self._timers.restart(event.call)
        return event

    def _reply_with_error(self, id: Id, error: RpcError) -> None:
        self._emit("error", envelope.error(id, error.to_wire()), code=error.code)

    # A listen on an older server is made of that era's subscriptions, and of the notices that it sends unasked

    def _listen_in_session(self, call: Call, server: Server) -> None:
        try:
            topics = subscriptions.select(NOTICES, call.params.get("notifications") or {}, server.capabilities)
        except RpcError as error:
            return self._end(call, error)
        call.topics = frozenset(topics)
        self._listens[call] = None
        pending = {uri for _, uri in topics if uri is not None}

        def replied(uri: str, _: Call, outcome: Response | McpError) -> None:
            pending.discard(uri)
            if call not in self._listens:
                return
            if isinstance(outcome, McpError):
                # A refusal narrows the listen. Any other failure ends it, or its caller would wait for notices in vain.
                if not isinstance(outcome, RpcError) or outcome.code == errors.UNAVAILABLE:
                    return self._end(call, outcome)
                topics.remove((RESOURCE_UPDATED, uri))
            if not pending:
                self._acknowledge(call, topics)

        for uri in sorted(pending):
            self._subscribed[uri] += 1
            self._send_own("resources/subscribe", {"uri": uri}, server.revision, partial(replied, uri))
        if not pending:
            self._acknowledge(call, topics)

    def _acknowledge(self, call: Call, topics: list[subscriptions.Topic]) -> None:
        self._timers.stop(call)
        self._events.append(
            StreamChunk(call, ACKNOWLEDGED, {"notifications": subscriptions.filter_of(NOTICES, topics)})
        )
        if not topics:
            self._succeed(call)

    def _unsubscribe(self, call: Call, server: Server) -> None:
        for uri in sorted(uri for _, uri in call.topics or () if uri is not None):
            self._subscribed[uri] -= 1
            if not self._subscribed[uri]:
                del self._subscribed[uri]
                if not self.at_eof:
                    self._send_own("resources/unsubscribe", {"uri": uri}, server.revision, None)

    # Time and endings

    @property
    def deadline(self) -> float | None:
        """When `advance` is next needed, or None."""
        return self._timers.now if self._events else self._timers.deadline

    def advance(self, now: float) -> list[Event]:
        """Tell it the time, in monotonic seconds."""
        for call in self._timers.advance(now):
            if call in self._handshake:
                # The probe stays open: a server that was only slow to start may still answer it.
                self._probed(call, errors.RequestTimeout("server/discover was not answered."))
                continue
            if call.due == call.cap and call.timeout < self.limits.call_time:
                reason = self.limits.exceeded("call_time", f"The time taken by {call.method}")
            else:
                waiting = "negotiation" if call.phase is QUEUED else call.method
                reason = f"No reply or progress in {call.timeout:g} s of {waiting}; raise timeout= (Limits.idle_time)."
            self._tell_server(call, "Timed out.")
            self._end(call, errors.RequestTimeout(reason))
        return self._take_events()

    def cancel(self, call: Call, reason: str | None = None) -> None:
        """Stop waiting and tell the server. Nothing happens if the call has ended."""
        if call in self._calls:
            self._tell_server(call, reason)
            self._finish(call, "cancel")

    def abort(self, call: Call, error: McpError, cancel: bool = False) -> list[Event]:
        """End a call because its transport failed. An RpcError on the probe is read as the server's own reply."""
        if cancel:
            self._tell_server(call, None)
        if call in self._handshake and not isinstance(error, RpcError):
            self._give_up(error)
        elif call in self._calls or (call.internal and call.phase is OPEN):
            self._end(call, error)
        return self._take_events()

    def receive_eof(self, error: McpError | None = None) -> list[Event]:
        """The server will send nothing more, so every call ends, with `error` if the cause is known."""
        self._events = self.receive_data(b"\n")
        if not self.at_eof:
            self.at_eof = True
            self._give_up(error or errors.ConnectionClosed("The server closed the connection."))
            self._events.append(Closed())
        return self._take_events()

    def _give_up(self, error: McpError) -> None:
        self._drop_handshake()
        for id in list(self._asked):
            self._withdraw(id, error.message)
        for call in list(self._calls):
            self._end(call, error)
        for call in list(self._sent.values()):
            self._finish(call, "abort")

    def _tell_server(self, call: Call, reason: str | None) -> None:
        if call.id in self._sent and not self.at_eof:
            message = envelope.notification("notifications/cancelled", types.CancelledParams(call.id, reason))
            self._emit("notification", message, call)

    def _succeed(self, call: Call) -> None:
        self._end(call, Response(call, b'{"result":{}}'))

    def _end(self, call: Call, outcome: Response | McpError) -> None:
        """Finish a call, and report its outcome to whoever made it."""
        self._finish(call, "reply" if type(outcome) is Response and call.phase is OPEN else "abort")
        if not call.internal:
            self._events.append(outcome if isinstance(outcome, Response) else Error(outcome, call))
        elif call.owner is not None:
            call.owner(call, outcome)

    def _finish(self, call: Call, action: str) -> None:
        """Drop all that is held for a call."""
        self._timers.stop(call)
        self._calls.pop(call, None)
        self._sent.pop(call.id, None)  # type: ignore[arg-type]
        self._tokens.pop(call.token, None)  # type: ignore[arg-type]
        if call in self._listens:
            del self._listens[call]
            if self.server and not self.server.revision.stateless:
                self._unsubscribe(call, self.server)
        self._move(call, action)  # last, so that if Ctrl-C cuts this short, what is still held can be ended

    def _move(self, call: Call, action: str) -> None:
        call.phase = TRANSITIONS[call.phase][action]


def _members_of(value: Mapping[str, Any]) -> bytes:
    """An object's members, each followed by a comma, ready to go inside another object."""
    return json.encode(value)[1:-1] + b"," if value else b""


def _has_log_level(call: Call) -> bool:
    return envelope.LOG_LEVEL in (call.params.get("_meta") or ())


def _round_members(state: str | None, answers: Mapping[str, Any] | None) -> bytes:
    members = {"inputResponses": answers, "requestState": state}
    return _members_of({key: value for key, value in members.items() if value is not None})


def _id(value: Any) -> Any:
    """A peer's reference to an id or token, made safe to look up: `true` is not 1, and a list cannot be hashed."""
    return value if type(value) in (int, str) else None
