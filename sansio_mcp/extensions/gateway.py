"""A gateway's rules: which upstream owns a name, and how a request, its questions and its result cross over."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from functools import partial
from typing import Any, NoReturn

import attrs
import msgspec
from msgspec import Raw

from ..app.app import App
from ..app.context import LATER, Asking, Context
from ..app.templates import TemplateIndex, UriTemplate
from ..client import InputNeeded, Session
from ..client.listening import Listening
from ..client.options import CallOptions, ClientOptions
from ..engine import builtin, projection
from ..engine.events import Notification, Request
from ..engine.lifecycle import OPEN
from ..engine.revisions import METHODS, NOTICES
from ..engine.rounds import Readable
from ..engine.scheduler import Operation
from ..wire import json, types
from ..wire.errors import INTERNAL_ERROR, INVALID_PARAMS, InvalidMessage, McpError, Misuse, PeerError, RpcError
from ..wire.types import Json

log = logging.getLogger("sansio_mcp")

# Middleware may leave keys under this name in `ctx.locals`, to be added to the `_meta` of what is forwarded.
FORWARDED_META = "forwarded_meta"
# It marks the upstream's questions and state, since the gateway's own middleware may have some too.
_RELAYED = "upstream-"
_ROOTS_CHANGED = "notifications/roots/list_changed"
# method -> the result's field, the type of an item, and the item's field that identifies it
_LISTS: dict[str, tuple[str, Any, str]] = {
    "tools/list": ("tools", types.Tool, "name"),
    "prompts/list": ("prompts", types.Prompt, "name"),
    "resources/list": ("resources", types.Resource, "uri"),
    "resources/templates/list": ("resourceTemplates", types.ResourceTemplate, "uriTemplate"),
}
_ANSWERERS = {
    "elicitation.form": "on_elicit",
    "elicitation.url": "on_url",
    "sampling": "on_sample",
    "roots": "on_roots",
}
_Members = dict[str, Raw]


@attrs.define(eq=False)
class Upstream:
    prefix: str
    target: Any
    options: Mapping[str, Any]
    per_user: Callable[[str | None], Mapping[str, Any]] | None
    links: list["Link"] = attrs.Factory(list)  # the one used last is last

    def mark(self, key: str) -> str:
        """What goes before a name or a URI. A URI's scheme may hold a "+", so it stays a URI and a template."""
        return self.prefix and self.prefix + ("_" if key == "name" else "+")


@attrs.define(eq=False)
class Link:
    """One principal's connection to an upstream. Nothing that arrives on it can be another's."""

    upstream: Upstream
    principal: str | None
    # What its client can be asked. An older server is told once, so other clients need other links. None fits any.
    abilities: frozenset[str] | None
    calls: list[Context] = attrs.Factory(list)
    watches: dict[str, tuple[Listening, list[Request]]] = attrs.Factory(dict)
    wrapped: set[str] | None = None  # the tools whose structured content the older era wraps
    runner: Any = None  # the adapter's


