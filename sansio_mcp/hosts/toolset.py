"""What is the same for every provider: naming tools, fitting their schemas, and reading a model's calls."""

import re
from abc import ABC, abstractmethod
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import attrs
import msgspec

from ..wire import json, types
from ..wire.errors import InvalidMessage, Misuse
from ..wire.names import safe_name
from ..wire.types import Json
from .dialects import Dialect
from .fitting import Fitted, without_nulls
from .normal import Normal


@attrs.frozen
class ToolCall:
    """A call that a model has asked for. Pass it to `Servers.answer`, after asking the user if you want to.

    `name` and `arguments` are as the server knows them, and `written_name` is the name that the model was given.
    `problem` says why the call cannot be made, as when the tool does not exist or the arguments are not JSON.
    """

    id: str | None
    name: str
    written_name: str
    _arguments: Json | None = None
    problem: str | None = None

    @property
    def arguments(self) -> Json:
        """Raises InvalidMessage if there is a `problem`, so that such a call is never made."""
        if self._arguments is None:
            raise InvalidMessage(str(self.problem))
        return self._arguments


@attrs.frozen
class Offer:
    """One tool, as a model is told of it."""

    name: str
    tool: types.Tool
    schema: Json
    strict: bool
    normal: Normal
    renamed: dict[str, str]  # the server's name for each argument that the model knows by another

    @property
    def description(self) -> str:
        return self.tool.description or self.tool.title or self.tool.name


@attrs.frozen
class Media:
    mime_type: str
    base64: str

    @property
    def url(self) -> str:
        return f"data:{self.mime_type};base64,{self.base64}"


@attrs.frozen
class Answer:
    """A result in terms that one provider takes. It has at least one part, and no text is blank."""

    call: ToolCall
    parts: list[str | Media]
    failed: bool

    @property
    def text(self) -> str:
        return "\n".join(it for it in self.parts if isinstance(it, str))

    @property
    def media(self) -> list[Media]:
        return [it for it in self.parts if isinstance(it, Media)]


