"""What a handler can see of its request, and do about it."""

import inspect
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, overload

import msgspec
from msgspec import Raw

from ..engine import questions, rounds, seal
from ..engine.events import Request
from ..engine.lifecycle import OPEN
from ..engine.projection import plain
from ..engine.revisions import CUSTOM, METHODS
from ..engine.server import ServerConnection
from ..validation import Validator
from ..wire import json, types
from ..wire.errors import INTERNAL_ERROR, INVALID_PARAMS, Misuse, RpcError, log_failure, unavailable
from ..wire.types import Json
from ..work.effects import ASYNC, THREAD, Run, Steps, Unwinding
from .schema import Form, InvalidValue

if TYPE_CHECKING:
    from ..http.values import HttpRequest, Identity

T = TypeVar("T")
Listing = types.Tool | types.Prompt | types.Resource | types.ResourceTemplate
Renaming = Callable[[Listing], Listing]
Middleware = Callable[["Context"], Any]

LATER: Any = object()
"""Middleware returns this to leave the request open until `Context.finish`."""


class Ready(msgspec.Struct):
    """A generator middleware returns this for a result that has been through `encode_result` already."""

    encoded: bytes


class Suspended(RpcError):
    """Raised at a middleware's `yield` when the handler has called `Context.suspend`."""


class Unwind(Unwinding):
    """Ends a run that needs an answer. It is no Exception, so `except Exception` lets it by."""


class Asking(msgspec.Struct):
    """The questions with which a round ends, by key, and what the next round is to remember."""

    questions: dict[str, Json]
    state: Json | None
    stored: bytes | None = None  # the id of the approval, once `record` has put it in the store


