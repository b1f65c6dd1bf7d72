"""Tools, resources, prompts and completions: how each is listed, and what its function's value stands for."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Annotated, Any, Literal, TypedDict, TypeVar, Unpack, get_args, get_origin

import attrs
import msgspec
from msgspec import UNSET, Raw

from ..engine import projection
from ..engine.events import Request
from ..engine.server import ServerConnection
from ..http.mirror import mirrors_of
from ..wire import json, types
from ..wire.errors import RESOURCE_NOT_FOUND, RpcError
from ..wire.types import Json
from .context import Middleware
from .handler import Environment, Handler
from .schema import Output
from .templates import UriTemplate

T = TypeVar("T")

_BLOCKS = get_args(types.Content)
_NAME = re.compile(r"[A-Za-z0-9_./-]{1,128}")
_MOST_COMPLETIONS = 100  # the specification's own cap


@attrs.frozen
class Cache:
    """How many seconds a client may reuse a result, and whether it may share it between users."""

    ttl: float = 0
    public: bool = False

    def __attrs_post_init__(self) -> None:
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
    inline: bool


class ToolOptions(Options, total=False):
    annotations: types.ToolAnnotations | Mapping[str, Any]
    input_schema: Mapping[str, Any]
    output_schema: Mapping[str, Any]
    scopes: Iterable[str]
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


def _described(handler: Handler, name: str, options: Mapping[str, Any], allowed: type) -> Json:
    """The fields that every listing has."""
    if unknown := options.keys() - allowed.__annotations__.keys():
        if allowed is ToolOptions and unknown & ExtendedToolOptions.__annotations__.keys():
            raise TypeError(f"the option {min(unknown)!r} belongs to an extension; first call Tasks(app) or Apps(app)")
        raise TypeError(f"there is no option {min(unknown)!r}; there are {', '.join(allowed.__annotations__)}")
    if not name:
        raise TypeError("this function has no name, so give name=")
    description = options.get("description", handler.signature.description)
    shared = {key: options.get(key) for key in ("title", "icons", "annotations")}
    return {"name": name, "description": description, "_meta": options.get("meta"), **shared}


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
    return annotation in (*_BLOCKS, types.CallToolResult) or any(map(_is_content, get_args(annotation)))


class Tool(Handler):
    def __init__(self, function: Callable[..., Any], environment: Environment, **options: Unpack[ToolOptions]) -> None:
        self.key = name_of(function, options)
        super().__init__(
            f"tool {self.key!r}", function, environment, options.get("inline", False), options.get("input_schema")
        )
        fields = _described(self, self.key, options, ToolOptions)
        if not _NAME.fullmatch(self.key):
            raise ValueError("a tool's name is 1 to 128 letters, digits and the marks _ - . /")
        listing = checked({**fields, "inputSchema": {}, "execution": options.get("execution")}, types.Tool)
        self.middleware = tuple(map(plain_middleware, options.get("middleware", ())))
        self.arguments = self.signature.decode
        self.scopes = frozenset(options.get("scopes", ()))
        self.mirrors = mirrors_of(self.signature.schema)
        returns = self.signature.returns
        bare = get_args(returns)[0] if get_origin(returns) is Annotated else returns
        self._text_only = bare is str and "output_schema" not in options
        self._output = None
        if "output_schema" in options:
            self._output = Output(Any, schema=options["output_schema"], validator=environment.validator)
        elif bare not in (str, None, type(None), Any, object, inspect.Signature.empty) and not _is_content(bare):
            self._output = Output(returns)
        output = None if self._output is None else self._output.schema
        self._wrapped = output is not None and projection.is_wrapped(output)
        self.listing = msgspec.structs.replace(listing, input_schema=self.signature.schema, output_schema=output)

    def render(self, connection: ServerConnection, request: Request, value: Any) -> bytes:
        revision, stamp = request.revision, connection.settings.stamp
        if type(value) is types.CallToolResult:
            return connection.encode_result(request, self._whole(request, value))
        if self._output is not None:
            return projection.structured_result(revision, stamp, self._output.encode(value), self._wrapped)
        if isinstance(value, str):
            return projection.text_result(revision, stamp, value)
        if self._text_only:
            raise TypeError(f"it is declared to return str, but returned {type(value).__name__}")
        items = value if isinstance(value, list | tuple) else [] if value is None else [value]
        if value is None or _is_content(self.signature.returns) or any(isinstance(item, _BLOCKS) for item in items):
            blocks = [types.TextContent(item) if isinstance(item, str) else item for item in items]
            return connection.encode_result(request, checked({"content": blocks}, types.CallToolResult))
        data = json.encode(value)
        return projection.structured_result(revision, stamp, data, not data.startswith(b"{"))

    def _whole(self, request: Request, result: types.CallToolResult) -> types.CallToolResult:
        sent = checked(result, types.CallToolResult)
        if self._output is not None and not result.is_error:
            if result.structured_content is UNSET:
                raise TypeError("it has an output schema, but returned no structured_content")
            data = self._output.encode(result.structured_content)
            wrapped = self._wrapped and not request.revision.any_root
            sent.structured_content = Raw(projection.wrap(data) if wrapped else data)
        return sent


class Resource(Handler):
    """A fixed URI, or a template of them."""

    def __init__(
        self, uri: str, function: Callable[..., Any], environment: Environment, **options: Unpack[ResourceOptions]
    ) -> None:
        self.key = uri
        super().__init__(f"resource {uri!r}", function, environment, options.get("inline", False), text=True)
        if not re.match(r"[A-Za-z][A-Za-z0-9+.-]*:", uri):
            raise ValueError("a URI starts with a scheme, such as notes://")
        self.template = UriTemplate(uri) if "{" in uri else None
        self._check_parameters()
        self._mime_type = options.get("mime_type")
        self.cache = options.get("cache", Cache())
        fields = _described(self, name_of(function, options) or uri, options, ResourceOptions)
        fields |= {"uri": uri, "uriTemplate": uri, "mimeType": self._mime_type, "size": options.get("size")}
        self.listing = checked(fields, types.ResourceTemplate) if self.template else checked(fields, types.Resource)

    def _check_parameters(self) -> None:
        schema = self.signature.schema
        variables = set(self.template.variables if self.template else ())
        certain = variables - (self.template.optional if self.template else set())
        if extra := variables - schema.get("properties", {}).keys():
            raise TypeError(f"the function has no parameter for the variable {min(extra)!r}")
        if unfilled := set(schema.get("required", ())) - certain:
            raise TypeError(f"the URI does not always give the parameter {min(unfilled)!r}, so it needs a default")

    def render(self, connection: ServerConnection, request: Request, value: Any) -> bytes:
        uri = request.params["uri"]
        if value is None:
            raise not_found(uri)
        if isinstance(value, types.ReadResourceResult):
            result = value
        elif isinstance(value, list) and value and all(isinstance(item, types.ResourceContents) for item in value):
            result = types.ReadResourceResult(value)
        else:
            result = types.ReadResourceResult([self._contents(uri, value)])
        members = projection.members(checked(result, types.ReadResourceResult))
        return connection.encode_result(request, self.cache.hints() | members)

    def _contents(self, uri: str, value: Any) -> types.ResourceContents:
        if isinstance(value, types.ResourceContents):
            return value
        if isinstance(value, str):
            return types.ResourceContents(uri, value, mime_type=self._mime_type or "text/plain")
        if isinstance(value, bytes | bytearray | memoryview):
            return types.ResourceContents(
                uri, blob=bytes(value), mime_type=self._mime_type or "application/octet-stream"
            )
        return types.ResourceContents(uri, json.encode(value).decode(), mime_type=self._mime_type or "application/json")


def not_found(uri: str) -> RpcError:
    return RpcError(RESOURCE_NOT_FOUND, f"There is no resource {uri[:200]!r}.", {"uri": uri})


class Prompt(Handler):
    def __init__(self, function: Callable[..., Any], environment: Environment, **options: Unpack[Options]) -> None:
        self.key = name_of(function, options)
        super().__init__(f"prompt {self.key!r}", function, environment, options.get("inline", False), text=True)
        schema = self.signature.schema
        arguments = [
            {"name": name, "description": field.get("description"), "required": name in schema.get("required", ())}
            for name, field in schema.get("properties", {}).items()
        ]
        self.listing = checked({**_described(self, self.key, options, Options), "arguments": arguments}, types.Prompt)

    def render(self, connection: ServerConnection, request: Request, value: Any) -> bytes:
        if not isinstance(value, types.GetPromptResult):
            messages = map(_message, value if isinstance(value, list | tuple) else [value])
            value = {"messages": list(messages), "description": self.listing.description}
        return connection.encode_result(request, checked(value, types.GetPromptResult))


def _message(item: Any) -> Any:
    message = projection.members(item) if isinstance(item, types.PromptMessage | Mapping) else {"content": item}
    if isinstance(message.get("content"), str):
        message["content"] = types.TextContent(message["content"])
    return {"role": "user", **message}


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
