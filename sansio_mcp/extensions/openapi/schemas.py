"""A document's schemas as JSON Schema 2020-12, for what is sent to the API.

Only known keywords with well-formed values are kept, so the outcome is valid however imperfect the document is. Where
they differ, it allows more than the original: the API has the last word.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs

from ...validation import jsonschema_validator
from ...wire import json
from ...wire.types import Json
from .document import Document, Unconvertible

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_ONE_SCHEMA = {"items", "additionalProperties", "propertyNames", "contains"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_COUNTS = {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "minContains"}
# A looser schema under one of these would make the whole stricter.
_CONDITIONS = {"not", "if"}
# JavaScript's /literal/, and the nested sets and set operations on which dialects disagree.
_AMBIGUOUS = re.compile(r"^/\^|\[\[|--|&&|~~|\|\|")
# A target that is this small, and refers to nothing, is written out where it is used.
_INLINE_SIZE = 2000
# Validators follow references by recursion, so a longer chain of them could not be compiled.
_MOST_DEFINITIONS = 64


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _as_number(value: Any) -> Any:
    """Generators write a bound of 12 as "12" or 12.0, too."""
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,30}(\.[0-9]+)?", value):
        value = float(value) if "." in value else int(value)
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(it, str) for it in value) and len(set(value)) == len(value)


# The keywords that are copied as they are, and what each one's value must be.
_COPIED: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(["title", "description", "format"], lambda it: isinstance(it, str) and it != ""),
    **dict.fromkeys(["contentEncoding", "contentMediaType"], lambda it: isinstance(it, str)),
    **dict.fromkeys(["deprecated", "uniqueItems"], lambda it: it is True),
    **dict.fromkeys(_BOUNDS, _is_number),
    **dict.fromkeys(_COUNTS, lambda it: type(it) is int and it >= 0),
    "multipleOf": lambda it: _is_number(it) and it > 0,
    "dependentRequired": lambda it: isinstance(it, dict) and all(map(_is_names, it.values())),
    "enum": lambda it: isinstance(it, list) and it != [],
    "examples": lambda it: isinstance(it, list),
    "const": lambda it: True,
    "default": lambda it: True,
}


@attrs.frozen
class _Definition:
    schema: Json
    size: int
    uses: list[str]


class Schemas:
    """Each target of a reference is converted once, and every tool that uses it shares the outcome."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._names: dict[str, str] = {}  # in $defs, by reference
        self._taken: set[str] = set()
        self._inlined: dict[str, Json | None] = {}
        self._definitions: dict[str, _Definition] = {}
        self._patterns: dict[str, bool] = {}
        self._extending: list[Any] = []  # the bases that are being written out

    def resolve(self, schema: Any) -> Mapping[str, Any]:
        return self._document.follow(schema, "a schema") if isinstance(schema, Mapping) else {}

    def parts(self, schema: Any, keywords: tuple[str, ...] = ("allOf",)) -> Iterator[Mapping[str, Any]]:
        """A schema, and every schema that it combines with these keywords."""
        found, seen = [schema], set()
        for part in found:  # which grows meanwhile
            if id(part) not in seen:
                seen.add(id(part))
                yield (part := self.resolve(part))
                found += [it for key in keywords if isinstance(part.get(key), list) for it in part[key]]

    def read_only(self, schema: Any) -> set[str]:
        """The names of the properties that only replies have."""
        return {
            name
            for part in self.parts(schema)
            for name, field in properties_of(part).items()
            if any(it.get("readOnly") is True for it in self.parts(field))
        }

    def convert(self, schema: Any, uses: list[str], left_out: set[str] | None = None) -> Json:
        """The references that remain in the outcome are added to `uses`. `left_out` names properties to drop."""
        if not isinstance(schema, Mapping):
            return {"not": {}} if schema is False else {}
        if "properties" in schema or "allOf" in schema:
            left_out = self.read_only(schema) | (left_out or set())
        converted: Json = {}
        for key, value in schema.items():
            if key in _BOUNDS or key in _COUNTS:
                value = _as_number(value)
            if key in _COPIED:
                if _COPIED[key](value):
                    converted[key] = value if type(value) is str else json.builtins(value)
            elif key == "allOf":
                if isinstance(value, list) and value:
                    converted[key] = [self._base(it, schema, uses, left_out) for it in value]
            elif (new := self._keyword(key, value, uses, left_out or set())) is not None:
                converted[key] = new
        _modernise(schema, converted)
        if "$ref" in schema:
            converted = self._with_target(schema["$ref"], converted, uses)
        return _or_null(converted) if schema.get("nullable") is True else converted

    def _keyword(self, key: str, value: Any, uses: list[str], left_out: set[str]) -> Any:
        """The value of a keyword that is not copied as it is. None drops the keyword."""
        if key == "type":
            kinds = ["null" if it is None else it for it in value] if isinstance(value, list) else [value]
            if kinds and all(kind in _TYPES for kind in kinds):
                return list(dict.fromkeys(kinds)) if isinstance(value, list) else value
        elif key == "properties" and isinstance(value, Mapping):
            return {str(name): self.convert(it, uses) for name, it in value.items() if name not in left_out}
        elif key == "required" and isinstance(value, list):
            return [name for name in dict.fromkeys(map(str, value)) if name not in left_out] or None
        elif key in _ONE_SCHEMA or key in ("then", "else"):
            return value if isinstance(value, bool) else self.convert(value, uses)
        elif key in ("anyOf", "oneOf", "prefixItems") and isinstance(value, list):
            return [self.convert(it, uses, None if key == "prefixItems" else left_out) for it in value] or None
        elif key == "pattern":
            return value if self._compiles(value) else None
        elif key == "patternProperties" and isinstance(value, Mapping):
            if all(map(self._compiles, value)):
                return {pattern: self.convert(it, uses) for pattern, it in value.items()}
            return {"": {}}  # so that additionalProperties does not refuse what they would have matched
        elif key in _CONDITIONS:
            references: list[str] = []
            is_unchanged = self.convert(value, references) == value
            return value if is_unchanged and not references else None
        return None

    def _base(self, base: Any, owner: Mapping[str, Any], uses: list[str], left_out: set[str] | None) -> Json:
        """One of the schemas in an `allOf`, without what would keep it from being extended."""
        target, dropped = self.resolve(base), set()
        if target.get("additionalProperties") is False and (len(owner["allOf"]) > 1 or "properties" in owner):
            dropped.add("additionalProperties")
        # A base may list its subtypes, each of which extends it. A validator would go round for ever.
        subtypes = [it for key in ("anyOf", "oneOf") if isinstance(target.get(key), list) for it in target[key]]
        if any(part.get("allOf") is owner["allOf"] for it in subtypes for part in self.parts(it)):
            dropped |= {"anyOf", "oneOf"}
        if not dropped:
            return self.convert(base, uses, left_out)
        if base in self._extending:
            return {}
        self._extending.append(base)
        try:
            return self.convert({key: it for key, it in target.items() if key not in dropped}, uses, left_out)
        finally:
            self._extending.pop()

    def _compiles(self, pattern: Any) -> bool:
        """Many documents have patterns in Java's or Ruby's dialect, and a host may compile them with Python's."""
        if not isinstance(pattern, str) or _AMBIGUOUS.search(pattern):
            return False
        if pattern not in self._patterns:
            try:
                jsonschema_validator({"pattern": pattern})
                re.compile(pattern)
                self._patterns[pattern] = True
            except (ValueError, re.error, OverflowError, Warning):
                self._patterns[pattern] = False
        return self._patterns[pattern]

    def _with_target(self, reference: Any, beside: Json, uses: list[str]) -> Json:
        if not isinstance(reference, str):
            raise Unconvertible("a $ref is not text")
        if reference not in self._inlined:
            text = json.encode(target := self._document.target(reference))
            is_leaf = len(text) <= _INLINE_SIZE and b'"$ref"' not in text
            self._inlined[reference] = self.convert(target, []) if is_leaf else None
        if (inlined := self._inlined[reference]) is None:
            uses.append(reference)
            return {"$ref": f"#/$defs/{self._name(reference)}", **beside}
        if beside.keys() <= {"title", "description", "default", "examples", "deprecated"}:
            return inlined | beside if beside else inlined
        return {**beside, "allOf": [inlined, *beside.get("allOf", ())]}

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rpartition("/")[2])
            while name in self._taken:
                name += f"_{len(self._names)}"
            self._names[reference] = name
            self._taken.add(name)
        return self._names[reference]

    def definitions(self, uses: list[str], room: int) -> tuple[Json, int]:
        """The `$defs` that references need, and their size. The nearest come first; what does not fit is left open."""
        found: Json = {}
        waiting, size = list(uses), 0
        for reference in waiting:  # which grows meanwhile
            if (name := self._names[reference]) in found:
                continue
            if reference not in self._definitions:
                own: list[str] = []
                schema = self.convert(self._document.target(reference), own)
                self._definitions[reference] = _Definition(schema, len(json.encode(schema)), list(dict.fromkeys(own)))
            definition = self._definitions[reference]
            size += len(name) + len('"":{},')
            if size + definition.size > room or len(found) >= _MOST_DEFINITIONS:
                found[name] = {}
            else:
                found[name] = definition.schema
                size += definition.size
                waiting += definition.uses
        return found, size


