"""Tools, resources, prompts and completions: how each is listed, and what its function's value stands for."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict, TypeVar, Unpack, get_args, get_origin

import msgspec
from msgspec import UNSET, Raw

from ..engine import projection
from ..engine.events import Request
from ..engine.server import ServerConnection
from ..http.mirror import Mirrors, mirrors_of
from ..lazy import lazy
from ..wire import json, types
from ..wire.binary import Encoded
from ..wire.errors import RESOURCE_NOT_FOUND, RpcError
from ..wire.types import Json
from .context import Middleware
from .handler import Environment, Handler
from .schema import Output, encode, is_wire_type, portable, refuse_class, sdk_names
from .selection import with_tags

if TYPE_CHECKING:
    from .templates import UriTemplate

T = TypeVar("T")

_BLOCKS = get_args(types.Content)
_NO_OUTPUT = (None, type(None), Any, object, inspect.Signature.empty)
# The classes of `mcp.types` that a handler can return, and ours for each.
_PORTED: dict[str, type] = {kind.__name__: kind for kind in (*_BLOCKS, types.PromptMessage, types.ResourceContents)}
_PORTED |= {kind.__name__: kind for kind in (types.CallToolResult, types.GetPromptResult, types.ReadResourceResult)}
_PLAIN = frozenset({str, int, float, bool, dict, type(None)})
_PLAIN_TEXT = "text/plain"
_NAME = re.compile(r"[A-Za-z0-9_./-]{1,128}")
_MOST_COMPLETIONS = 100  # the specification's own cap


class Cache(msgspec.Struct, frozen=True):
    """How many seconds a client may reuse a result, and whether it may share it between users."""

    ttl: float = 0
    public: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.ttl < float("inf"):
            raise ValueError(f"A cache's ttl is a finite number of seconds, at least 0, not {self.ttl!r}.")

    def hints(self) -> Json:
        return {"ttlMs": int(self.ttl * 1000), "cacheScope": "public" if self.public else "private"}


class Options(TypedDict, total=False):
    name: str
    title: str
    description: str
    icons: Sequence[types.Icon | Mapping[str, Any]]
    meta: Mapping[str, Any]
    tags: Iterable[str]
    inline: bool
    replace: bool


class PromptOptions(Options, total=False):
    ignore_unknown_arguments: bool


class ToolOptions(PromptOptions, total=False):
    annotations: types.ToolAnnotations | Mapping[str, Any]
    input_schema: Mapping[str, Any]
    output_schema: Mapping[str, Any] | None
    scopes: Iterable[str]
    timeout: float | None
    execution: Mapping[str, Any]
    middleware: Sequence[Middleware]


class ExtendedToolOptions(ToolOptions, total=False):
    """With those that the official extensions add, for the sake of type checkers."""

    task: Literal["optional", "required"]
    task_marked: bool
    ui: str
    ui_visibility: Sequence[Literal["model", "app"]]


class ResourceOptions(Options, total=False):
    mime_type: str
    annotations: types.Annotations | Mapping[str, Any]
    size: int
    cache: Cache


def checked(value: Any, kind: type[T]) -> T:
    """Wire types check nothing when they are built, so what a user made is checked here."""
    return msgspec.convert(json.builtins(value), kind)


def _spelled(value: Any, kind: type[msgspec.Struct]) -> Any:
    """A dict that stands for a wire type may spell its keys as Python does or as the wire does, but in no other way."""
    if not isinstance(value, Mapping):
        return value
    keys = dict(zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True))
    if unknown := value.keys() - keys.keys() - {*keys.values()}:
        raise TypeError(f"{kind.__name__} has no field {min(unknown)!r}; it has {', '.join(keys)}")
    return {keys.get(key, key): item for key, item in value.items()}


def _ported(value: Any) -> Any:
    """Ours for a value of `mcp.types`, or for each in a list. Raises TypeError for another SDK's own wrappers."""
    if isinstance(value, list | tuple):
        return list(map(_ported, value)) if any(map(sdk_names, set(map(type, value)))) else value
    if (kind := _counterpart(type(value))) is None:
        return value
    fields = value.model_dump(by_alias=True, mode="json")
    return msgspec.convert({key: item for key, item in fields.items() if item is not None}, kind)


