"""The App: where handlers are registered."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, Unpack, overload

from ..engine.effects import ASYNC
from ..engine.events import Event
from ..engine.limits import Limits
from ..engine.projection import plain
from ..engine.revisions import METHODS, RESOURCE_UPDATED
from ..engine.seal import Secret
from ..engine.server import ServerConnection
from ..engine.settings import ServerSettings
from ..wire.errors import Misuse
from ..wire.validation import Validator, jsonschema_validator
from . import entries
from .dispatch import Dispatcher
from .entries import Cache, Options, ResourceOptions, ToolOptions
from .handler import UNPROVIDED, Environment, Handler
from .jobs import Job, complete, complete_async
from .marks import marked
from .router import Router

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class DefinitionError(Misuse, TypeError, ValueError):
    """A handler that cannot be served."""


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

    return decorate if function is None else decorate(function)


class App:
    """A server's tools, resources and prompts. They can be added and removed at any time, from any thread.

    `cache` is the hint on lists and on discovery. `info` adds `title`, `description`, `icons` or `websiteUrl`.
    """

    def __init__(
        self,
        name: str,
        version: str = "0",
        *,
        instructions: str | None = None,
        info: Mapping[str, Any] | None = None,
        secret: Secret | None = None,
        versions: Iterable[str] | None = None,
        limits: Limits | None = None,
        around: Any = None,
        cache: Cache | None = None,
        page_size: int = 1000,
        validator: Validator = jsonschema_validator,
    ) -> None:
        if page_size < 1:
            raise Misuse("page_size must be at least 1.")
        self.name = name
        self.settings = ServerSettings(
            name=name,
            version=version,
            instructions=instructions,
            info=info,
            secret=secret,
            versions=versions,
            limits=limits,
        )
        cache = cache or Cache()
        self.settings.discovery_hints = cache.hints()
        self.router = Router(page_size, cache)
        self._environment = Environment(validator, around)
        self._dispatcher = Dispatcher(self.router, self._environment)
        # For adapters: deals with an event, and returns the job that it leads to, if any.
        self.start: Callable[[ServerConnection, Event], Job | None] = self._dispatcher.start

    # Registering

    @overload
    def tool(self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Any) -> Any:
        """Its schemas come from its annotations and docstring. `inline=True` promises that it never blocks."""

        def register(function: Callable[..., Any]) -> None:
            with _defining(f"tool {entries.name_of(function, options) or function!r}"):
                tool = entries.Tool(function, self._environment, **options)
                self.router.tools.add(tool)
            self._added(tool, "tools", listChanged=True)

        return _decorator(register, function)

    @overload
    def resource(self, uri: str, function: F, /, **options: Unpack[ResourceOptions]) -> F: ...
    @overload
    def resource(self, uri: str, /, **options: Unpack[ResourceOptions]) -> Callable[[F], F]: ...
    def resource(self, uri: str, function: Any = None, /, **options: Any) -> Any:
        """A URI, or a template whose variables are the function's parameters. Returning None means not found."""
        if not isinstance(uri, str):
            raise DefinitionError('A resource needs its URI: @app.resource("notes://{name}").')

        def register(function: Callable[..., Any]) -> None:
            with _defining(f"resource {uri!r}"):
                resource = entries.Resource(uri, function, self._environment, **options)
                (self.router.templates if resource.template else self.router.resources).add(resource)
            if resource.template:
                self.router.index.add(resource.template, resource)
                self._declare_choices(resource)
            self._added(resource, "resources", listChanged=True, subscribe=True)

        return _decorator(register, function)

    @overload
    def prompt(self, function: F, /, **options: Unpack[Options]) -> F: ...
    @overload
    def prompt(self, /, **options: Unpack[Options]) -> Callable[[F], F]: ...
    def prompt(self, function: Any = None, /, **options: Any) -> Any:
        def register(function: Callable[..., Any]) -> None:
            with _defining(f"prompt {entries.name_of(function, options) or function!r}"):
                prompt = entries.Prompt(function, self._environment, **options)
                self.router.prompts.add(prompt)
            self._declare_choices(prompt)
            self._added(prompt, "prompts", listChanged=True)

        return _decorator(register, function)

    def completion(self, owner: str, argument: str, *, inline: bool = False) -> Callable[[F], F]:
        """Suggest values for an argument of the prompt, or the URI template, called `owner`."""
        label = f"completion of {argument!r} in {owner!r}"

        def register(function: F) -> F:
            with _defining(label):
                found = self.router.prompts.entries.get(owner) or self.router.templates.entries.get(owner)
                if found is None or argument not in found.signature.schema.get("properties", ()):
                    raise ValueError("first register a prompt or URI template that has this argument")
                handler = entries.Completion(label, function, self._environment, inline)
            self.router.completions[owner, argument] = handler
            self.declare({"completions": {}})
            return function

        return register

    def method(self, name: str, *, inline: bool = False) -> Callable[[F], F]:
        """A request of your own. Its `params` are the function's parameters, and it returns a dict."""
        return self._custom(self.router.methods, f"method {name!r}", name, inline)

    def notification(self, name: str, *, inline: bool = False) -> Callable[[F], F]:
        """Be told of a notification from the client. It belongs to no request, so there is no Context."""
        return self._custom(self._dispatcher.notifications, f"notification {name!r}", name, inline)

    def _custom(self, table: dict[str, Handler], label: str, name: str, inline: bool) -> Callable[[F], F]:
        def register(function: F) -> F:
            with _defining(label):
                if name in METHODS or name in table:
                    raise ValueError("the name is taken; middleware can change what an existing method does")
                handler = Handler(label, function, self._environment, inline)
                if handler.takes_context and table is self._dispatcher.notifications:
                    raise TypeError("a notification has no Context")
            table[name] = handler
            self._added(handler)
            return function

        return register

    def include(self, source: object) -> None:
        """Register everything in a module, or on an object, that is marked with `tool`, `resource` or `prompt`."""
        found = list(marked(source))
        if not found:
            raise DefinitionError(f"Nothing in {source!r} is marked with sansio_mcp's @tool, @resource or @prompt.")
        for kind, args, options in found:
            getattr(self, kind)(*args, **options)

    def middleware(self, function: F) -> F:
        """Call `function(ctx)` for every request, the first registered outermost. It must not block.

        It may raise to refuse, or return a result. As a generator, `result = yield` runs the rest.
        """
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise DefinitionError(
                f"The middleware {function!r} is async; write `yield ctx.run(function)` in a plain one."
            )
        self._dispatcher.middleware.append(function)
        self.settings.intercept = True
        return function

    def provide(self, kind: type[T], value: T = UNPROVIDED) -> None:
        """Hand `value` to every parameter annotated `kind`. Call it before registering them; `value` may wait."""
        self._environment.provided[kind] = value

    def remove_tool(self, name: str) -> None:
        self._remove(self.router.tools, name, "tools")

    def remove_prompt(self, name: str) -> None:
        self._remove(self.router.prompts, name, "prompts")

    def remove_resource(self, uri: str) -> None:
        if uri in self.router.templates.entries:
            self.router.index.remove(uri)
        self._remove(self.router.templates if "{" in uri else self.router.resources, uri, "resources")

    def _remove(self, catalog: Any, key: str, capability: str) -> None:
        if key not in catalog.entries:
            raise Misuse(f"{key!r} is not among this app's {capability}.")
        catalog.remove(key)
        for completion in [it for it in self.router.completions.copy() if it[0] == key and capability != "tools"]:
            del self.router.completions[completion]
        self.notify(f"notifications/{capability}/list_changed")

    # Capabilities and notices

    def declare(self, capabilities: Mapping[str, Any]) -> None:
        """Add capabilities that do not follow from what is registered yet, such as an extension's."""
        declared = self.settings.capabilities
        for name, value in plain(capabilities).items():
            declared[name] = {**declared.get(name, {}), **value}

    def _added(self, handler: Handler, capability: str | None = None, **flags: bool) -> None:
        if handler.takes_context:
            self.declare({"logging": {}})
        if capability is not None:
            self.declare({capability: flags})
            self.notify(f"notifications/{capability}/list_changed")

    def _declare_choices(self, handler: Handler) -> None:
        if any(entries.choices(handler, name) for name in handler.signature.schema.get("properties", ())):
            self.declare({"completions": {}})

    def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        """Send a change notice to every client that listens for it."""
        self.settings.broadcast(method, plain(params))

    def resource_changed(self, uri: str) -> None:
        self.notify(RESOURCE_UPDATED, {"uri": uri})

    @property
    def async_handlers(self) -> list[str]:
        """The names of the handlers that need an event loop."""
        router = self.router
        tables: list[Mapping[Any, Handler]] = [router.completions, router.methods, self._dispatcher.notifications]
        tables += [router.tools.entries, router.prompts.entries, router.resources.entries, router.templates.entries]
        return [handler.label for table in tables for handler in table.values() if handler.mode is ASYNC]

    # Serving by hand

    def connection(
        self, *, principal: str | None = None, request: Any = None, wake: Callable[[], object] | None = None
    ) -> ServerConnection:
        """`wake` is called, from any thread, when there is something new for `data_to_send`."""
        return ServerConnection(self.settings, principal, request, wake)

    def handle(self, connection: ServerConnection, event: Event) -> None:
        """Deal with one event to the end, on this thread."""
        complete(self.start(connection, event), "App.handle")

    async def handle_async(self, connection: ServerConnection, event: Event) -> None:
        """As `handle`, and awaits async handlers. Plain ones run on this thread."""
        await complete_async(self.start(connection, event))
