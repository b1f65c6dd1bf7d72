"""A document as an App: which operations are served, under what names, and what a call does."""

import inspect
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import cache, partial
from itertools import accumulate
from typing import Any
from urllib.parse import urljoin

from ...app.app import App
from ...app.context import Context
from ...app.handler import ToolError
from ...client.http_values import checked_headers, split
from ...engine.limits import Limits
from ...validation import Validator, jsonschema_validator
from ...wire import types
from ...wire.errors import LocalError, Misuse, logger
from ...wire.http import HttpRequest, HttpResponse
from ...wire.names import safe_name
from .credentials import Reserved
from .document import Document, Operation, Unconvertible, first_server
from .endpoints import Endpoint, Source
from .replies import result_of
from .routes import Routes
from .schemas import Schemas

Include = Iterable[str] | Callable[[Operation], bool] | None
Headers = Mapping[str, str] | Callable[[Context], Mapping[str, str]] | None
ToolOptions = Callable[[Operation], Mapping[str, Any] | None] | None
# Blocks until the API has replied, or raises LocalError.
Send = Callable[[HttpRequest, Context], HttpResponse]

_READS = types.ToolAnnotations(read_only_hint=True, destructive_hint=False, idempotent_hint=True)
# HTTP promises nothing of a POST or a PATCH: one may cancel an order as well as place it.
_CHANGES = types.ToolAnnotations(read_only_hint=False, destructive_hint=True, idempotent_hint=False)
_REPLACES = types.ToolAnnotations(read_only_hint=False, destructive_hint=True, idempotent_hint=True)
_ANNOTATIONS = {"POST": _CHANGES, "PATCH": _CHANGES, "PUT": _REPLACES, "DELETE": _REPLACES}
_PAGE_SIZE = 1000


class _Converted(dict[str, Any]):
    """An input schema that is valid by the way it was made, and so need not be compiled until its tool is called."""


def _compile(validator: Validator, schema: Mapping[str, Any]) -> Callable[[Any], str | None]:
    if not isinstance(schema, _Converted):
        return validator(schema)
    compiled = cache(partial(validator, schema))
    return lambda value: compiled()(value)


def app_of(
    root: Any,
    send: Send,
    *,
    base_url: str | None,
    include: Include,
    headers: Headers,
    tool_options: ToolOptions,
    allow_slashes: bool | Callable[[Operation], bool],
    app_options: Mapping[str, Any],
) -> App:
    document = Document(root)
    limits: Limits = app_options.get("limits") or Limits()
    if inspect.iscoroutinefunction(headers):
        raise Misuse(
            "headers= is a plain function, which may block; async middleware can leave it a value in ctx.locals."
        )
    fixed = {} if callable(headers) else checked_headers(headers or {})
    problems: list[str] = []
    operations = list(document.operations(problems))
    named = _named(operations)
    source = Source(
        document,
        Schemas(document),
        Routes(operations),
        Reserved(document.security_schemes, fixed),
        limits.api_schema_size,
        app_options.get("ignore_unknown_arguments", False),
        allow_slashes if callable(allow_slashes) else lambda _: bool(allow_slashes),
        has_varying_headers=callable(headers),
    )
    if not operations:
        problems.append("The document has no operations under paths, so there are no tools.")
    url = _checked_url(base_url, document)
    endpoints: dict[str, Endpoint] = {}
    for name, operation in _chosen(named, include).items():
        try:
            endpoints[name] = Endpoint(operation, url if base_url else _own_url(operation, url), source)
        except (Unconvertible, RecursionError, TypeError, ValueError) as error:
            problems.append(f"The operation {operation} is not served: {error}.")
    for problem in problems:
        logger().warning("%s", problem)

    options = {name: _tool_options(name, named[name], it) for name, it in endpoints.items()}
    sizes = [it.schema_size + len(options[name]["description"]) for name, it in endpoints.items()]
    defaults = {
        "name": str(document.info.get("title") or "api"),
        "version": str(document.info.get("version") or "0"),
        "page_size": _page_size(sizes, limits),
    }
    validator = partial(_compile, app_options.get("validator", jsonschema_validator))
    app = App(**{**defaults, **app_options, "validator": validator})
    if tool_options is not None:
        options = {name: {**own, **(tool_options(named[name]) or {})} for name, own in options.items()}
    if any("task" in it for it in options.values()):
        from ..tasks import Tasks

        Tasks(app)

    def headers_of(ctx: Context) -> Mapping[str, str]:
        return checked_headers(headers(ctx)) if callable(headers) else fixed

    for name, endpoint in endpoints.items():
        app.tool(_handler(endpoint, headers_of, send, limits), **options[name])
    return app