def _counterpart(cls: type) -> type | None:
    if not (names := sdk_names(cls)):
        return None
    refuse_class(cls)
    return next((_PORTED[name] for name in names if name in _PORTED), None) if is_wire_type(cls) else None


def _closed(environment: Environment, options: Mapping[str, Any]) -> bool:
    return not options.get("ignore_unknown_arguments", environment.ignore_unknown_arguments)


def _readable(annotation: Any) -> Output | None:
    """For a return type that is not published, and so need not have a JSON form. Its classes still say what is sent."""
    try:
        output = Output(annotation)
    except TypeError:
        return None
    return output if output.has_classes else None


def _described(handler: Handler, name: str, options: Mapping[str, Any], allowed: type) -> Json:
    """The fields that every listing has."""
    if unknown := options.keys() - allowed.__annotations__.keys():
        if allowed is ToolOptions and unknown & ExtendedToolOptions.__annotations__.keys():
            raise TypeError(f"the option {min(unknown)!r} belongs to an extension; first call Tasks(app) or Apps(app)")
        raise TypeError(f"there is no option {min(unknown)!r}; there are {', '.join(allowed.__annotations__)}")
    if not name:
        raise TypeError("this function has no name, so give name=")
    description = handler.signature.description if options.get("description") is None else options["description"]
    hints = types.ToolAnnotations if allowed is ToolOptions else types.Annotations
    icons = options.get("icons") and [_spelled(icon, types.Icon) for icon in options["icons"]]
    shared = {"title": options.get("title"), "icons": icons, "annotations": _spelled(options.get("annotations"), hints)}
    meta = with_tags(options.get("meta"), options.get("tags") or ())
    return {"name": name, "description": description, "_meta": meta, **shared}


def name_of(function: Callable[..., Any], options: Mapping[str, Any]) -> str:
    name = options.get("name") or getattr(function, "__name__", "").replace("<lambda>", "")
    return str(getattr(name, "value", name))  # str() of an enum's member is not its value


def plain_middleware(function: Middleware) -> Middleware:
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"the middleware {function!r} is async; write `yield ctx.run(function)` in a plain one")
    return function


def _is_content(annotation: Any) -> bool:
    """Whether a return type is made of content rather than data."""
    if get_origin(annotation) is Annotated:
        return _is_content(get_args(annotation)[0])
    if isinstance(annotation, type):
        annotation = _counterpart(annotation) or annotation
        if issubclass(annotation, (*_BLOCKS, types.CallToolResult)):
            return True
    return annotation in (*_BLOCKS, types.CallToolResult) or any(map(_is_content, get_args(annotation)))


def _kinds_in(value: Any) -> set[type]:
    return set(map(type, value)) if isinstance(value, (list, tuple)) else {type(value)}


def _has_blocks(kinds: set[type]) -> bool:
    return not kinds.isdisjoint(_BLOCKS) or any(issubclass(kind, _BLOCKS) for kind in kinds)


def _only_text(value: Any) -> str | None:
    """The text of content that is one block and says nothing more. Checking and encoding that as blocks takes 2 µs."""
    block = value[0] if type(value) is list and len(value) == 1 else value
    if type(block) is types.TextContent and block.annotations is None and block.meta is None:
        return block.text if type(block.text) is str else None
    return None


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise ValueError("a tool's name is 1 to 128 letters, digits and the marks _ - . /")


