"""Calling a user's function: arguments in, and exactly one outcome out, whatever the function does."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack, ExitStack
from contextvars import copy_context
from functools import partial
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

from msgspec import Struct, field

from ..engine import projection, request_log
from ..engine.events import Request
from ..engine.lifecycle import CANCELLED
from ..engine.server import ServerConnection
from ..validation import Validator
from ..wire.binary import Detached, Encoded
from ..wire.errors import INTERNAL_ERROR, INVALID_PARAMS, McpError, Misuse, PeerError, RpcError, log_failure
from ..work.effects import ASYNC, INLINE, THREAD, Mode, Steps, interrupts, leaves
from ..work.jobs import CannotAwait
from .context import Asking, Context, Middleware
from .providing import UNPROVIDED, Factory, Surroundings, provided_for
from .schema import CONTEXT_REPLACEMENTS, SHOWN_ERRORS, InvalidValue, Signature, sdk_names

T = TypeVar("T")
E = TypeVar("E", bound=Encoded)

# An encoded result, an error, or questions.
Outcome = bytes | RpcError | Asking

_NOT_INHERITED = "A mounted app does not see what is provided above it; call provide on that app too, first"
_SUPPRESSED = "The around= context manager, or a factory's, suppressed an exception."
_KINDS = {"tools/call": "tool", "prompts/get": "prompt"}
_NOT_WANTED = RpcError(INTERNAL_ERROR, "The request was cancelled.")


class ToolError(McpError):
    """Raise this to fail with a message for the model. The text of any other exception is kept from the peer."""

    code = "tool_error"


class Executor(Protocol):
    """Anything with the `submit` of `concurrent.futures`."""

    def submit(self, function: Callable[..., Any], /, *args: Any) -> Any: ...


class DefinitionError(Misuse, TypeError, ValueError):
    """A handler that cannot be served."""


class Environment(Struct, eq=False, weakref=True):
    """What the handlers of one app share."""

    validator: Validator
    around: Any
    executor: Executor | None = None
    ignore_unknown_arguments: bool = False
    provided: dict[Any, Any] = {}
    has_factories: bool = False
    # The apps that this one includes. Each type that is provided here is declared there.
    included: list["Environment"] = []
    # The handlers that are registered, by label.
    handlers: dict[str, "Handler"] = {}
    # The apps of this process that this one mounts, and those that mount it.
    mounted: "WeakSet[Environment]" = field(default_factory=WeakSet)
    mounting: "WeakSet[Environment]" = field(default_factory=WeakSet)

    def provide(self, kind: Any, value: Any) -> None:
        if kind not in self.provided:
            self._refuse_chosen([kind], "Call provide before registering it; the value can be given later")
        for inner in self.included:
            inner.declare(kind)
        self.provided[kind] = value
        self.has_factories |= isinstance(value, Factory)

    def declare(self, kind: Any) -> None:
        if kind not in self.provided:
            self.provide(kind, UNPROVIDED)

    def include(self, inner: "Environment") -> None:
        fix = "Before registering it, call provide with that type alone on the included app"
        inner._refuse_chosen([kind for kind in self.provided if kind not in inner.provided], fix)
        for kind in self.provided:
            inner.declare(kind)
        self.included.append(inner)

    def mount(self, inner: "Environment") -> None:
        inner._refuse_chosen(self.kinds_in_reach(), _NOT_INHERITED)
        self.mounted.add(inner)
        inner.mounting.add(self)

    def kinds_in_reach(self) -> list[Any]:
        """What is provided here, or on an app that mounts this one."""
        return [kind for environment in self._reach(lambda it: it.mounting) for kind in environment.provided]

    def _reach(self, neighbours: Callable[["Environment"], Iterable["Environment"]]) -> list["Environment"]:
        """This one, its neighbours, theirs, and so on."""
        found = [self]
        for environment in found:
            found += [it for it in neighbours(environment) if it not in found]
        return found

    def _refuse_chosen(self, kinds: list[Any], fix: str) -> None:
        for environment in self._reach(lambda it: it.mounted):
            for handler in list(environment.handlers.values()):
                if problem := handler.chooses(kinds):
                    fix = fix if environment is self else _NOT_INHERITED
                    raise DefinitionError(f"In {handler.label}, {problem}. {fix}.")

    def injects(self, name: str, annotation: Any) -> bool:
        return annotation is Context or any(annotation == kind for kind in self.provided)

    def execute(self, function: Callable[..., T], *args: Any) -> T:
        """Call a plain function on the app's executor and wait for it, so that no runtime can skip the executor."""
        if self.executor is None:
            return function(*args)
        result: T = self.executor.submit(copy_context().run, function, *args).result()
        return result

    def is_bare(self, ctx: Context | None) -> bool:
        """Whether a run needs nothing entered or made for it."""
        return self.around is None and not self.has_factories and not (ctx is not None and ctx.outer)

    def surroundings(self, ctx: Context | None) -> Surroundings:
        return Surroundings([*(() if ctx is None else ctx.outer), self], ctx)