def properties_of(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    found = schema.get("properties")
    return found if isinstance(found, Mapping) else {}


def _modernise(schema: Mapping[str, Any], converted: Json) -> None:
    """Say in 2020-12 what OpenAPI 3.0 says in its own way, and what documents commonly get wrong."""
    for bound, exclusive in ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"):
        if schema.get(exclusive) is True and bound in converted:
            converted[exclusive] = converted.pop(bound)
    if isinstance(example := schema.get("example"), str) or _is_number(example):
        converted.setdefault("examples", [example])
    # Closed to its own bases' properties, or to one that it requires, a schema would allow nothing.
    if converted.get("additionalProperties") is False and (
        "allOf" in converted or set(converted.get("required", ())).difference(converted.get("properties", ()))
    ):
        del converted["additionalProperties"]
    if "enum" in converted:
        converted["enum"] = [_as_type(it, converted.get("type")) for it in converted["enum"]]
    if converted.get("type") == "array":
        converted.setdefault("items", {})  # model providers refuse an array without it
        if "enum" in converted and not any(isinstance(it, list) for it in converted["enum"]):
            # An array's enum of plain values was meant for its items.
            converted["items"] = {"enum": converted.pop("enum"), "allOf": [converted["items"]]}
    # Documents use oneOf for alternatives that overlap, which would refuse what the API takes.
    if (alternatives := converted.pop("oneOf", None)) is not None:
        if "anyOf" in converted:
            converted["allOf"] = [*converted.get("allOf", ()), {"anyOf": alternatives}]
        else:
            converted["anyOf"] = alternatives


def _as_type(choice: Any, kind: Any) -> Any:
    """An enum of strings with 1 or true in it, for want of quotes, would allow nothing. So would the reverse."""
    if kind == "string" and (isinstance(choice, bool) or _is_number(choice)):
        return json.encode(choice).decode()
    if kind == "boolean" and choice in ("true", "false"):
        return choice == "true"
    return _as_number(choice) if kind in ("integer", "number") else choice


def _or_null(schema: Json) -> Json:
    """`nullable` counts only beside `type`, says OpenAPI 3.0.3. Documents also put it by references, and mean it."""
    if schema.keys() & {"$ref", "allOf", "anyOf", "const", "not"}:
        notes: Json = {key: schema[key] for key in ("title", "description", "default") if key in schema}
        return {**notes, "anyOf": [{key: it for key, it in schema.items() if key not in notes}, {"type": "null"}]}
    widened = dict(schema)
    if (kinds := schema.get("type")) is not None:
        widened["type"] = list(dict.fromkeys([*([kinds] if isinstance(kinds, str) else kinds), "null"]))
    if "enum" in schema and None not in schema["enum"]:
        widened["enum"] = [*schema["enum"], None]
    return widened
