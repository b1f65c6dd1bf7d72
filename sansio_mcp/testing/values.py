"""Hypothesis strategies for the values that a JSON Schema allows.

They follow the keywords that shape a value. Whoever draws from them filters by the schema itself, for the rest.
"""

import base64
import math
import re
from datetime import UTC
from typing import Any

from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from ..wire.types import Json

# Past this many references, only what a schema requires is made, so that a recursive one ends.
_DEPTH = 4
_LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
_ANYTHING = st.recursive(_LEAVES, lambda it: st.lists(it) | st.dictionaries(st.text(), it), max_leaves=5)
_FORMATS: dict[str, SearchStrategy[str]] = {
    "date": st.dates().map(str),
    "date-time": st.datetimes(timezones=st.just(UTC)).map(lambda it: it.isoformat()),
    "time": st.times(timezones=st.just(UTC)).map(str),
    "duration": st.integers(0, 10**7).map("PT{}S".format),
    "uuid": st.uuids().map(str),
    "email": st.from_regex(r"[a-z]{1,8}@example\.com", fullmatch=True),
    "uri": st.from_regex(r"https://example\.invalid/[a-z]{0,8}", fullmatch=True),
    "ipv4": st.ip_addresses(network="192.0.2.0/24").map(str),
    "ipv6": st.ip_addresses(network="2001:db8::/32").map(str),
    "decimal": st.decimals(allow_nan=False, allow_infinity=False).map(str),
}


def values_of(schema: Any, root: Json, depth: int = 0) -> SearchStrategy[Any]:
    if not isinstance(schema, dict):
        return _ANYTHING if schema else st.nothing()
    if "const" in schema or "enum" in schema:
        return st.sampled_from([schema["const"]] if "const" in schema else schema["enum"])
    if isinstance(schema.get("$ref"), str):
        merged = _merged(_target(schema["$ref"], root), _less(schema, "$ref"))
        return st.nothing() if depth > 3 * _DEPTH else st.deferred(lambda: values_of(merged, root, depth + 1))
    if "allOf" in schema:
        merged = _less(schema, "allOf")
        for part in schema["allOf"]:
            merged = _merged(merged, _target(part["$ref"], root) if isinstance(part, dict) and "$ref" in part else part)
        return values_of(merged, root, depth)
    for keyword in "anyOf", "oneOf":
        if keyword in schema:
            return st.one_of([values_of(_merged(_less(schema, keyword), it), root, depth) for it in schema[keyword]])
    kind = schema.get("type", "object" if "properties" in schema else None)
    if isinstance(kind, list):
        return st.one_of([values_of({**schema, "type": it}, root, depth) for it in kind])
    match kind:
        case "null":
            return st.none()
        case "boolean":
            return st.booleans()
        case "integer" | "number":
            return _numbers(schema)
        case "string":
            return _strings(schema)
        case "array":
            return _arrays(schema, root, depth)
        case "object":
            return _objects(schema, root, depth)
    return _ANYTHING


def _less(schema: Json, keyword: str) -> Json:
    return {key: it for key, it in schema.items() if key != keyword}


def _merged(one: Any, other: Any) -> Json:
    one, other = (it if isinstance(it, dict) else {} for it in (one, other))
    merged = {**one, **other}
    if "properties" in merged:
        merged["properties"] = {**one.get("properties", {}), **other.get("properties", {})}
    return {**merged, "required": [*one.get("required", ()), *other.get("required", ())]}


def _target(reference: str, root: Json) -> Any:
    target: Any = root
    for step in reference.split("/")[1:]:
        target = target.get(step.replace("~1", "/").replace("~0", "~"), {}) if isinstance(target, dict) else {}
    return target


def _numbers(schema: Json) -> SearchStrategy[Any]:
    low = schema.get("minimum", schema.get("exclusiveMinimum"))
    high = schema.get("maximum", schema.get("exclusiveMaximum"))
    if schema["type"] == "number" and "multipleOf" not in schema:
        low, high = (None if it is None else float(it) for it in (low, high))
        return st.floats(low, high, allow_nan=False, allow_infinity=False)
    step = schema.get("multipleOf", 1)
    least = None if low is None else -_steps_up_to(-low, step, low == schema.get("exclusiveMinimum"))
    most = None if high is None else _steps_up_to(high, step, high == schema.get("exclusiveMaximum"))
    if least is not None and most is not None and least > most:
        return st.nothing()
    return st.integers(least, most).map(lambda count: count * step)


def _steps_up_to(bound: float, step: float, is_exclusive: bool) -> int:
    steps, rest = divmod(bound, step)
    return int(steps) - 1 if is_exclusive and not rest else int(steps)


def _strings(schema: Json) -> SearchStrategy[str]:
    shortest, longest = schema.get("minLength", 0), schema.get("maxLength", math.inf)
    if schema.get("format") in _FORMATS:
        return _FORMATS[schema["format"]]
    if schema.get("contentEncoding") == "base64":
        return st.binary().map(lambda it: base64.b64encode(it).decode())
    if "pattern" in schema:
        try:
            pattern = re.compile(schema["pattern"], re.ASCII)
        except re.error:
            return st.text()  # which Python's dialect cannot read, so only the filter holds to it
        texts = st.from_regex(pattern, fullmatch=True, alphabet=st.characters(codec="utf-8"))
        return texts.filter(lambda it: shortest <= len(it) <= longest)
    return st.text(min_size=shortest, max_size=schema.get("maxLength"))


def _arrays(schema: Json, root: Json, depth: int) -> SearchStrategy[list[Any]]:
    first = [values_of(it, root, depth) for it in schema.get("prefixItems", ())]
    fewest = max(schema.get("minItems", 0) - len(first), 0)
    most = max(schema["maxItems"] - len(first), 0) if "maxItems" in schema else None
    if depth >= _DEPTH or schema.get("items") is False:
        most = fewest
    items = values_of(schema.get("items", True), root, depth)
    rest = st.lists(items, min_size=fewest, max_size=most, unique_by=repr if schema.get("uniqueItems") else None)
    return st.builds(lambda head, tail: [*head, *tail], st.tuples(*first), rest)


def _objects(schema: Json, root: Json, depth: int) -> SearchStrategy[Json]:
    properties, others = schema.get("properties", {}), schema.get("additionalProperties", True)
    required = {name: values_of(properties.get(name, others), root, depth) for name in schema.get("required", ())}
    if depth >= _DEPTH:
        return st.fixed_dictionaries(required)
    if not properties and not required and others is not False and schema is not root:
        names = values_of({**_merged(schema.get("propertyNames"), {}), "type": "string"}, root, depth)
        fewest, most = schema.get("minProperties", 0), schema.get("maxProperties")
        return st.dictionaries(names, values_of(others, root, depth), min_size=fewest, max_size=most)
    optional = {name: values_of(it, root, depth) for name, it in properties.items() if name not in required}
    return st.fixed_dictionaries(required, optional=optional)
