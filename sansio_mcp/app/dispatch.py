"""From events to jobs. A request goes through the middleware, to the router, to a handler, and back."""

from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import AsyncExitStack, ExitStack
from contextvars import Context as Variables
from contextvars import copy_context
from functools import partial
from types import GeneratorType
from typing import Any

from msgspec import Struct
from msgspec.json import encode

from ..engine.budget import LIGHT, Share
from ..engine.events import Cancelled, Event, Notification, Request
from ..engine.lifecycle import DONE, OPEN
from ..engine.revisions import METHODS
from ..engine.server import ServerConnection
from ..wire import json
from ..wire.binary import Detached, Encoded
from ..wire.errors import Misuse, RpcError, log_failure, logger, unavailable
from ..work.effects import ASYNC, INLINE, Run, Steps, interrupts, stray
from ..work.jobs import HELD, SMALL, Gate, Job, Routine, begin
from ..work.store import StoreUnavailable
from .context import LATER, Context, Middleware, Ready, Suspended, Unwind, end_without_result, must_record, record
from .entries import Tool
from .handler import Decoded, Environment, Handler, Outcome, failure, within_size
from .peeking import drops_what_is_sent
from .providing import Surroundings
from .router import NAME_RESOURCES, Router
from .running import on_executor, run_in_time

# The arguments of a longer request can take a tenth of a second to check.
_LONG = 128 * 1024
_TARGETED = frozenset(name for name, method in METHODS.items() if method.target is not None)
# What is left of a request once all that can be done at once has been: an encoded result; None if something else ends
# it; the call of its handler; or steps. With a generator at each stage, a plain middleware took 9 microseconds, not 4.
Plan = bytes | None | Run | Steps[bytes | None]
# What runs once a request has been through some middleware.
Rest = Callable[[Context], Plan]


class _Errand(Struct):
    connection: ServerConnection
    request: Request

    @property
    def owner(self) -> Hashable:
        connection, name = self.connection, self.request.routing.name
        has_session_id = connection.session is not None and connection.session.has_id
        if connection.principal is None and not has_session_id and connection.transport.single:
            # Nothing tells one such caller from another, but a crowd at a slow tool need not hold up the other tools.
            return self.request.method, name if type(name) is str else None
        return connection.owner

    def when_cancelled(self, function: Callable[[], object]) -> None:
        if self.request.cancelled:
            function()
        elif self.request.phase is OPEN:
            self.connection.at_end(self.request, function)


class _Reply(Job):
    """A job whose value is a request's outcome. Its function takes the connection and the request first."""

    @property
    def errand(self) -> _Errand:
        return _Errand(self.call[1], self.call[2])

    def finish(self) -> Job | None:
        value, connection, request = self.value, self.call[1], self.call[2]
        if type(value) is not bytes:
            if value is HELD and self.gate is not None:
                self.value = None
                return self.gate.hold(self)
            if self.error is not None:
                value = failure(request.method, self.error, connection, request, None)
            if must_record(connection, request, value):
                return begin(_record_and_reply(connection, request, value), self.variables)
        _reply(connection, request, value, self.gate)
        return None


class _AwaitedReply(_Reply, kw_only=True):
    interrupters: dict[Request, Callable[[], object]]  # where it is listed until it has finished

    def finish(self) -> Job | None:
        if self.value is not HELD:
            self.interrupters.pop(self.call[2], None)
        return _Reply.finish(self)


def _ready(connection: ServerConnection, request: Request, result: bytes) -> bytes:
    """The function of a `_Reply` whose result is known, and only has to wait at the gate."""
    return result


def _reply(connection: ServerConnection, request: Request, outcome: Outcome | Detached, gate: Gate | None) -> None:
    # Progress that the handler posted goes before its reply.
    if connection.posted or connection.latest:
        connection.run_posted()
    if type(outcome) is bytes and len(outcome) <= SMALL:
        return connection.respond_encoded(request, outcome)
    if isinstance(outcome, Encoded):
        outcome = within_size(connection, request, outcome)
        if gate is not None and isinstance(outcome, Encoded):
            gate.fill(len(outcome))
    if type(outcome) is bytes:
        connection.respond_encoded(request, outcome)
    elif type(outcome) is Detached:
        connection.respond_detached(request, outcome)
    else:
        end_without_result(connection, request, outcome)  # type: ignore[arg-type]


def _record_and_reply(connection: ServerConnection, request: Request, asking: Any) -> Steps[None]:
    _reply(connection, request, (yield from record(connection, asking)), None)


