"""A tool's input schema in the form that every provider takes out of strict mode.

The root is a plain object, the spelling is that of JSON Schema 2020-12, and each reference leads to `$defs`, which
holds only what is used. The result may allow more than the original, which the server still checks.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from ..app.schema.portable import javascript_pattern
from ..validation import LISTING_KEYWORDS, NESTING_KEYWORDS
from ..wire import json
from ..wire.types import Json
from .dialects import Finding

DEFS = "#/$defs/"
TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas"})
_DROPPED = frozenset({"$schema", "$id", "$anchor", "$comment", "$defs", "definitions", "nullable", "additionalItems"})
_COMBINING = ("allOf", "anyOf", "oneOf")
_NOT_AT_ROOT = (*_COMBINING, "enum", "const", "not")


def map_children(schema: Json, path: str, change: Callable[[Any, str], Any]) -> Json:
    """A copy in which each schema directly inside has been through `change`, which is also given its path."""
    copy = dict(schema)
    for key, value in schema.items():
        if key in NESTING_KEYWORDS and isinstance(value, dict):
            copy[key] = change(value, f"{path}/{key}")
        elif key in LISTING_KEYWORDS:
            copy[key] = [change(it, f"{path}/{key}/{index}") for index, it in enumerate(value)]
        elif key in _MAPS:
            copy[key] = {name: change(it, f"{path}/{key}/{_escaped(name)}") for name, it in value.items()}
    return copy


def walk(schema: Json) -> Iterator[Json]:
    """A normal schema and all that is inside it, without following references."""
    found = [schema]
    for it in found:  # which grows meanwhile
        yield it
        map_children(it, "", lambda child, _: found.append(child))


def types_of(schema: Json) -> list[str]:
    kind = schema.get("type", [])
    return kind if isinstance(kind, list) else [kind]


def with_note(schema: Json, note: str) -> Json:
    return {**schema, "description": f"{schema.get('description', '')}\n\n{note}".lstrip()}


def _escaped(name: str) -> str:
    return name.replace("~", "~0").replace("/", "~1")


class Normal:
    """`root` and `definitions` are the result. `findings` are what a provider would have refused of the original."""

    def __init__(self, original: Json) -> None:
        self._original = original
        self._names: dict[str, str] = {}  # of the definitions, by the reference that led to each
        self._wanted: list[tuple[str, Any]] = []
        self.findings: list[Finding] = []
        self.definitions: dict[str, Json] = {}
        root = self._schema(original, "")
        for reference, target in self._wanted:  # which grows meanwhile
            self.definitions[self._names[reference]] = self._schema(target, reference[1:])
        self.paths = {name: reference[1:] for reference, name in self._names.items()}
        self.root = self._plain_object(root)
        self._drop_unused()

    def target(self, schema: Json) -> Json:
        return self.definitions[schema["$ref"].removeprefix(DEFS)]

    def alternatives(self, schemas: list[Json], keys: tuple[str, ...] = ("anyOf", "oneOf")) -> list[Json]:
        """These schemas, and once each whatever their references and unions lead to."""
        found, seen = [], set()
        waiting = schemas[::-1]
        while waiting:
            if id(it := waiting.pop()) not in seen:
                seen.add(id(it))
                found.append(it)
                waiting += [member for key in keys for member in reversed(it.get(key, ()))]
                waiting += [self.target(it)] if "$ref" in it else []
        return found

    def _found(self, rule: str, path: str, cause: str, fix: str) -> None:
        self.findings.append(Finding(rule, path, cause, fix))

    def _schema(self, given: Any, path: str) -> Json:
        if not isinstance(given, dict):
            return {"not": {}} if given is False else {}
        schema = self._respelled(given, path)
        if "array" in types_of(schema) and "items" not in schema:
            self._found("array-items", path, "an array has no `items`", 'add "items", even if it is {}')
            schema["items"] = {}
        reference = schema.pop("$ref", None)
        schema = map_children(schema, path, self._schema)
        if "pattern" in schema and (pattern := javascript_pattern(schema.pop("pattern"))) is not None:
            schema["pattern"] = pattern
        if reference is not None and (name := self._name_for(reference, path)):
            schema["$ref"] = DEFS + name
        # pydantic 1 and OpenAPI 3.0 wrap a reference like this, to put a description beside it.
        if len(only := schema.get("allOf", ())) == 1 and only[0].keys() & schema.keys() <= {"title", "description"}:
            schema = only[0] | {key: it for key, it in schema.items() if key != "allOf"}
        return schema

    def _respelled(self, given: Json, path: str) -> Json:
        """Older drafts' spellings are brought up to date, and what is malformed is left out."""
        schema = {key: it for key, it in given.items() if key not in _DROPPED}
        if isinstance(schema.get("items"), list):
            self._found("old-draft", path, "`items` is a list, as in draft 7", "use `prefixItems`")
            schema["prefixItems"], schema["items"] = schema["items"], given.get("additionalItems", {})
        for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(schema.get(exclusive), bool):
                self._found("old-draft", path, f"`{exclusive}` is a boolean, as in draft 4", "make it the bound")
                if schema.pop(exclusive) and bound in schema:
                    schema[exclusive] = schema.pop(bound)
        for key in [key for key, it in schema.items() if not _well_formed(key, it)]:
            self._found("malformed", f"{path}/{key}", f"`{key}` is not as JSON Schema defines it", "correct it")
            del schema[key]
        if schema.get("items") is False:
            schema.setdefault("maxItems", len(schema.get("prefixItems", ())))
        if isinstance(schema.get("items"), bool):
            schema["items"] = {}
        if given.get("nullable") is True and "type" in schema and "null" not in types_of(schema):
            schema["type"] = [*types_of(schema), "null"]
        return schema

    def _name_for(self, reference: str, path: str) -> str | None:
        if reference not in self._names:
            start, *steps = unquote(reference).split("/")
            target: Any = self._original if start == "#" else None
            for step in steps:
                members = {str(index): it for index, it in enumerate(target)} if isinstance(target, list) else target
                target = members.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(members, dict) else None
            if not isinstance(target, dict | bool):
                self._found("reference", path, f"{reference[:200]!r} is not in the schema", "put it in `$defs`")
                return None
            name = re.sub(r"[^A-Za-z0-9_]", "_", steps[-1] if steps else "") or "root"
            # A definition keeps its own name if it can. Every other name ends in a number, so no two are the same.
            plain = reference == DEFS + name and not re.search(r"_[0-9]+\Z", name)
            self._names[reference] = name if plain else f"{name}_{len(self._names)}"
            self._wanted.append((reference, target))
        return self._names[reference]

    def _plain_object(self, root: Json) -> Json:
        """The properties of every alternative are offered together."""
        if self._original.get("type") != "object":
            self._found("root-type", "", "the root is not of type `object`", 'give it "type": "object"')
        for key in _NOT_AT_ROOT:
            if key in self._original:
                self._found("root-union", f"/{key}", f"the root has `{key}`", "move it into a property")
        always = self.alternatives([root], ("allOf",))
        offered: dict[str, dict[bytes, Json]] = {}  # each property's distinct schemas, by their JSON
        plain: Json = {}
        for part in self.alternatives([root], _COMBINING):
            for name, it in part.get("properties", {}).items():
                offered.setdefault(name, {})[json.encode(it)] = it
            if part.get("additionalProperties", False) is not False:
                plain["additionalProperties"] = True
        for part in reversed(always):
            plain |= {key: it for key, it in part.items() if key not in (*_NOT_AT_ROOT, "$ref")}
        required = [name for part in always for name in part.get("required", ())]
        for union in (part[key] for part in always for key in ("anyOf", "oneOf") if key in part):
            needs = [self._required_by(member) for member in union]
            required += [name for name in needs[0] if all(name in other for other in needs)]
            if all(needs) and any(other != needs[0] for other in needs):
                plain = with_note(plain, f"Give one of these sets of arguments: {json.encode(needs).decode()}")
        plain["properties"] = {name: _any_of(list(kinds.values())) for name, kinds in offered.items()}
        plain["type"] = "object"
        if required:
            plain["required"] = list(dict.fromkeys(required))
        return plain

    def _required_by(self, schema: Json) -> list[str]:
        return [name for part in self.alternatives([schema], ("allOf",)) for name in part.get("required", ())]

    def _drop_unused(self) -> None:
        used: dict[str, Json] = {}
        reached = [self.root]
        for schema in reached:
            for name in references_in(schema):
                if name not in used:
                    used[name] = self.definitions[name]
                    reached.append(used[name])
        self.definitions = used


