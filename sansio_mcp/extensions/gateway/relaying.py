"""How one request, its questions and its result cross a gateway."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from ...app.context import Asking, Context, Ready
from ...client import InputNeeded
from ...client.options import CallOptions
from ...engine import projection
from ...engine.client import OF_ONE_HOP
from ...engine.events import Response
from ...engine.revisions import CUSTOM, METHODS
from ...engine.rounds import Readable
from ...engine.transport import CALLERS_SCOPES
from ...wire import json, types
from ...wire.errors import InvalidMessage, MissingCapability, Misuse, PeerError
from ...wire.types import Json
from ...work.scheduler import Operation
from .listings import Listings
from .pool import Asked, Visit
from .upstreams import Upstream, UpstreamConnection, log

# Middleware may leave keys under this name in `ctx.locals`, to be added to the `_meta` of what is forwarded.
FORWARDED_META = "forwarded_meta"
# This marks the upstream's questions and state, since the gateway's own middleware may have some too.
RELAYED = "upstream-"
_ROOTS = "roots-for-upstream"
_META_OF_ONE_HOP = frozenset({"progressToken", *OF_ONE_HOP})
_PARAMS_OF_ONE_HOP = frozenset({"_meta", "requestState", "inputResponses"})
# Where each method's result has its content, and the result's type.
_BLOCKS_IN: dict[str, tuple[str, type[types.Result]]] = {
    "tools/call": ("content", types.CallToolResult),
    "prompts/get": ("messages", types.GetPromptResult),
    "resources/read": ("contents", types.ReadResourceResult),
}
_Members = dict[str, Raw]


class Relay(Struct, eq=False):
    """One round of a request. `kind` and `name` say what it is about, and are None for a method that we do not know."""

    ctx: Context
    method: str
    listings: Listings
    kind: str | None = None  # "tools", "prompts" or "resources"
    name: Any = None  # as the gateway's caller knows it; a resource's is its URI
    connection: UpstreamConnection | None = None  # once it has been sent

    def forward(self, visit: Visit) -> Operation[Ready | Asked | None]:
        """None if the caller may not know of what it has named."""
        ctx, connection, name = self.ctx, visit.connection, self.name
        if self.kind is not None:
            if ctx.hides_any and not (yield from self.listings.visible(visit, self.kind, name)):
                return None
            if connection.upstream.prefix:
                name = yield from self.listings.original(visit, self.kind, name)
            if name is None:
                return None
        may_want_roots = not connection.stateless and "roots" in visit.caller.abilities
        if may_want_roots and (asking_roots := (yield from self._pass_on_roots(visit))):
            return asking_roots
        try:
            response = yield from self._send(visit, name)
        except InputNeeded as needed:
            if not needed.questions:  # the upstream is not ready
                yield from connection.session.sleep(min(0.01 * 2**ctx.event.round.number, 1))
            return self._questions(connection, needed)
        result: Json = response.result_as(_Members)
        if "cacheScope" in result:
            result["cacheScope"] = "private"
        if not ctx.event.revision.any_root and connection.stateless and self.method == "tools/call":
            yield from self._wrap_for_older_caller(visit, name, result)
        try:
            return _passed_on(ctx, result, connection.upstream)
        except InvalidMessage:
            if self.method not in _BLOCKS_IN:
                raise
        key, shape = _BLOCKS_IN[self.method]
        blocks = getattr(response.result_as(shape), key)  # which reads other spellings
        return _passed_on(ctx, {**result, key: Raw(json.encode(blocks))}, connection.upstream)

    def _send(self, visit: Visit, name: Any) -> Operation[Response]:
        """Raises InputNeeded if the upstream has questions."""
        ctx, session = self.ctx, visit.connection.session
        self.connection = connection = visit.connection
        options: CallOptions = {
            "by_hand": True,
            "meta": self._meta(visit),
            "capabilities": visit.caller.capabilities,
            # The gateway's caller has a timeout of its own.
            "timeout": connection.upstream.options.get("timeout", ctx.connection.limits.call_time),
            "on_progress": self._pass_progress,
            "on_log": self._pass_log_line,
        }
        if RELAYED in ctx.remembered:
            options["state"], keys = ctx.remembered[RELAYED]
            options["answers"] = {key: ctx.answers[RELAYED + key] for key in keys if RELAYED + key in ctx.answers}
        if connection.stateless or RELAYED not in ctx.remembered:
            connection.count_call(visit.caller)
        connection.carrying.append(ctx)
        try:
            if self.method == "tools/call":
                response = yield from session.relay_tool(name, ctx.params.get("arguments"), options)
            else:
                response = yield from session.send(self.method, self._params(name), **options)
        except (PeerError, MissingCapability, InputNeeded) as reply:
            # An older server's call goes on while it asks. After any other error, it may be going on.
            if connection.stateless or not isinstance(reply, InputNeeded):
                connection.unfinished -= 1
            raise
        finally:
            connection.carrying.remove(ctx)
        connection.unfinished -= 1
        return response

    def _params(self, name: Any) -> Json:
        """The caller's parameters, with the upstream's `name` for what they are about."""
        if self.kind is None:
            return {key: it for key, it in self.ctx.params.items() if key != "_meta"}
        params = {key: it for key, it in self.ctx.params.items() if key not in _PARAMS_OF_ONE_HOP}
        renamed = {key_of(self.kind): name}
        return params | ({"ref": params["ref"] | renamed} if self.method == "completion/complete" else renamed)

    def _meta(self, visit: Visit) -> Json:
        given = self.ctx.meta
        meta = {} if _META_OF_ONE_HOP.issuperset(given) else {k: given[k] for k in given if k not in _META_OF_ONE_HOP}
        meta.update(self.ctx.locals.get(FORWARDED_META, ()))
        trusts_us = self.method == "tools/call" and visit.connection.upstream.trusts_the_gateway
        if trusts_us and (scopes := visit.caller.scopes) is not None:
            # The call is kept to its caller's scopes, and to those that an outer gateway has named.
            outer = meta.get(CALLERS_SCOPES, scopes)
            meta[CALLERS_SCOPES] = [scope for scope in scopes if isinstance(outer, list) and scope in outer]
        return meta

    def _pass_progress(self, progress: types.Progress) -> None:
        try:
            self.ctx.progress(progress.progress, progress.total, progress.message)
        except (Misuse, ValueError) as error:
            log.warning("An upstream's progress is left out: %s", error)

    def _pass_log_line(self, line: types.LogMessage) -> None:
        assert self.connection is not None
        self.connection.pass_log_line(self.ctx, line)

    def _pass_on_roots(self, visit: Visit) -> Operation[Asked | None]:
        """Before a call is sent, give an older upstream the roots that it has asked for, or ask the client for them."""
        ctx, connection, patience = self.ctx, visit.connection, self.ctx.connection.limits.upstream_turn_time
        if not METHODS.get(self.method, CUSTOM).may_ask or RELAYED in ctx.remembered:
            return None
        if not (yield from connection.roots.are_wanted(connection.session, patience)):
            return None
        if _ROOTS not in ctx.answers:
            question: Json = {"method": "roots/list", "params": {}, "about": None}
            return Asked(Asking({_ROOTS: question}, dict(ctx.remembered)), connection, None)
        connection.knows_roots = True
        yield from connection.roots.give(connection.session, ctx.answers[_ROOTS], patience)
        return None

    def _questions(self, connection: UpstreamConnection, needed: InputNeeded) -> Asked:
        sendable(self.ctx, {"inputRequests": needed.questions})
        connection.knows_roots |= any(it["method"] == "roots/list" for it in needed.questions.values())
        asked = {RELAYED + key: {**it, "about": None} for key, it in needed.questions.items()}
        state = {**self.ctx.remembered, RELAYED: [needed.state, list(needed.questions)]}
        return Asked(Asking(asked, Readable(state) if len(state) == 1 else state), connection, needed.state)

    def _wrap_for_older_caller(self, visit: Visit, name: str, result: Json) -> Operation[None]:
        """The engine wraps structured content that is no object. An object is wrapped if its schema allows others."""
        if (data := bytes(result.get("structuredContent", b""))).startswith(b"{"):
            if visit.connection.wrapped is None:
                yield from self.listings.listed(visit, "tools/list")
            if name in (visit.connection.wrapped or ()):
                result["structuredContent"] = Raw(projection.wrap(data))


def key_of(kind: str) -> str:
    """The parameter that names one of this kind."""
    return "uri" if kind == "resources" else "name"


def sendable(ctx: Context, result: Json) -> Ready:
    """The engine trusts a result to be well formed and its numbers to be finite, which an upstream's need not be."""
    try:
        return Ready(ctx.connection.encode_result(ctx.event, result))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InvalidMessage(f"The result of {ctx.method} is malformed: {error}.") from None


def _passed_on(ctx: Context, result: Json, upstream: Upstream) -> Ready:
    try:
        return sendable(ctx, _marked(dict(result), upstream.mark("uri")) if upstream.prefix else result)
    except msgspec.ValidationError as error:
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