def _failed(ctx: Context, error: BaseException) -> Outcome:
    if isinstance(error, StoreUnavailable):
        log_failure(ctx.event.method, error)
        return unavailable()
    return failure(ctx.event.method, error, ctx.connection, ctx.event, ctx)


def _follow(plan: Plan, ctx: Context) -> Steps[bytes | None]:
    """The encoded result, or None if something else ends it. Raises the error, or Unwind for a question."""
    if isinstance(plan, Run):
        return _result_in((yield plan), ctx)
    if plan is None or isinstance(plan, bytes):
        return plan
    return (yield from plan)


def _result_in(outcome: Outcome | Detached, ctx: Context) -> bytes:
    if isinstance(outcome, bytes):
        return outcome
    if isinstance(outcome, Detached):
        return outcome.as_json()  # which is what middleware and tasks read
    if isinstance(outcome, Suspended):
        ctx.unlatch()
    raise outcome if isinstance(outcome, RpcError) else Unwind


def _raising(error: BaseException) -> Steps[None]:
    """Steps that fail at once. The `yield` is there only to make this a generator."""
    raise error
    yield


def _tell(handler: Handler, surroundings: Surroundings, arguments: dict[str, Any]) -> None:
    with ExitStack() as stack:
        handler.function(**arguments, **surroundings.make_all(stack, handler.signature.injected))


async def _tell_async(handler: Handler, surroundings: Surroundings, arguments: dict[str, Any]) -> None:
    async with AsyncExitStack() as stack:
        await handler.function(**arguments, **await surroundings.make_all_async(stack, handler.signature.injected))


