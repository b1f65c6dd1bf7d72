"""Asking the client: in 2026 by a result that ends the round, and before that by requests of the server's own."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from msgspec import Struct

from ...wire import envelope, errors, json
from ...wire.envelope import Envelope, Id, Malformed
from ...wire.errors import Misuse, PeerError, RpcError
from ...wire.types import Json
from .. import projection, questions, rounds
from ..events import Event, Request
from ..revisions import CUSTOM, METHODS
from .listens import Listens


class _Asked(Struct):
    """An older client's request, while its questions are out."""

    token: str
    waiting: dict[str, str]  # the id of our request -> the question's key
    answers: Json = {}
    due: float | None = None


class Asking(Listens):
    __slots__ = ("_asking", "_now", "_questions", "principal")

    principal: str | None
    _asking: dict[Request, _Asked]
    _questions: dict[Id, Request]
    _now: float

    def require_input(self, request: Request, asked: Mapping[str, Any], state: Any = None) -> None:
        """Ask the client questions, by key. The request comes again, with `answers` and `state`.

        A client that cannot be asked is sent the error that says so, which ends the request.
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
            token = rounds.seal(self.settings, request, self.principal, asked, state)
        except RpcError as error:
            return self.fail(request, error)
        if not request.revision.stateless:
            return self._ask_directly(request, asked, token)
        sent = {key: {"method": it["method"], "params": it.get("params") or {}} for key, it in asked.items()}
        self.respond(request, {"resultType": "input_required", "inputRequests": sent, "requestState": token})

    # In the older era

    def _ask_directly(self, request: Request, asked: Mapping[str, Json], token: str) -> None:
        self._move(request, "ask")
        if self.at_eof:
            return self._send_error(request, unanswerable(), "abort")
        # Unguessable, since over HTTP an answer finds its question by id. The key lets our own client show it.
        prefix = self.settings.random(12).hex()
        asking = self._asking[request] = _Asked(token, {f"{prefix}:{key}": key for key in asked})
        for id, key in asking.waiting.items():
            self._questions[id] = request
            params = questions.project(asked[key], request.revision, id)
            self._emit(envelope.request(id, asked[key]["method"], params), request)
        self._resume_if_answered(request)

    def awaits(self, id: Id) -> bool:
        """Whether this is the id of a question that has not been answered."""
        return id in self._questions

    def _receive_answer(self, message: Envelope, data: bytes) -> None:
        if message.result is None and message.error is None:
            kind: Any = "response" if envelope.is_reply(message, data) else "request"
            reason = "A message has a method, a result or an error."
            return self._receive_malformed(Malformed(errors.INVALID_REQUEST, reason, message.id, kind))
        request = self._questions.pop(message.id, None)
        if request is None:
            return
        asking = self._asking[request]
        key = asking.waiting.pop(message.id)  # type: ignore[arg-type]
        if message.error is not None:
            cause = PeerError.from_wire(message.error)
            return self._abort(request, RpcError(errors.INTERNAL_ERROR, f"The client did not answer {key!r}: {cause}"))
        asking.answers[key] = json.decode(data)["result"]
        self._resume_if_answered(request)

    def _resume_if_answered(self, request: Request) -> None:
        asking = self._asking[request]
        if asking.waiting:
            return
        try:
            request.round = rounds.resume(self.settings, request, self.principal, asking.token, asking.answers)
        except RpcError as error:
            return self._abort(request, error)
        del self._asking[request]
        self._move(request, "answer")
        self._events.append(request)

    @property
    def deadline(self) -> float | None:
        """When `advance` is next needed, or None. Only an older client's questions have a timer."""
        if self._events or (self.held and not self.full):
            return self._now
        if not self._asking:
            return None
        # They are in the order asked, so timers that have not started are last and the next to run out is first.
        unstarted = next(reversed(self._asking.values())).due is None
        return self._now if unstarted else next(iter(self._asking.values())).due

    def advance(self, now: float) -> list[Event]:
        """Tell it the time, in monotonic seconds."""
        self._now = now
        self.run_posted()
        if not self.full:
            self._release()
        for asking in reversed(self._asking.values()):
            if asking.due is not None:
                break
            asking.due = now + self.limits.answer_time
        for request in list(takewhile(lambda it: (self._asking[it].due or now) <= now, self._asking)):
            self._abort(request, rounds.expired(self.settings))
        return self._take_events()


def unanswerable() -> RpcError:
    return RpcError(errors.INTERNAL_ERROR, "The connection was closed before the client answered a question.")
