"""How a request, its questions and its result cross a gateway."""

from collections.abc import Container, Generator
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw

from ...app.app import App
from ...app.context import LATER, Asking, Context, Ready
from ...client import InputNeeded
from ...client.options import CallOptions
from ...engine import projection
from ...engine.client import OF_ONE_HOP
from ...engine.events import Response
from ...engine.revisions import CUSTOM, METHODS
from ...engine.rounds import Readable
from ...engine.transport import CALLERS_SCOPES
from ...wire import json, types
from ...wire.errors import (
    INTERNAL_ERROR,
    METHOD_NOT_FOUND,
    UNAVAILABLE,
    InvalidMessage,
    MissingCapability,
    Misuse,
    PeerError,
    RpcError,
)
from ...wire.types import Json
from ...work.scheduler import Operation
from .callers import Caller
from .listings import LISTS, Listings
from .notices import Notices, wants_lists
from .paging import START, Place, Stretch, read_cursor, write_cursor
from .pool import Asked, Pool, Visit, caller_of
from .roots import ROOTS_CHANGED
from .upstreams import Runtime, Upstream, UpstreamConnection, log, tell

# Middleware may leave keys under this name in `ctx.locals`, to be added to the `_meta` of what is forwarded.
FORWARDED_META = "forwarded_meta"
# It marks the upstream's questions and state, since the gateway's own middleware may have some too.
_RELAYED = "upstream-"
_INCOMPLETE = "sansio-mcp/incomplete"
_ROOTS = "roots-for-upstream"
# Where each method's result has its content, and the result's type.
_BLOCKS_IN: dict[str, tuple[str, type[types.Result]]] = {
    "tools/call": ("content", types.CallToolResult),
    "prompts/get": ("messages", types.GetPromptResult),
    "resources/read": ("contents", types.ReadResourceResult),
}
_Members = dict[str, Raw]