class Context:
    """Declare a parameter of this type to be given one. Nothing here is awaited but `remember_async`.

    A question returns its answer if that has come. Otherwise it ends this run, and the handler is run again from the
    top once it has. So ask first, then act.
    """

    # Most requests ask nothing, so these start as class attributes and cost them nothing.
    _prefix = "question-"  # with `_count`, the key of a question that is given none
    _count = 0
    _gathering = False
    # Dispatch sets these, for the few requests that need them.
    surroundings: Any = None  # of a plain handler, if async factories have already made some of its values
    due: float | None = None  # when its tool's timeout runs out, by the server's clock
    barred = False  # whether the call can only end in a refusal; set before any middleware runs
    granted: frozenset[str] = frozenset()  # the tool's scopes, which its caller was found to hold
    encoded_result: bytes | None = None  # what the bare `yield` of a middleware last stood for

    def __init__(self, connection: ServerConnection, request: Request, validator: Validator) -> None:
        self.connection = connection
        self.event = request
        """The engine's `Request`."""
        self.seen = request  # the same under the names of the app that has it now, if that is an included one
        self.locals: Json = {}
        """For middleware to hand values to the handler."""
        self._validator = validator
        self._round = request.round
        self._hidden: list[Callable[[Listing], bool]] = []
        self.remembered: Json = dict(request.round.state) if request.round.state else {}
        # Once this or `_refusal` is set, the run is latched: that is its reply, whatever the handler goes on to do.
        self._questions: dict[str, Json] = {}
        self._refusal: RpcError | None = None
        self.outer: tuple[Any, ...] = ()  # the environments of the apps that include the one that has the request now

    @property
    def principal(self) -> str | None:
        """Who is calling, or None for nobody in particular. Approvals and tasks are bound to it."""
        return self.connection.principal

    @property
    def request(self) -> Any:
        """Whatever the host passed as `request=`."""
        return self.connection.request

    @property
    def http(self) -> "HttpRequest | None":
        """The URL and headers of the HTTP request, or of the WebSocket's upgrade."""
        return self.connection.transport.http

    @property
    def identity(self) -> "Identity | None":
        """The scopes and claims of the caller's token, where the server has `auth=`."""
        return self.connection.transport.identity

    @property
    def method(self) -> str:
        """The request's method, such as "tools/call"."""
        return self.seen.method

    @property
    def target(self) -> Any:
        """The name of the tool or prompt, or the URI of the resource."""
        return self.seen.target

    @property
    def params(self) -> Json:
        """The request's parameters, as JSON. A tool's arguments are under "arguments"."""
        return self.seen.params

    @property
    def meta(self) -> Json:
        """The request's `_meta`, or an empty dict."""
        return self.event.meta

    @property
    def version(self) -> str:
        """The revision of the protocol that the client speaks, such as "2026-07-28"."""
        return self.event.version

    @property
    def capabilities(self) -> Json:
        """What the client has declared that it can do. `can` and `extension` ask about one part."""
        return self.event.capabilities

    @property
    def client_info(self) -> Json | None:
        """The client's own word for its `name` and `version`, if it gave one. Nothing verifies it."""
        return self.event.client_info

    @property
    def cancelled(self) -> bool:
        """Whether the call has been cancelled or has timed out. A plain handler that takes long should look."""
        # A runtime that runs the handler in place cannot stop it at its timeout, so the clock is asked too.
        return self.event.cancelled or (self.due is not None and self.connection.settings.clock() >= self.due)

    @property
    def open(self) -> bool:
        """Whether the request still waits for this round's reply."""
        # An older client's request is open again once it has answered, but then it has another Context.
        return self.event.phase is OPEN and self.event.round is self._round

    @property
    def answers(self) -> Json:
        """Verified answers to the questions of every earlier round, by key."""
        return self.event.answers

    def extension(self, name: str) -> Json | None:
        """The client's settings for an extension, or None if it has not declared it."""
        declared = self.capabilities.get("extensions")
        settings = declared.get(name) if isinstance(declared, dict) else None
        return settings if isinstance(settings, dict) else None

    def can(self, capability: str) -> bool:
        """Whether the client has "elicitation.form", "elicitation.url", "sampling", "sampling.tools" or "roots"."""
        return questions.can(self.capabilities, self.event.revision, capability)

    # Telling

    def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        """Tell the client how far the work has got, if it has asked to know. `progress` must grow each time."""
        # Checked here, because it is encoded later on another thread, where an error would have nobody to go to.
        if not isinstance(message, str | None) or not all(map(_is_finite, (progress, total or 0))):
            raise Misuse("progress and total are finite numbers, and message is a string.")
        if self.event.routing_meta.progress_token is not None:
            send = self.connection.send_progress
            self.connection.post(self._while_open, send, progress, total, message, replaces=self.event)

    def log(self, data: Any, level: types.LogLevel = "info", logger: str | None = None) -> None:
        """Send the client a log line, if it has asked for this level. `data` is any value that JSON can hold."""
        if self.connection.wants_log(self.event, level):
            name = None if logger is None else str(logger)
            line = json.encode(data)
            if self.connection.has_room_for(len(line)):
                self.connection.post(self._while_open, self.connection.send_log, level, Raw(line), name)

    def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        """Send a notification of your own as part of this request. It raises RpcError if too many are unread."""
        if method in ("notifications/progress", "notifications/message"):
            raise Misuse(f"Send {method} with ctx.progress or ctx.log.")
        connection, encoded = self.connection, json.encode(params)
        if self.open and not connection.has_room_for(len(encoded)):
            raise RpcError(INTERNAL_ERROR, connection.limits.exceeded("unsent_bytes", "What the client has not read"))
        connection.post(self._while_open, connection.send_chunk, method, None if params is None else Raw(encoded))

    def close_stream(self) -> None:
        """Let a 2025-11-25 client's HTTP response go; it fetches the rest by resuming. Elsewhere this does nothing."""
        self.connection.post(self._while_open, self.connection.transport.close_stream)

    def _while_open(self, send: Callable[..., None], *args: Any) -> None:
        if self.open:
            send(self.event, *args)

    # Asking

    def confirm(self, message: str, *, key: str | None = None, about: Any = None) -> bool:
        """True if the user accepts. `about` joins the question's identity: if it changes, they are asked afresh."""
        params = {"mode": "form", "message": message, "requestedSchema": {"type": "object", "properties": {}}}
        return bool(self.ask(questions.ELICIT, params, key=key, about=about)["action"] == "accept")

    @overload
    def elicit(self, message: str, *, key: str | None = None, about: Any = None) -> str | None: ...
    @overload
    def elicit(
        self, message: str, form: type[T], *, key: str | None = None, about: Any = None, unsealed: bool = False
    ) -> T | None: ...
    @overload
    def elicit(self, message: str, *, url: str, key: str | None = None, about: Any = None) -> bool: ...
    @overload
    def elicit(
        self, message: str, form: Any = str, *, key: str | None = None, about: Any = None, unsealed: bool = False
    ) -> Any: ...

    def elicit(
        self,
        message: str,
        form: Any = str,
        *,
        url: str | None = None,
        key: str | None = None,
        about: Any = None,
        unsealed: bool = False,
    ) -> Any:
        """A value of the type (or JSON Schema) `form`, or None if the user declines.

        With `url`, whether the user agreed to go there. `unsealed=True` also takes an answer that comes with no state,
        which is then worth no more than an argument.
        """
        if url is not None:
            params = {"mode": "url", "message": message, "url": url}
            return self.ask(questions.ELICIT, params, key=key, about=about)["action"] == "accept"
        shape = Form(form, validator=self._validator)
        fields = {"mode": "form", "message": message, "requestedSchema": shape.schema}
        answer = self.ask(questions.ELICIT, fields, key=key, about=about, unsealed=unsealed)
        try:
            return shape.convert(answer.get("content") or {}) if answer["action"] == "accept" else None
        except InvalidValue as error:
            self._refuse(RpcError(INVALID_PARAMS, f"The answer does not fit the form: {error}"))

    def sample(
        self,
        messages: str | Sequence[types.SamplingMessage],
        *,
        max_tokens: int = 1024,
        key: str | None = None,
        about: Any = None,
        **options: Any,
    ) -> types.CreateMessageResult:
        """Ask the client's model. `options` are fields of `types.CreateMessageParams`, such as `tools`."""
        turns = [types.SamplingMessage("user", types.TextContent(messages))] if isinstance(messages, str) else messages
        params = types.CreateMessageParams(list(turns), max_tokens, **options)
        return msgspec.convert(self.ask(questions.SAMPLE, params, key=key, about=about), types.CreateMessageResult)

    def roots(self, *, key: str | None = None) -> list[types.Root]:
        """Ask the client which folders and files this server should work within."""
        return msgspec.convert(self.ask(questions.ROOTS, {}, key=key), types.ListRootsResult).roots

    def ask(
        self, method: str, params: Any, *, key: str | None = None, about: Any = None, unsealed: bool = False
    ) -> Json:
        """Any question as it goes on the wire, and its answer likewise."""
        if not METHODS.get(self.event.method, CUSTOM).may_ask:
            raise Misuse(f"Only tools, prompts and resources can ask questions, not {self.event.method}.")
        question = plain({"method": method, "params": params, "about": about})
        questions.check(question)
        if unsealed and questions.is_confirmation(question):
            raise Misuse("A yes-or-no question is an approval, so it cannot be unsealed.")
        self._count += 1
        key = key or f"{self._prefix}{self._count}"
        round = self.event.round
        if not self._gathering:
            self.unwind_if_latched()
        if rounds.is_answered(self.connection.settings, round, key, question):
            return dict(round.answers[key])
        if unsealed and key in round.unsealed:
            try:
                rounds.check_answer(key, method, round.unsealed[key])
            except RpcError as error:
                self._refuse(error)
            return dict(round.unsealed[key])
        if self._questions.setdefault(key, question) != question:
            self._questions.clear()
            raise Misuse(f"Two different questions have the key {key!r}.")
        raise Unwind

    def gather(self, *asks: Callable[[], Any]) -> list[Any]:
        """Put several questions in one round: `name, roots = ctx.gather(lambda: ctx.elicit("Name?"), ctx.roots)`."""
        nested, prefix, count = self._gathering, self._prefix, self._count
        if nested:
            # Its questions are numbered under the branch that it is in, so that no other branch has the same keys.
            self._prefix, start = f"{prefix}{count + 1}.", 0
        else:
            self.unwind_if_latched()
            start = count
        answers = []
        self._gathering = True
        try:
            for number, ask in enumerate(asks, 1):
                # Each branch counts from its own start, so its keys stay the same however far the others get.
                self._count = start + number * 1000
                with suppress(Unwind):
                    answers.append(ask())
        finally:
            self._gathering = nested
            if nested:
                self._prefix, self._count = prefix, count + 1
        if len(answers) < len(asks):
            raise Unwind
        if not nested:
            self.unwind_if_latched()
        return answers

    def _refuse(self, error: RpcError) -> NoReturn:
        self._refusal = error
        raise Unwind

    def unwind_if_latched(self) -> None:
        if self._questions or self._refusal:
            raise Unwind

    def unlatch(self) -> None:
        self._refusal = None

    def latched(self) -> RpcError | Asking | None:
        """The reply, if a question or a refusal has settled it."""
        if self.barred:
            return None
        return self._refusal or (Asking(self._questions, self.remembered or None) if self._questions else None)

    # Remembering

    def remember(self, key: str, function: Callable[[], T]) -> T:
        """Call a function in the first round and return that same value in later ones. It is no idempotency key."""
        return self._keep(key, self.remembered[key] if self._remembers(key) else function())

    async def remember_async(self, key: str, function: Callable[[], Awaitable[T]]) -> T:
        """As `remember`, for a function that is awaited."""
        return self._keep(key, self.remembered[key] if self._remembers(key) else await function())

    def _remembers(self, key: str) -> bool:
        seal.cipher()  # a missing extra should fail before the function has had its effect
        return key in self.remembered

    def _keep(self, key: str, value: T) -> T:
        import cbor2

        try:
            encoded = cbor2.dumps(value)
        except cbor2.CBOREncodeError as error:
            raise Misuse(f"The value to remember as {key!r} must be plain data: {error}.") from None
        # Two copies: every round sees the same thing, however the handler changes its own.
        self.remembered[key] = cbor2.loads(encoded)
        copy: T = cbor2.loads(encoded)
        return copy

    # For middleware

    def hide(self, predicate: Callable[[Listing], bool]) -> None:
        """For this request, what the predicate picks is neither listed nor usable."""
        self._hidden.append(predicate)

    @property
    def hides_any(self) -> bool:
        return bool(self._hidden)

    def hides(self, listing: Listing) -> bool:
        """Whether `hide` keeps this tool, prompt, resource or template from this request."""
        for predicate in self._hidden:  # noqa: SIM110
            if predicate(listing):
                return True
        return False

    @contextmanager
    def inside(self, outer: Any, request: Request, as_outside: Renaming | None) -> Iterator[None]:
        """For as long as an included app has the request. What either app hides is named in its own terms.

        `as_outside` gives one of the included app's listings as the outer app lists it. With that, what the outer app
        hides stays hidden.
        """
        before = self.outer, self.seen, self._hidden
        hidden_outside = self._hidden
        self.outer, self.seen, self._hidden = (*self.outer, outer), request, []
        if hidden_outside and as_outside is not None:
            self.hide(lambda listing: any(hides(as_outside(listing)) for hides in hidden_outside))
        try:
            yield
        finally:
            self.outer, self.seen, self._hidden = before

    def run(self, function: Callable[..., Any], *args: Any) -> Run:
        """Middleware yields this to have a blocking or async function called, and is sent its result."""
        return Run(function, args, ASYNC if inspect.iscoroutinefunction(function) else THREAD, lane="middleware")

    # For extensions

    def suspend(self) -> NoReturn:
        """End this run of the handler as a question does, and raise `Suspended` in the middleware around it."""
        self.unwind_if_latched()
        self._refuse(Suspended(INTERNAL_ERROR, "The handler suspended itself, and no middleware took it up."))

    def finish(self, outcome: Mapping[str, Any] | RpcError | Asking) -> None:
        """From any thread, end a request that was left open with `LATER`. After questions it is handled again."""
        if self.barred:
            return
        if (store := self.connection.settings.approval_store) and must_record(self.connection, self.event, outcome):
            store.carry_out(self._record_and_finish(outcome))
        elif isinstance(outcome, Asking | RpcError):
            self.connection.post(self._while_open, partial(end_without_result, self.connection), outcome)
        else:
            encoded = self.connection.encode_result(self.event, outcome)
            self.connection.post(self._while_open, self.connection.respond_encoded, encoded)

    def _record_and_finish(self, asking: Any) -> Steps[None]:
        self.finish((yield from record(self.connection, asking)))

    def notify_client(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        """As `App.notify`, but only to what listens on this request's connection."""
        self.connection.post(self.connection.notify, method, plain(params))


def must_record(connection: ServerConnection, request: Request, outcome: object) -> bool:
    """Whether this outcome is an approval that the store must have before its question is sent."""
    settings = connection.settings
    if settings.approval_store is None or settings.reusable_approvals or not isinstance(outcome, Asking):
        return False
    return outcome.stored is None and rounds.is_approval(request, outcome.questions)


def record(connection: ServerConnection, asking: Asking) -> Steps[Asking | RpcError]:
    """The questions, ready to be sent; or the error to reply with."""
    store = connection.settings.approval_store
    assert store is not None
    try:
        return Asking(asking.questions, asking.state, (yield from store.record()))
    except Exception as error:
        log_failure("recording an approval", error)
        return unavailable()


def end_without_result(connection: ServerConnection, request: Request, outcome: Asking | RpcError) -> None:
    try:
        if isinstance(outcome, Asking):
            connection.require_input(request, outcome.questions, outcome.state, stored=outcome.stored)
        else:
            connection.fail(request, outcome)
    except (TypeError, ValueError) as error:
        connection.fail(request, RpcError(INTERNAL_ERROR, f"The server's reply cannot be sent: {error}."))


def _is_finite(number: Any) -> bool:
    if isinstance(number, float):
        return math.isfinite(number)
    return isinstance(number, int) and not isinstance(number, bool)
