"""Which upstream owns a name, and what each one shows to a caller."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

from ...app.router import Router
from ...app.schema import portable
from ...app.templates import TemplateIndex, UriTemplate
from ...client.options import CallOptions
from ...client.session import Page
from ...engine import projection
from ...wire import lenient, types
from ...wire.names import Names, may_be_changed
from ...wire.types import Json
from ...work.scheduler import Operation
from .paging import START, Place, Stretch, cut
from .pool import Visit
from .upstreams import Upstream, log

# method -> the result's field, the type of an item, and the item's field that identifies it
LISTS: dict[str, tuple[str, Any, str]] = {
    "tools/list": ("tools", types.Tool, "name"),
    "prompts/list": ("prompts", types.Prompt, "name"),
    "resources/list": ("resources", types.Resource, "uri"),
    "resources/templates/list": ("resourceTemplates", types.ResourceTemplate, "uriTemplate"),
}


class Listings:
    def __init__(self, router: Router, upstreams: Mapping[str, Upstream]) -> None:
        self._router, self._upstreams = router, upstreams
        self.names = Names()

    def owner(self, kind: str, value: Any) -> Upstream | None:
        """None for what is the app's own, or nobody's."""
        router = self._router
        if not isinstance(value, str) or value in getattr(router, kind).entries or value in router.templates.entries:
            return None
        if kind != "resources":
            return self._upstreams.get(self.names.server_of(value) or "")
        try:
            if router.fixed(value) or router.index.match(value):
                return None
        except ValueError:
            return None
        for upstream in self._upstreams.values():
            if upstream.prefix and value.startswith(upstream.mark("uri")):
                return upstream
        return self._upstreams.get("")

    def _published(self, upstream: Upstream, kind: str, value: str) -> str:
        if kind == "resources":
            return upstream.mark("uri") + value
        return (self.names.of_tool if kind == "tools" else self.names.of_prompt)(upstream.prefix, value)

    def original(self, visit: Visit, kind: str, value: str) -> Operation[str | None]:
        """The name with no prefix. None if that would be listed under another name, which middleware may refuse."""
        connection, upstream = visit.connection, visit.connection.upstream
        if kind != "resources" and may_be_changed(value):
            if value not in connection.originals.get(kind, ()):
                yield from self.listed(visit, f"{kind}/list")
            if value in connection.originals[kind]:
                return connection.originals[kind][value]
        original = value.removeprefix(upstream.mark("uri" if kind == "resources" else "name"))
        return original if self._published(upstream, kind, original) == value else None

    def listed(self, visit: Visit, method: str) -> Operation[list[Json]]:
        return (yield from self.stretch(visit, method, START, math.inf)).items

    def stretch(self, visit: Visit, method: str, start: Place, room: float) -> Operation[Stretch]:
        """What the caller may see of the next `room` bytes of an upstream's list."""
        ctx, upstream = visit.ctx, visit.connection.upstream
        field, shape, key = LISTS[method]
        items, wrapped, originals, kind = [], set(), {}, method.partition("/")[0]
        options: CallOptions = {"capabilities": visit.caller.capabilities}
        pages: list[Page[Json]] = yield from visit.connection.session.list_pages(
            method, field, dict, options, start.cursor, room
        )
        found, following = cut(pages, start, room)
        for item in found:
            if not isinstance(name := item.get(key), str):
                continue
            item[key] = self._published(upstream, kind, name)
            if item[key] != upstream.mark(key) + name:
                originals[item[key]] = name
            item.pop("execution", None)  # tasks do not cross
            try:
                item, listing = _read(item, shape)
            except msgspec.ValidationError as error:
                log.warning("The upstream's %r is malformed, and left out: %s.", item[key], error)
                continue
            if field == "tools" and listing.output_schema is not None and projection.is_wrapped(listing.output_schema):
                wrapped.add(name)
            if not ctx.hides(listing) and self.owner(kind, item[key]) is upstream:
                items.append(_for_any_host(item) if kind == "tools" and upstream.prefix else item)
        connection = visit.connection
        # After a part of the list, these are worked out from the whole of it when they are needed.
        is_whole = start == START and following is None
        connection.originals[kind] = originals if is_whole else {}
        if field == "tools":
            connection.wrapped = wrapped if is_whole else None
        return Stretch(items, following)

    def visible(self, visit: Visit, kind: str, value: str) -> Operation[bool]:
        """Once middleware hides anything, only what is listed can be used."""
        method, mark = f"{kind}/list", visit.connection.upstream.mark("uri")
        if any(it[LISTS[method][2]] == value for it in (yield from self.listed(visit, method))):
            return True
        if kind != "resources":
            return False
        # A hidden resource stays so, even if a visible template matches its URI.
        uri, capabilities = value.removeprefix(mark), visit.caller.capabilities
        if any(it.uri == uri for it in (yield from visit.connection.session.list_resources(capabilities=capabilities))):
            return False
        index: TemplateIndex[str] = TemplateIndex()
        shown = {it["uriTemplate"] for it in (yield from self.listed(visit, "resources/templates/list"))}
        try:
            for template in (yield from visit.connection.session.list_resource_templates(capabilities=capabilities)):
                index.add(UriTemplate(template.uri_template), mark + template.uri_template)
            return value in shown or ((found := index.match(uri)) is not None and found[0] in shown)
        except ValueError:
            return False


def _read(item: Json, shape: Any) -> tuple[Json, Any]:
    """An item as the specification spells it, and as its type."""
    if isinstance(item.get("inputSchema"), dict):
        lenient.respell_schema(item["inputSchema"])
    try:
        return item, msgspec.convert(item, shape)
    except msgspec.ValidationError:
        item = lenient.respelled(item, shape)
        return item, msgspec.convert(item, shape)


def _for_any_host(tool: Json) -> Json:
    """One upstream's schema must not make a host drop the tools of all."""
    return tool | {key: portable(tool[key]) for key in ("inputSchema", "outputSchema") if key in tool}
