"""A normal schema within one dialect's keywords, and a model's arguments on the way back.

A keyword that the dialect lacks moves into the description, where the model still reads it. A schema is made strict
only if the model can then still say everything that the tool takes.
"""

import re
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

import attrs

from ..validation import LISTING_KEYWORDS
from ..wire import json
from ..wire.types import Json, Tool
from .dialects import Dialect, Finding
from .normal import DEFS, Normal, map_children, references_in, types_of, walk, with_note

_ANNOTATIONS = frozenset({"title", "description"})
# Without one of these a strict model could not write the value at all.
_SHAPING = ("allOf", "prefixItems", "patternProperties", "dependentSchemas", "then", "else")
_LOOKAROUND = re.compile(r"\(\?<?[=!]|\\[1-9kpP]")
_LONG_ENUM = 250  # with more choices than this, OpenAI bounds an enum's characters
_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


@attrs.define
class Size:
    """What strict modes put bounds on."""

    tools: int = 1
    properties: int = 0
    optional: int = 0
    unions: int = 0
    choices: int = 0
    characters: int = 0
    long_enum_characters: int = 0
    levels: int = 0


class Fitted:
    """`schema` is the result. In a strict dialect it may be used only if there are no `obstacles`."""

    def __init__(self, normal: Normal, dialect: Dialect) -> None:
        self._normal, self._dialect = normal, dialect
        self.obstacles: list[Finding] = []
        self._nullable: dict[str | None, bool] = {}  # by reference, since many properties may share a large union
        self._in_order, self._circular = _in_order_of_use(normal.definitions)
        self.schema = self._fit(normal.root, "")
        definitions = {name: self._fit(it, normal.paths[name]) for name, it in normal.definitions.items()}
        if not dialect.required_recursion:
            for name in self._circular:
                self._loosen(definitions[name])
        if self._circular and not dialect.recursion:
            self._obstacle("recursion", normal.paths[min(self._circular)], "it refers to itself", "bound its depth")
        self.size = self._measure(definitions) if dialect.strict else Size()
        for name, most in (*dialect.each_tool.items(), *dialect.each_request.items()):
            if (count := getattr(self.size, name)) > most:
                self._obstacle("size", "", f"it counts {count} for {name}, and the most is {most}", "split the tool")
        if definitions:
            self.schema["$defs"] = definitions

    def _obstacle(self, rule: str, path: str, cause: str, fix: str) -> None:
        if self._dialect.strict:
            self.obstacles.append(Finding(rule, path, cause, fix))

    def _fit(self, given: Json, path: str) -> Json:
        keywords = self._dialect.keywords
        if keywords is None:
            return map_children(given, path, self._fit)
        schema = dict(given)
        if "const" in schema:
            schema["enum"] = [schema.pop("const")]
        if "oneOf" in schema and "anyOf" not in schema:
            schema["anyOf"] = schema.pop("oneOf")
        if self._dialect.strict:
            schema = self._typed(schema, path)
        left_out = {key: it for key, it in schema.items() if not self._takes(key, it, keywords)}
        schema = map_children({key: it for key, it in schema.items() if key not in left_out}, path, self._fit)
        if self._dialect.strict and "object" in types_of(schema):
            left_out.pop("additionalProperties", None)
            schema = self._closed(schema, given, path)
        if left_out:
            schema = with_note(schema, json.encode(left_out).decode())
        if "$ref" in schema and len(schema) > 1 and "anyOf" not in schema:  # nothing may stand beside a reference
            schema["anyOf"] = [{"$ref": schema.pop("$ref")}]
        return schema

    def _takes(self, key: str, value: Any, keywords: frozenset[str]) -> bool:
        dialect = self._dialect
        if key not in keywords:
            return False
        if key == "format":
            return dialect.formats is None or value in dialect.formats
        if key == "pattern":
            return not _LOOKAROUND.search(value)
        if key == "minItems":
            return bool(value <= dialect.most_min_items)
        if key == "enum":
            return dialect.strict or all(type(it) in (str, int, float) for it in value)
        return True

    def _typed(self, schema: Json, path: str) -> Json:
        """In strict mode each schema is exactly one of a type, a union and a reference."""
        for key in _SHAPING:
            if key in schema:
                self._obstacle("keyword", f"{path}/{key}", f"strict mode has no `{key}`", "use plain properties")
        if any(isinstance(it, dict | list) for it in schema.get("enum", ())):
            self._obstacle("keyword", f"{path}/enum", "an enum holds an object or an array", "describe its type")
        elif "enum" in schema and "type" not in schema:
            kinds = list(dict.fromkeys(_TYPE_NAMES[type(it)] for it in schema["enum"]))
            schema["type"] = kinds[0] if len(kinds) == 1 else kinds
        if "properties" in schema:
            schema.setdefault("type", "object")
        forms = [key for key in ("type", "anyOf", "oneOf", "$ref") if key in schema]
        if not forms:
            self._obstacle("untyped", path, "it takes a value of any type", "give it a `type`")
        elif len(forms) > 1:
            self._obstacle("keyword", path, f"it has both `{forms[0]}` and `{forms[1]}`", "keep one of them")
        return schema

    def _closed(self, schema: Json, given: Json, path: str) -> Json:
        """An object as strict mode wants it: no other properties and, for some providers, none that is optional."""
        properties, required = dict(schema.get("properties", {})), schema.get("required", [])
        # An object that names no properties is a map, unless it is the root of a tool with no arguments.
        extra = given.get("additionalProperties", not properties and given is not self._normal.root)
        if extra is not False or not properties.keys() >= set(required):
            self._obstacle("open-object", path, "it takes properties that it does not name", "name them all")
        if self._dialect.all_required:
            for name in properties.keys() - required:
                original = given["properties"][name]
                if not self._may_be_null(original):
                    properties[name] = _or_null(properties[name])
                elif "default" not in original or original["default"] is not None:
                    cause = "null and leaving it out may differ, and strict mode has only null"
                    self._obstacle("optional-null", f"{path}/properties/{name}", cause, 'add "default": null')
            required = list(properties)
        return schema | {"properties": properties, "required": required, "additionalProperties": False}

    def _may_be_null(self, schema: Json) -> bool:
        if (reference := schema.get("$ref")) is not None and reference not in self._nullable:
            self._nullable[reference] = any(map(_names_null, self._normal.alternatives([self._normal.target(schema)])))
        members = (*schema.get("anyOf", ()), *schema.get("oneOf", ()))
        return _names_null(schema) or self._nullable.get(reference, False) or any(map(self._may_be_null, members))

    def _loosen(self, definition: Json) -> None:
        """Make optional each property that leads into a circle of references."""
        for it in walk(definition):
            if "required" in it:
                properties = it.get("properties", {})
                it["required"] = [
                    name
                    for name in it["required"]
                    if self._circular.isdisjoint(references_in(properties.get(name, {})))
                ]

    def _measure(self, definitions: dict[str, Json]) -> Size:
        """Providers do not say whether a definition counts once or at each use, so where it matters it is at each."""
        size = Size(characters=sum(map(len, definitions)))
        for schema in (*definitions.values(), self.schema):
            for it in walk(schema):
                properties, choices = it.get("properties", {}), it.get("enum", ())
                letters = sum(len(str(choice)) for choice in choices)
                size.properties += len(properties)
                size.choices += len(choices)
                size.characters += letters + sum(map(len, properties))
                if len(choices) > _LONG_ENUM:
                    size.long_enum_characters = max(size.long_enum_characters, letters)
        measured: dict[str, Size] = {}
        for name in (*self._in_order, *self._circular):
            measured[name] = _size_at_each_use(definitions[name], measured)
        root = _size_at_each_use(self.schema, measured)
        return attrs.evolve(size, levels=root.levels, optional=root.optional, unions=root.unions)


