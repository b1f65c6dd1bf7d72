"""Which connection a request uses, when one is opened, and when it is closed."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, NoReturn

import attrs
from msgspec import Struct

from ...app.app import App
from ...app.context import LATER, Asking, Context
from ...client import Session
from ...client.callbacks import Pure
from ...engine.events import Request
from ...engine.lifecycle import CANCELLED, DONE
from ...engine.revisions import CUSTOM, METHODS
from ...wire.errors import INTERNAL_ERROR, McpError, PeerError, RequestTimeout, RpcError
from ...work.effects import ASYNC, FUTURE, Run, Steps
from ...work.scheduler import Inbox, Operation
from .callers import ANSWERERS, Caller
from .notices import Notices
from .turns import Elsewhere, HeldCall
from .upstreams import Runtime, Upstream, UpstreamConnection, Work, log

_UNSENT = Elsewhere()  # the outcome of a request that has yet to be tried


class Visit(Struct, frozen=True):
    """One request's use of one connection."""

    connection: UpstreamConnection
    ctx: Context
    caller: Caller


OnVisit = Callable[[Visit], Operation[Any]]


@attrs.frozen
class Asked:
    """The outcome of a call whose upstream has questions."""

    asking: Asking
    connection: UpstreamConnection
    state: str | None  # the upstream's