def _handler(
    endpoint: Endpoint, headers_of: Callable[[Context], Mapping[str, str]], send: Send, limits: Limits
) -> Callable[..., types.CallToolResult]:
    # The context has a name that no API gives to a parameter.
    def call(_sansio_mcp_context: Context, **arguments: Any) -> types.CallToolResult:
        given = headers_of(_sansio_mcp_context)
        request = endpoint.request(arguments, given)
        try:
            response = send(request, _sansio_mcp_context)
        except LocalError as error:
            raise ToolError(f"The request to the API failed. {error.message}") from None
        return result_of(request, response, limits, endpoint.secrets(given))

    return call


def _named(operations: list[Operation]) -> dict[str, Operation]:
    """Every operation is named, so that no tool's name depends on which others are served, nor on their order."""
    wanted = [it.id or it.method.lower() + re.sub(r"[{}]", "", it.path).rstrip("/") for it in operations]
    wanted = [re.sub(r"[/. ]+", "_", name) for name in map(str.strip, wanted)]
    uses, own_uses = Counter(wanted), Counter(it.id for it in operations)
    named = {}
    for name, it in zip(wanted, operations, strict=True):
        is_unique = uses[name] == 1 or (name == it.id and own_uses[name] == 1)
        named[safe_name(name if is_unique else f"{name} {it.method} {it.path}")] = it
    return named


def _tool_options(name: str, operation: Operation, endpoint: Endpoint) -> dict[str, Any]:
    said = [str(operation.definition.get(key) or "").strip() for key in ("summary", "description")]
    description = "\n\n".join(dict.fromkeys(filter(None, said))) or f"{operation.method} {operation.path}"
    return {
        "name": name,
        "description": f"Deprecated. {description}" if operation.definition.get("deprecated") is True else description,
        "annotations": _ANNOTATIONS.get(operation.method, _READS),
        "tags": operation.tags,
        "input_schema": _Converted(endpoint.schema),
    }


def _chosen(named: dict[str, Operation], include: Include) -> dict[str, Operation]:
    if callable(include):
        return {name: it for name, it in named.items() if include(it)}
    if include is None:
        chosen = {name: it for name, it in named.items() if it.method == "GET"}
        if len(chosen) < len(named):
            note = "Only GET operations are served: %d of %d. To serve others, give include= (--include)."
            logger().warning(note, len(chosen), len(named))
        return chosen
    wanted = {include} if isinstance(include, str) else set(include)
    labels = {name: {name, it.id or name, *it.tags, "*"} for name, it in named.items()}
    known = {"*"}.union(*labels.values())
    if unknown := sorted(wanted - known, key=str):
        close = get_close_matches(str(unknown[0]), known, 1)
        hint = f"; did you mean {close[0]!r}?" if close else "."
        raise Misuse(f"include= (--include) has {unknown[0]!r}, which is no operation's id or tag{hint}")
    return {name: it for name, it in named.items() if wanted & labels[name]}


def _checked_url(base_url: str | None, document: Document) -> str:
    fix = "give base_url= (--base-url), such as https://api.example.com/v1"
    try:
        url = base_url or first_server(document.root) or ""
    except Unconvertible as error:
        raise Misuse(f"The document does not say where the API is, as {error}; {fix}.") from None
    if not url.lower().startswith(("http://", "https://")) or "?" in url or "#" in url:
        raise Misuse(f"The API needs an http or https URL with no query, not {url.partition('?')[0]!r}; {fix}.")
    split(url)
    return url


def _own_url(operation: Operation, url: str) -> str:
    """An operation may have a server of its own, if that is another path of the API's origin."""
    if (own := first_server(operation.definition)) is None:
        return url
    own = urljoin(url, own)
    try:
        origin, _ = split(own)
    except Misuse:
        raise Unconvertible("its server has no http or https URL that can be used") from None
    if "?" in own or "#" in own or origin != split(url)[0]:
        raise Unconvertible(f"its server {own!r} is not the API's, whose credentials it would be sent")
    return own


def _page_size(sizes: list[int], limits: Limits) -> int:
    """As many tools as fit in a message with room to spare, even if they are the largest."""
    totals = list(accumulate(sorted(sizes, reverse=True)))
    fitting = bisect_right(totals, limits.message_size // 2)
    return _PAGE_SIZE if fitting == len(totals) else max(1, min(fitting, _PAGE_SIZE))
