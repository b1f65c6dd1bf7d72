"""From a request to the handler that it names, or straight to its result where no handler is needed."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ..engine.events import Request
from ..engine.limits import Limits
from ..engine.revisions import CUSTOM, METHODS, NOTICES, RESOURCE_UPDATED
from ..engine.server import ServerConnection
from ..engine.subscriptions import Topic
from ..lazy import lazy
from ..wire import types, uris
from ..wire.errors import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError
from ..wire.types import Json
from .catalog import Catalog
from .context import Context
from .entries import Cache, Entry, Prompt, Resource, Tool, choices, completion, not_found
from .handler import Handler

if TYPE_CHECKING:
    from .templates import TemplateIndex

# A handler and the values for its arguments; or an encoded result; or None for a listen, which the engine ends.
Route = tuple[Handler, Any] | bytes | None
# The requests whose parameters have URIs of resources.
NAME_RESOURCES = frozenset({"resources/read", "resources/subscribe", "resources/unsubscribe", "subscriptions/listen"})


class Router:
    """What `ctx` hides is treated exactly as if it did not exist."""

    def __init__(self, page_size: int, cache: Cache) -> None:
        self.tools: Catalog[Tool] = Catalog("tools", page_size, cache)
        self.prompts: Catalog[Prompt] = Catalog("prompts", page_size, cache)
        self.resources: Catalog[Resource] = Catalog("resources", page_size, cache)
        self.templates: Catalog[Resource] = Catalog("resourceTemplates", page_size, cache)
        self._indexes: list[TemplateIndex[Resource]] = []
        self._spelled: dict[str, str] = {}  # each fixed resource's URI, by its normal form
        self.completions: dict[tuple[str, str], Handler] = {}
        self.methods: dict[str, Handler] = {}
        self._lists: dict[str, Catalog[Any]] = {
            "tools/list": self.tools,
            "prompts/list": self.prompts,
            "resources/list": self.resources,
            "resources/templates/list": self.templates,
        }

    @lazy
    def index(self) -> "TemplateIndex[Resource]":
        from .templates import TemplateIndex  # A server with no templates starts a millisecond sooner without it.

        self._indexes.append(TemplateIndex())
        return self._indexes[0]  # Threads that come at once each make one, and all use the first.

    def _catalog_of(self, entry: Entry) -> Catalog[Any]:
        if isinstance(entry, Resource):
            return self.templates if entry.template else self.resources
        return self.tools if isinstance(entry, Tool) else self.prompts

    def entries(self) -> list[Entry]:
        return [entry for catalog in self._lists.values() for entry in catalog.entries.values()]

    def find(self, like: Entry) -> Entry | None:
        """The entry of the same kind that has this one's name or URI."""
        return self._catalog_of(like).entries.get(like.key)

    def add(self, entry: Entry) -> None:
        self._catalog_of(entry).add(entry)
        if isinstance(entry, Resource) and entry.template:
            self.index.add(entry.template, entry)
        elif isinstance(entry, Resource):
            self._spelled[uris.normal(entry.key)] = entry.key

    def remove(self, entry: Entry) -> None:
        if isinstance(entry, Resource) and entry.template:
            self.index.remove(entry.key)
        elif isinstance(entry, Resource) and self._spelled.get(uris.normal(entry.key)) == entry.key:
            self._spelled.pop(uris.normal(entry.key), None)
        self._catalog_of(entry).remove(entry.key)

    def route(self, connection: ServerConnection, request: Request, ctx: Context | None) -> Route:
        """Raises the RpcError to reply with."""
        method = request.method
        if method == "tools/call":
            name = request.routing.name
            tool = self.tools.entries.get(name) if type(name) is str else None
            if tool is None or (ctx is not None and ctx.hides(tool.listing)):
                raise _unknown("tool", name)
            if (tool.scopes or tool.mirrors) and not self.admits(connection, request, tool):
                raise self.refusal(connection, request, tool, ctx)
            return tool, request.routing.arguments
        if method in self._lists:
            return self._lists[method].page(connection, request, ctx)
        if method == "resources/read":
            uri = request.target
            return self._resource(uri if type(uri) is str else request.params_as(types.UriParams).uri, ctx)
        if method == "prompts/get":
            name = request.routing.name
            name = name if type(name) is str else request.params_as(types.NamedParams).name
            return _visible(self.prompts.entries.get(name), "prompt", name, ctx), request.routing.arguments
        if method == "completion/complete":
            return self._completion(connection, request, ctx)
        if method in self.methods:
            return self.methods[method], {key: value for key, value in request.params.items() if key != "_meta"}
        if not METHODS.get(method, CUSTOM).builtin:
            raise RpcError(METHOD_NOT_FOUND, f"This server has no method {method[:200]!r}.")
        if ctx is None:
            result = connection.serve(request)
        else:
            result = self.serve_builtin(ctx, lambda topic: self.may_follow(topic, ctx))
        return None if result is None else connection.encode_result(request, result)

    def keys_of(self, method: str) -> list[str]:
        """The names or URIs in one of the lists."""
        return list(self._lists[method].entries)

    def tool_of(self, request: Request) -> Tool | None:
        """The tool that a request calls, hidden or not."""
        name = request.routing.name
        return self.tools.entries.get(name) if request.method == "tools/call" and type(name) is str else None

    def admits(self, connection: ServerConnection, request: Request, tool: Tool) -> bool:
        """The one check of a tool's `scopes=` and mirrored headers, whatever the transport and whoever answers."""
        return connection.transport.admits(request, tool)

    def refusal(self, connection: ServerConnection, request: Request, tool: Tool, ctx: Context | None) -> RpcError:
        """For a call that is not admitted. The transport's own refusal would show that a hidden tool exists."""
        if ctx is not None and ctx.hides(tool.listing):
            return _unknown("tool", request.routing.name)
        return connection.transport.refuse(request, tool)

    def fixed(self, uri: str) -> Resource | None:
        """The resource that is no template, and has this URI in any spelling."""
        entries = self.resources.entries
        return entries.get(uri) or (entries.get(self._spelled.get(uris.normal(uri), "")) if entries else None)

    def as_registered(self, request: Request, limits: Limits) -> Request:
        """A request of `NAME_RESOURCES` with each URI spelled as the app spells it, so that middleware may compare."""
        if request.method == "subscriptions/listen":
            return self._listen_as_registered(request, limits)
        uri = request.target or request.params.get("uri")
        if type(uri) is not str or (spelled := self._registered_spelling(uri)) == uri:
            return request
        return restated(request, request.method, {**request.params, "uri": spelled})

    def _listen_as_registered(self, listen: Request, limits: Limits) -> Request:
        wanted, key = listen.params.get("notifications"), NOTICES[RESOURCE_UPDATED].filter
        if not isinstance(wanted, dict) or not isinstance(listed := wanted.get(key), list):
            return listen
        if not all(type(uri) is str for uri in listed) or len(distinct := set(listed)) > limits.subscriptions:
            return listen  # which the engine refuses
        spelled = {uri: self._registered_spelling(uri) for uri in distinct}
        wanted = {**wanted, key: [spelled[uri] for uri in listed]}
        return restated(listen, listen.method, {**listen.params, "notifications": wanted})

    def _registered_spelling(self, uri: str) -> str:
        if uris.has_plain_path(uri) and self.fixed(uri) is None:
            return uri  # Any template would spell it so, and the one match can wait for `route`.
        try:
            resource, _ = self._resource(uri, None)
        except RpcError:
            return uri
        return resource.key if resource.template is None else resource.template.respelled(uri)

    def serve_builtin(self, ctx: Context, allow: Callable[[Topic], bool]) -> Json | None:
        """As `ServerConnection.serve`. A client is subscribed in its own spelling, by which it knows the notices."""
        if ctx.method != "subscriptions/listen":
            return ctx.connection.serve(ctx.event, allow)
        kept = set(ctx.connection.topics_of(ctx.seen))  # Middleware may have taken some out of `ctx.params`.

        def is_kept(topic: Topic) -> bool:
            method, uri = topic
            return topic in kept or (uri is not None and (method, self._registered_spelling(uri)) in kept)

        return ctx.connection.serve(ctx.event, lambda topic: is_kept(topic) and allow(topic))

    def _resource(self, uri: str, ctx: Context | None) -> tuple[Resource, Any]:
        try:
            found = (fixed, {}) if (fixed := self.fixed(uri)) else self.index.match(uri)
        except ValueError as error:
            raise RpcError(INVALID_PARAMS, f"The URI is refused: {error}") from None
        if found is None or (ctx is not None and ctx.hides(found[0].listing)):
            raise not_found(uri)
        return found

    def may_follow(self, topic: Topic, ctx: Context) -> bool:
        method, uri = topic
        if method == RESOURCE_UPDATED and uri is not None and ctx.hides_any:
            try:
                self._resource(uri, ctx)
            except RpcError:
                return False
        return True

    def _completion(self, connection: ServerConnection, request: Request, ctx: Context | None) -> Route:
        params = request.params_as(types.CompleteParams)
        name, typed = params.argument.name, params.argument.value
        owner: Prompt | Resource
        if params.ref.type == "ref/prompt":
            owner = _visible(self.prompts.entries.get(params.ref.name or ""), "prompt", params.ref.name, ctx)
        else:
            uri = params.ref.uri or ""
            owner = _visible(self.templates.entries.get(uri) or self.resources.entries.get(uri), "resource", uri, ctx)
        if owner.delegate is not None:
            return owner, {}
        if handler := self.completions.get((owner.key, name)):
            return handler, {"value": typed, "arguments": (params.context and params.context.arguments) or {}}
        matches = [choice for choice in choices(owner, name) if choice.casefold().startswith(typed.casefold())]
        return connection.encode_result(request, completion(matches))


def restated(request: Request, method: str, params: dict[str, Any]) -> Request:
    """A stand-in that is only read. The reply still goes to the request itself."""
    routing = replace(request.routing, name=params.get("name"), cursor=params.get("cursor"))
    return replace(request, method=method, routing=routing, _params=params)


def _visible(entry: Prompt | Resource | None, kind: str, name: Any, ctx: Context | None) -> Prompt | Resource:
    if entry is None or (ctx is not None and ctx.hides(entry.listing)):
        raise _unknown(kind, name)
    return entry


def _unknown(kind: str, name: Any) -> RpcError:
    return RpcError(INVALID_PARAMS, f"There is no {kind} {repr(name)[:200]}.")