def _in_order_of_use(definitions: dict[str, Json]) -> tuple[list[str], set[str]]:
    """The definitions that lead to no circle, each after those that it uses; and the others."""
    sorter = TopologicalSorter({name: references_in(it) for name, it in definitions.items()})
    with suppress(CycleError):
        sorter.prepare()
    in_order: list[str] = []
    while ready := sorter.get_ready():
        in_order += ready
        sorter.done(*ready)
    return in_order, definitions.keys() - in_order


def _size_at_each_use(schema: Json, definitions: dict[str, Size]) -> Size:
    """Its levels, optional properties and unions, with those of a definition counted wherever that is used."""
    size = Size(levels=_levels(schema, definitions))
    for it in walk(schema):
        size.optional += len(it.get("properties", {}).keys() - it.get("required", ()))
        if "anyOf" in it or len(types_of(it)) > 1:
            size.unions += 1
        if "$ref" in it:
            target = _size_of_target(it, definitions)
            size.optional += target.optional
            size.unions += target.unions
    return size


def _size_of_target(schema: Json, definitions: dict[str, Size]) -> Size:
    """A definition in a circle may not have been measured yet, and then counts as empty."""
    return definitions.get(schema["$ref"].removeprefix(DEFS), Size())


def _levels(schema: Json, definitions: dict[str, Size]) -> int:
    if "$ref" in schema:
        return _size_of_target(schema, definitions).levels
    inside = [*schema.get("properties", {}).values(), *([schema["items"]] if "items" in schema else ())]
    members = [member for key in LISTING_KEYWORDS for member in schema.get(key, ())]
    return max([0, *(1 + _levels(it, definitions) for it in inside), *(_levels(it, definitions) for it in members)])


