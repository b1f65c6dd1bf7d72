"""Checking values against raw JSON Schemas, ours and peers'."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

# Compiles a schema, or raises ValueError. The result returns None for a valid value, else a message.
Validator = Callable[[Mapping[str, Any]], Callable[[Any], str | None]]


def locate(path: Iterable[str | int], problem: str) -> str:
    """`rows[2].name: problem`, kept short because keys can be the peer's."""
    where = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:60]}" for step in path).removeprefix(".")
    return f"{where[:300]}: {problem[:500]}" if where else problem[:500]


def _refuse(uri: str) -> NoReturn:
    raise ValueError("schemas are never fetched; put the definition in $defs")


def jsonschema_validator(schema: Mapping[str, Any]) -> Callable[[Any], str | None]:
    """Draft 2020-12, unless `$schema` names 2019-09, 7, 6 or 4. Nothing is fetched."""
    import jsonschema_rs

    def build(patterns: Any) -> Any:
        return jsonschema_rs.validator_for(dict(schema), retriever=_refuse, mask="the value", pattern_options=patterns)

    try:
        try:
            compiled = build(jsonschema_rs.RegexOptions())
        except jsonschema_rs.ValidationError:
            # Lookaround, which Zod puts in every email pattern, needs the engine that backtracks.
            compiled = build(jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000))
    except (ValueError, jsonschema_rs.ReferencingError) as error:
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
