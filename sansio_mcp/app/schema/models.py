"""pydantic's types, through the pydantic that the user has imported."""

import sys
from collections.abc import Mapping
from types import GenericAlias
from typing import Any

import msgspec

from ...wire import json
from .conform import Mismatch
from .metadata import bounded
from .shape import Shape, adopt

_SCALARS = {"int": int, "str": str, "bool": bool, "float": float}
_LIMITS = ("gt", "ge", "lt", "le", "min_length", "max_length")
# The keys of a core schema that neither constrain a value nor change how it is written.
_INERT = {"type", "schema", "items_schema", "fields", "cls", "model_name", "ref", "metadata", "config", "custom_init"}
_INERT |= {"default", "default_factory", "default_factory_takes_data"}


def pydantic_shape(annotation: Any, *, output: bool) -> Shape:
    """pydantic describes and builds its own types; our checks come first, since it would take true for 1."""
    pydantic = sys.modules["pydantic"]
    try:
        adapter = pydantic.TypeAdapter(annotation)
        shape = adopt(adapter.json_schema(mode="serialization" if output else "validation"), open=not output)
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        raise TypeError(error.message) from None

    def build(value: Any) -> Any:
        try:
            return adapter.validate_json(json.encode(value))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise Mismatch(first["msg"], *first["loc"]) from None

    if output:
        return shape
    if "$ref" in shape:  # The target is shared with the nested levels, which must stay JSON.
        shape = shape["$ref"].but({key: value for key, value in shape.items() if key != "$ref"})
    return shape.but(build=build)


def pydantic_mirror(core: Mapping[str, Any]) -> Any:
    """A Struct that is written just as a model of plain fields is, many times faster; else None."""
    limits = {key: core[key] for key in _LIMITS if key in core}
    others = core.keys() - _INERT - limits.keys()
    if any(core[key] not in (False, []) or key not in ("root_model", "computed_fields") for key in others):
        return None
    if core.get("config", {}).keys() - {"title", "from_attributes"}:
        return None
    kind = core.get("type", "")
    if kind == "model-fields":
        fields = {name: pydantic_mirror(field) for name, field in core["fields"].items()}
        return msgspec.defstruct("Model", fields.items(), gc=False) if fields and all(fields.values()) else None
    if kind in _SCALARS:
        return bounded(_SCALARS[kind], limits)
    if limits or kind not in ("model", "model-field", "default", "nullable", "list"):
        return None
    inner = pydantic_mirror(core.get("schema") or core.get("items_schema", {}))
    return inner and (GenericAlias(list, inner) if kind == "list" else inner | None if kind == "nullable" else inner)


def refuse_hidden_nan(value: Any) -> None:
    """In a field of type Any, pydantic's JSON mode turns NaN into None before anyone can see it."""
    try:
        dumped = msgspec.to_builtins(value, enc_hook=lambda it: it.model_dump() if hasattr(it, "model_dump") else None)
    except TypeError:
        return
    json.encode(dumped)
