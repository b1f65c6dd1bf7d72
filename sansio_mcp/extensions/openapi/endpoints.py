"""One operation as a tool: the schema of its arguments, and the request that they stand for."""

import re
from collections.abc import Callable, Mapping
from itertools import chain, count
from typing import Any
from urllib.parse import quote

import attrs

from ...app.handler import ToolError
from ...wire import json
from ...wire.http import HttpRequest
from ...wire.types import Json
from .bodies import COMBINING, Body, is_json
from .credentials import Reserved
from .document import VARIABLE, Document, Operation, Unconvertible, mapping
from .routes import Routes, check_value, template_of
from .schemas import Schemas, properties_of
from .styles import PLACES, Style, escape, escape_cookie, query_of

_UNSAFE = re.compile(r"[^A-Za-z0-9_.-]+")
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_ONE_MEDIA_TYPE = re.compile(r"[ -)+-~]+")  # printable, with no *


@attrs.frozen
class Source:
    """What every operation of one document is converted with."""

    document: Document
    schemas: Schemas
    routes: Routes
    reserved: Reserved
    schema_size: int
    ignore_unknown_arguments: bool
    allows_slashes: Callable[[Operation], bool]
    # Whether `headers=` is a function, which may turn out to give any header.
    has_varying_headers: bool


@attrs.frozen
class _Parameter:
    name: str
    place: str
    style: Style
    is_json: bool
    may_have_slashes: bool


class _Arguments:
    """An input schema as it is put together."""

    def __init__(self, schemas: Schemas) -> None:
        self._schemas = schemas
        self.properties: Json = {}
        self.required: list[str] = []
        self.others: Any = False  # its additionalProperties
        self.uses: list[str] = []  # the references that need a definition

    def add(self, name: str, place: str, schema: Any, required: bool) -> str:
        """Gives the argument's name. Model providers refuse one that is long, or has a mark such as $ or [."""
        if _UNSAFE.search(name) or not name:
            name = _UNSAFE.sub("_", name).strip("_") or place
        qualified = f"{place}_{name}"[:60]
        candidates = chain([name[:64], qualified], (f"{qualified}{number}" for number in count(2)))
        argument = next(it for it in candidates if it not in self.properties)
        self.properties[argument] = self._schemas.convert(self._schemas.resolve(schema), self.uses)
        if required:
            self.required.append(argument)
        return argument