class Tool(Handler):
    capability = "tools"

    def __init__(self, function: Callable[..., Any], environment: Environment, **options: Unpack[ToolOptions]) -> None:
        self.key = name_of(function, options)
        inline, schema = options.get("inline", False), options.get("input_schema")
        super().__init__(
            f"tool {self.key!r}", function, environment, inline, schema, closed=_closed(environment, options)
        )
        fields = _described(self, self.key, options, ToolOptions)
        _check_name(self.key)
        self.timeout = options.get("timeout")
        if self.timeout is not None and not (type(self.timeout) in (int, float) and self.timeout > 0):
            raise ValueError(f"timeout= is a number of seconds above 0, not {self.timeout!r}")
        self._listing = checked({**fields, "inputSchema": {}, "execution": options.get("execution")}, types.Tool)
        self.middleware = tuple(map(plain_middleware, options.get("middleware", ())))
        self.arguments = self.signature.decode
        if isinstance(scopes := options.get("scopes", ()), str):
            raise TypeError(f"scopes is a list, such as [{scopes!r}]")
        self.scopes = frozenset(scopes)
        self.mirrors: Mirrors = mirrors_of(self.signature.schema) if self.signature.own_keywords else {}
        returns = self.signature.returns
        bare = get_args(returns)[0] if get_origin(returns) is Annotated else returns
        self._content = _is_content(bare)
        self._text_only = bare is str and options.get("output_schema") is None
        # A result is held to one of these two. Only the first is published.
        self._output = self._unpublished = None
        if (output_schema := options.get("output_schema")) is not None:
            self._output = Output(Any, schema=output_schema, validator=environment.validator)
        if bare not in _NO_OUTPUT and not self._content:
            if bare is str or "output_schema" in options:
                self._unpublished = None if returns is str else _readable(returns)
            else:
                self._output = Output(returns)

    def rename(self, name: str) -> None:
        _check_name(name)
        self.key, self.label, self._listing = name, f"tool {name!r}", msgspec.structs.replace(self._listing, name=name)
        vars(self).pop("listing", None)

    @lazy
    def listing(self) -> types.Tool:
        """Made on first use, since schemas would be most of the time that a server with many tools takes to start."""
        output = None if self._output is None else portable(self._output.schema)
        return msgspec.structs.replace(
            self._listing, input_schema=portable(self.signature.schema), output_schema=output
        )

    @lazy
    def _wrapped(self) -> bool:
        return self._output is not None and projection.is_wrapped(self._output.schema)

    def render(self, connection: ServerConnection, request: Request, value: Any) -> Encoded:
        revision, stamp = request.revision, connection.settings.stamp
        # A list whose items have a declared type is checked against that, so it need not be searched for content.
        if type(value) not in _PLAIN and (type(value) is not list or self._output is None or self._output.untyped):
            if self._output is None and not self._text_only and (text := _only_text(value)) is not None:
                return projection.text_result(revision, stamp, text)
            if any(map(sdk_names, kinds := _kinds_in(value))):
                kinds = _kinds_in(value := _ported(value))
            if isinstance(value, types.CallToolResult):
                return connection.encode_content(request, self._whole(request, value))
            if _has_blocks(kinds):
                if self._output is None and not self._text_only:
                    return self._as_content(connection, request, value)
                if self._output is not None and self._output.untyped:
                    raise TypeError("it returned content, but is declared to return data; declare list[Content]")
        if self._unpublished is not None and (value is not None or self._output is not None):
            value = json.decode(self._unpublished.encode(value))
        if self._output is not None:
            data = self._output.encode(value)
            if isinstance(value, str) and data.startswith(b'"'):  # The model reads text as it is, not as JSON.
                result = {"content": [types.TextContent(json.decode(data))], "structuredContent": Raw(data)}
                return connection.encode_result(request, result)
            return projection.structured_result(revision, stamp, data, self._wrapped)
        if isinstance(value, str):
            return projection.text_result(revision, stamp, value)
        if self._text_only:
            raise TypeError(f"it is declared to return str, but returned {type(value).__name__}")
        if value is None or self._content:
            return self._as_content(connection, request, value)
        data = encode(value)
        return projection.structured_result(revision, stamp, data, not data.startswith(b"{"))

    def _as_content(self, connection: ServerConnection, request: Request, value: Any) -> Encoded:
        items = value if isinstance(value, (list, tuple)) else [] if value is None else [value]
        blocks = [types.TextContent(item) if isinstance(item, str) else item for item in items]
        content = checked({"content": blocks}, types.CallToolResult).content
        return connection.encode_content(request, {"content": content})

    def _whole(self, request: Request, result: types.CallToolResult) -> types.CallToolResult:
        sent = checked(msgspec.structs.replace(result, structured_content=UNSET), types.CallToolResult)
        if self._output is not None and not result.is_error:
            if result.structured_content is UNSET:
                raise TypeError("it has an output schema, but returned no structured_content")
            data = self._output.encode(result.structured_content)
            wrapped = self._wrapped and not request.revision.any_root
            sent.structured_content = Raw(projection.wrap(data) if wrapped else data)
        elif result.structured_content is not UNSET:
            sent.structured_content = Raw(encode(result.structured_content))
        return sent


