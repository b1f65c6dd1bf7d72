"""From what a person types to values: pairs of names and text, and text as what a JSON Schema wants."""

import os
from typing import Any

import msgspec

from sansio_mcp import Misuse

_TYPES: dict[str, Any] = {
    "integer": int, "number": int | float, "boolean": bool, "null": None, "array": list, "object": dict,
}  # fmt: skip
_WORDS = {"y": "true", "yes": "true", "true": "true", "n": "false", "no": "false", "false": "false"}


def pairs(words: list[str], separator: str, rule: str) -> dict[str, str]:
    """Words such as NAME=VALUE as a dict. `rule` begins the error for one that has another form."""
    found: dict[str, str] = {}
    for word in words:
        name, has_separator, value = word.partition(separator)
        if not name or not has_separator or name in found:
            raise Misuse(f"{rule}, and each name comes once.")
        found[name] = value
    return found


def environment(words: list[str]) -> dict[str, str]:
    """What `--env` gives. A name alone stands for its value here."""
    if unset := [name for name in words if "=" not in name and name not in os.environ]:
        raise Misuse(f"--env {unset[0]} is not set here; give it as NAME=VALUE.")
    return pairs([it if "=" in it else f"{it}={os.environ[it]}" for it in words], "=", "--env is NAME[=VALUE]")


def properties(schema: Any) -> dict[str, Any]:
    """With references to the schema's own definitions followed."""
    found = schema.get("properties")
    return {name: _resolved(it, schema, 8) for name, it in found.items()} if isinstance(found, dict) else {}


def required(schema: Any) -> list[Any]:
    return _listed(schema, "required")


def _listed(schema: Any, keyword: str) -> list[Any]:
    """A server's schema may hold anything, and what is not a list counts as absent."""
    value = schema.get(keyword)
    return value if isinstance(value, list) else []


def _resolved(field: Any, root: Any, depth: int) -> dict[str, Any]:
    if not isinstance(field, dict) or not depth:
        return {}
    if str(field.get("$ref")).startswith("#/"):
        target = root
        for key in field["$ref"].split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        return _resolved(target, root, depth - 1) | field
    branches = _listed(field, "anyOf") or _listed(field, "oneOf")
    if not branches:
        return field
    return field | {"anyOf": [_resolved(it, root, min(depth - 1, 2)) for it in branches]}


def _types(field: Any) -> list[str]:
    own = field.get("type")
    if own is not None:
        return list(map(str, own)) if isinstance(own, list) else [str(own)]
    return [name for it in _listed(field, "anyOf") if isinstance(it, dict) for name in _types(it)]


def _choices(field: Any) -> list[Any]:
    """An enum, or a union of constants, which is how choices are given titles."""
    branches = _listed(field, "anyOf")
    constants = [it["const"] for it in branches if isinstance(it, dict) and "const" in it]
    return _listed(field, "enum") or (constants if len(constants) == len(branches) else [])


def is_base64(field: Any) -> bool:
    if not isinstance(field, dict):
        return False
    says_so = field.get("contentEncoding") == "base64" or field.get("format") in ("byte", "base64")
    return says_so or any(map(is_base64, _listed(field, "anyOf")))


def kind(field: Any) -> str:
    """What to type, for a person to read: `integer`, `red|green` or `[string]`."""
    if _types(field) == ["array"] and isinstance(field.get("items"), dict):
        return f"[{kind(field['items'])}]"
    return "|".join(map(str, _choices(field) or _types(field))) or "any"


def convert(text: str, field: Any, strict: bool = False) -> Any:
    """Text stays text wherever the schema allows it. `strict` also holds the value to the rest of the schema."""
    value = _parse(text, field)
    if strict:
        from sansio_mcp.validation import jsonschema_validator

        if problem := jsonschema_validator(field)(value):
            raise ValueError(problem)
    return value


def _parse(text: str, field: Any) -> Any:
    names = _types(field)
    if "string" in names or text in _choices(field):
        return text
    for name in names or ["any"]:
        spelled = _WORDS.get(text.lower(), text) if name == "boolean" else text
        try:
            return msgspec.json.decode(spelled, type=_TYPES.get(name, Any))
        except (ValueError, RecursionError):
            pass
    if "array" in names and not text.lstrip().startswith("["):
        items = field.get("items") if isinstance(field.get("items"), dict) else {}
        return [_parse(item.strip(), items) for item in text.split(",")] if text else []
    if names:
        raise ValueError(f"expected {kind(field)}, not {text[:200]!r}")
    return text