class Decoded:
    """Arguments that are checked on a thread, ahead of an async call, since that would hold up the event loop."""

    def __init__(self, handler: "Handler", values: Any) -> None:
        self._error: Exception | None = None
        try:
            self._arguments = handler.arguments(values)
        except Exception as error:
            self._error = error

    def take(self) -> dict[str, Any]:
        if self._error is not None:
            raise self._error
        return self._arguments


class Handler:
    """A registered function. Subclasses say where its arguments come from and what its value stands for."""

    timeout: float | None = None
    middleware: tuple[Middleware, ...] = ()
    # Set on a copy that stands for an included app's handler: the steps that hand a request to that app, and the
    # environments of the apps around it, outermost first.
    delegate: Callable[[Context], Steps[bytes | None]] | None = None
    outer: tuple[Environment, ...] = ()

    def __init__(
        self,
        label: str,
        function: Callable[..., Any],
        environment: Environment,
        inline: bool,
        schema: Mapping[str, Any] | None = None,
        text: bool = False,
        closed: bool = False,
    ) -> None:
        self.label = label
        self.function = function
        self.environment = environment
        self.signature = Signature(
            function,
            injected=environment.injects,
            schema=schema,
            validator=environment.validator,
            text=text,
            closed=closed,
        )
        if environment.mounting and (problem := self.chooses(environment.kinds_in_reach())):
            raise TypeError(f"{problem}. {_NOT_INHERITED}")
        if inline and self.signature.is_async:
            raise TypeError("inline=True is for plain functions, and this one is async")
        self.mode: Mode = ASYNC if self.signature.is_async else INLINE if inline else THREAD
        self.call: Callable[..., Any] = self._call_async if self.signature.is_async else self._call
        if environment.executor is not None and not self.signature.is_async:
            self.mode, self.call = THREAD, partial(environment.execute, self._call)
        self.arguments: Callable[[Any], dict[str, Any]] = self.signature.convert
        self.takes_context = Context in self.signature.injected.values()

    def chooses(self, kinds: list[Any]) -> str | None:
        """The problem, if the client chooses a parameter of one of these provided types."""
        for name, meanings in self.signature.chosen.items():
            for kind in filter(kinds.__contains__, meanings):
                shown = getattr(kind, "__name__", kind)
                return f"the client would choose the parameter {name!r}, though its type {shown} is provided"
        return None

    def render(self, connection: ServerConnection, request: Request, value: Any) -> Encoded:
        return connection.encode_result(request, {} if value is None else value)

    def _call(
        self, connection: ServerConnection, request: Request, values: Any, ctx: Context | None
    ) -> Outcome | Detached:
        if request.phase is CANCELLED:
            return _NOT_WANTED
        try:
            arguments = self.arguments(values)
        except Exception as error:
            return self._undecodable(error, connection, request, ctx)
        try:
            if ctx is None and not self.signature.injected and self.environment.around is None:
                return self.render(connection, request, self.function(**arguments))
            ctx = ctx or self._context_for(connection, request)
            if self.environment.is_bare(ctx):
                if self.signature.injected:
                    self._inject(arguments, ctx)
                return self._conclude(connection, request, self.function(**arguments), ctx)
            surroundings = (ctx and ctx.surroundings) or self.environment.surroundings(ctx)
            with ExitStack() as stack:
                stack.push(surroundings.note_exit)
                arguments |= surroundings.enter(stack, self.signature.injected)
                return self._conclude(connection, request, self.function(**arguments), ctx)
            raise Misuse(_SUPPRESSED)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return failure(self._label_for(request), error, connection, request, ctx)

    async def _call_async(
        self, connection: ServerConnection, request: Request, values: Any, ctx: Context | None
    ) -> Outcome | Detached:
        if request.phase is CANCELLED:
            return _NOT_WANTED
        try:
            arguments = values.take() if type(values) is Decoded else self.arguments(values)
        except Exception as error:
            return self._undecodable(error, connection, request, ctx)
        try:
            if self.signature.injected:
                ctx = ctx or self._context_for(connection, request)
            if self.environment.is_bare(ctx):
                if self.signature.injected:
                    self._inject(arguments, ctx)
                return self._conclude(connection, request, await self.function(**arguments), ctx)
            async with AsyncExitStack() as stack:
                arguments |= await self.environment.surroundings(ctx).enter_async(stack, self.signature.injected)
                return self._conclude(connection, request, await self.function(**arguments), ctx)
            raise Misuse(_SUPPRESSED)
        except BaseException as error:
            if interrupts(error):
                raise
            if ctx and isinstance(error, TypeError) and "await" in str(error) and "can't be" in str(error):
                hint = ToolError(f"{self.label} awaits what cannot be awaited. A Context's methods take no await.")
                return failure(self._label_for(request), hint, connection, request, ctx)
            return failure(self._label_for(request), error, connection, request, ctx)

    def _context_for(self, connection: ServerConnection, request: Request) -> Context | None:
        wanted = self.takes_context or self.environment.has_factories
        return Context(connection, request, self.environment.validator) if wanted else None

    def _inject(self, arguments: dict[str, Any], ctx: Context | None) -> None:
        for name, kind in self.signature.injected.items():
            arguments[name] = ctx if kind is Context else provided_for(kind, (self.environment,))

    def _label_for(self, request: Request) -> str:
        """A tool or prompt goes by the name that its caller knows, which has the prefix of any `include`."""
        kind = _KINDS.get(request.method)
        return f"{kind} {request.routing.name!r}" if kind and self.label.startswith(kind) else self.label

    def too_slow(self, connection: ServerConnection, request: Request) -> Outcome:
        label = self._label_for(request)
        text = f"{label} was stopped after its timeout of {self.timeout:g} s. It may have done part of its work."
        return _tell(connection, request, INTERNAL_ERROR, text[0].upper() + text[1:])

    def _conclude(self, connection: ServerConnection, request: Request, value: Any, ctx: Context | None) -> Encoded:
        # Inside `around`, so that it also sees a question that was swallowed and a value that cannot be sent.
        if ctx is not None:
            ctx.unwind_if_latched()
        return self.render(connection, request, value)

    def _undecodable(
        self, error: Exception, connection: ServerConnection, request: Request, ctx: Context | None
    ) -> Outcome:
        if not isinstance(error, InvalidValue):
            # The arguments are not an object, which is an RpcError; or the user's own validator has a bug.
            return failure(self._label_for(request), error, connection, request, ctx)
        if request_log.is_on():
            argument = self._argument_in(str(error))
            request_log.write(**request_log.about(request, connection.principal), invalid_argument=argument)
        return _tell(connection, request, INVALID_PARAMS, f"Invalid arguments for {self._label_for(request)}: {error}")

    def _argument_in(self, problem: str) -> str:
        """The name that a problem begins with. The rest of it may quote a value, or a key within one."""
        for name in self.signature.schema.get("properties", ()):
            if problem.startswith((f"{name}:", f"{name}.", f"{name}[")):
                return str(name)
        name, is_unknown, _ = problem.partition(": is not a known name")
        return name if is_unknown else "?"