class Resource(Handler):
    """A fixed URI, or a template of them."""

    capability = "resources"

    def __init__(
        self, uri: str, function: Callable[..., Any], environment: Environment, **options: Unpack[ResourceOptions]
    ) -> None:
        self.key = uri
        super().__init__(f"resource {uri!r}", function, environment, options.get("inline", False), text=True)
        if not re.match(r"[A-Za-z][A-Za-z0-9+.-]*:", uri):
            raise ValueError("a URI starts with a scheme, such as notes://")
        self.template = self._template(uri) if "{" in uri else None
        self._check_parameters()
        returns = self.signature.returns
        self._output = None if returns in (str, bytes, *_NO_OUTPUT) else _readable(returns)
        self._mime_type = options.get("mime_type")
        self._cache = options.get("cache", Cache())
        fields = _described(self, name_of(function, options) or uri, options, ResourceOptions)
        fields |= {"uri": uri, "uriTemplate": uri, "mimeType": self._mime_type, "size": options.get("size")}
        self.listing = checked(fields, types.ResourceTemplate) if self.template else checked(fields, types.Resource)
        self._encoded_type = projection.encode_members({"mimeType": self._mime_type or _PLAIN_TEXT})
        self._encoded_hints = projection.encode_members(self._cache.hints())

    def _template(self, uri: str) -> "UriTemplate":
        from .templates import UriTemplate

        schema = self.signature.schema
        declared = {name: it.get("type") for name, it in schema.get("properties", {}).items()}
        for name in re.findall(r"(\w+)\*[,}]", uri):
            if declared.get(name) == "string":
                raise TypeError(f"{name}* gives a list, and its parameter is a string; for a path, write {{+{name}}}")
        kinds = {name: kind for name, kind in declared.items() if kind in ("array", "object")}
        return UriTemplate(uri, kinds, omissible=declared.keys() - schema.get("required", ()))

    def _check_parameters(self) -> None:
        schema = self.signature.schema
        variables = set(self.template.variables if self.template else ())
        certain = variables - (self.template.optional if self.template else set())
        if extra := variables - schema.get("properties", {}).keys():
            raise TypeError(f"the function has no parameter for the variable {min(extra)!r}")
        if unfilled := set(schema.get("required", ())) - certain:
            raise TypeError(f"the URI does not always give the parameter {min(unfilled)!r}, so it needs a default")

    def render(self, connection: ServerConnection, request: Request, value: Any) -> Encoded:
        uri = request.target
        if value is None:
            raise not_found(uri)
        if type(value) is str and self._output is None:
            stamp = connection.settings.stamp
            return projection.text_resource(request, stamp, uri, value, self._encoded_type, self._encoded_hints)
        value = _ported(value)
        if isinstance(value, types.ReadResourceResult):
            result = value
        elif isinstance(value, list) and value and all(isinstance(item, types.ResourceContents) for item in value):
            result = types.ReadResourceResult(value)
        else:
            result = types.ReadResourceResult([self._contents(uri, value)])
        members = projection.members(checked(result, types.ReadResourceResult))
        return connection.encode_content(request, self._cache.hints() | members)

    def _contents(self, uri: str, value: Any) -> types.ResourceContents:
        if isinstance(value, types.ResourceContents):
            return value
        if isinstance(value, str):
            value = value if self._output is None else json.decode(self._output.encode(value))
            return types.ResourceContents(uri, value, mime_type=self._mime_type or _PLAIN_TEXT)
        if isinstance(value, bytes | bytearray | memoryview):
            return types.ResourceContents(
                uri, blob=bytes(value), mime_type=self._mime_type or "application/octet-stream"
            )
        data = encode(value) if self._output is None else self._output.encode(value)
        return types.ResourceContents(uri, data.decode(), mime_type=self._mime_type or "application/json")