class PureGateway:
    def __init__(self, app: App, runtime: Runtime) -> None:
        self.app, self._limits = app, app.settings.limits
        self._upstreams: dict[str, Upstream] = {}
        self._listings = Listings(app.router, self._upstreams)
        self._notices = Notices(app, runtime, partial(self._listings.owner, "resources", "uri"))
        self._pool = Pool(app, runtime, self._notices)
        changing = {"listChanged": True}
        resources = {**changing, "subscribe": True}
        app.declare({"tools": changing, "prompts": changing, "resources": resources, "completions": {}, "logging": {}})
        for method in LISTS:
            app.intercept(method, self._list)
        for method in ("tools/call", "prompts/get", "resources/read", "completion/complete"):
            app.intercept(method, self._relay)
        for method in ("subscriptions/listen", "resources/subscribe"):
            app.intercept(method, self._subscribe)
        for method in ("server/discover", "initialize"):
            app.intercept(method, self._describe)

        async def gateway() -> None:
            for upstream in self._upstreams.values():
                for connection in upstream.connections:
                    if connection.stateless is False and "roots" in connection.caller.abilities:
                        connection.roots.given = None
                        runtime.spawn(connection, lambda session: session.notify(ROOTS_CHANGED))

        # Being async, this also tells the adapters that the app needs an event loop.
        app.notification(ROOTS_CHANGED)(gateway)

    def _add(self, upstream: Upstream) -> None:
        if upstream.prefix in self._upstreams:
            raise Misuse(f"Cannot mount under {upstream.prefix!r}: a prefix is used once.")
        if isinstance(upstream.target, App):
            self.app.mounts(upstream.target)
        self._listings.names.add(upstream.prefix)
        self._upstreams[upstream.prefix] = upstream
        for kind in ("tools", "prompts", "resources"):
            self.app.settings.broadcast(f"notifications/{kind}/list_changed")

    def _describe(self, ctx: Context) -> Generator[Any, Any, None]:
        """An upstream with no prefix lends the gateway its instructions."""

        def instructions(visit: Visit) -> Operation[str | None]:
            return (yield from visit.session.negotiate()).instructions

        found, upstream = {}, self._upstreams.get("")
        # A refusal is left to the first real request, since a client takes one here for a sign of the other era.
        if upstream and self.app.settings.instructions is None and not upstream.refusal(caller_of(ctx)):
            found = yield from self._pool.ask(ctx, [upstream], instructions, spare=self._has_several)
        result = yield None
        if any(found.values()):
            result["instructions"] = found[self._upstreams[""]]

    @property
    def _has_several(self) -> bool:
        """Then one upstream that fails or is slow is left out, rather than failing what the others can answer."""
        return len(self._upstreams) > 1

    def _list(self, ctx: Context) -> Generator[Any, Any, Json]:
        field = LISTS[ctx.method][0]
        places = read_cursor(ctx.event.routing.cursor)
        result: Json = (yield None) if places is None else {field: []}
        if "nextCursor" not in result:
            yield from self._add_upstreams(ctx, result, places or dict.fromkeys(self._upstreams, START))
        if "cacheScope" in result:
            result.update(ttlMs=0, cacheScope="private")
        return result

    def _add_upstreams(self, ctx: Context, result: Json, places: dict[str, Place]) -> Generator[Any, Any, None]:
        field, _, key = LISTS[ctx.method]
        asked = [upstream for prefix, upstream in self._upstreams.items() if prefix in places]
        # Half is left for what prefixes and another revision's spelling add.
        room = (self._limits.message_size - len(json.encode(result))) / 2 / max(len(asked), 1)

        def stretch(visit: Visit) -> Operation[Stretch]:
            try:
                place = places[visit.connection.upstream.prefix]
                return (yield from self._listings.stretch(visit, ctx.method, place, room))
            except PeerError as error:
                if error.code != METHOD_NOT_FOUND or not self._has_several:
                    raise
                return Stretch([])  # it has none of this kind, which is no failure

        found: dict[Upstream, Stretch] = yield from self._pool.ask(ctx, asked, stretch, spare=self._has_several)
        self._own_up_to_gaps(ctx, asked, found.keys(), result)
        for item in (item for it in found.values() for item in it.items):
            try:
                _sendable(ctx, {field: [item]})
                result[field].append(item)
            except InvalidMessage as error:
                log.warning("The upstream's %r is left out. %s", item[key], error)
        if following := {upstream.prefix: it.following for upstream, it in found.items() if it.following is not None}:
            result["nextCursor"] = write_cursor(following)

    def _own_up_to_gaps(self, ctx: Context, asked: list[Upstream], answered: Container[Upstream], result: Json) -> None:
        """Mark a list that lacks an upstream which the caller may use, and have the caller ask for it again."""
        caller = Caller.of(ctx)
        for upstream in asked:
            if upstream in answered:
                upstream.failed_lists = 0
            elif upstream.refusal(caller) is None:
                upstream.failed_lists += 1
                result["_meta"] = {**result.get("_meta", {}), _INCOMPLETE: True}
                notice = f"notifications/{ctx.method.partition('/')[0]}/list_changed"
                self._notices.remind(ctx.principal, notice, upstream.failed_lists)

    def _relay(self, ctx: Context) -> Generator[Any, Any, Any]:
        params = _without(ctx.params, "_meta", "requestState", "inputResponses")
        kind, named = ctx.method.partition("/")[0], params
        if kind == "completion":
            kind = "prompts" if ctx.event.params_as(types.CompleteParams).ref.type == "ref/prompt" else "resources"
            named = params["ref"] = dict(params["ref"])
        key = "uri" if kind == "resources" else "name"
        if (upstream := self._listings.owner(kind, key, value := named.get(key))) is None:
            return None
        assert isinstance(value, str)

        # The annotation is quoted because it would be evaluated for each call, which takes a microsecond.
        def forward(visit: Visit) -> "Operation[Any]":
            if ctx.hides_any and not (yield from self._listings.visible(visit, kind, value)):
                return None  # the router says that there is no such thing
            named[key] = yield from self._listings.original(visit, kind, value)
            if named[key] is None:
                return None
            return (yield from self._forward(visit, params))

        state, _ = ctx.remembered.get(_RELAYED, (None, ()))
        outcome = (yield from self._pool.ask(ctx, [upstream], forward, state=state))[upstream]
        if not isinstance(outcome, Asked):
            return outcome
        if not ctx.event.revision.stateless:
            # Posted, because the dispatcher holds this request's interrupter until the round has ended.
            ctx.connection.post(self._pool.drop_if_cancelled, ctx.event, outcome)
        ctx.finish(outcome.asking)
        return LATER

    def other_methods(self, ctx: Context) -> Generator[Any, Any, Any]:
        """Middleware that sends methods which neither we nor the app know to the upstream with no prefix."""
        if ctx.method in METHODS or ctx.method in self.app.router.methods or "" not in self._upstreams:
            return None
        params = _without(ctx.params, "_meta")
        upstream = self._upstreams[""]
        return (yield from self._pool.ask(ctx, [upstream], partial(self._forward, params=params)))[upstream]

    def _send(self, visit: Visit, params: Json) -> Operation[Response]:
        """One round of a call. Raises InputNeeded if the upstream has questions."""
        session, connection, ctx = visit.session, visit.connection, visit.ctx
        meta = _without(ctx.meta, "progressToken", *OF_ONE_HOP) | ctx.locals.get(FORWARDED_META, {})
        if ctx.method == "tools/call" and connection.upstream.trusts_the_gateway:
            meta |= _limit_of(visit.caller, meta)
        options: CallOptions = {
            "by_hand": True,
            "meta": meta,
            "capabilities": visit.caller.capabilities,
            "timeout": connection.upstream.options.get("timeout", self._limits.call_time),  # the client has its own
            "on_progress": lambda it: tell(ctx.progress, it.progress, it.total, it.message),
            "on_log": partial(connection.pass_log_line, ctx),
        }
        if _RELAYED in ctx.remembered:
            options["state"], keys = ctx.remembered[_RELAYED]
            options["answers"] = {key: ctx.answers[_RELAYED + key] for key in keys if _RELAYED + key in ctx.answers}
        if connection.stateless or _RELAYED not in ctx.remembered:
            connection.count_call(visit.caller)
        connection.carrying.append(ctx)
        try:
            if ctx.method == "tools/call":
                response = yield from session.relay_tool(params["name"], params.get("arguments"), options)
            else:
                response = yield from session.send(ctx.method, params, **options)
        except (PeerError, MissingCapability, InputNeeded) as reply:
            # An older server's call goes on while it asks. After any other error, it may be going on.
            if connection.stateless or not isinstance(reply, InputNeeded):
                connection.unfinished -= 1
            raise
        finally:
            connection.carrying.remove(ctx)
        connection.unfinished -= 1
        return response

    def _pass_on_roots(self, visit: Visit) -> Operation[Asked | None]:
        """Before a call is sent, give an older upstream the roots that it has asked for, or ask the client for them."""
        connection, ctx, patience = visit.connection, visit.ctx, self._limits.upstream_turn_time
        if not METHODS.get(ctx.method, CUSTOM).may_ask or _RELAYED in ctx.remembered:
            return None
        if not (yield from connection.roots.are_wanted(visit.session, patience)):
            return None
        if _ROOTS not in ctx.answers:
            question: Json = {"method": "roots/list", "params": {}, "about": None}
            return Asked(Asking({_ROOTS: question}, dict(ctx.remembered)), connection, None)
        connection.knows_roots = True
        yield from connection.roots.give(visit.session, ctx.answers[_ROOTS], patience)
        return None

    def _forward(self, visit: Visit, params: Json) -> Operation[Any]:
        connection, ctx = visit.connection, visit.ctx
        may_want_roots = not connection.stateless and "roots" in visit.caller.abilities
        if may_want_roots and (asking_roots := (yield from self._pass_on_roots(visit))):
            return asking_roots
        try:
            response = yield from self._send(visit, params)
        except InputNeeded as needed:
            if not needed.questions:
                yield from visit.session.sleep(min(0.01 * 2**ctx.event.round.number, 1))  # the upstream is not ready
            _sendable(ctx, {"inputRequests": needed.questions})
            connection.knows_roots |= any(it["method"] == "roots/list" for it in needed.questions.values())
            asked = {_RELAYED + key: {**it, "about": None} for key, it in needed.questions.items()}
            state = {**ctx.remembered, _RELAYED: [needed.state, list(needed.questions)]}
            return Asked(Asking(asked, Readable(state) if len(state) == 1 else state), connection, needed.state)
        result: Json = response.result_as(_Members)
        if "cacheScope" in result:
            result["cacheScope"] = "private"
        if ctx.method == "tools/call" and connection.stateless and not ctx.event.revision.any_root:
            # The engine wraps what is no object. An object is wrapped only if its schema allows other things.
            if (data := bytes(result.get("structuredContent", b""))).startswith(b"{") and connection.wrapped is None:
                yield from self._listings.listed(visit, "tools/list")
            if data.startswith(b"{") and params["name"] in (connection.wrapped or ()):
                result["structuredContent"] = Raw(projection.wrap(data))
        try:
            return _passed_on(ctx, result, connection.upstream)
        except InvalidMessage:
            if ctx.method not in _BLOCKS_IN:
                raise
        key, kind = _BLOCKS_IN[ctx.method]
        blocks = getattr(response.result_as(kind), key)  # which reads other spellings
        return _passed_on(ctx, {**result, key: Raw(json.encode(blocks))}, connection.upstream)

    def _subscribe(self, ctx: Context) -> Generator[Any, Any, Any]:
        request, uris = ctx.event, [ctx.event.params.get("uri")]
        if request.revision.stateless:
            uris = [uri for _, uri in ctx.connection.topics_of(request)]
        owners = {uri: self._listings.owner("resources", "uri", uri) for uri in uris if isinstance(uri, str)}

        lists = request.revision.stateless and wants_lists(request)
        used: dict[Upstream, UpstreamConnection] = {}

        def watch(visit: Visit) -> Operation[list[str]]:
            used[visit.connection.upstream] = visit.connection
            if lists:
                yield from self._notices.hear_lists(visit.session, visit.connection)
            agreed = []
            for uri in [uri for uri, owner in owners.items() if owner is visit.connection.upstream]:
                visible = not ctx.hides_any or (yield from self._listings.visible(visit, "resources", uri))
                if visible and (yield from self._notices.watch(visit.session, visit.connection, request, uri)):
                    agreed.append(uri)
            return agreed

        asked = [it for it in self._upstreams.values() if lists or it in owners.values()]
        try:
            watched = yield from self._pool.ask(ctx, asked, watch, spare=self._has_several)
            # Closing a connection ends only the listens that had been acknowledged by then.
            while any(used[upstream].retired for upstream in watched):
                watched = yield from self._pool.ask(ctx, asked, watch, spare=self._has_several)
        except RpcError as error:
            # A client whose listen was ended comes again, and must not give up because there is no room yet.
            raise RpcError(UNAVAILABLE, error.message) if error.code == INTERNAL_ERROR else error from None
        for owner in owners.values():
            if owner is not None and owner not in watched:
                raise RpcError(UNAVAILABLE, f"The {owner.label} failed; the gateway's log has the cause.")
        agreed = {uri for found in watched.values() for uri in found}
        router = self.app.router
        result = router.serve_builtin(
            ctx, lambda topic: topic[1] in agreed if owners.get(topic[1] or "") else router.may_follow(topic, ctx)
        )
        return LATER if result is None else result


def _without(members: Json, *keys: str) -> Json:
    rest = members.copy()
    for key in keys:
        rest.pop(key, None)
    return rest


def _limit_of(caller: Caller, meta: Json) -> Json:
    """The `_meta` that keeps a call to its caller's scopes, and to those that an outer gateway has named."""
    if (scopes := caller.scopes) is None:
        return {}
    outer = meta.get(CALLERS_SCOPES, scopes)
    return {CALLERS_SCOPES: [scope for scope in scopes if isinstance(outer, list) and scope in outer]}


def _passed_on(ctx: Context, result: Json, upstream: Upstream) -> Ready:
    try:
        return _sendable(ctx, _marked(dict(result), upstream.mark("uri")) if upstream.prefix else result)
    except msgspec.ValidationError as error:
        raise InvalidMessage(f"The result of {ctx.method} is malformed: {error}.") from None


def _sendable(ctx: Context, result: Json) -> Ready:
    """The engine trusts a result to be well formed and its numbers to be finite, which an upstream's need not be."""
    try:
        return Ready(ctx.connection.encode_result(ctx.event, result))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InvalidMessage(f"The result of {ctx.method} is malformed: {error}.") from None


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