class Toolset(ABC):
    """A list of tools in one provider's terms. It does no I/O and never changes."""

    _dialect: ClassVar[Dialect]
    _strict_dialect: ClassVar[Dialect | None] = None
    _media_types: ClassVar[frozenset[str]]
    _media_size: ClassVar[int]  # of one item in base64
    _marks_errors: ClassVar[bool]  # whether the API has a field that says that a tool failed

    def __init__(self, tools: Iterable[types.Tool], *, strict: bool = False) -> None:
        """With `strict`, each tool that can be is made strict, in order, until the provider's allowance is spent."""
        if strict and self._strict_dialect is None:
            raise Misuse(f"{self._dialect.provider} has no strict mode for a tool; leave out strict=.")
        self._offers: dict[str, Offer] = {}
        spent: Counter[str] = Counter()
        for tool in tools:
            name = self._name_for(tool)
            if name in self._offers:
                raise Misuse(f"Two tools are called {name!r}; connect_all gives each server's tools their own names.")
            normal = Normal(tool.input_schema)
            made_strict = self._strict(normal, spent) if strict else None
            fitted = made_strict or Fitted(normal, self._dialect)
            schema, renamed = self._with_safe_names(fitted.schema)
            self._offers[name] = Offer(name, tool, schema, made_strict is not None, normal, renamed)

    @property
    def definitions(self) -> list[Any]:
        """What to pass as `tools` in each request to the model."""
        return [self._define(offer) for offer in self._offers.values()]

    def calls(self, response: Any) -> list[ToolCall]:
        """The tool calls in the model's whole response, which is the SDK's object or decoded JSON."""
        expected = f"{type(self).__name__}.calls() takes a whole response of its own API"
        if hasattr(response, "model_dump"):
            response = response.model_dump(by_alias=True, exclude_none=True, warnings=False)
        if not isinstance(response, Mapping):
            raise Misuse(f"{expected}, not a {type(response).__name__}.")
        try:
            return self._calls_in(response)
        except KeyError as missing:
            raise Misuse(f"{expected}, and this has no {missing}.") from None
        except (IndexError, TypeError, AttributeError) as error:
            raise Misuse(f"{expected}, and this has another shape.") from error

    def messages(self, calls: Iterable[ToolCall], results: Iterable[types.CallToolResult | Exception]) -> list[Any]:
        """What to add to the conversation after the model's turn, given one result for each call, in order.

        An exception in place of a result is shown to the model as the tool's failure.
        """
        answers = [self._answer(call, result) for call, result in zip(calls, results, strict=True)]
        return self._messages(answers) if answers else []

    def call(self, name: str, arguments: str | Mapping[str, Any] | None, id: str | None = None) -> ToolCall:
        """One call from its parts, such as those that a stream or a framework gives."""
        if (offer := self._offers.get(name)) is None:
            return ToolCall(id, name, name, problem=f"There is no tool called {name!r}.")
        try:
            value = msgspec.json.decode(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
            if not isinstance(value, Mapping | None):
                raise ValueError("it is another kind of value")
            json.refuse_non_finite(dict(value or {}))  # an SDK reads 1e999 as infinity, which no request can hold
            value = {offer.renamed.get(key, key): it for key, it in (value or {}).items()}
            if offer.strict and self._strict_dialect and self._strict_dialect.all_required:
                value = without_nulls(value, [offer.normal.root], offer.normal)
        except (ValueError, RecursionError) as error:
            return ToolCall(id, offer.tool.name, name, problem=f"The arguments must be one JSON object: {error}.")
        return ToolCall(id, offer.tool.name, name, value)

    @abstractmethod
    def _define(self, offer: Offer) -> Json: ...

    @abstractmethod
    def _calls_in(self, response: Mapping[str, Any]) -> list[ToolCall]: ...

    @abstractmethod
    def _messages(self, answers: list[Answer]) -> list[Json]: ...

    def _name_for(self, tool: types.Tool) -> str:
        for name in tool.name, safe_name(tool.name):
            if re.fullmatch(self._dialect.tool_name, name):
                return name
        return safe_name(f"tool {tool.name}")  # Gemini takes no name that starts with a digit or a hyphen

    def _strict(self, normal: Normal, spent: Counter[str]) -> Fitted | None:
        """None if the tool cannot be strict, or the request has no room for it. Otherwise it is added to `spent`."""
        assert self._strict_dialect is not None
        fitted, allowed = Fitted(normal, self._strict_dialect), self._strict_dialect.each_request
        cost = {name: getattr(fitted.size, name) for name in allowed}
        if fitted.obstacles or any(spent[name] + cost[name] > allowed[name] for name in allowed):
            return None
        spent.update(cost)
        return fitted

    def _with_safe_names(self, schema: Json) -> tuple[Json, dict[str, str]]:
        """The schema with each argument's name as the provider takes it, and the way back to the server's names."""
        pattern = self._dialect.argument_name
        safe = {it: safe_name(it) for it in schema["properties"] if pattern and not re.fullmatch(pattern, it)}
        schema = schema | {"properties": {safe.get(name, name): it for name, it in schema["properties"].items()}}
        if "required" in schema:
            schema["required"] = [safe.get(name, name) for name in schema["required"]]
        return schema, {new: old for old, new in safe.items()}

    def _answer(self, call: ToolCall, result: types.CallToolResult | Exception) -> Answer:
        if isinstance(result, Exception):
            result = types.CallToolResult([types.TextContent(str(result) or type(result).__name__)], is_error=True)
        parts = [self._part(block) for block in result.content]
        parts = [it for it in parts if isinstance(it, Media) or it.strip()]
        has_text = any(isinstance(it, types.TextContent) and it.text.strip() for it in result.content)
        if not has_text and result.structured_content not in (None, msgspec.UNSET):
            parts.insert(0, json.encode(result.structured_content).decode())
        if result.is_error and not (self._marks_errors and parts):
            parts.insert(0, "Error: the tool failed.")
        return Answer(call, parts or ["The tool gave no output."], bool(result.is_error))

    def _part(self, block: types.Content) -> str | Media:
        if isinstance(block, types.TextContent):
            return block.text
        if isinstance(block, types.ResourceLink):
            return f"[Resource {block.name}: {block.uri}] {block.description or ''}".rstrip()
        if not isinstance(block, types.EmbeddedResource):
            return self._media(block.data, block.mime_type, block.type)
        held = block.resource
        if held.blob is None:
            return f"[Resource {held.uri}]\n{held.text or ''}"
        if (held.mime_type or "").startswith("text/"):
            return f"[Resource {held.uri}]\n{held.blob.decode(errors='replace')}"
        return self._media(held.blob, held.mime_type or "application/octet-stream", f"resource {held.uri}")

    def _media(self, data: bytes, mime_type: str, what: str) -> str | Media:
        """What the API would refuse is described, since it would fail every later request of the conversation."""
        kind = mime_type.partition(";")[0].strip().lower().replace("image/jpg", "image/jpeg")
        if kind in self._media_types and 0 < len(data) <= self._media_size // 4 * 3:
            return Media(kind, b64encode(data).decode())
        return f"[The tool gave {len(data)} bytes of {kind} ({what}), which cannot be shown here.]"
