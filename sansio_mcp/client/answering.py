"""A server's questions: whose callback answers each, and the calls that an older server holds open while it asks."""

from collections import deque
from collections.abc import Mapping
from contextvars import Context as Variables
from functools import partial
from typing import Any

from msgspec import Struct

from ..engine import system
from ..engine.events import Call, InputRequired
from ..engine.limits import Limits
from ..engine.revisions import CUSTOM, METHODS
from ..wire.errors import INTERNAL_ERROR, Misuse, PeerError, RpcError
from ..wire.types import Json
from ..work.jobs import Routine
from ..work.scheduler import Inbox, Operation, Scheduler
from ..work.timers import Timer
from . import callbacks
from .options import Answerers, Arguments, CallOptions, ClientOptions
from .transport import Transport, log

_NO_OWNER = (
    "The question does not say which call it is for, and the calls that may have asked it have different callbacks. "
    "With an older server, give each user a client of their own."
)


class _GivenUp(Struct):
    """A call that timed out or was cancelled. An older server may not have stopped it, so it may still ask."""

    answerers: Mapping[str, Any] | None
    variables: Variables
    until: float


class _Parked(Struct):
    """A call whose caller was given an older server's question, and may come back with the answer."""

    transport: Transport
    call: Call
    question: InputRequired
    timer: Timer


def may_ask(call: Call) -> bool:
    return METHODS.get(call.method, CUSTOM).may_ask


def _common(contexts: list[Variables]) -> Variables:
    """The variables on which several callers agree. A callback that may be for any of them must see no more."""
    common, absent = Variables(), object()
    for variable, value in contexts[0].items():
        if all(other.get(variable, absent) is value for other in contexts):
            common.run(variable.set, value)
    return common


class Answering:
    """One client's questions. `options` are the client's, whose callbacks serve a call that has none of its own."""

    def __init__(self, scheduler: Scheduler, options: ClientOptions, limits: Limits) -> None:
        self._scheduler, self._options, self._limits = scheduler, options, limits
        self.adopts = False  # whether a question that names no call goes to any call that can carry it
        self.parked: dict[str, _Parked] = {}  # by the state that each caller was given
        self.under_way: dict[InputRequired, Routine] = {}  # an older server's questions that a callback has
        self._given_up: deque[_GivenUp] = deque()

    # Callbacks

    def can_answer(self, questions: Mapping[str, Json], options: CallOptions) -> bool:
        answerers = callbacks.answerers_in(self._options, options)
        return not options.get("by_hand") and all(callbacks.answerer(answerers, it) for it in questions.values())

    def answer(self, questions: Mapping[str, Json], own: Answerers) -> Operation[dict[str, Any]]:
        answers, answerers = {}, callbacks.answerers_in(self._options, own)
        for key, question in questions.items():
            answers[key] = yield from callbacks.answer(answerers, question)
        return answers

    def answer_aside(
        self,
        transport: Transport,
        event: InputRequired,
        own: Answerers,
        caller: Inbox | None,
        variables: Variables | None,
    ) -> None:
        """Answer an older server's question in a task of its own, since the server may withdraw it."""

        def steps() -> Operation[None]:
            connection = transport.connection
            try:
                connection.provide_input(event, (yield from self.answer(event.questions, own)))
            except GeneratorExit:
                raise
            except BaseException as error:
                if isinstance(error, RpcError) and not isinstance(error, PeerError):  # it is meant for the server
                    connection.refuse_input(event, error)
                else:
                    connection.refuse_input(event, RpcError(INTERNAL_ERROR, "The client could not answer."))
                    if caller is not None:
                        caller.put(error)
                    else:
                        log.error("A question from the server could not be answered.", exc_info=error)
            self.under_way.pop(event, None)
            transport.flush()

        self.under_way[event] = self._scheduler.spawn(steps(), variables)

    def withdraw(self, event: InputRequired) -> None:
        if event in self.under_way:
            self._scheduler.cancel(self.under_way.pop(event))

    # Which call a question is for

    def route(self, transport: Transport, event: InputRequired) -> None:
        """Give a question to its call.

        An older server's question may name no call. It is answered only if every call that may have asked it, whether
        open or lately given up, has the same callback for it.
        """
        if event.id is None:
            assert event.call is not None
            event.call.owner.put(event)
            return
        self._drop_lapsed()
        calls = [event.call] if event.call else [it for it in transport.connection.open_calls if may_ask(it)]
        askers = [*(call.owner for call in calls), *(self._given_up if event.inferred else ())]
        answerers = [callbacks.answerers_in(self._options, it.answerers or {}) for it in askers]
        (question,) = event.questions.values()
        functions = [callbacks.answerer(it, question) for it in answerers]
        if any(function != functions[0] for function in functions):
            log.warning("A question from the server was refused. %s", _NO_OWNER)
            return transport.connection.refuse_input(event, RpcError(INTERNAL_ERROR, _NO_OWNER))
        if event.call is None and self.adopts and calls:
            # The newest call whose caller is waiting for an event, or else the newest of all.
            event.call = ([it for it in calls if it.owner.waiting] or calls)[-1]
        if event.call is not None:
            event.call.owner.put(event)
        else:
            variables = _common([it.variables for it in askers]) if askers else None
            self.answer_aside(transport, event, answerers[0] if calls else {}, None, variables)

    def give_up(self, transport: Transport, call: Call) -> None:
        """Cancel a call, and remember for a while that it may still ask."""
        server = transport.connection.server
        if server and not server.revision.stateless and may_ask(call):
            self._drop_lapsed()
            until = self._scheduler.clock() + self._limits.idle_time
            self._given_up.append(_GivenUp(call.owner.answerers, call.owner.variables, until))
        transport.connection.cancel(call)
        self._scheduler.soon(transport.flush)

    def forget_given_up(self) -> None:
        """The calls of an earlier connection cannot ask on a new one."""
        self._given_up.clear()

    def _drop_lapsed(self) -> None:
        now = self._scheduler.clock()
        while self._given_up and self._given_up[0].until <= now:
            self._given_up.popleft()

    # Answers by hand

    def park(self, transport: Transport, call: Call, event: InputRequired) -> str:
        """The state for the next round. An older server keeps the call open, so only this client can take that."""
        state = f"parked-{system.random(16).hex()}"
        timer = self._scheduler.after(self._limits.answer_time, partial(self.expire, state))
        self.parked[state] = _Parked(transport, call, event, timer)
        return state

    def resume(self, method: str | None, params: Arguments, options: CallOptions) -> tuple[Transport, Call]:
        """Send the `answers=` of the parked call that `state=` names."""
        state = options.get("state") or ""
        parked = self.parked[state]
        first_params = {key: it for key, it in parked.call.params.items() if key != "_meta"}
        if method != parked.call.method or (params or {}) != first_params:
            raise Misuse("This state= belongs to another call; repeat that call's arguments exactly.")
        parked.transport.connection.provide_input(parked.question, options.get("answers") or {})
        del self.parked[state]
        parked.timer.cancel()
        self._scheduler.soon(parked.transport.flush)
        return parked.transport, parked.call

    def expire(self, state: str) -> None:
        if (parked := self.parked.pop(state, None)) is not None:
            refusal = RpcError(INTERNAL_ERROR, "Nobody answered in time.")
            parked.transport.connection.refuse_input(parked.question, refusal)
            self.give_up(parked.transport, parked.call)