def not_found(uri: str) -> RpcError:
    return RpcError(RESOURCE_NOT_FOUND, f"There is no resource {uri[:200]!r}.", {"uri": uri})


class Prompt(Handler):
    capability = "prompts"

    def __init__(
        self, function: Callable[..., Any], environment: Environment, **options: Unpack[PromptOptions]
    ) -> None:
        self.key = name_of(function, options)
        inline, closed = options.get("inline", False), _closed(environment, options)
        super().__init__(f"prompt {self.key!r}", function, environment, inline, text=True, closed=closed)
        self.arguments = self.signature.decode
        schema = self.signature.schema
        arguments = [
            {"name": name, "description": field.get("description"), "required": name in schema.get("required", ())}
            for name, field in schema.get("properties", {}).items()
        ]
        self.listing = checked(
            {**_described(self, self.key, options, PromptOptions), "arguments": arguments}, types.Prompt
        )
        described = {} if self.listing.description is None else {"description": self.listing.description}
        self._encoded_description = projection.encode_members(described)

    def rename(self, name: str) -> None:
        self.key, self.label, self.listing = name, f"prompt {name!r}", msgspec.structs.replace(self.listing, name=name)

    def render(self, connection: ServerConnection, request: Request, value: Any) -> Encoded:
        if type(value) is str:
            return projection.text_prompt(request.revision, connection.settings.stamp, value, self._encoded_description)
        value = _ported(value)
        if not isinstance(value, types.GetPromptResult):
            messages = map(_message, value if isinstance(value, list | tuple) else [value])
            value = {"messages": list(messages), "description": self.listing.description}
        return connection.encode_content(request, checked(value, types.GetPromptResult))


def _message(item: Any) -> Any:
    message = projection.members(item) if isinstance(item, types.PromptMessage | Mapping) else {"content": item}
    if isinstance(message.get("content"), str):
        message["content"] = types.TextContent(message["content"])
    return {"role": "user", **message}


Entry = Tool | Prompt | Resource


class Completion(Handler):
    """Its function takes `value`, the text so far, and perhaps `arguments`, those already filled in."""

    def __init__(self, label: str, function: Callable[..., Any], environment: Environment, inline: bool) -> None:
        super().__init__(label, function, environment, inline)
        if extra := set(self.signature.schema.get("required", ())) - {"value", "arguments"}:
            raise TypeError(f"its function may take value and arguments, but not {min(extra)!r}")

    def render(self, connection: ServerConnection, request: Request, value: Any) -> bytes:
        return connection.encode_result(request, completion(value))


def completion(values: Any) -> types.CompleteResult:
    if isinstance(values, str):
        raise TypeError("completions are a list of strings, not one string")
    first = list(islice(values, _MOST_COMPLETIONS + 1))
    total = len(values) if hasattr(values, "__len__") else None
    page = types.Completion(first[:_MOST_COMPLETIONS], total, len(first) > _MOST_COMPLETIONS)
    return types.CompleteResult(checked(page, types.Completion))


def choices(handler: Handler, argument: str) -> list[str]:
    """The values of an enum or Literal parameter, which complete with no function."""
    field = handler.signature.schema.get("properties", {}).get(argument, {})
    return [str(choice) for choice in field.get("enum", ()) if choice is not None]
