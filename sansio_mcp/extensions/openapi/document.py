"""An OpenAPI 3 document: its references, servers and operations."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import attrs

from ...wire.errors import Misuse

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
VARIABLE = re.compile(r"\{([^{}]+)\}")


class Unconvertible(Exception):
    """Why one operation cannot be a tool."""


@attrs.frozen
class Operation:
    """One method on one path of an API, as `include=` and `tool_options=` are shown it.

    `method` is in upper case, and `id` is its operationId or empty. `definition` is the document's Operation Object,
    with the parameters and servers of its path.
    """

    id: str
    method: str
    path: str
    tags: tuple[str, ...]
    definition: Mapping[str, Any] = attrs.field(repr=False, eq=False)

    def __str__(self) -> str:
        return f"{self.id!r} ({self.method} {self.path!r})" if self.id else f"{self.method} {self.path!r}"


def mapping(value: Any, what: str) -> Mapping[str, Any]:
    """An absent or null part is empty."""
    if value is not None and not isinstance(value, Mapping):
        raise Unconvertible(f"{what} is not an object")
    return value or {}


def sequence(value: Any, what: str) -> list[Any]:
    if value is not None and not isinstance(value, list):
        raise Unconvertible(f"{what} is not a list")
    return value or []


class Document:
    def __init__(self, root: Any) -> None:
        if isinstance(root, Mapping) and "swagger" in root:
            raise Misuse("This is a Swagger 2 document; convert it to OpenAPI 3 first, as swagger2openapi does.")
        if not isinstance(root, Mapping) or not str(root.get("openapi")).startswith("3."):
            raise Misuse('This is not an OpenAPI 3 document: it has no "openapi" field such as "3.1.0".')
        self.root = root
        try:
            self.info = mapping(root.get("info"), "info")
            self._paths = mapping(root.get("paths"), "paths")
            schemes = mapping(mapping(root.get("components"), "components").get("securitySchemes"), "securitySchemes")
            self.security_schemes = [self.follow(scheme, "a security scheme") for scheme in schemes.values()]
        except Unconvertible as error:
            raise Misuse(f"The OpenAPI document cannot be used: {error}.") from None

    def target(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not reference.startswith("#/"):
            raise Unconvertible(f"the $ref {reference!r} is no path in this document, and nothing is fetched")
        found: Any = self.root
        try:
            for step in unquote(reference[2:]).split("/"):
                step = step.replace("~1", "/").replace("~0", "~")
                is_key = isinstance(found, Mapping) and step in found
                found = found[step] if is_key else found[int(step)]  # an index, or a status that was read as a number
        except (LookupError, TypeError, ValueError):
            raise Unconvertible(f"the $ref {reference!r} leads nowhere") from None
        return found

    def follow(self, value: Any, what: str) -> Mapping[str, Any]:
        """An object, or what it refers to. What stands beside a reference replaces what the target says."""
        found, seen = mapping(value, what), []
        while "$ref" in found:
            beside = dict(found)
            if (reference := beside.pop("$ref")) in seen:
                raise Unconvertible(f"the $ref {reference!r} leads back to itself")
            seen.append(reference)
            target = self.target(reference)
            found = {**mapping({} if target is True else target, what), **beside}
        return found

    def operations(self, problems: list[str]) -> Iterator[Operation]:
        """Adds to `problems` what is too malformed to be an operation."""
        for path, item in self._paths.items():
            if str(path).startswith("x-"):
                continue
            try:
                item = self.follow(item, "it")
            except Unconvertible as error:
                problems.append(f"The path {path!r} is not served: {error}.")
                continue
            for method in [key for key in item if key in _METHODS]:
                try:
                    yield _operation(str(path), method.upper(), item, mapping(item[method], "it"))
                except Unconvertible as error:
                    problems.append(f"The operation {method.upper()} {path!r} is not served: {error}.")


def _operation(path: str, method: str, item: Mapping[str, Any], own: Mapping[str, Any]) -> Operation:
    parameters = sequence(item.get("parameters"), "parameters") + sequence(own.get("parameters"), "parameters")
    definition = {**own, "parameters": parameters, "servers": own.get("servers") or item.get("servers")}
    tags = own.get("tags") or []
    tags = tuple(map(str, tags if isinstance(tags, list) else [tags]))
    return Operation(str(own.get("operationId") or ""), method, path, tags, definition)


def first_server(owner: Mapping[str, Any]) -> str | None:
    """The URL of the first of a document's or an operation's servers, with its variables at their defaults."""
    if not (servers := sequence(owner.get("servers"), "servers")):
        return None
    server = mapping(servers[0], "a server")
    variables = mapping(server.get("variables"), "a server's variables")

    def default(match: re.Match[str]) -> str:
        if (value := mapping(variables.get(match[1]), "a server's variable").get("default")) is None:
            raise Unconvertible(f"the server's variable {match[1]!r} has no default")
        return str(value)

    return VARIABLE.sub(default, str(server.get("url", "")))
