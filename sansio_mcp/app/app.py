"""The App: where handlers are registered."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from ..engine.events import Event, Request
from ..engine.limits import Limits
from ..engine.projection import plain
from ..engine.revisions import RESOURCE_UPDATED, Notice
from ..engine.seal import Secret
from ..engine.server import ServerConnection
from ..engine.settings import ServerSettings
from ..engine.transport import Identity, Transport, caller_of, scopes_lacking
from ..validation import Validator, jsonschema_validator
from ..wire import types, uris
from ..wire.errors import Misuse
from ..work.effects import ASYNC, nothing
from ..work.jobs import complete, complete_async
from ..work.store import Store
from . import entries
from .context import Context, Middleware
from .entries import Cache, ExtendedToolOptions, PromptOptions, ResourceOptions
from .handler import DefinitionError, Environment, Executor, Handler
from .marks import marked
from .providing import UNPROVIDED, Factory
from .registry import Registry
from .router import Router
from .selection import selection
from .store import Shared

if TYPE_CHECKING:
    from ..http.values import Guard
    from .replicas import Replicas

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

# The app whose request or task is being handled, if that is in one of several worker processes.
IN_WORKER: "ContextVar[App | None]" = ContextVar("in_worker", default=None)


@contextmanager
def _defining(label: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"Cannot register {label}: {error}") from None


def _decorator(register: Callable[[Any], None], function: Any) -> Any:
    """Lets one method be a decorator, a decorator with options, and a plain call."""

    def decorate(function: F) -> F:
        register(function)
        return function

    if isinstance(function, str):
        raise DefinitionError(f"A name is given by keyword: name={function!r}.")
    return decorate if function is None else decorate(function)


class App:
    """A server's tools, resources and prompts. They can be added and removed at any time, from any thread.

    `cache` is the hint on lists and on discovery. `info` adds `title`, `description`, `icons` or `websiteUrl`.
    `store` is what its replicas share: a URL, which the adapters open, or a store. `auth` guards every listener
    and web binding. `lifespan(app)` gives a context manager, entered once in each process before the first request.
    Every plain handler runs on `executor`, if there is one. `reusable_approvals` keeps no record of approvals, so
    any machine takes an answer, as often as it is sent.
    """

    def __init__(
        self,
        name: str,
        *,
        version: str = "0",
        instructions: str | None = None,
        info: Mapping[str, Any] | None = None,
        secret: Secret | None = None,
        reusable_approvals: bool = False,
        versions: Iterable[str] | None = None,
        limits: Limits | None = None,
        around: Any = None,
        auth: "Guard | None" = None,
        lifespan: Callable[["App"], Any] | None = None,
        executor: Executor | None = None,
        store: Store | str | None = None,
        cache: Cache | None = None,
        page_size: int = 1000,
        validator: Validator = jsonschema_validator,
        ignore_unknown_arguments: bool = False,
    ) -> None:
        if page_size < 1:
            raise Misuse("page_size must be at least 1.")
        if auth is not None and not hasattr(auth, "permit"):
            raise Misuse(
                f"auth= is a ResourceServer or a Broker from sansio_mcp_adapters.oauth, not {type(auth).__name__}."
            )
        self.name = name
        self.settings = ServerSettings(
            name=name,
            version=version,
            instructions=instructions,
            info={"websiteUrl" if key == "website_url" else key: value for key, value in (info or {}).items()},
            secret=secret,
            reusable_approvals=reusable_approvals,
            versions=versions,
            limits=limits,
        )
        self.settings.auth = auth
        self.lifespan = lifespan
        self._yielded: Any = UNPROVIDED  # by the lifespan's last run; the next run's value takes its place
        self.executor = executor
        cache = cache or Cache()
        self.settings.discovery_hints = cache.hints()
        self.router = Router(page_size, cache)
        self._environment = Environment(validator, around, executor, ignore_unknown_arguments)
        self._registry = Registry(self.settings, self.router, self._environment, self._announce)
        self._dispatcher = self._registry.dispatcher
        # For adapters: deals with an event, and returns the job that it leads to, if any.
        self.start = self._dispatcher.start
        self.interrupters = self._dispatcher.interrupters
        self.perform = self._dispatcher.perform
        self.validator = validator
        self.shared = Shared(name)
        self.has_workers = False
        self.replicas: Replicas | None = None
        self._tool_options: dict[str, Callable[[dict[str, Any]], None]] = {}
        self.reclaim: Callable[[], object] = nothing  # takes the background work back from a test's Pair
        self.started = False  # whether an adapter has begun to serve it, and so has entered its lifespans
        self._inner: list[App] = []  # the apps that this one includes
        self._outer: list[App] = []  # the apps that include this one
        self._when_included: list[Callable[[App], object]] = []
        if store is not None:
            self.use_store(store)

    def use_store(self, store: Store | str) -> None:
        """As `store=`, before the app is served."""
        from ..engine.ledger import Ledger
        from .approvals import StoredApprovals
        from .replicas import Replicas

        if self.shared.serving:
            raise Misuse("An app's store cannot be changed while it is being served.")
        self.shared.store = store
        if self.replicas is None:
            self.settings.approval_store = StoredApprovals(self.settings, self.shared)
            self.settings.ledger = Ledger()  # for questions that are put by hand, with `require_input`
            self.replicas = Replicas(self.settings, self.shared)
            self.intercept("initialize", self.replicas.before_session)
            self.intercept("subscriptions/listen", self.replicas.before_listening)
            self.intercept("resources/subscribe", self.replicas.before_listening)

    # Registering

    @overload
    def tool(self, function: F, /, **options: Unpack[ExtendedToolOptions]) -> F: ...
    @overload
    def tool(self, /, **options: Unpack[ExtendedToolOptions]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Any) -> Any:
        """Its schemas come from its annotations and docstring. `inline=True` promises that it never blocks."""

        def register(function: Callable[..., Any]) -> None:
            self._refuse_in_worker()
            with _defining(f"tool {entries.name_of(function, options) or function!r}"):
                own = dict(options)
                for name, apply in self._tool_options.items():
                    if name in own:
                        apply(own)
                tool = entries.Tool(function, self._environment, **own)
                self._registry.refuse_clash(tool, options.get("replace", False))
            self._registry.add(tool)

        return _decorator(register, function)

    @overload
    def resource(self, uri: str, function: F, **options: Unpack[ResourceOptions]) -> F: ...
    @overload
    def resource(self, uri: str, **options: Unpack[ResourceOptions]) -> Callable[[F], F]: ...
    def resource(self, uri: str, function: Any = None, **options: Any) -> Any:
        """A URI, or a template whose variables are the function's parameters. Returning None means not found."""
        if not isinstance(uri, str):
            raise DefinitionError('A resource needs its URI: @app.resource("notes://{name}").')

        def register(function: Callable[..., Any]) -> None:
            self._refuse_in_worker()
            with _defining(f"resource {uri!r}"):
                resource = entries.Resource(uri, function, self._environment, **options)
                self._registry.refuse_clash(resource, options.get("replace", False))
            self._registry.add(resource)

        return _decorator(register, function)

    @overload
    def prompt(self, function: F, /, **options: Unpack[PromptOptions]) -> F: ...
    @overload
    def prompt(self, /, **options: Unpack[PromptOptions]) -> Callable[[F], F]: ...
    def prompt(self, function: Any = None, /, **options: Any) -> Any:
        """Its parameters are the prompt's arguments, and its docstring is the description."""

        def register(function: Callable[..., Any]) -> None:
            self._refuse_in_worker()
            with _defining(f"prompt {entries.name_of(function, options) or function!r}"):
                prompt = entries.Prompt(function, self._environment, **options)
                self._registry.refuse_clash(prompt, options.get("replace", False))
            self._registry.add(prompt)

        return _decorator(register, function)

    def completion(self, owner: str, argument: str, *, inline: bool = False) -> Callable[[F], F]:
        """Suggest values for an argument of the prompt, or the URI template, called `owner`."""
        label = f"completion of {argument!r} in {owner!r}"

        def register(function: F) -> F:
            with _defining(label):
                found = self.router.prompts.entries.get(owner) or self.router.templates.entries.get(owner)
                if found is not None and found.delegate is not None:
                    raise ValueError("it is an included app's, so register the completion there")
                if found is None or argument not in found.signature.schema.get("properties", ()):
                    raise ValueError("first register a prompt or URI template that has this argument")
                handler = entries.Completion(label, function, self._environment, inline)
            self._registry.add_completion(owner, argument, handler)
            return function

        return register

    def method(self, name: str, *, inline: bool = False) -> Callable[[F], F]:
        """A request of your own. Its `params` are the function's parameters, and it returns a dict."""
        return self._custom(f"method {name!r}", name, inline, is_request=True)

    def notification(self, name: str, *, inline: bool = False) -> Callable[[F], F]:
        """Be told of a notification from the client. It belongs to no request, so there is no Context."""
        return self._custom(f"notification {name!r}", name, inline, is_request=False)

    def _custom(self, label: str, name: str, inline: bool, is_request: bool) -> Callable[[F], F]:
        def register(function: F) -> F:
            with _defining(label):
                self._registry.refuse_taken(name, is_request)
                handler = Handler(label, function, self._environment, inline)
                if handler.takes_context and not is_request:
                    raise TypeError("a notification has no Context")
            self._registry.add_custom(name, handler, is_request)
            return function

        return register

    def include(self, source: object, *, prefix: str = "") -> None:
        """Serve another App's handlers too, with `prefix` and an underscore before its tools' and prompts' names.

        Of a module or any other object, register everything that is marked with `tool`, `resource` or `prompt`.
        """
        self._refuse_in_worker()
        if isinstance(source, App):
            with _defining(f"the app {source.name!r} in {self.name!r}"):
                return self._include_app(source, prefix)
        found = list(marked(source))
        if not found:
            raise DefinitionError(f"Nothing in {source!r} is marked with sansio_mcp's @tool, @resource or @prompt.")
        for kind, args, options in found:
            if prefix and kind != "resource":
                options = {**options, "name": f"{prefix}_{entries.name_of(args[-1], options)}"}
            getattr(self, kind)(*args, **options)

    def _include_app(self, inner: "App", prefix: str) -> None:
        from .including import Inclusion

        if self in inner._family():
            raise ValueError("it would include itself")
        if inner.settings.auth not in (None, self.settings.auth):
            raise ValueError("its auth= would not be checked; give that guard to the outer app")
        if inner.lifespans and self._has_started():
            raise ValueError("its lifespan would not be entered; include it before the outer app is served")
        Inclusion(self._registry, inner._registry, prefix).join()
        self._inner.append(inner)
        inner._outer.append(self)
        for function in inner._when_included:
            function(self)

    def _family(self) -> list["App"]:
        return [self, *(app for inner in self._inner for app in inner._family())]

    def _has_started(self) -> bool:
        return self.started or any(outer._has_started() for outer in self._outer)

    @property
    def lifespans(self) -> list["App"]:
        """Those of this app, and of the ones that it includes, that have a lifespan, outermost first."""
        if not self._inner:
            return [] if self.lifespan is None else [self]
        return [app for app in dict.fromkeys(self._family()) if app.lifespan is not None]

    def middleware(self, function: F) -> F:
        """Call `function(ctx)` for every request, the first registered outermost. It must not block.

        It may raise to refuse, or return a result. As a generator, `result = yield` runs the rest.
        """
        with _defining("middleware"):
            self._registry.add_middleware(entries.plain_middleware(function))
        return function

    def intercept(self, method: str, function: Middleware, when: Callable[[Request], bool] | None = None) -> None:
        """Middleware for one method, new or not, inside the app's own. Requests that `when` declines cost nothing."""
        with _defining(f"middleware for {method!r}"):
            self._registry.refuse_served(method)
            self._registry.intercept(method, entries.plain_middleware(function), when)

    def only(self, *, tags: Iterable[str] = (), without: Iterable[str] = (), read_only: bool = False) -> None:
        """Serve only what has one of `tags` and none of `without`; with `read_only`, only tools that say they are."""
        with _defining("a selection"):
            self._registry.add_middleware(selection(tags, without, read_only), outermost=True)

    def when_included(self, function: Callable[["App"], object]) -> None:
        """For an extension that the outer app needs too: call `function(outer)` for each app that includes this one."""
        self._when_included.append(function)
        for outer in self._outer:
            function(outer)

    def tool_option(self, name: str, apply: Callable[[dict[str, Any]], None]) -> None:
        """Give `tool` a new option. `apply(options)` takes it out and puts what it stands for in its place."""
        if self._tool_options.setdefault(name, apply) is not apply:
            raise DefinitionError(f"This app has the option {name!r} already; add each extension once.")

    def provide(self, kind: type[T], value: T = UNPROVIDED, *, factory: Callable[..., Any] | None = None) -> None:
        """Hand `value` to every parameter annotated `kind`. Call it before registering them; `value` may wait.

        `factory` makes a value for each call instead. It is a function or a context manager, plain or async, and may
        itself take a Context and types that have been provided.
        """
        if factory is None:
            return self._environment.provide(kind, value)
        with _defining(f"the factory of {getattr(kind, '__name__', kind)}"):
            if value is not UNPROVIDED:
                raise TypeError("give a value or factory=, not both")
            made = Factory(factory, [it for it in self._environment.provided if it != kind])
        self._environment.provide(kind, made)
        if Context in made.needs.values():
            self.declare({"logging": {}})
        if made.is_async:
            self._dispatcher.awaits_values = self._dispatcher.layered = True

    def mounts(self, inner: "App") -> None:
        """For a gateway to say that it serves `inner`, whose clients must then choose no type that is provided here."""
        self._environment.mount(inner._environment)

    def find_tool(self, name: str) -> types.Tool | None:
        """The tool of this name as it is listed, or None."""
        tool = self.router.tools.entries.get(name)
        return None if tool is None else tool.listing

    def remove_tool(self, name: str) -> None:
        """Stop serving a tool, and tell the clients that listen for changes."""
        self._remove(self.router.tools.entries, name, "tools")

    def remove_prompt(self, name: str) -> None:
        """Stop serving a prompt, and tell the clients that listen for changes."""
        self._remove(self.router.prompts.entries, name, "prompts")

    def remove_resource(self, uri: str) -> None:
        """Stop serving a resource or a template, and tell the clients that listen for changes."""
        catalog = self.router.templates if "{" in uri else self.router.resources
        self._remove(catalog.entries, uri, "resources")

    def _refuse_in_worker(self) -> None:
        if (served := IN_WORKER.get()) is not None and self in served._family():
            raise Misuse(
                "Under workers=, a handler that adds or removes a tool, resource or prompt would change one process "
                "only. Register them all before serving, keep who may see which in your database, and call ctx.hide "
                "in middleware."
            )

    def _remove(self, registered: Mapping[str, entries.Entry], key: str, kind: str) -> None:
        self._refuse_in_worker()
        if key not in registered:
            raise Misuse(f"{key!r} is not among this app's {kind}.")
        self._registry.remove(registered[key])

    # Capabilities and notices

    def declare(self, capabilities: Mapping[str, Any]) -> None:
        """Add capabilities that do not follow from what is registered yet, such as an extension's."""
        self._registry.declare(capabilities)

    def _announce(self, method: str) -> None:
        # What is registered before serving starts is no news to other replicas, and importing must contact nothing.
        if self.shared.serving:
            self.notify(method)
        else:
            self.settings.broadcast(method)

    def notice(self, method: str, *, filter: str, extension: str, subject: str | None = None) -> None:
        """Let clients listen for an extension's notification, by giving `filter` as true or as a list of subjects."""
        self._registry.add_notice(method, Notice(filter, ("extensions", extension), subject))

    def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        """Send a change notice to every client that listens for it, on every replica."""
        params = plain(params)
        self.settings.broadcast(method, params)
        # Only the store of the app that is served is opened, so an included app may be left with a URL.
        if self.replicas is not None and not (self._outer and isinstance(self.shared.store, str)):
            self.replicas.publish(method, params)
        for outer in self._outer:
            outer.notify(method, params)

    def resource_changed(self, uri: str) -> None:
        """Tell the clients that listen for this resource to read it again."""
        for spelling in uris.spellings(uri):
            self.notify(RESOURCE_UPDATED, {"uri": spelling})

    @property
    def async_handlers(self) -> list[str]:
        """The names of the handlers that need an event loop."""
        router = self.router
        tables: list[Mapping[Any, Handler]] = [app.router.completions for app in self._family()]
        tables += [router.methods, self._dispatcher.notifications]
        tables += [router.tools.entries, router.prompts.entries, router.resources.entries, router.templates.entries]
        return [handler.label for table in tables for handler in table.values() if handler.mode is ASYNC]

    # Serving by hand

    def connection(
        self,
        *,
        principal: Any = None,
        identity: Identity | None = None,
        trusted: bool = False,
        request: Any = None,
        wake: Callable[[], object] | None = None,
    ) -> ServerConnection:
        """`wake` is called, from any thread, when there is something new for `data_to_send`.

        A tool with `scopes=` needs an `identity` that has them or, with no identity, a `trusted` peer.
        """
        caller = caller_of(principal, identity)
        if caller.identity is not None and (lacking := scopes_lacking(self.settings.auth, caller.identity)):
            raise Misuse(f"This app's auth= requires the scopes {lacking} of every caller, and identity= lacks them.")
        transport = Transport(identity=caller.identity, trusted=trusted)
        return ServerConnection(self.settings, caller.principal, request, wake, transport=transport)

    def handle(self, connection: ServerConnection, event: Event) -> None:
        """Deal with one event to the end, on this thread."""
        complete(self.start(connection, event), "App.handle")

    async def handle_async(self, connection: ServerConnection, event: Event) -> None:
        """As `handle`, and awaits async handlers. Plain ones run on this thread."""
        await complete_async(self.start(connection, event))
