"""The middleware by which an app offers what its upstreams do: their lists, calls and subscriptions."""

from collections.abc import Container
from functools import partial
from typing import Any

from ...app.app import App
from ...app.context import LATER, Context
from ...engine.revisions import METHODS
from ...wire import json, types
from ...wire.errors import (
    INTERNAL_ERROR,
    METHOD_NOT_FOUND,
    UNAVAILABLE,
    InvalidMessage,
    Misuse,
    PeerError,
    RpcError,
)
from ...wire.types import Json
from ...work.effects import Steps
from ...work.scheduler import Operation
from .callers import Caller
from .listings import LISTS, Listings
from .notices import Notices, wants_lists
from .paging import START, Place, Stretch, read_cursor, write_cursor
from .pool import OnVisit, Pool, Visit
from .relaying import RELAYED, Relay, key_of, sendable
from .roots import ROOTS_CHANGED
from .upstreams import Runtime, Upstream, UpstreamConnection, log

_INCOMPLETE = "sansio-mcp/incomplete"
# The kind of thing that each request is about. A completion says which in its parameters.
_KINDS = {"tools/call": "tools", "prompts/get": "prompts", "resources/read": "resources", "completion/complete": None}


class PureGateway:
    def __init__(self, app: App, runtime: Runtime) -> None:
        self.app, self._limits = app, app.settings.limits
        self._upstreams: dict[str, Upstream] = {}
        self._listings = Listings(app.router, self._upstreams)
        self._notices = Notices(app, runtime, partial(self._listings.owner, "resources"))
        self._pool = Pool(app, runtime, self._notices)
        changing = {"listChanged": True}
        resources = {**changing, "subscribe": True}
        app.declare({"tools": changing, "prompts": changing, "resources": resources, "completions": {}, "logging": {}})
        for method in LISTS:
            app.intercept(method, self._list)
        for method in _KINDS:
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
                        runtime.spawn(connection, connection.session.notify(ROOTS_CHANGED))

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

    def _describe(self, ctx: Context) -> Steps[None]:
        """An upstream with no prefix lends the gateway its instructions."""

        def instructions(visit: Visit) -> Operation[str | None]:
            return (yield from visit.connection.session.negotiate()).instructions

        found, upstream = {}, self._upstreams.get("")
        # A refusal is left to the first real request, since a client takes one here for a sign of the other era.
        if upstream and self.app.settings.instructions is None and not upstream.refusal(Caller.of(ctx)):
            found = yield from self._ask_each(ctx, [upstream], instructions)
        result = yield None
        if any(found.values()):
            result["instructions"] = found[self._upstreams[""]]

    @property
    def _has_several(self) -> bool:
        """Then one upstream that fails or is slow is left out, rather than failing what the others can answer."""
        return len(self._upstreams) > 1

    def _ask_each(self, ctx: Context, upstreams: list[Upstream], operation: OnVisit) -> Steps[dict[Upstream, Any]]:
        if self._has_several:
            return (yield from self._pool.ask_each(ctx, upstreams, operation))
        return {upstreams[0]: (yield from self._pool.ask(ctx, upstreams[0], operation))} if upstreams else {}

    def _list(self, ctx: Context) -> Steps[Json]:
        field = LISTS[ctx.method][0]
        places = read_cursor(ctx.event.routing.cursor)
        result: Json = (yield None) if places is None else {field: []}
        if "nextCursor" not in result:
            yield from self._add_upstreams(ctx, result, places or dict.fromkeys(self._upstreams, START))
        if "cacheScope" in result:
            result.update(ttlMs=0, cacheScope="private")
        return result

    def _add_upstreams(self, ctx: Context, result: Json, places: dict[str, Place]) -> Steps[None]:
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

        found: dict[Upstream, Stretch] = yield from self._ask_each(ctx, asked, stretch)
        self._own_up_to_gaps(ctx, asked, found.keys(), result)
        for item in (item for it in found.values() for item in it.items):
            try:
                sendable(ctx, {field: [item]})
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

    def _relay(self, ctx: Context) -> Steps[Any] | None:
        """None for what is not an upstream's. The router then serves it, or says that there is no such thing."""
        method, named = ctx.method, ctx.params
        if (kind := _KINDS[method]) is None:
            kind = "prompts" if ctx.event.params_as(types.CompleteParams).ref.type == "ref/prompt" else "resources"
            named = named["ref"]
        if (upstream := self._listings.owner(kind, name := named.get(key_of(kind)))) is None:
            return None
        state = ctx.remembered[RELAYED][0] if RELAYED in ctx.remembered else None
        return self._pool.ask(ctx, upstream, Relay(ctx, method, self._listings, kind, name).forward, state)

    def other_methods(self, ctx: Context) -> Steps[Any] | None:
        """Middleware that sends methods which neither we nor the app know to the upstream with no prefix."""
        if ctx.method in METHODS or ctx.method in self.app.router.methods or "" not in self._upstreams:
            return None
        return self._pool.ask(ctx, self._upstreams[""], Relay(ctx, ctx.method, self._listings).forward)

    def _subscribe(self, ctx: Context) -> Steps[Any]:
        request, uris = ctx.event, [ctx.event.params.get("uri")]
        if request.revision.stateless:
            uris = [uri for _, uri in ctx.connection.topics_of(request)]
        owners = {uri: self._listings.owner("resources", uri) for uri in uris if isinstance(uri, str)}

        lists = request.revision.stateless and wants_lists(request)
        used: dict[Upstream, UpstreamConnection] = {}

        def watch(visit: Visit) -> Operation[list[str]]:
            used[visit.connection.upstream] = visit.connection
            if lists:
                yield from self._notices.hear_lists(visit.connection)
            agreed = []
            for uri in [uri for uri, owner in owners.items() if owner is visit.connection.upstream]:
                visible = not ctx.hides_any or (yield from self._listings.visible(visit, "resources", uri))
                if visible and (yield from self._notices.watch(visit.connection, request, uri)):
                    agreed.append(uri)
            return agreed

        asked = [it for it in self._upstreams.values() if lists or it in owners.values()]
        try:
            watched = yield from self._ask_each(ctx, asked, watch)
            # Closing a connection ends only the listens that had been acknowledged by then.
            while any(used[upstream].retired for upstream in watched):
                watched = yield from self._ask_each(ctx, asked, watch)
        except RpcError as error:
            # A client whose listen was ended comes again, and must not give up because there is no room yet.
            raise RpcError(UNAVAILABLE, error.message) if error.code == INTERNAL_ERROR else error from None
        for owner in owners.values():
            if owner is not None and owner not in watched:
                raise owner.failure(UNAVAILABLE)
        agreed = {uri for found in watched.values() for uri in found}
        router = self.app.router
        result = router.serve_builtin(
            ctx, lambda topic: topic[1] in agreed if owners.get(topic[1] or "") else router.may_follow(topic, ctx)
        )
        return LATER if result is None else result