class Endpoint:
    """An operation's input `schema`, and its `request` for each call. Making one may raise Unconvertible."""

    def __init__(self, operation: Operation, base_url: str, source: Source) -> None:
        self.method, self._base_url = operation.method, base_url.rstrip("/")
        self._template = template_of(operation)
        self._fixed_query = operation.path.partition("#")[0].partition("?")[2]
        self._routes, self._reserved = source.routes, source.reserved
        self._keys = list(source.reserved.keys)
        self._parameters: dict[str, _Parameter] = {}
        self._body: Body | None = None
        # The argument that is the whole body, or else the body's field for each argument.
        self._body_argument: str | None = None
        self._body_fields: dict[str, str] = {}
        self._accept = _accepted(operation, source.document)

        arguments = _Arguments(source.schemas)
        for definition in self._declared(operation, source.document):
            self._add_parameter(definition, arguments, source, source.allows_slashes(operation))
        body = source.document.follow(operation.definition.get("requestBody"), "the request's body")
        if body.get("content"):
            self._add_body(Body(body, source.schemas), arguments, source.schemas)

        schema: Json = {"type": "object", "properties": arguments.properties}
        self._takes_other_fields = arguments.others is not False
        if self._takes_other_fields or (arguments.properties and not source.ignore_unknown_arguments):
            schema["additionalProperties"] = arguments.others
        if arguments.required:
            schema["required"] = arguments.required
        own_size = len(json.encode(schema))
        definitions, size = source.schemas.definitions(arguments.uses, source.schema_size - own_size)
        self.schema: Json = {**schema, "$defs": definitions} if definitions else schema
        self.schema_size = own_size + size

    # From the document

    def _declared(self, operation: Operation, document: Document) -> list[Mapping[str, Any]]:
        """An operation's own parameter replaces its path's. Those in the path are the ones that its template has."""
        variables = VARIABLE.findall(self._template)
        found: dict[tuple[str, str], Mapping[str, Any]] = {
            ("path", name): {"name": name, "in": "path", "schema": {"type": "string"}} for name in variables
        }
        for definition in operation.definition["parameters"]:
            definition = document.follow(definition, "a parameter")
            name, place = definition.get("name"), definition.get("in")
            if not isinstance(name, str | int) or place not in PLACES:
                raise Unconvertible(f"the parameter {name!r} needs a name, and to be in one of {', '.join(PLACES)}")
            name = str(name)
            if place in ("header", "cookie") and not _TOKEN.fullmatch(name):
                if definition.get("required") is not True:
                    continue
                raise Unconvertible(f"no {place} can be called {name!r}")
            if place != "path" or name in variables:
                found[place, name.lower() if place == "header" else name] = definition
        return list(found.values())

    def _add_parameter(
        self, definition: Mapping[str, Any], arguments: _Arguments, source: Source, slashes: bool
    ) -> None:
        name, place = str(definition["name"]), definition["in"]
        if source.reserved.has(place, name):
            self._keys.append((place, name))
            return
        content = mapping(definition.get("content"), "a parameter's content")
        media_type, media = next(iter(content.items()), ("", definition))
        schema = dict(source.schemas.resolve(mapping(media, "a media type").get("schema")))
        schema |= {key: definition[key] for key in ("description", "deprecated", "example") if definition.get(key)}
        may_be_given = place in ("header", "cookie") and source.has_varying_headers
        required = place == "path" or (definition.get("required") is True and not may_be_given)
        style = Style.of(definition, place)
        slashes = slashes or style.allow_reserved or definition.get("x-multi-segment") is True
        argument = arguments.add(name, place, schema, required)
        self._parameters[argument] = _Parameter(name, place, style, is_json(str(media_type)), slashes)

    def _add_body(self, body: Body, arguments: _Arguments, schemas: Schemas) -> None:
        """The fields of a plain record become arguments beside the parameters. Any other body is one argument."""
        self._body = body
        parts = list(schemas.parts(body.schema))
        read_only = schemas.read_only(body.schema)
        fields: dict[str, list[Any]] = {}
        for part in parts:
            for name, schema in properties_of(part).items():
                if name not in read_only:
                    fields.setdefault(str(name), []).append(schema)
        required = [str(it) for part in parts if isinstance(part.get("required"), list) for it in part["required"]]
        others = next((part["additionalProperties"] for part in parts if "additionalProperties" in part), None)
        if others is None and any("discriminator" in part for part in parts):
            others = True  # the fields of a subtype
        everything = list(schemas.parts(body.schema, COMBINING))
        is_record = (
            (fields or others is False)
            and all(_may_be_object(part) and "patternProperties" not in part for part in everything)
            and {*required, *(str(it) for part in everything for it in properties_of(part))} <= {*fields, *read_only}
        )
        if not is_record or not arguments.properties.keys().isdisjoint(fields):
            self._body_argument = arguments.add("body", "request", body.schema, body.required)
            return
        for name, said in fields.items():
            schema = said[0] if len(said) == 1 else {"allOf": said}
            self._body_fields[arguments.add(name, "body", schema, body.required and name in required)] = name
        if others is not None and others is not False:
            arguments.others = schemas.convert(others, arguments.uses) or True

    # For each call

    def request(self, arguments: Mapping[str, Any], given: Mapping[str, str]) -> HttpRequest:
        """`arguments` fit the schema. `given` is from `headers=`, in lower case, and no argument can replace it."""
        in_path: dict[str, str] = {}
        headers = {"accept": self._accept}
        query: list[tuple[str, str]] = []
        cookies: list[tuple[str, str]] = []
        for argument, parameter in self._parameters.items():
            name, style, value = parameter.name, parameter.style, arguments.get(argument)
            if value is not None and parameter.is_json:
                value = json.encode(value).decode()
            if parameter.place == "path":
                in_path[name] = style.expand(name, value, escape)
                check_value(argument, in_path[name], parameter.may_have_slashes)
                if style.allow_reserved:
                    in_path[name] = in_path[name].replace("%2F", "/")
            elif value is None:
                continue
            elif parameter.place == "header":
                headers[name.lower()] = _header_value(argument, style.expand(name, value, str))
            elif parameter.place == "query":
                query += self._checked_keys(argument, style.query_pairs(name, value))
            else:
                cookies += self._checked_keys(argument, style.pairs(name, value, escape_cookie))

        headers |= given
        for place, name in self._moved_keys(given):
            del headers[name.lower()]
            pairs, escaped = (query, escape) if place == "query" else (cookies, escape_cookie)
            pairs.append((name, escaped(given[name.lower()])))
        if cookies:
            headers["cookie"] = _cookie_header(given.get("cookie", ""), cookies)
        data = b""
        if (content := self._content(arguments)) is not None:
            headers["content-type"], data = content
        if data or self.method in ("POST", "PUT", "PATCH"):
            headers["content-length"] = str(len(data))

        path = VARIABLE.sub(lambda match: in_path[match[1]], self._template)
        if in_path:
            self._routes.check(self.method, self._template, path)
        search = "&".join(filter(None, [self._fixed_query, query_of(query)]))
        target = quote(f"{path}?{search}" if search else path, safe="%/?:@!$&'()*+,;=")
        return HttpRequest(self.method, self._base_url + target, headers, data)

    def secrets(self, given: Mapping[str, str]) -> list[str]:
        """The credentials that are in the URL, as `name=value`. An API may repeat them in its links and errors."""
        names = [name for place, name in self._moved_keys(given) if place == "query"]
        return [f"{name}={spell(given[name.lower()])}" for name in names for spell in (escape, str)]

    def _moved_keys(self, given: Mapping[str, str]) -> list[tuple[str, str]]:
        """What `headers=` gives under the name of a key that this API takes only in the query, or as a cookie."""
        in_headers = {name.lower() for place, name in self._keys if place == "header"} | {"authorization"}
        keys = {name.lower(): (place, name) for place, name in self._keys if place in ("query", "cookie")}
        return [key for name, key in keys.items() if name in given and name not in in_headers]

    def _checked_keys(self, argument: str, pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
        """An exploded object's keys become names, and must not pass for a credential or another parameter."""
        own = self._parameters[argument]
        others = {it.name for it in self._parameters.values() if it.place == own.place and it is not own}
        for name, _ in pairs:
            if name != own.name and (name in others or name == "_method" or self._reserved.has(own.place, name)):
                raise ToolError(f"{argument}: it cannot have the key {name[:100]!r}.")
        return pairs

    def _content(self, arguments: Mapping[str, Any]) -> tuple[str, bytes] | None:
        if self._body is None:
            return None
        if self._body_argument is not None:
            return self._body.encode(arguments[self._body_argument]) if self._body_argument in arguments else None
        fields = {
            self._body_fields.get(name, name): value
            for name, value in arguments.items()
            if name in self._body_fields or (self._takes_other_fields and name not in self._parameters)
        }
        return self._body.encode(fields) if fields or self._body.required else None


def _may_be_object(schema: Mapping[str, Any]) -> bool:
    kinds = schema.get("type", "object")
    return any(kind in ("object", "null") for kind in (kinds if isinstance(kinds, list) else [kinds]))


def _accepted(operation: Operation, document: Document) -> str:
    """JSON, where a successful reply can be that."""
    try:
        for status, response in mapping(operation.definition.get("responses"), "responses").items():
            if str(status).startswith("2"):
                offered = map(str, mapping(document.follow(response, "a response").get("content"), "content"))
                if found := [it for it in offered if is_json(it) and _ONE_MEDIA_TYPE.fullmatch(it)]:
                    return f"{'application/json' if 'application/json' in found else found[0]}, */*;q=0.5"
    except Unconvertible:
        pass  # replies are delivered whatever the document says of them
    return "*/*"


def _header_value(argument: str, text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ToolError(f"{argument}: this goes in a header, so it must be one line of printable ASCII.")
    return text.strip()


def _cookie_header(given: str, pairs: list[tuple[str, str]]) -> str:
    taken = {it.partition("=")[0].strip() for it in given.split(";")}
    return "; ".join(filter(None, [given, *(f"{escape(name)}={text}" for name, text in pairs if name not in taken)]))
