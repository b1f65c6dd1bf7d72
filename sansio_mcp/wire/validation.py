"""Checking values against raw JSON Schemas, ours and peers'."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

# Compiles a schema, or raises ValueError. The result returns None for a valid value, else a message.
Validator = Callable[[Mapping[str, Any]], Callable[[Any], str | None]]

_MOST_VISITS = 100_000
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_SAME_VALUE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"}
_PARTS_OF_VALUE = {"properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"}
_PARTS_OF_VALUE |= {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}

# For whatever walks a schema: keywords whose value is data, however much it looks like a schema, and those whose value
# maps names, which may look like keywords, to schemas.
DATA_KEYWORDS = frozenset({"const", "default", "enum", "examples"})
NAMING_KEYWORDS = frozenset({"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"})


def locate(path: Iterable[str | int], problem: str) -> str:
    """`rows[2].name: problem`, kept short because keys can be the peer's."""
    where = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in path).removeprefix(".")
    return f"{where[:300]}: {problem[:500]}" if where else problem[:500]


def _refuse(uri: str) -> NoReturn:
    raise ValueError("schemas are never fetched; put the definition in $defs")


def _visits(root: Mapping[str, Any]) -> int:
    """The most subschemas that one value is checked against, going round no recursion."""
    from urllib.parse import unquote

    known: dict[int, int] = {}
    anchors = dict(_anchors(root))

    def target(reference: str) -> Any:
        base, _, fragment = reference.partition("#")
        found: Any = anchors.get(base, root)
        if not fragment.startswith("/"):
            return anchors.get(fragment) if fragment else found
        for step in unquote(fragment).split("/")[1:]:
            step = step.replace("~1", "/").replace("~0", "~")
            found = _members(found).get(step)
        return found

    def count(schema: Any) -> int:
        if not isinstance(schema, Mapping):
            return 1
        if id(schema) not in known:
            known[id(schema)] = total = 1
            deepest = 0
            for key, value in schema.items():
                if key in ("$ref", "$dynamicRef") and isinstance(value, str):
                    total += count(target(value))
                elif key in _SAME_VALUE:
                    total += sum(map(count, _subschemas(key, value)))
                elif key in _PARTS_OF_VALUE:
                    deepest = max(deepest, *map(count, _subschemas(key, value)), 0)
            known[id(schema)] = total + deepest
        return known[id(schema)]

    return count(root)


def _members(value: Any) -> Mapping[str, Any]:
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return value if isinstance(value, Mapping) else {}


def _subschemas(key: str, value: Any) -> Iterable[Any]:
    return _members(value).values() if isinstance(value, list) or key in _BY_NAME else [value]


def _anchors(value: Any) -> Iterator[tuple[str, Any]]:
    for key, item in _members(value).items():
        if key in ("$id", "$anchor", "$dynamicAnchor") and isinstance(item, str):
            yield item.strip("#"), value
        yield from _anchors(item)


def jsonschema_validator(schema: Mapping[str, Any]) -> Callable[[Any], str | None]:
    """Draft 2020-12, unless `$schema` names 2019-09, 7, 6 or 4. Nothing is fetched."""
    import jsonschema_rs

    def build(patterns: Any) -> Any:
        return jsonschema_rs.validator_for(dict(schema), retriever=_refuse, mask="the value", pattern_options=patterns)

    try:
        # A few references that each use the next twice would keep the validator busy for years.
        if _visits(schema) > _MOST_VISITS:
            raise ValueError(f"it checks one value against more than {_MOST_VISITS:,} subschemas")
        try:
            compiled = build(jsonschema_rs.RegexOptions())
        except jsonschema_rs.ValidationError:
            # Lookaround, which Zod puts in every email pattern, needs the engine that backtracks.
            compiled = build(jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000))
    except (ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
        problem = locate(getattr(error, "instance_path", ()), getattr(error, "message", str(error)))
        raise ValueError(f"The JSON Schema is invalid or its dialect is not supported: {problem}") from None

    def check(value: Any) -> str | None:
        try:
            compiled.validate(value)
        except jsonschema_rs.ValidationError as error:
            return locate(error.instance_path, error.message)
        except ValueError as error:
            return locate((), f"the value cannot be checked: {error}")
        return None

    return check