class PureGateway(ABC):
    def __init__(self, app: App) -> None:
        self.app, self._limits = app, app.settings.limits
        self._upstreams: dict[str, Upstream] = {}
        changing = {"listChanged": True}
        resources = {**changing, "subscribe": True}
        app.declare({"tools": changing, "prompts": changing, "resources": resources, "completions": {}, "logging": {}})
        for method in _LISTS:
            app.intercept(method, self._list)
        for method in ("tools/call", "prompts/get", "resources/read", "completion/complete"):
            app.intercept(method, self._relay)
        for method in ("subscriptions/listen", "resources/subscribe"):
            app.intercept(method, self._subscribe)
        for method in ("server/discover", "initialize"):
            app.intercept(method, self._describe)

        async def gateway() -> None:
            for link in self._links():
                self._spawn(link, Session.notify, _ROOTS_CHANGED)

        # Being async, this also tells the adapters that the app needs an event loop.
        app.notification(_ROOTS_CHANGED)(gateway)

    def _add(self, upstream: Upstream) -> None:
        if not re.fullmatch(r"([a-z][a-z0-9-]*)?", upstream.prefix) or upstream.prefix in self._upstreams:
            rule = "a prefix is used once, and is lower-case letters, digits and hyphens, or empty"
            raise Misuse(f"Cannot mount under {upstream.prefix!r}: {rule}.")
        self._upstreams[upstream.prefix] = upstream
        for kind in ("tools", "prompts", "resources"):
            self.app.settings.broadcast(f"notifications/{kind}/list_changed")

    # What an adapter does

    @abstractmethod
    def _open(self, link: Link, options: ClientOptions) -> None:
        """Connect, with `per_user` options too, and run `_begin`. On failure, take the link from its upstream."""

    @abstractmethod
    def _close(self, link: Link) -> None: ...

    @abstractmethod
    async def _run(self, work: list[tuple[Link, Callable[[Session], Operation[Any]]]], seconds: float | None) -> Any:
        """Run these side by side, and return a list of each one's result or exception."""

    @abstractmethod
    def _spawn(self, link: Link, operation: Callable[..., Operation[Any]], *args: Any) -> None: ...

    @abstractmethod
    def _announce(self, method: str, uri: str | None) -> None:
        """Send a change notice soon, and once however many links report it."""

    # Links

    def _links(self) -> list[Link]:
        return [link for upstream in self._upstreams.values() for link in upstream.links]

    def _link(self, upstream: Upstream, ctx: Context) -> Link:
        links, abilities = upstream.links, frozenset(filter(ctx.can, (*_ANSWERERS, "sampling.tools")))
        link = next((it for it in links if it.principal == ctx.principal and it.abilities in (None, abilities)), None)
        if link is not None:
            links.remove(link)
        else:
            if len(links) >= self._limits.upstream_connections:
                if not (idle := [it for it in links if not it.calls]):
                    raise RpcError(INTERNAL_ERROR, self._limits.exceeded("upstream_connections", "This request"))
                links.remove(oldest := min(idle, key=lambda it: bool(it.watches)))
                self._close(oldest)
            link = Link(upstream, ctx.principal, abilities)
            options: Any = {option: _unasked for ability, option in _ANSWERERS.items() if ability in abilities}
            options |= {"name": self.app.name, "capabilities": _capabilities(ctx), "limits": self._limits}
            options |= {"validator": None, "on_log": partial(_log_aside, link), **upstream.options}
            if isinstance(upstream.target, App):
                options["principal"] = ctx.principal
            self._open(link, options)
        links.append(link)
        return link

    def _begin(self, session: Session, link: Link) -> Operation[None]:
        if (yield from session.negotiate()).revision.stateless:
            link.abilities = None
        else:
            session.adopt_questions()
        changed, seconds = partial(self._changed, link), self._limits.upstream_time
        try:
            yield from session.listen(tools=True, prompts=True, resources=True, on_change=changed, timeout=seconds)
        except McpError as error:
            log.info("The upstream %r will not report changes: %s", link.upstream.prefix, error)

    def _changed(self, link: Link, change: Notification) -> None:
        link.wrapped, uri = None, change.params.get("uri")
        if change.method in NOTICES:
            self._announce(change.method, link.upstream.mark("uri") + uri if isinstance(uri, str) else None)

    def _ask(
        self, ctx: Context, upstreams: list[Upstream], operation: Callable[..., Operation[Any]], spare: bool = False
    ) -> Generator[Any, Any, list[Any]]:
        """Each upstream's result. With `spare`, one that fails or is slow is left out, unless it is the only one."""
        spare = spare and len(self._upstreams) > 1
        links = [self._link(upstream, ctx) for upstream in upstreams]
        for link in links:
            link.calls.append(ctx)
        try:
            work = [(link, partial(operation, link=link, ctx=ctx)) for link in links]
            outcomes = yield ctx.run(self._run, work, self._limits.upstream_time if spare else None)
        finally:
            for link in links:
                link.calls.remove(ctx)
        for upstream, error in zip(upstreams, outcomes, strict=True):
            if isinstance(error, PeerError) and not spare:
                raise RpcError(error.code, error.message, error.data)
            if isinstance(error, Exception):
                # The cause may hold an address, or the end of a child's stderr.
                name = f"upstream {upstream.prefix!r}" if upstream.prefix else "upstream"
                log.warning("The %s failed: %s", name, error if isinstance(error, McpError) else repr(error))
                if not spare:
                    raise RpcError(INTERNAL_ERROR, f"The {name} failed; the gateway's log has the cause.")
        return [outcome for outcome in outcomes if not isinstance(outcome, Exception)]

    def _owner(self, kind: str, key: str, value: Any) -> Upstream | None:
        """None for what is the app's own, or nobody's."""
        router = self.app.router
        if not isinstance(value, str) or value in getattr(router, kind).entries or value in router.templates.entries:
            return None
        try:
            if key != "name" and router.index.match(value):
                return None
        except ValueError:
            return None
        prefix, marked, _ = value.partition("_" if key == "name" else "+")
        return (self._upstreams.get(prefix) if marked else None) or self._upstreams.get("")

    # Requests

    def _describe(self, ctx: Context) -> Generator[Any, Any, None]:
        """An upstream with no prefix lends the gateway its instructions."""

        def instructions(session: Session, **_: Any) -> Operation[str | None]:
            return (yield from session.negotiate()).instructions

        found = []
        if "" in self._upstreams and self.app.settings.instructions is None:
            found = yield from self._ask(ctx, [self._upstreams[""]], instructions, spare=True)
        result = yield None
        if any(found):
            result["instructions"] = found[0]

    def _list(self, ctx: Context) -> Generator[Any, Any, None]:
        result = yield None
        if "nextCursor" not in result:
            listed = partial(self._listed, method=ctx.method)
            for items in (yield from self._ask(ctx, list(self._upstreams.values()), listed, spare=True)):
                result[_LISTS[ctx.method][0]] += items
        if "cacheScope" in result:
            result.update(ttlMs=0, cacheScope="private")

    def _listed(self, session: Session, link: Link, ctx: Context, method: str) -> Operation[list[Json]]:
        field, shape, key = _LISTS[method]
        items, wrapped = [], set()
        item: Json
        for item in (yield from session.list_all(method, field, dict, {"capabilities": _capabilities(ctx)})):
            if not isinstance(name := item.get(key), str):
                continue
            item[key] = link.upstream.mark(key) + name
            item.pop("execution", None)  # tasks do not cross
            try:
                listing = msgspec.convert(item, shape)
            except msgspec.ValidationError as error:
                log.warning("The upstream's %r is malformed, and left out: %s.", item[key], error)
                continue
            if field == "tools" and listing.output_schema is not None and projection.is_wrapped(listing.output_schema):
                wrapped.add(name)
            if not ctx.hides(listing) and self._owner(method.partition("/")[0], key, item[key]) is link.upstream:
                items.append(item)
        if field == "tools":
            link.wrapped = wrapped
        return items

    def _visible(self, session: Session, link: Link, ctx: Context, kind: str, value: str) -> Operation[bool]:
        """Once middleware hides anything, only what is listed can be used."""
        method = f"{kind}/list"
        if any(it[_LISTS[method][2]] == value for it in (yield from self._listed(session, link, ctx, method))):
            return True
        if kind != "resources":
            return False
        # A hidden resource stays so, even if a visible template matches its URI.
        uri = value.removeprefix(link.upstream.mark("uri"))
        if any(it.uri == uri for it in (yield from session.list_resources())):
            return False
        index: TemplateIndex[str] = TemplateIndex()
        shown = {it["uriTemplate"] for it in (yield from self._listed(session, link, ctx, "resources/templates/list"))}
        try:
            for template in (yield from session.list_resource_templates()):
                index.add(UriTemplate(template.uri_template), link.upstream.mark("uri") + template.uri_template)
            return value in shown or ((found := index.match(uri)) is not None and found[0] in shown)
        except ValueError:
            return False

    def _relay(self, ctx: Context) -> Generator[Any, Any, Any]:
        params = {key: it for key, it in ctx.params.items() if key not in ("_meta", "requestState", "inputResponses")}
        kind, named = ctx.method.partition("/")[0], params
        if kind == "completion":
            kind = "prompts" if ctx.event.params_as(types.CompleteParams).ref.type == "ref/prompt" else "resources"
            named = params["ref"] = dict(params["ref"])
        key = "uri" if kind == "resources" else "name"
        if (upstream := self._owner(kind, key, value := named.get(key))) is None:
            return None
        assert isinstance(value, str)
        named[key] = value.removeprefix(upstream.mark(key))
        # As in the App itself, a caller with no token has no scopes wherever tokens could have been checked.
        if kind == "tools" and isinstance(upstream.target, App) and ctx.connection.transport is not None:
            tool = upstream.target.router.tools.entries.get(named[key])
            if tool is not None and not tool.scopes <= (ctx.identity.scopes if ctx.identity else set()):
                raise RpcError(INVALID_PARAMS, f"This tool needs the scopes {' '.join(sorted(tool.scopes))}.")

        def forward(session: Session, link: Link, ctx: Context) -> Operation[Any]:
            if ctx.hides_any and not (yield from self._visible(session, link, ctx, kind, value)):
                return None  # the router says that there is no such thing
            return (yield from self._forward(session, link, ctx, params))

        [outcome] = yield from self._ask(ctx, [upstream], forward)
        if not isinstance(outcome, tuple):
            return outcome
        asking, drop = outcome
        if not ctx.event.revision.stateless:
            ctx.event.interrupt = partial(drop, asking.state[_RELAYED][0])
        ctx.finish(asking)
        return LATER

    def other_methods(self, ctx: Context) -> Generator[Any, Any, Any]:
        """Middleware that sends methods which neither we nor the app know to the upstream with no prefix."""
        if ctx.method in METHODS or ctx.method in self.app.router.methods or "" not in self._upstreams:
            return None
        params = {key: it for key, it in ctx.params.items() if key != "_meta"}
        return (yield from self._ask(ctx, [self._upstreams[""]], partial(self._forward, params=params)))[0]

    def _forward(self, session: Session, link: Link, ctx: Context, params: Json) -> Operation[Any]:
        meta = {key: it for key, it in ctx.meta.items() if key != "progressToken"} | ctx.locals.get(FORWARDED_META, {})
        options: CallOptions = {
            "by_hand": True,
            "meta": meta,
            "capabilities": _capabilities(ctx),
            "timeout": link.upstream.options.get("timeout", self._limits.call_time),  # the client has its own
            "on_progress": lambda it: ctx.progress(it.progress, it.total, it.message),
            "on_log": lambda it: ctx.log(it.data, it.level, it.logger),
        }
        if _RELAYED in ctx.remembered:
            options["state"], keys = ctx.remembered[_RELAYED]
            options["answers"] = {key: ctx.answers[_RELAYED + key] for key in keys if _RELAYED + key in ctx.answers}
        try:
            if ctx.method == "tools/call":
                response = yield from session.send_tool(params["name"], params.get("arguments"), **options)
            else:
                response = yield from session.send(ctx.method, params, **options)
        except InputNeeded as needed:
            if not needed.questions:
                yield from session.sleep(min(0.01 * 2**ctx.event.round.number, 1))  # the upstream is not ready
            asked = {_RELAYED + key: {**it, "about": None} for key, it in needed.questions.items()}
            state = {**ctx.remembered, _RELAYED: [needed.state, list(needed.questions)]}
            drop = partial(self._spawn, link, Session.drop_question)
            return Asking(asked, Readable(state) if len(state) == 1 else state), drop
        result = projection.members(response.raw)
        if "cacheScope" in result:
            result["cacheScope"] = "private"
        if ctx.method == "tools/call" and link.abilities is None and not ctx.event.revision.any_root:
            # The engine wraps what is no object. An object is wrapped only if its schema allows other things.
            if (data := bytes(result.get("structuredContent", b""))).startswith(b"{") and link.wrapped is None:
                yield from self._listed(session, link, ctx, "tools/list")
            if data.startswith(b"{") and params["name"] in (link.wrapped or ()):
                result["structuredContent"] = Raw(projection.wrap(data))
        try:
            return _marked(result, link.upstream.mark("uri")) if link.upstream.prefix else result
        except msgspec.ValidationError as error:
            raise InvalidMessage(f"The result of {ctx.method} is malformed: {error}.") from None

    def _subscribe(self, ctx: Context) -> Generator[Any, Any, Any]:
        request, uris = ctx.event, [ctx.params.get("uri")]
        if request.revision.stateless:
            uris = [uri for _, uri in builtin.topics(self.app.settings, request, None)]
        owners = {uri: self._owner("resources", "uri", uri) for uri in uris if isinstance(uri, str)}

        def watch(session: Session, link: Link, ctx: Context) -> Operation[list[str]]:
            mine = [uri for uri, owner in owners.items() if owner is link.upstream]
            agreed = []
            for uri in mine:
                visible = not ctx.hides_any or (yield from self._visible(session, link, ctx, "resources", uri))
                if visible and (yield from self._watch(session, link, request, uri)):
                    agreed.append(uri)
            return agreed

        asked = [it for it in self._upstreams.values() if request.revision.stateless or it in owners.values()]
        agreed = {uri for found in (yield from self._ask(ctx, asked, watch, spare=True)) for uri in found}
        follows = self.app.router.may_follow
        result = ctx.connection.serve(
            request, lambda topic: topic[1] in agreed if owners.get(topic[1] or "") else follows(topic, ctx)
        )
        return LATER if result is None else result

    def _watch(self, session: Session, link: Link, request: Request, uri: str) -> Operation[bool]:
        watches = link.watches
        for known in list(watches) if len(watches) >= self._limits.subscriptions else {uri} & watches.keys():
            listening, holders = watches[known]
            holders[:] = [it for it in holders if it.phase is OPEN or (it.session and known in it.session.subscribed)]
            if not holders or listening.changes.closed:
                watches.pop(known)[0].cancel()
        if uri not in watches:
            if len(watches) >= self._limits.subscriptions:
                raise PeerError(INVALID_PARAMS, self._limits.exceeded("subscriptions", "The number of subscriptions"))
            own = uri.removeprefix(link.upstream.mark("uri"))
            listening = yield from session.listen(uris=[own], on_change=partial(self._changed, link))
            if not listening.agreed or watches.setdefault(uri, (listening, []))[0] is not listening:
                listening.cancel()
        if uri in watches:
            watches[uri][1].append(request)
        return uri in watches


