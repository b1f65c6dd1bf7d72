"""What a connection reports. These are made for every message, so they are Structs, which are built in C."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from ..wire import binary, envelope, json, types
from ..wire.envelope import Id, Meta, Params
from ..wire.errors import INVALID_PARAMS, InvalidMessage, LimitExceeded, McpError, RpcError
from ..wire.types import Json
from .lifecycle import CANCELLED, OPEN, QUEUED
from .revisions import METHODS, Revision
from .subscriptions import Topic


class OlderSession(Struct, eq=False):
    """What `initialize` agreed, and what the client has set since. Over HTTP, its requests' connections share one."""

    revision: Revision
    capabilities: Json
    client_info: Json | None = None
    log_level: str = "info"
    subscribed: set[str] = set()
    has_id: bool = False  # over HTTP, whether later requests can name it


T = TypeVar("T")


class Approval(Struct, frozen=True):
    """With either id set, it has yet to be spent in the server's store. With neither, the engine has spent it."""

    expires: float
    stored: bytes | None = None  # the id of its record
    unrecorded: bytes | None = None  # the id in state of format 1, which had no record until it was spent


class Round(Struct, frozen=True):
    """What a request knows from the rounds before this one."""

    number: int = 0
    answers: Json = {}
    asked: dict[str, bytes] = {}  # the identity of the question behind each answer
    state: Any = None
    # Answers that came with no `requestState`, so there is no proof of which questions they answer.
    unsealed: Json = {}
    # Set when the state holds an answer from the user, and so can be presented once.
    approval: Approval | None = None


FIRST_ROUND = Round()


class Request(Struct, eq=False, gc=False):
    """A client's request. End it with `respond`, `require_input` or `fail`."""

    method: str
    id: Id
    revision: Revision
    session: OlderSession | None
    # The few parameters and `_meta` keys that routing needs. The rest stays in `message` until `params` is read.
    routing: Params
    routing_meta: Meta
    message: bytes
    phase: str = OPEN
    round: Round = FIRST_ROUND
    progress: float | None = None
    _params: Json | None = None

    @property
    def params(self) -> Json:
        """Every parameter as it was sent, decoded on first use."""
        if self._params is None:
            self._params = json.decode(self.message).get("params") or {}
        return self._params

    def params_as(self, type: type[T]) -> T:
        """The parameters as a type that msgspec knows. Raises the RpcError to reply with if they do not fit."""
        try:
            return msgspec.convert(self.params, type)
        except msgspec.ValidationError as error:
            with suppress(msgspec.ValidationError):  # PHP writes an empty object as []
                return msgspec.convert({key: {} if it == [] else it for key, it in self.params.items()}, type)
            raise RpcError(INVALID_PARAMS, f"Invalid parameters for {self.method}: {error}.") from None

    @property
    def target(self) -> Any:
        """The name of the tool or prompt, or the URI of the resource; None for other methods."""
        key = METHODS[self.method].target if self.method in METHODS else None
        if key == "name":
            return self.routing.name
        if key == "uri" and self._params is None:  # which spares decoding every parameter
            return self.routing.uri
        return None if key is None else self.params.get(key)

    @property
    def meta(self) -> Json:
        """Its `_meta`, or an empty dict."""
        return self.params.get("_meta") or {}

    @property
    def version(self) -> str:
        """The revision of the protocol that its client speaks."""
        return self.revision.version

    @property
    def capabilities(self) -> Json:
        """What the client can do."""
        return self.session.capabilities if self.session else self.meta.get(envelope.CLIENT_CAPABILITIES, {})

    @property
    def client_info(self) -> Json | None:
        """The client's own word for its `name` and `version`, if it gave one."""
        info = self.session.client_info if self.session else self.meta.get(envelope.CLIENT_INFO)
        return info if isinstance(info, dict) else None

    @property
    def answers(self) -> Json:
        """Verified answers to the questions of every earlier round, by key."""
        return dict(self.round.answers)

    @property
    def state(self) -> Any:
        """What was passed to `require_input` as `state=`, verified."""
        return self.round.state

    @property
    def cancelled(self) -> bool:
        """Whether the reply is no longer wanted. Replying is then harmless, and sends nothing."""
        return self.phase == CANCELLED

    def __repr__(self) -> str:
        return f"<Request {self.method} id={self.id!r} {self.phase}>"