def _any_of(schemas: list[Json]) -> Json:
    """An empty schema says nothing to a model, so it is kept only if there is no other."""
    telling = [it for it in schemas if it] or [{}]
    return telling[0] if len(telling) == 1 else {"anyOf": telling}


def references_in(schema: Json) -> list[str]:
    return [it["$ref"].removeprefix(DEFS) for it in walk(schema) if "$ref" in it]


def _well_formed(key: str, value: Any) -> bool:
    if key == "type":
        return value != [] and all(it in TYPES for it in (value if isinstance(value, list) else [value]))
    if key == "required":
        return isinstance(value, list) and all(isinstance(it, str) for it in value)
    if key in LISTING_KEYWORDS:
        return isinstance(value, list) and len(value) > 0
    if key in NESTING_KEYWORDS:
        return isinstance(value, dict | bool)
    if key in _MAPS:
        return isinstance(value, dict)
    if key in ("title", "description", "format", "pattern", "$ref"):
        return isinstance(value, str)
    try:
        json.refuse_non_finite(value)  # a server's 1e999 is read as infinity, which no request can hold
    except ValueError:
        return False
    if key == "enum":
        return isinstance(value, list) and len(value) > 0
    if re.fullmatch("(min|max)(imum|Items|Length|Properties)|exclusiveM(in|ax)imum|multipleOf", key):
        return type(value) in (int, float)
    return True
