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

_SCALARS = {"integer": int, "string": str, "boolean": bool, "number": float}
_LIMITS = {"exclusiveMinimum": "gt", "minimum": "ge", "exclusiveMaximum": "lt", "maximum": "le"}
_LIMITS |= {"minLength": "min_length", "maxLength": "max_length"}
# The keys of a core schema that do nothing to a value which its JSON Schema does not say.
_INERT = {"type", "schema", "items_schema", "fields", "cls", "model_name", "ref", "metadata", "config", "custom_init"}
_INERT |= {"default", "default_factory", "default_factory_takes_data", *_LIMITS.values()}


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


def is_plain(core: Mapping[str, Any]) -> bool:
    """Whether a model's core schema has no validator, serializer, alias or setting."""
    if any(
        core[key] not in (False, []) or key not in ("root_model", "computed_fields") for key in core.keys() - _INERT
    ):
        return False
    if core.get("config", {}).keys() - {"title", "from_attributes"}:
        return False
    if (kind := core.get("type")) == "model-fields":
        return all(map(is_plain, core["fields"].values()))
    if kind in ("model", "model-field", "default", "nullable", "list"):
        return is_plain(core.get("schema") or core.get("items_schema", {}))
    return kind in ("int", "str", "bool", "float")


def mirror(shape: Shape, output: bool) -> Any:
    """For a plain model, a type with which msgspec checks it and writes it many times faster; else None."""
    limits = {name: shape[keyword] for keyword, name in _LIMITS.items() if keyword in shape}
    own, kind = shape.keys() - _LIMITS.keys() - {"title", "description", "examples", "default"}, str(shape.get("type"))
    if own == {"type"} and kind in _SCALARS:
        return bounded(_SCALARS[kind], limits)
    if limits:
        return None
    if own == {"$ref"}:
        return mirror(shape["$ref"], output)
    if own == {"anyOf"} and shape["anyOf"][1:] == [{"type": "null"}]:
        return (inner := mirror(shape["anyOf"][0], output)) and inner | None
    if own == {"type", "items"} and kind == "array":
        return (inner := mirror(shape["items"], output)) and GenericAlias(list, inner)
    if own - {"required"} == {"type", "properties"} and kind == "object":
        fields = {name: mirror(it, output) for name, it in shape["properties"].items()}
        required = {*shape.get("required", ())}
        if fields and all(it and name.isidentifier() for name, it in fields.items()) and required <= fields.keys():
            # In a result every field is required, or any object at all would pass for one whose fields have defaults.
            members = [it if output or it[0] in required else (*it, None) for it in fields.items()]
            return msgspec.defstruct("Model", members, kw_only=True, gc=False)
    return None


def refuse_hidden_nan(value: Any) -> None:
    """In a field of type Any, pydantic's JSON mode turns NaN into None before anyone can see it."""
    try:
        dumped = msgspec.to_builtins(value, enc_hook=lambda it: it.model_dump() if hasattr(it, "model_dump") else None)
    except TypeError:
        return
    json.encode(dumped)