def _names_null(schema: Json) -> bool:
    if "enum" in schema:
        return None in schema["enum"]
    return "null" in types_of(schema) or ("const" in schema and schema["const"] is None)


def _or_null(schema: Json) -> Json:
    notes = {key: it for key, it in schema.items() if key in _ANNOTATIONS}
    rest = {key: it for key, it in schema.items() if key not in _ANNOTATIONS}
    return notes | {"anyOf": [*(rest["anyOf"] if rest.keys() == {"anyOf"} else [rest]), {"type": "null"}]}


def without_nulls(value: Any, schemas: list[Json], normal: Normal) -> Any:
    """A strict model's value, less the nulls that stand for properties that it leaves out."""
    if isinstance(value, list):
        items = [it["items"] for it in normal.alternatives(schemas) if "items" in it]
        return [without_nulls(it, items, normal) for it in value]
    if not isinstance(value, dict):
        return value
    objects = [it for it in normal.alternatives(schemas) if "properties" in it]
    meant = [it for it in objects if _describes(it, value, normal)] or objects
    kept = {}
    for name, item in value.items():
        owners = [it for it in meant if name in it["properties"]]
        if item is not None or all(name in it.get("required", ()) for it in owners):
            kept[name] = without_nulls(item, [it["properties"][name] for it in owners], normal)
    return kept


def _describes(schema: Json, value: Json, normal: Normal) -> bool:
    """Whether this member of a union is the one that the model wrote, going by its names and constants."""
    if schema["properties"].keys() != value.keys():
        return False
    for name, item in value.items():
        for it in normal.alternatives([schema["properties"][name]], ()):
            if item is not None and not _is_among_choices(item, it):
                return False
    return True


def _is_among_choices(value: Any, schema: Json) -> bool:
    if "enum" in schema:
        return value in schema["enum"]
    return "const" not in schema or bool(value == schema["const"])


def review(tool: Tool, dialect: Dialect) -> list[Finding]:
    """What the provider refuses of a tool as it is listed or, for a strict dialect, why it cannot be made strict."""
    normal = Normal(tool.input_schema)
    if dialect.strict:
        return Fitted(normal, dialect).obstacles
    findings = [it for it in normal.findings if dialect.provider in _REFUSED_BY[it.rule]]
    if not re.fullmatch(dialect.tool_name, tool.name):
        findings.append(Finding("tool-name", "", f"its name does not match {dialect.tool_name}", "rename it"))
    for name in normal.root["properties"]:
        if dialect.argument_name and not re.fullmatch(dialect.argument_name, name):
            cause = f"the argument {name[:100]!r} does not match {dialect.argument_name}"
            findings.append(Finding("argument-name", "/properties", cause, "rename it"))
    return findings


# The providers that refuse each kind of finding.
_REFUSED_BY = {
    "root-type": ("OpenAI", "Anthropic", "Gemini"),
    "root-union": ("OpenAI", "Anthropic"),
    "array-items": ("OpenAI",),
    "old-draft": ("OpenAI", "Anthropic"),
    "malformed": ("OpenAI", "Anthropic"),
    "reference": ("Gemini",),
}
