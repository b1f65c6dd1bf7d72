"""What a client remembers of its server: what the listing says of each tool, and results that may be used again."""

from collections.abc import Callable, Hashable
from typing import Any

import attrs
from msgspec import UNSET

from ..engine.events import Response
from ..engine.projection import plain
from ..engine.revisions import RESOURCE_UPDATED
from ..http import mirror
from ..validation import UnsupportedSchema, Validator
from ..wire import lenient, types
from ..wire.errors import InvalidMessage, Misuse
from ..wire.types import Json
from .options import Arguments
from .transport import log


class UnsendableArgument(Misuse):
    """An argument must be repeated in a header, and no header can hold it. A model may be who wrote it."""


@attrs.define
class KnownTool:
    """What a tool's listing says about its calls."""

    mirrors: mirror.Mirrors
    schema: Json | None
    task_support: Any = None
    check: Callable[[Any], str | None] | None = attrs.field(default=None, eq=False)

    def headers_for(self, arguments: Arguments) -> dict[str, str]:
        """The headers that repeat these arguments."""
        headers, given = {}, plain(arguments or {})
        for header, path in self.mirrors.items():
            try:
                if (value := mirror.value_at(given, path)) is not None:
                    headers[header] = mirror.encode(value)
            except ValueError as error:
                raise UnsendableArgument(f"The argument {'.'.join(path)} cannot be sent: {error}.") from None
        return headers


UNLISTED = KnownTool({}, None)


def _unchecked(value: Any) -> None:
    pass


class ToolCache:
    def __init__(self, validator: Validator | None) -> None:
        self._validator = validator
        self.known: dict[str, KnownTool] = {}  # each tool that has been looked up; UNLISTED if it was not found

    def learn(self, listing: list[types.Tool]) -> list[types.Tool]:
        """Take a whole listing, and give the tools in it that can be called."""
        usable, known = [], {name: it for name, it in self.known.items() if it is UNLISTED}
        for tool in listing:
            lenient.respell_schema(tool.input_schema)
            support = (tool.execution or {}).get("taskSupport")
            try:
                new = KnownTool(mirror.mirrors_of(tool.input_schema), plain(tool.output_schema), support)
            except ValueError as error:
                log.warning("The tool %r is left out: %s.", tool.name, error)
                continue
            old = self.known.get(tool.name, UNLISTED)
            known[tool.name] = old if old is not UNLISTED and old == new else new  # the old one's check is compiled
            usable.append(tool)
        self.known = known
        return usable

    def compile(self, name: str, tool: KnownTool) -> None:
        if tool.check is None and tool is not UNLISTED:
            try:
                tool.check = self._validator(tool.schema) if self._validator and tool.schema else _unchecked
            except UnsupportedSchema as error:
                fix = "Pass validator=None to call it unchecked."
                raise InvalidMessage(f"The output schema of the tool {name!r} cannot be used. {error} {fix}") from None
            except ValueError as error:
                log.warning("The results of the tool %r are not checked against its output schema. %s", name, error)
                tool.check = _unchecked

    def problem(self, name: str, tool: KnownTool, result: types.CallToolResult) -> str | None:
        """How the result breaks the tool's output schema, if it does."""
        if tool.check is None:
            self.compile(name, tool)
        if tool.check is None or tool.check is _unchecked:
            return None
        if result.structured_content is UNSET:
            return "it has no structuredContent"
        return tool.check(result.structured_content)


class ResultCache:
    """Replies are kept encoded, so no caller can change what another is given."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._size = capacity, 0
        self._entries: dict[Hashable, tuple[float, Response]] = {}
        # Counts invalidations, so that a reply which one has overtaken is not kept.
        self.epoch = 0

    def get(self, key: Hashable, now: float) -> Response | None:
        until, kept = self._entries.get(key, (now, None))
        return Response(kept.call, kept.message) if kept is not None and now < until else None

    def put(self, key: Hashable, response: Response, now: float, epoch: int) -> None:
        self._remove(key)
        ttl = response.ttl_ms
        if type(ttl) in (int, float) and ttl > 0 and epoch == self.epoch and response.kind == "complete":
            self._entries[key] = now + min(ttl, 2**53) / 1000, Response(response.call, response.message)
            self._size += len(response.message)
            while self._size > self._capacity:
                self._remove(next(iter(self._entries)))

    def _remove(self, key: Hashable) -> None:
        if key in self._entries:
            self._size -= len(self._entries.pop(key)[1].message)

    def invalidate(self, notice: str | None = None) -> None:
        """Drop what a change notice is about, or everything."""
        self.epoch += 1
        prefix = notice.split("/")[1] if notice else ""  # "tools", from notifications/tools/list_changed
        if notice == RESOURCE_UPDATED:
            prefix = "resources/read"  # it may be for a part of a resource that was read, so no read outlives it
        for key in [key for key, (_, kept) in self._entries.items() if kept.call.method.startswith(prefix)]:
            self._remove(key)