class Dispatcher:
    def __init__(self, router: Router, environment: Environment) -> None:
        self.middleware: list[Middleware] = []
        self.interceptors: dict[str, list[tuple[Middleware, Callable[[Request], bool] | None]]] = {}
        self.notifications: dict[str, Handler] = {}
        # Whether some request may need more than its handler. An app where none does pays for this test alone.
        self.layered = False
        self.includes = False  # whether any request may be for an included app
        self.awaits_values = False  # whether any handler may take a value that must be awaited
        # What to call if a request is cancelled. Whoever adds an entry removes it.
        self.interrupters: dict[Request, Callable[[], object]] = {}
        self._router = router
        self._environment = environment

    def start(
        self, connection: ServerConnection, event: Event, variables: Variables | None = None, gate: Gate | None = None
    ) -> Job | None:
        """Deal with an event as far as that takes no handler.

        A request runs in a copy of `variables`, or of the current context, so nothing that it sets reaches another.
        Its jobs wait at `gate` while its client is not reading.
        """
        variables = copy_context() if variables is None else variables.copy()
        if type(event) is not Request:
            return self._start_other(connection, event, variables)
        if self.layered and (self.middleware or self._is_layered(event)):
            return self._start_with_context(connection, event, variables, gate)
        # A plain call is one job and no generator, which halves its cost: 2.8 microseconds against 5.9.
        try:
            route = self._router.route(connection, event, None)
        except RpcError as error:
            connection.fail(event, error)
            return None
        if type(route) is tuple:
            handler, values = route
            call = handler.call, connection, event, values, None
            if handler.mode is not ASYNC:
                return _Reply(handler.mode, call, variables, gate, True)
            if len(event.message) > _LONG:
                return self._start_with_context(connection, event, variables, gate)
            return self._awaited(event, call, variables, gate)
        if type(route) is bytes:
            if gate is not None and gate.full:
                return _Reply(INLINE, (_ready, connection, event, route), variables, gate)
            _reply(connection, event, route, gate)
        return None

    def _awaited(self, request: Request, call: tuple[Any, ...], variables: Variables, gate: Gate | None) -> Job:
        job = _AwaitedReply(ASYNC, call, variables, gate, True, interrupters=self.interrupters)
        self.interrupters[request] = job.interrupt
        return job

    def _start_with_context(
        self, connection: ServerConnection, request: Request, variables: Variables, gate: Gate | None
    ) -> Job | None:
        ctx = Context(connection, request, self._environment.validator)
        try:
            plan = variables.run(self._admit, ctx)
        except BaseException as error:
            plan = _raising(error)
        if type(plan) is Run:
            if plan.mode is ASYNC:
                return self._awaited(request, (plan.function, *plan.args), variables, gate)
            return _Reply(plan.mode, (plan.function, *plan.args), variables, gate, True)
        steps = plan if type(plan) is GeneratorType else _follow(plan, ctx)
        routine = Routine(self._serve(ctx, steps, gate), variables, gate=gate, errand=_Errand(connection, request))
        self.interrupters[request] = routine.interrupt
        return routine.proceed()

    @property
    def may_hide(self) -> bool:
        """Whether some middleware sees the lists."""
        intercepted = METHODS.keys() & self.interceptors.keys()
        return bool(self.middleware) or any(method.endswith("/list") for method in intercepted)

    def _is_layered(self, request: Request) -> bool:
        for _, when in self.interceptors.get(request.method, ()):
            if when is None or when(request):
                return True
        if request.round.approval is not None or self.awaits_values:
            return True
        if request.method != "tools/call":
            return self.includes
        name = request.routing.name
        tool = self._router.tools.entries.get(name) if type(name) is str else None
        return tool is not None and bool(tool.middleware or tool.timeout or tool.delegate)

    def _start_other(self, connection: ServerConnection, event: Event, variables: Variables) -> Job | None:
        if isinstance(event, Cancelled) and isinstance(event.request, Request):
            if event.reason is not None:
                logger().debug("%.200r was cancelled: %.500r", event.request.method, event.reason)
            if interrupt := self.interrupters.pop(event.request, None):
                interrupt()
        elif isinstance(event, Notification) and event.method in self.notifications:
            # A notification cannot be refused, so one for which there is no room is dropped.
            share = Share(connection.settings.budget, connection.owner)
            if share.resize(LIGHT + json.weight(encode(event.params))):
                return begin(self._notice(self.notifications[event.method], event, share), variables)
        return None

    def _notice(self, handler: Handler, event: Notification, share: Share) -> Steps[None]:
        try:
            arguments = handler.signature.convert(event.params)
            environments = [*handler.outer, handler.environment]
            call = handler, Surroundings(environments, None), arguments
            if handler.mode is ASYNC:
                yield Run(_tell_async, call, ASYNC, is_handler=True)
            else:
                yield on_executor(Run(_tell, call, handler.mode, is_handler=True), environments)
        except GeneratorExit:
            raise
        except BaseException as error:
            if not interrupts(error):
                log_failure(handler.label, error)
        finally:
            share.release()

    def _serve(self, ctx: Context, steps: Steps[bytes | None], gate: Gate | None) -> Steps[None]:
        connection, request = ctx.connection, ctx.event
        try:
            outcome: Outcome | None = yield from steps
            ctx.unwind_if_latched()
        except GeneratorExit:
            raise
        except BaseException as error:
            outcome = _failed(ctx, error)
        finally:
            self.interrupters.pop(request, None)
        if request.phase is DONE:
            return  # Something else has ended it while these steps waited, as a server that stops ends a listen.
        if type(outcome) is not bytes and must_record(connection, request, outcome):
            yield from _record_and_reply(connection, request, outcome)
        elif outcome is not None:
            _reply(connection, request, outcome, gate)

    def perform(self, ctx: Context) -> Steps[bytes | None]:
        """The encoded result, or None if something else ends it. Raises the error, or Unwind for a question."""
        encoded = yield from _follow(self._admit(ctx), ctx)
        ctx.unwind_if_latched()
        return encoded

    def dispatch(self, ctx: Context) -> Steps[bytes | None]:
        """Middleware and handler alone, for a request that the outermost app has admitted."""
        encoded = yield from _follow(self._enter(ctx), ctx)
        ctx.unwind_if_latched()
        return encoded

    def _admit(self, ctx: Context) -> Plan:
        tool = self._router.tool_of(ctx.event)
        if tool is not None and (tool.scopes or tool.mirrors):
            if not self._router.admits(ctx.connection, ctx.event, tool):
                return self._refuse(ctx, tool)
            ctx.granted = tool.scopes
        return self._enter(ctx) if ctx.event.round.approval is None else self._spend_and_dispatch(ctx)

    def _refuse(self, ctx: Context, tool: Tool) -> Steps[None]:
        # Middleware still runs, since it may hide the tool, and then the refusal must not show that there is one.
        # It may fail the call in its own words, but whatever it answers or asks in the tool's place is dropped.
        ctx.barred = True
        try:
            yield from self._spend_and_dispatch(ctx)
        except Unwind:
            pass
        raise self._router.refusal(ctx.connection, ctx.event, tool, ctx)

    def _spend_and_dispatch(self, ctx: Context) -> Steps[bytes | None]:
        approval, store = ctx.event.round.approval, ctx.connection.settings.approval_store
        if approval is not None and store is not None:
            yield from store.spend(approval)
        return (yield from self.dispatch(ctx))

    def _enter(self, ctx: Context) -> Plan:
        layers = self.middleware
        if ctx.seen.method in NAME_RESOURCES:
            ctx.seen = self._router.as_registered(ctx.seen, ctx.connection.limits)
        if interceptors := self.interceptors.get(ctx.seen.method):
            layers = layers + [layer for layer, when in interceptors if when is None or when(ctx.seen)]
        return self._through(iter(layers.copy()), self._route, ctx)

    def _through(self, layers: Iterator[Middleware], rest: Rest, ctx: Context) -> Plan:
        for layer in layers:
            try:
                returned = layer(ctx)
            except GeneratorExit as error:
                raise stray(error) from error
            if returned is None:
                ctx.unwind_if_latched()
            elif isinstance(returned, (GeneratorType, Generator)):
                return self._around(returned, layers, rest, ctx)
            else:
                return None if returned is LATER else ctx.connection.encode_result(ctx.event, returned)
        return rest(ctx)

    def _around(
        self, layer: Generator[Any, Any, Any], inner: Iterator[Middleware], rest: Rest, ctx: Context
    ) -> Steps[bytes | None]:
        """A bare `yield` runs the rest and gives its result as a dict, which may be changed or replaced."""
        resume: Callable[[Any], Any] = layer.send
        value = result = error = encoded = None
        entered = False
        while True:
            try:
                effect = resume(value)
            except StopIteration as stop:
                result = result if stop.value is None else stop.value
                break
            except GeneratorExit as raised:
                raise stray(raised) from raised
            try:
                if effect is not None:
                    value = yield effect
                elif entered:
                    raise Misuse("Middleware has one bare yield, since a request is handled once.")
                else:
                    entered = True
                    ctx.unwind_if_latched()
                    plan = self._through(inner, rest, ctx)
                    encoded = _result_in((yield plan), ctx) if type(plan) is Run else (yield from _follow(plan, ctx))
                    ctx.encoded_result = encoded
                    if encoded is None:
                        layer.close()
                        return None
                    # A list is always decoded, since the scope of its cache is settled below.
                    unread = ctx.event.method in _TARGETED and drops_what_is_sent(layer)
                    value = result = None if unread else json.decode(encoded)
                resume = layer.send
            except GeneratorExit:
                raise
            except BaseException as caught:
                resume, value, error = layer.throw, caught, caught
        if result is LATER:
            return None
        if result is not None:
            if type(result) is Ready:
                return result.encoded
            if isinstance(result, dict) and result.get("cacheScope") == "public" and encoded:
                # What middleware has changed may depend on who asked. It may change any page, and all have one scope.
                paged = "nextCursor" in result or ctx.event.routing.cursor
                result["cacheScope"] = "public" if not paged and result == json.decode(encoded) else "private"
            return ctx.connection.encode_result(ctx.event, result)
        if encoded is not None:
            return encoded
        if entered and error is not None:
            raise error
        return (yield from _follow(self._through(inner, rest, ctx), ctx))

    def _route(self, ctx: Context) -> Plan:
        route = self._router.route(ctx.connection, ctx.seen, ctx)
        if not isinstance(route, tuple):
            return route
        handler, values = route
        if handler.delegate is not None:
            return handler.delegate(ctx)
        if handler.middleware:
            return self._through(iter(handler.middleware), partial(self._handle, handler, values), ctx)
        return self._handle(handler, values, ctx)

    def _handle(self, handler: Handler, values: Any, ctx: Context) -> Plan:
        is_long = handler.mode is ASYNC and len(ctx.event.message) > _LONG
        if is_long or handler.timeout is not None or not handler.environment.is_bare(ctx):
            return self._handle_in_steps(handler, values, ctx, is_long)
        return Run(handler.call, (ctx.connection, ctx.event, values, ctx), handler.mode, True)

    def _handle_in_steps(self, handler: Handler, values: Any, ctx: Context, is_long: bool) -> Steps[bytes]:
        if is_long:
            values = yield Run(Decoded, (handler, values), is_handler=True)
        effect = Run(handler.call, (ctx.connection, ctx.event, values, ctx), handler.mode, is_handler=True)
        return _result_in((yield from run_in_time(handler, ctx, effect)), ctx)
