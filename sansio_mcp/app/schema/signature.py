"""A handler's parameters: their schema, and the keyword arguments that a peer's JSON stands for."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import GenericAlias, NoneType
from typing import Any, Union, get_args, get_origin

import msgspec
from msgspec.structs import asdict

from ...lazy import lazy
from ...validation import Validator, jsonschema_validator
from ...wire import json
from ...wire.errors import INVALID_PARAMS, RpcError
from . import hints
from .conform import InvalidValue, Mismatch, Unknown, conform, is_blank, parse
from .docstrings import read_docstring
from .foreign import refuse_dependencies
from .hints import EMPTY, Field
from .reader import Reader, keywords, usable
from .shape import Shape, alternatives, publish

# With any of these at its root, a raw schema has its own say on names that are not among its properties.
_OPENING = {
    "additionalProperties",
    "patternProperties",
    "unevaluatedProperties",
    "propertyNames",
    "$ref",
    "$dynamicRef",
}
_OPENING |= {"allOf", "anyOf", "oneOf", "if", "dependentSchemas", "dependencies"}


class Signature:
    """Raises TypeError or ValueError, naming the parameter, for a function that cannot be served.

    `text` says that every argument arrives as a string, and `closed` that one with an unknown name is refused.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        injected: Callable[[str, Any], bool],
        schema: Mapping[str, Any] | None = None,
        validator: Validator = jsonschema_validator,
        text: bool = False,
        closed: bool = False,
    ) -> None:
        layers = _layers(function)
        inner = layers[-1]
        title = getattr(inner, "__qualname__", repr(inner))
        if any(inspect.isgeneratorfunction(layer) or inspect.isasyncgenfunction(layer) for layer in layers):
            raise TypeError(f"{title} is a generator function; return a list, and report progress through the Context")
        self.is_async = any(map(inspect.iscoroutinefunction, layers))
        docs = (inspect.getdoc(layer) for layer in layers if not isinstance(layer, partial))
        self.description, notes = read_docstring(
            next((doc for doc in docs if doc != type.__call__.__doc__ and doc), "")
        )

        def label(name: str) -> str:
            return f"The return type of {title}" if name == "return" else f"Parameter {name!r} of {title}"

        def resolve(name: str, annotation: Any, default: Any = EMPTY) -> Any:
            try:
                annotation = hints.resolve(annotation, inner)
                refuse_dependencies(annotation, default)
                return annotation
            except TypeError as error:
                raise TypeError(f"{label(name)}: {error}") from None

        signature = inspect.signature(function)
        self.returns: Any = resolve("return", signature.return_annotation)
        self.injected: dict[str, Any] = {}
        # What a partial has fixed is not the peer's to change.
        self._hidden = {name for layer in layers if isinstance(layer, partial) for name in layer.keywords}
        self._fields: list[Field] = []
        self._takes_any = False
        others: Any = EMPTY  # The annotation of **arguments.
        for name, parameter in signature.parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise TypeError(f"{label(name)}: arguments arrive by name, so it cannot be *args or positional-only")
            if parameter.kind is parameter.VAR_KEYWORD:
                others = resolve(name, parameter.annotation) if schema is None else EMPTY
                if getattr(get_origin(others), "_name", None) == "Unpack":
                    self._fields += hints.fields(get_args(others)[0], output=False)
                else:
                    self._takes_any = True
            elif name not in self._hidden:
                annotation, default = resolve(name, parameter.annotation, parameter.default), parameter.default
                if kinds := [kind for kind in hints.meanings(annotation) if injected(name, kind)]:
                    self.injected[name] = kinds[0]
                else:
                    self._fields.append(
                        Field(name, name, annotation, default, default is not EMPTY, None, notes.get(name))
                    )

        # Also `self` and other parameters that are already bound, which would be given twice.
        self._hidden |= self.injected.keys() | (_bound_names(inner, signature) if self._takes_any else set())
        self.chosen = {field.name: hints.meanings(field.annotation) for field in self._fields}
        """The type of each parameter whose value the peer chooses."""
        self.own_keywords = True
        """Whether the schema may have keywords that the user added."""
        self._text = text
        self._known: list[str] | None = None
        self._check: Callable[[Any], str | None] | None = None
        if schema is not None:
            if schema.get("type") != "object":
                raise ValueError(f'The input schema of {title} must have "type": "object" at its root.')
            self.schema = dict(schema)
            try:
                self._check = validator(schema)
            except ValueError as error:
                raise ValueError(f"The input schema of {title}: {error}") from None
            if closed and self._fields and not self._takes_any and _OPENING.isdisjoint(schema):
                self._known = [*schema.get("properties", ()), *schema.get("required", ()), *self.chosen]
            return
        reader = Reader(output=False, owner=inner, closed=closed)
        self._shape = reader.fields(self._fields, label, parameters=True)
        self._defaults = {
            field.name: field.default for field in self._fields if field.factory or field.default is not EMPTY
        }
        if self._takes_any:
            rest = reader.fields([Field("**", "**", others)], label)["properties"]["**"]
            self._shape["additionalProperties"] = rest or True
        elif closed and self._fields:
            self._shape["additionalProperties"] = False
        self.own_keywords = reader.own_keywords
        self._adapters = [(field, field.shape.pydantic) for field in self._fields if field.shape.pydantic]
        self._nested_names = closed and bool(reader.named)

    @lazy
    def _fast(self) -> Callable[[Any], Any] | None:
        """msgspec's decoder of the arguments, where it can do the same as `conform`. Made at the first call."""
        if self._check is not None or self._takes_any or self._shape.aliases or (self._text and self._adapters):
            return None
        members = []
        for field in self._fields:
            fast = msgspec.Raw if field.shape.pydantic else field.shape.fast
            if fast is None or (field.optional and field.name not in self._defaults):
                return None
            members.append((field.name, fast, _struct_field(field)))
        closed = self._shape.get("additionalProperties") is False
        decode = usable(msgspec.defstruct("Arguments", members, kw_only=True, gc=False, forbid_unknown_fields=closed))
        if decode is None or not self._nested_names:
            return decode
        if (check_names := usable(_names_only(self._shape))) is None:
            return None

        def decode_known(arguments: Any) -> Any:
            check_names(arguments)
            return decode(arguments)

        return decode_known

    @lazy
    def schema(self) -> dict[str, Any]:
        return publish(self._shape, output=False)

    def decode(self, arguments: bytes | msgspec.Raw) -> dict[str, Any]:
        """A fresh dict of keyword arguments from a JSON object or null. Raises InvalidValue, or else RpcError."""
        if (fast := self._fast) is not None:
            try:
                values = asdict(fast(arguments))
            except (msgspec.DecodeError, ValueError, RecursionError):
                pass
            else:
                if not self._adapters:
                    return values
                if (read := self._hand_over(values)) is not None:
                    return read
        values = parse(arguments)
        if values is None or values == []:  # the second is PHP's empty object
            values = {}
        elif type(values) is not dict:
            raise RpcError(INVALID_PARAMS, "arguments must be an object.")
        if self._check is None:
            values = conform(values, self._shape, text=self._text)
            return self._others(values) | self._defaults | keywords(self._fields, values)
        if self._known is not None and (name := next((it for it in values if it not in self._known), None)) is not None:
            raise Mismatch(Unknown(name, self._known), name).located()
        if (problem := self._check(values)) is not None:
            values = _without_blanks(values, self.schema)
            if self._check(values) is not None:
                raise InvalidValue(problem)
        for field in self._fields:
            if not field.optional and field.name not in values:
                raise InvalidValue(f"{field.name}: is required")
        return self._others(values) | keywords(self._fields, values)

    def _hand_over(self, values: dict[str, Any]) -> dict[str, Any] | None:
        """None if an argument may have been left blank, which is for `conform` to say."""
        for field, adapter in self._adapters:
            if type(values[field.name]) is msgspec.Raw:  # and so not its default
                try:
                    values[field.name] = adapter.read(bytes(values[field.name]))
                except Mismatch as mismatch:
                    if bytes(values[field.name]) in (b"null", b'""'):
                        return None
                    raise mismatch.located(field.key) from None
        return values

    def _others(self, values: dict[str, Any]) -> dict[str, Any]:
        """What `**arguments` is given."""
        if not self._takes_any:
            return {}
        taken = self._hidden.union(self.chosen, (field.key for field in self._fields))
        return {name: value for name, value in values.items() if name not in taken}

    def convert(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """As `decode`, from values that are already decoded."""
        # Text needs none of the checks that `json.encode` makes of what it has written.
        encode = msgspec.json.encode if self._text else json.encode
        try:
            data = encode(dict(arguments)) if arguments else b"{}"
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidValue(f"the arguments are not JSON: {error}") from None
        return self.decode(data)


def _without_blanks(values: dict[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """For a schema that was written by hand, of which only the simple types of the arguments are read."""
    kept = dict(values)
    for name, described in schema.get("properties", {}).items():
        if name in values and isinstance(described, dict) and "$ref" not in described:
            members = [it if isinstance(it, dict) else {} for it in described.get("anyOf", [described])]
            if isinstance(described.get("type"), list):
                members = [{**described, "type": kind} for kind in described["type"]]
            if is_blank(values[name], members):
                del kept[name]
    return kept


def _layers(function: Any) -> list[Any]:
    """A callable and everything that it wraps, outermost first."""
    if not callable(function):
        raise TypeError(f"{function!r} is not callable")
    if isinstance(function, partial):
        return [function, *_layers(function.func)]
    if hasattr(function, "__wrapped__"):
        return [function, *_layers(function.__wrapped__)]
    if inspect.isroutine(function) or isinstance(function, type):
        return [function]
    return [function, *_layers(function.__call__)]


def _bound_names(inner: Any, signature: inspect.Signature) -> set[str]:
    return inspect.signature(getattr(inner, "__func__", inner)).parameters.keys() - signature.parameters.keys()


def _names_only(shape: Shape) -> Any:
    """A type with which msgspec checks only that every name is known, as it cannot for a dataclass or a TypedDict."""
    if shape.pydantic:
        return msgspec.Raw
    if "$ref" in shape:
        return _names_only(shape["$ref"])
    if "properties" in shape:
        members = [
            (f"field{number}", _names_only(part), msgspec.field(name=key, default=None))
            for number, (key, part) in enumerate(shape["properties"].items())
        ]
        closed = shape.get("additionalProperties") is False
        return msgspec.defstruct("Names", members, gc=False, forbid_unknown_fields=closed)
    if "anyOf" in shape:
        nested = [it for it in alternatives([shape]) if it.get("type") in ("array", "object")]
        parts = [_names_only(it) for it in nested]
        if all(part is msgspec.Raw for part in parts):
            return msgspec.Raw
        plain = {"array": list, "object": dict}
        parts = [plain[it["type"]] if part is msgspec.Raw else part for it, part in zip(nested, parts, strict=True)]
        return Union[(*parts, str, int, float, bool, NoneType)]
    if "prefixItems" in shape:
        return GenericAlias(tuple, tuple(map(_names_only, shape["prefixItems"])))
    part = shape.get("items", shape.get("additionalProperties"))
    if not isinstance(part, Shape) or (inner := _names_only(part)) is msgspec.Raw:
        return msgspec.Raw
    return GenericAlias(list, inner) if "items" in shape else GenericAlias(dict, (str, inner))


def _struct_field(field: Field) -> Any:
    if field.factory:
        return msgspec.field(name=field.key, default_factory=field.factory)
    return msgspec.field(name=field.key, default=field.default if field.optional else msgspec.NODEFAULT)