class Pool:
    def __init__(self, app: App, runtime: Runtime, notices: Notices) -> None:
        self._name, self._limits = app.name, app.settings.limits
        self._runtime, self._notices = runtime, notices
        self._interrupters = app.interrupters
        self._uses = count(1)

    def ask(self, ctx: Context, upstream: Upstream, operation: OnVisit, state: str | None = None) -> Steps[Any]:
        """The operation's result, or LATER if the caller is asked questions. `state` continues a call that had some.

        Raises the RpcError to reply with if the operation fails.
        """
        caller = Caller.of(ctx)
        outcome: Any = upstream.refusal(caller) or _UNSENT
        while type(outcome) is Elsewhere:
            connection = self._take(upstream, caller, state)
            steps = self._visit(Visit(connection, ctx, caller), operation, state)
            try:
                outcome = yield Run(self._runtime.run, (connection, steps), ASYNC, lane=FUTURE)
            finally:
                self._give_back(connection)
        if type(outcome) is Asked:
            if not ctx.event.revision.stateless:
                # Posted, because the dispatcher holds this request's interrupter until the round has ended.
                ctx.connection.post(self._drop_if_cancelled, ctx.event, outcome)
            ctx.finish(outcome.asking)
            return LATER
        if not isinstance(outcome, Exception):
            return outcome
        if isinstance(outcome, PeerError):
            raise RpcError(outcome.code, outcome.message, outcome.data)
        _log_failure(upstream, outcome)
        raise upstream.failure(INTERNAL_ERROR)

    def ask_each(self, ctx: Context, upstreams: list[Upstream], operation: OnVisit) -> Steps[dict[Upstream, Any]]:
        """As `ask`, side by side. An upstream that fails or is slow is left out."""
        caller, late = Caller.of(ctx), RequestTimeout(self._limits.exceeded("upstream_time", "Its time to reply"))
        outcomes: dict[Upstream, Any] = {it: it.refusal(caller) or _UNSENT for it in upstreams}
        while unreached := [it for it in upstreams if type(outcomes[it]) is Elsewhere]:
            work: list[Work] = []
            try:
                for upstream in unreached:
                    connection = self._take(upstream, caller, None)
                    work.append((connection, self._visit(Visit(connection, ctx, caller), operation, None)))
                ended = yield Run(self._runtime.run_all, (work, self._limits.upstream_time, late), ASYNC)
            finally:
                for connection, _ in work:
                    self._give_back(connection)
            outcomes.update(zip(unreached, ended, strict=True))
        for upstream in upstreams:
            if isinstance(outcomes[upstream], Exception):
                _log_failure(upstream, outcomes.pop(upstream))
        return outcomes

    # Opening and closing

    def _take(self, upstream: Upstream, caller: Caller, state: str | None) -> UpstreamConnection:
        connection = _usable(upstream, caller, state) or self._open(upstream, caller)
        connection.last_used = next(self._uses)
        connection.users += 1
        return connection

    def _give_back(self, connection: UpstreamConnection) -> None:
        connection.users -= 1
        if connection.retired:
            self._close_if_unused(connection)

    def _open(self, upstream: Upstream, caller: Caller) -> UpstreamConnection:
        self._make_room(upstream)
        connection = UpstreamConnection(upstream, caller)
        options: Any = {option: _unasked for ability, option in ANSWERERS.items() if ability in caller.abilities}
        if "roots" in caller.abilities:
            options["on_roots"] = Pure(lambda: connection.roots.wait(connection.session))
        options |= {"name": self._name, "capabilities": caller.capabilities, "limits": self._limits}
        options |= {"validator": None, "on_log": partial(connection.pass_log_line, None), **upstream.options}
        if isinstance(upstream.target, App):
            options.setdefault("log_requests", False)  # the gateway writes each request's line to the same log
            # The App checks scopes itself, so it must see the caller's own rights and never the trust that we have.
            options |= {"principal": caller.principal, "identity": caller.identity, "trusted": caller.trusted}
        gone = partial(self._retire, connection, f"The connection to the {upstream.label} has ended.")
        self._runtime.open(connection, options, partial(self._begin, connection), gone)
        upstream.connections.append(connection)
        return connection

    def _begin(self, connection: UpstreamConnection, session: Session) -> Operation[None]:
        connection.session = session
        connection.note_era((yield from session.negotiate()))
        session.adopt_questions()  # turns leave one call that can have asked
        with suppress(McpError):  # whoever listens tries again, and is told
            yield from self._notices.hear_lists(connection)

    def _make_room(self, upstream: Upstream) -> None:
        for connection in list(upstream.connections):
            stream = connection.caller.stream
            if connection.stateless is False and stream is not None and stream.at_eof and not connection.users:
                self._retire(connection, "The connection was closed.")
        if len(upstream.connections) < self._limits.upstream_connections:
            return
        full = self._limits.exceeded("upstream_connections", f"The number of connections to the {upstream.label}")
        listened_to = None
        idle = [it for it in upstream.connections if not it.users]
        idle.sort(key=lambda it: (bool(it.turns.held), it.last_used))
        for connection, listeners in self._notices.listeners(idle).items():
            # An older session cannot be told that its subscription has ended.
            if any(it.session and it.session.subscribed & connection.watches.keys() for it in listeners):
                continue
            if not listeners and not connection.turns.held:
                return self._retire(connection, full)
            listened_to = listened_to or connection
        if listened_to is None:
            raise RpcError(INTERNAL_ERROR, full)
        self._retire(listened_to, full)

    def _retire(self, connection: UpstreamConnection, cause: str) -> None:
        if not connection.retired:
            connection.retired = True
            connection.upstream.connections.remove(connection)
            for held in connection.turns.held.values():
                self._interrupters.pop(held.request, None)
            if connection.stateless is not None:
                self._notices.interrupt(connection, cause)
            self._close_if_unused(connection)

    def _close_if_unused(self, connection: UpstreamConnection) -> None:
        if not connection.users:
            self._runtime.close(connection)

    # On a connection

    def _visit(self, visit: Visit, operation: OnVisit, state: str | None) -> Operation[Any]:
        connection, ctx, caller = visit.connection, visit.ctx, visit.caller
        scheduler = connection.session.scheduler
        # A server that was restarted may be of the other era.
        connection.note_era(connection.session.server or (yield from connection.session.negotiate()))
        place = None
        if (
            state is not None
            and caller.has_rights_of(connection.caller)
            and (held := connection.turns.held.pop(state, None))
        ):
            held.expiry.cancel()
            place = held.place
        elif connection.retired or not connection.fits(caller):
            raise Elsewhere
        elif _needs_turn(connection, caller, ctx.method):
            yield from self._drop_ended_calls(connection)
            place = yield from connection.turns.take(scheduler, self._limits.upstream_turn_time, caller.crowd)
        patience = None
        if not connection.stateless and "roots" in caller.abilities:
            patience = scheduler.after(self._limits.upstream_turn_time, connection.roots.refuse)
        try:
            if connection.retired:
                raise Elsewhere
            if ctx.event.session is not None:
                yield from self._notices.restore(connection, ctx.event)
            outcome = yield from operation(visit)
            if isinstance(outcome, Asked) and outcome.state is not None and not connection.stateless:
                expiry = scheduler.after(self._limits.answer_time, partial(self._drop_soon, outcome))
                connection.turns.held[outcome.state] = HeldCall(ctx.event, place, expiry)
                place = None
            return outcome
        finally:
            if patience is not None:
                patience.cancel()
            if place is not None:
                self._end_turn(connection, place)

    def _end_turn(self, connection: UpstreamConnection, place: Inbox) -> None:
        # A call that was given up may yet ask its question, and a server may keep the roots that it was given.
        if connection.caller.crowd and (connection.unfinished or connection.knows_roots):
            self._retire(connection, f"The connection to the {connection.upstream.label} was replaced.")
        connection.turns.leave(place)

    def _drop_if_cancelled(self, request: Request, asked: Asked) -> None:
        """An older client's request stays open while it is asked, so it can be cancelled meanwhile."""
        if request.cancelled:
            self._drop_soon(asked)
        elif asked.state in asked.connection.turns.held and not asked.connection.retired:
            self._interrupters[request] = partial(self._drop_soon, asked)

    def _drop_soon(self, asked: Asked) -> None:
        """End the call that an older server holds open for these questions."""
        if asked.state in asked.connection.turns.held:
            self._runtime.spawn(asked.connection, self._drop(asked.connection, asked.state))

    def _drop(self, connection: UpstreamConnection, state: str) -> Operation[None]:
        if held := connection.turns.held.pop(state, None):
            held.expiry.cancel()
            self._interrupters.pop(held.request, None)
            yield from connection.session.drop_question(state)
            if held.place is not None:
                self._end_turn(connection, held.place)

    def _drop_ended_calls(self, connection: UpstreamConnection) -> Operation[None]:
        """An older client that answers with an error ends its request, and the gateway is not told."""
        for state, held in list(connection.turns.held.items()):
            if held.request.session is not None and held.request.phase in (DONE, CANCELLED):
                yield from self._drop(connection, state)


def _log_failure(upstream: Upstream, error: Exception) -> None:
    log.warning("The %s failed: %s", upstream.label, error if isinstance(error, McpError) else repr(error))


def _usable(upstream: Upstream, caller: Caller, state: str | None) -> UpstreamConnection | None:
    """The connection that holds the call which `state` continues, or else the oldest that the caller may use."""
    if state is not None:
        for connection in upstream.connections:
            if state in connection.turns.held and caller.has_rights_of(connection.caller):
                return connection
    for connection in upstream.connections:
        if connection.fits(caller) and not connection.turns.stuck:
            return connection
    return None


def _needs_turn(connection: UpstreamConnection, caller: Caller, method: str) -> bool:
    if connection.stateless or not caller.abilities or not caller.tells_calls_apart:
        return False
    # A server may ask during any request. Only a call can carry the question, but it must be the same client's.
    return caller.crowd or METHODS.get(method, CUSTOM).may_ask


def _unasked(*_: Any) -> NoReturn:
    raise RpcError(INTERNAL_ERROR, "A gateway can pass on a question only as part of a call.")