class Call(Struct, eq=False):
    """A request as its client sees it, through all of its rounds."""

    method: str
    params: Mapping[str, Any]
    timeout: float
    # Pieces of the request's JSON, encoded once and joined for each round. Each is an object less its braces.
    members: bytes  # the parameters
    meta_members: bytes = b""  # the caller's `_meta`
    round_members: bytes = b""  # this round's answers and state
    capabilities: Json | None = None
    token: Id | None = None  # for progress
    id: int | None = None  # of the latest round's request
    phase: str = QUEUED
    rounds: int = 0  # of questions so far
    # These three belong to `Timers`.
    due: float | None = None
    cap: float | None = None
    pauses: int = 0
    topics: frozenset[Topic] | None = None  # of a listen that has been acknowledged
    internal: bool = False  # the engine's own, such as `initialize`; it ends in no event
    negotiates_only: bool = False  # it sends nothing, and ends once the server is known
    # Free for whoever made the call. For the engine's own, it is the function that takes the outcome.
    owner: Any = None

    def __repr__(self) -> str:
        return f"<Call {self.method} id={self.id!r} {self.phase}>"


class _Reply(Struct, Generic[T]):
    result: T


class _Hint(Struct, rename="camel"):
    ttl_ms: Any = None


_TOO_DEEP = "The result exceeds Limits.nesting, and what Python can decode."
_HOLD_BYTES = (types.CallToolResult, types.GetPromptResult, types.ReadResourceResult)
_decoders: dict[Any, Callable[[bytes], _Reply[Any]]] = {}


class Response(Struct, eq=False):
    """A call ended with a result. `kind` is its `resultType`, which is "complete" unless an extension says so."""

    call: Call
    _message: bytes  # with `_payloads`, it holds only the result's outline
    kind: str = "complete"
    _decoded: Any = None  # the result as the type given to `ClientConnection.expect`
    _payloads: binary.Payloads | None = None
    _result: Json | None = None

    @property
    def message(self) -> bytes:
        """The whole reply, as JSON text."""
        if self._payloads is not None:
            self._message, self._payloads = binary.whole_reply(self._message, self._payloads), None
        return self._message

    @property
    def ttl_ms(self) -> Any:
        """The result's `ttlMs` as it came, or None."""
        return Response(self.call, self._message).result_as(_Hint).ttl_ms

    @property
    def result(self) -> Json:
        """The result as decoded JSON."""
        if self._result is None:
            try:
                self._result = json.decode(self.message)["result"]
            except RecursionError:
                raise LimitExceeded(_TOO_DEEP) from None
        return self._result

    @property
    def raw(self) -> Raw:
        """The result undecoded, which `respond` accepts."""
        return self.result_as(Raw)

    def result_as(self, type: type[T]) -> T:
        """The result as a type, such as one of `types`. Raises InvalidMessage if it does not fit."""
        if self._decoded.__class__ is type:
            decoded: T = self._decoded
            self._decoded = None  # handed out only once, since the caller may change it
            return decoded
        if self._payloads is not None and type in _HOLD_BYTES:
            with suppress(msgspec.ValidationError):  # another spelling is read from the JSON
                return msgspec.convert(binary.attach(json.decode(self._message)["result"], self._payloads), type)
        if type not in _decoders:
            _decoders[type] = msgspec.json.Decoder(_Reply[type]).decode  # type: ignore[valid-type]
        try:
            result: T = _decoders[type](self.message).result
        except msgspec.ValidationError as error:
            from ..wire import lenient  # which a server need not load

            try:
                result = msgspec.convert(lenient.respelled(Response(self.call, self.message).result, type), type)
            except msgspec.ValidationError:
                raise InvalidMessage(f"The result of {self.call.method} is malformed: {error}.") from None
        except RecursionError:
            raise LimitExceeded(_TOO_DEEP) from None
        return result

    def __repr__(self) -> str:
        return f"Response({self.call!r}, {self.result!r})"


class InputRequired(Struct, eq=False):
    """The server has questions, by key. Reply with `provide_input` or `refuse_input`.

    `state` is opaque: with it, `request(..., state=, answers=)` takes the next round on any connection. `id` is set
    instead when an older server has sent the question as a request of its own.
    """

    call: Call | None
    questions: dict[str, Json]
    # Opaque. With it, `request(..., state=, answers=)` takes the next round from anywhere.
    state: str | None = None
    id: Id | None = None  # of the server's own request, in the older era
    phase: str = OPEN
    # The question did not come on a call's own stream. Any `call` is only the one that was open.
    inferred: bool = False


class StreamChunk(Struct, frozen=True):
    """A notification that belongs to a call: progress, a log line or a change notice."""

    call: Call | None
    method: str
    params: Json


class Notification(Struct, frozen=True):
    """A notification that belongs to no call."""

    method: str
    params: Json


class Error(Struct, frozen=True):
    """`call` ended with an error or, if it is None, the peer sent something unusable."""

    error: McpError
    call: Call | None = None


class Cancelled(Struct, frozen=True):
    """The peer no longer wants the reply to a request or, on a client, the answer to a question."""

    request: Request | InputRequired
    reason: str | None = None


class Closed(Struct, frozen=True):
    """The peer will send nothing more."""


Event = Request | Response | InputRequired | StreamChunk | Notification | Error | Cancelled | Closed