def _capabilities(ctx: Context) -> Json:
    """The client's, less tasks, whose ids would not find their way back."""
    capabilities = {key: it for key, it in ctx.capabilities.items() if key != "tasks"}
    if isinstance(extensions := capabilities.get("extensions"), dict):
        capabilities["extensions"] = {key: it for key, it in extensions.items() if not key.endswith("/tasks")}
    return capabilities


def _unasked(*_: Any) -> NoReturn:
    raise RpcError(INTERNAL_ERROR, "A gateway can pass on a question only as part of a call.")


def _log_aside(link: Link, line: types.LogMessage) -> None:
    """An older server's log line names no call."""
    if link.calls:
        link.calls[-1].log(line.data, line.level, line.logger)


def _marked(members: dict[str, Any], mark: str) -> dict[str, Any]:
    """With the prefix on each resource's URI. Text and data stay encoded."""
    if "uri" in members:
        members["uri"] = mark + msgspec.json.decode(members["uri"], type=str)
    for key in members.keys() & {"content", "contents", "messages", "resource"}:
        if b'"uri"' in bytes(members[key]):
            inner: Any = msgspec.json.decode(members[key], type=list[_Members] | _Members)
            marked = [_marked(it, mark) for it in inner] if isinstance(inner, list) else _marked(inner, mark)
            members[key] = Raw(json.encode(marked))
    return members