def failure(
    label: str, error: BaseException, connection: ServerConnection, request: Request, ctx: Context | None
) -> Outcome:
    """The reply to a request whose handler or middleware raised."""
    if ctx is not None and (latched := ctx.latched()) is not None:
        return latched
    cause, *others = leaves(error)
    if not others and isinstance(cause, (ToolError, CannotAwait)):
        return _tell(connection, request, INTERNAL_ERROR, cause.message)
    kind: type = type(cause)
    if not others and SHOWN_ERRORS.intersection(names := sdk_names(kind)):  # left over in a port
        code = INVALID_PARAMS if "ResourceNotFoundError" in names else INTERNAL_ERROR
        return _tell(connection, request, code, str(cause))
    if not others and isinstance(cause, RpcError) and not isinstance(cause, PeerError):
        return cause
    if isinstance(cause, AttributeError) and isinstance(cause.obj, Context) and cause.name in CONTEXT_REPLACEMENTS:
        # Noted here because a `__getattr__` on Context would slow every use of it.
        cause.add_note(f"In place of ctx.{cause.name}, use {CONTEXT_REPLACEMENTS[cause.name]}.")
    if not (request.cancelled and interrupts(error)):
        log_failure(label, error)
        if connection.settings.on_failure is not None:
            connection.settings.on_failure(error)
    return _tell(connection, request, INTERNAL_ERROR, f"Internal error in {label}; the server's log has the cause.")


def within_size(connection: ServerConnection, request: Request, result: E) -> E | Outcome:
    """A client that is sent more than it can take may drop the whole connection, and tell its model nothing."""
    limits = connection.limits
    if len(result) <= limits.result_size or request.method not in ("tools/call", "prompts/get", "resources/read"):
        return result
    excess = limits.exceeded("result_size", f"The result, of {len(result)} bytes,")
    advice = "The request was carried out, but its result cannot be sent; ask for less of it, with a filter or a limit."
    return _tell(connection, request, INTERNAL_ERROR, f"{excess} {advice}")


def _tell(connection: ServerConnection, request: Request, code: int, text: str) -> Outcome:
    """A tool's failure is a result, so that the model reads it and can try again."""
    if request.method != "tools/call":
        return RpcError(code, text)
    return projection.text_result(request.revision, connection.settings.stamp, str(text), is_error=True)
