"""Reads annotations into shapes."""

import copy
import datetime
import enum
import operator
import re
from collections import abc, deque
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial, reduce
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, LiteralString, TypeVar, Union, get_args, get_origin

import msgspec

from ...wire import json
from . import hints
from .conform import KINDS, RULES, Mismatch, conform, parse, refuse_alike
from .docstrings import read_docstring
from .foreign import refuse_class, refuse_default
from .hints import EMPTY, Field
from .metadata import Metadata, bounded, is_field_info, limit
from .results import encode
from .shape import Shape, adopt, alternatives

_DECIMAL = r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,4})?$"
# Types that are strings in JSON, by name so that uuid need not be imported: the keywords, and what is expected.
_TEXTS = {
    "datetime.datetime": ({"format": "date-time"}, "a date and time from the year 1 on, such as 2026-01-31T09:30:00Z"),
    "datetime.date": ({"format": "date"}, "a date from the year 1 on, such as 2026-01-31"),
    "datetime.time": ({"format": "time"}, "a time such as 09:30:00Z"),
    "datetime.timedelta": (
        {"format": "duration"},
        "a duration such as P1DT2H, under 10^9 days and with no months or years",
    ),
    "uuid.UUID": ({"format": "uuid"}, "a UUID"),
    "builtins.bytes": ({"contentEncoding": "base64"}, "base64"),
    "builtins.bytearray": ({"contentEncoding": "base64"}, "base64"),
}
_ARRAYS: dict[Any, Any] = {list: list, tuple: tuple, set: set, frozenset: frozenset, deque: deque}
_ARRAYS |= dict.fromkeys((abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list)
_ARRAYS |= {abc.Set: frozenset, abc.MutableSet: set}
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
_IMMUTABLE = (NoneType, str, int, float, bytes, enum.Enum, Decimal, datetime.date, msgspec.UnsetType)
# What pydantic reads as we do, so that a union of its own types with these can be handed to it whole.
_NEUTRAL = (str, int, float, bool, NoneType, dict[str, Any])
_CHECKED = frozenset({*RULES, "type", "anyOf", "items", "properties", "required", "additionalProperties"})


def usable(fast: Any) -> Callable[[Any], Any] | None:
    """msgspec's decoder for a type, if it has one: it refuses many unions, and cannot see local names."""
    try:
        return None if fast is None else msgspec.json.Decoder(fast).decode
    except (TypeError, ValueError, NameError, NotImplementedError):
        return None


class Reader:
    """For input, shapes build the annotated types. For output they check, and `fast` mirrors classes as Structs."""

    def __init__(self, *, output: bool, owner: Any = None, closed: bool = False) -> None:
        self.output = output
        self.closed = closed  # Whether a class refuses names that it does not know.
        self.owner = owner  # Whose names a quoted annotation refers to.
        self.untyped = False  # Whether any part may hold any value.
        self.by_class = False  # Whether what is sent of any part of a result depends on more than its JSON.
        self.own_keywords = False  # Whether the schema may have keywords that the user added.
        self.foreign = 0  # Counts what msgspec would overlook if it read a class itself.
        self.named: list[tuple[Any, Shape]] = []

    def read(self, annotation: Any, limits: dict[str, Any] | None = None) -> Shape:
        origin, args = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            return self.annotated(annotation, limits or {})
        if origin in (Union, UnionType):
            members = [
                self.read(arg, None if arg is NoneType else limits) for arg in args if arg is not msgspec.UnsetType
            ]
            return self.union(members).but(fast=None) if msgspec.UnsetType in args else self.union(members)
        if getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly", "Final"):
            return self.read(args[0], limits)
        if hasattr(annotation, "__supertype__"):
            return self.read(annotation.__supertype__, limits)
        if isinstance(annotation, TypeVar):
            return self.read(annotation.__bound__ or reduce(operator.or_, annotation.__constraints__ or [Any]), limits)
        if type(alias := origin or annotation).__name__ == "TypeAliasType":
            value = hints.substitute(
                hints.resolve(alias.__value__, alias), dict(zip(alias.__type_params__, args, strict=False))
            )
            if limits:
                return self.read(value, limits)
            return self.define(annotation, alias, alias.__name__, lambda: self.read(value))
        if isinstance(annotation, str | ForwardRef):
            name, owner = str(getattr(annotation, "__forward_arg__", annotation)), self.owner or object
            if limits:
                return self.read(hints.resolve(name, owner), limits)
            return self.define((name, owner), owner, name, lambda: self.read(hints.resolve(name, owner)))
        cls = origin or annotation
        if isinstance(cls, type):
            refuse_class(cls)
            if hints.is_pydantics(cls):
                return self.pydantic(annotation, [], limits or {}, cls)
        if self.output and cls in _MAPPINGS and args and self.read(args[0]).pydantic:
            return self.pydantic(annotation, [], limits or {})  # Only pydantic can write a key of its own type.
        shape = self.plain(annotation, cls, args)
        if limits:
            shape = limit(shape, limits).but(pydantic=None)
        if self.output and annotation is float and shape.fast:
            shape.fast = bounded(float, limits or {})
        return shape

    def pydantic(self, annotation: Any, items: list[Any], limits: dict[str, Any], cls: type | None = None) -> Shape:
        from . import pydantic

        shape = pydantic.shape_of(pydantic.annotate(annotation, items, limits), cls, output=self.output)
        self.by_class = True
        self.own_keywords |= shape["$ref"].describe is None
        return shape

    def whole(self, shape: Shape, parts: list[Shape], combine: Callable[[tuple[Any, ...]], Any]) -> Shape:
        """An argument that is a list, a dict or a union of pydantic's types is validated by pydantic in one call."""
        if self.output or not any(part.pydantic for part in parts):
            return shape
        if not all(part.pydantic or part.fast in _NEUTRAL for part in parts):
            return shape
        from .pydantic import Adapter

        annotations = tuple(part.pydantic.annotation if part.pydantic else part.fast for part in parts)
        return shape.but(pydantic=Adapter(combine(annotations), shape))

    def union(self, members: list[Shape]) -> Shape:
        # The JSON of a subclass would fit a member such as `dict` better than the class that was declared.
        self.by_class |= bool(self.named) and sum(it.get("type", "object") in ("object", "array") for it in members) > 1
        return self.whole(_union(members), members, lambda annotations: Union[annotations])  # noqa: UP007

    def annotated(self, annotation: Any, limits: dict[str, Any]) -> Shape:
        inner, *items = get_args(annotation)
        metadata = Metadata(items)
        self.foreign += metadata.foreign or "pattern" in metadata.limits
        if self.output:
            metadata.limits.pop("func", None)  # A predicate expects the Python value, and by now there is only JSON.
        if metadata.pydantic:
            limits = limits | Metadata(item for item in items if isinstance(item, msgspec.Meta)).limits
            shape = self.pydantic(inner, items, limits)
        else:
            shape = self.read(inner, metadata.limits | limits)
        if not metadata.keywords:
            return shape
        self.own_keywords |= not metadata.keywords.keys() <= {"title", "description", "examples"}
        shape = shape.but(adopt(parse(json.encode(metadata.keywords))))
        return shape if _CHECKED.isdisjoint(metadata.keywords) else shape.but(fast=None)

    def plain(self, annotation: Any, cls: Any, args: tuple[Any, ...]) -> Shape:
        if cls is Any or cls is object or cls is EMPTY:
            self.untyped = True
            return Shape().but(fast=Any)
        if cls is Literal:
            return self.choices(args, annotation)
        cls = NoneType if cls is None else str if cls is LiteralString else cls
        if not isinstance(cls, type):
            hint = "; write a choice as Literal[...]" if isinstance(annotation, list | tuple) else ""
            raise TypeError(f"{annotation!r} is not a type{hint}")
        if cls in (str, int, float, bool, NoneType):
            return Shape(type=KINDS[cls]).but(fast=cls, build=float if cls is float else None)
        if text := _TEXTS.get(f"{cls.__module__}.{cls.__name__}"):
            # msgspec rounds 23:59:59.9999999, which is how .NET ends a day, round to its start.
            fast = None if cls is datetime.time and not self.output else cls
            return Shape(type="string", **text[0]).but(fast=fast, build=partial(_from_text, cls, text[1]))
        if cls is Decimal:
            return Shape(type="string", format="decimal", pattern=_DECIMAL).but(build=cls)
        if issubclass(cls, enum.Enum):
            return self.choices(
                list(cls), None if cls._missing_.__module__ != "enum" or issubclass(cls, enum.Flag) else cls
            )
        if cls.__module__.startswith("pathlib"):
            return Shape(type="string").but(build=None if self.output else cls)
        if cls is tuple and annotation is not tuple and args[1:] != (...,) and hasattr(annotation, "__args__"):
            items = [self.read(arg) for arg in args]
            return _row(items, len(items)).but(build=tuple, fast=_generic(tuple, items))
        if cls in _ARRAYS:
            return self.array(_ARRAYS[cls], self.read(args[0] if args else Any))
        if cls in _MAPPINGS:
            return self.mapping(*(args or (str, Any)))
        if hints.is_record(cls):
            return self.define(annotation, cls, cls.__name__, lambda: self.record(annotation, cls))
        raise TypeError(f"{cls.__name__} has no JSON form; use a plain type, a dataclass, a TypedDict or a model")

    def define(self, key: Any, owner: Any, name: str, read: Callable[[], Shape]) -> Shape:
        """A reference to a named type. One that contains itself has no `fast` yet, and so never gets one."""
        target = next((shape for known, shape in self.named if known == key), None)
        if target is None:
            target = Shape().but(name=name)
            self.named.append((key, target))
            outer, self.owner, foreign = self.owner, owner, self.foreign
            shape = read()
            self.owner = outer
            target.update(shape)
            vars(target).update(vars(shape), name=name)
            target.fast = shape.fast if self.output or self.foreign == foreign else None
        return Shape({"$ref": target}).but(fast=target.fast)

    def choices(self, options: Iterable[Any], fast: Any) -> Shape:
        groups: dict[str, dict[Any, Any]] = {}
        for option in options:
            value = json.decode(json.encode(option))
            if isinstance(value, list | dict):
                raise TypeError(f"the choice {option!r} is not a string, number, boolean or None")
            groups.setdefault(KINDS[type(value)], {})[value] = option
        if not groups:
            raise TypeError("it has no choices")
        members = [
            Shape(type=kind) if kind == "null" else Shape(type=kind, enum=list(group)) for kind, group in groups.items()
        ]
        members = [m.but(build=g.__getitem__) for m, g in zip(members, groups.values(), strict=True)]
        return _union(members).but(fast=fast)

    def array(self, cls: Any, item: Shape) -> Shape:
        shape = Shape(type="array", items=item)
        if cls in (set, frozenset):  # msgspec would accept repeated items.
            return shape.but({"uniqueItems": True}, build=None if self.output else partial(_unique, cls))
        if cls is deque:
            return shape.but(build=None if self.output else cls)
        shape = shape.but(
            build=cls, fast=item.fast and GenericAlias(cls, (item.fast, ...) if cls is tuple else item.fast)
        )
        return self.whole(shape, [item], partial(GenericAlias, list)) if cls is list else shape

    def mapping(self, keys: Any, values: Any) -> Shape:
        key, value = self.read(str if keys is Any else keys), self.read(values)
        shape = Shape(type="object", additionalProperties=value or True).but(fast=_generic(dict, [key, value]))
        if not self.output and key.get("type") in ("integer", "string") and "enum" not in key:
            # msgspec would build the dict with no look at its keys' hashes.
            shape = shape if key["type"] == "string" and key.build is None else shape.but(fast=None)
        if key.fast is str:
            shape = self.whole(shape, [key, value], partial(GenericAlias, dict))
        kind, *others = {member.get("type") for member in alternatives([key])}
        if kind == "integer" and not others:
            rule = {"enum": list(map(str, key["enum"]))} if "enum" in key else {"pattern": "^(0|-?[1-9][0-9]*)$"}
            shape["propertyNames"] = Shape(type="string", **rule).but(build=lambda text: conform(int(text), key))
        elif kind != "string" or others:
            raise TypeError("the keys of a dict must be strings or integers")
        elif len(key) > 1 or key.build or "$ref" in key:
            shape["propertyNames"] = key
        return shape

    def record(self, annotation: Any, cls: Any) -> Shape:
        # Our own types' docstrings are for programmers, and would only cost a model its context.
        doc = "" if cls.__module__.startswith("sansio_mcp.") else cls.__doc__ or ""
        # A dataclass with no docstring is given its signature as one.
        description, notes = read_docstring("" if doc.startswith(cls.__name__ + "(") else doc)
        fields = list(hints.fields(annotation, output=self.output))
        for field in fields:
            field.description = notes.get(field.name)
        config = getattr(cls, "__struct_config__", None)
        tag = config.tag_field if config and config.tag is not None else None
        tagged = [Field("", tag, Literal[config.tag])] if config and tag else []
        shape = self.fields(tagged + fields, lambda name: f"{cls.__name__}.{name}")
        properties = shape["properties"]
        positional = issubclass(cls, tuple) or (config and config.array_like)
        if positional:
            shape = _row(list(properties.values()), len(shape.get("required", ())))
        elif self.closed or (config and config.forbid_unknown_fields):
            shape["additionalProperties"] = False
        if description:
            shape["description"] = description

        def build(values: Any) -> Any:
            return cls(**keywords(fields, dict(zip(properties, values, strict=False)) if positional else values))

        shape.build = None if self.output else build
        shape.cls, shape.fields = None if hints.is_typed_dict(cls) else cls, tagged + fields
        if tag or positional or not fields or any(each.fast is None for each in properties.values()):
            return shape
        if shape.aliases or any(field.exclude or field.exclude_if for field in fields):
            return shape
        if not self.output:
            return shape.but(fast=annotation if hints.builds_plainly(cls) else None)
        if (config and config.omit_defaults) or not all(field.name.isidentifier() for field in fields):
            return shape
        # Every field is required, or any object at all would pass for one whose fields have defaults.
        members = [(field.name, properties[field.key].fast) for field in fields]
        rename = {field.name: field.key for field in fields}
        if hints.is_typed_dict(cls) and any(field.optional or field.key != field.name for field in fields):
            return shape
        return shape.but(fast=msgspec.defstruct(cls.__name__, members, rename=rename, gc=False))

    def fields(self, fields: list[Field], label: Callable[[str], str], *, parameters: bool = False) -> Shape:
        names: set[str] = set()
        for field in fields:
            try:
                field.shape = self.field(field, parameters)
                for name in (field.key, *field.aliases):
                    if name in names:
                        raise TypeError(f"the name {name!r} is used twice")
                    names.add(name)
            except (TypeError, ValueError) as error:
                raise TypeError(f"{label(field.name)}: {error}") from None
        shown = [field for field in fields if not field.exclude]
        shape = Shape(type="object", properties={field.key: field.shape for field in shown})
        if required := [field.key for field in shown if not (field.optional or field.exclude_if)]:
            shape["required"] = required
        shape.aliases = {field.key: field.aliases for field in fields if field.aliases}
        return shape

    def field(self, field: Field, parameter: bool) -> Shape:
        annotation = Any if field.annotation is EMPTY else field.annotation
        refuse_default(field.default, annotation)
        if is_field_info(field.default):
            annotation, field.default, field.optional = Annotated[annotation, field.default], EMPTY, False
        infos = [item for item in hints.metadata(annotation) if is_field_info(item)]
        for info in infos:
            self.apply(info, field)
        if field.exclude:
            return Shape()
        shape = self.read(annotation)
        if field.aliases and "x-mcp-header" in shape:
            raise TypeError("x-mcp-header cannot go with AliasChoices, since another name would bypass the header")
        if field.default is None and shape and not _allows_null(shape):
            shape = self.union([shape, self.read(None)])
        if field.description and "description" not in shape:
            shape = shape.but({"description": field.description})
        if field.optional and not self.output and any(info.validate_default for info in infos):
            made = field.factory or partial(copy.deepcopy, field.default)
            field.factory = lambda: conform(parse(encode(made())), shape)
        if field.default is EMPTY or field.default is msgspec.UNSET:
            return shape
        if parameter and not field.factory and not isinstance(field.default, _IMMUTABLE):
            field.factory = partial(copy.deepcopy, field.default)
        try:
            return shape.but({"default": json.decode(encode(field.default))})
        except (TypeError, ValueError) as error:
            if parameter:
                raise TypeError(f"its default cannot be sent: {error}") from None
            return shape

    def apply(self, info: Any, field: Field) -> None:
        """What pydantic's `Field` says of a parameter, or of a field of a class that is not pydantic's."""
        self.foreign += 1
        if not info.is_required() and not field.optional:
            field.optional, field.factory = True, partial(info.get_default, call_default_factory=True)
            field.default = EMPTY if info.default_factory else info.default
        if self.output:
            field.key = info.serialization_alias or field.key
            field.exclude |= bool(info.exclude)
            field.exclude_if = getattr(info, "exclude_if", None) or field.exclude_if
            self.by_class |= bool(info.serialization_alias or field.exclude or field.exclude_if)
        elif alias := info.validation_alias or info.alias:
            names = getattr(alias, "choices", [alias])
            if not all(isinstance(name, str) for name in names):
                raise TypeError("an AliasPath works only in a pydantic model; put this field in one")
            field.key, field.aliases = names[0], tuple(names[1:])


def keywords(fields: list[Field], values: dict[str, Any]) -> dict[str, Any]:
    """Keyword arguments from the properties of an object."""
    return {
        field.name: values[field.key] if field.key in values else field.factory and field.factory()
        for field in fields
        if field.key in values or field.factory
    }


def _allows_null(shape: Shape) -> bool:
    if shape.pydantic and "$ref" in shape:
        return shape.pydantic.nullable
    return shape.get("type") == "null" or any(map(_allows_null, shape.get("anyOf", ())))


def _union(members: list[Shape]) -> Shape:
    if len(members) == 1:
        return members[0]
    fasts = [member.fast for member in members]
    flat = [part for m in members for part in (m["anyOf"] if m.keys() == {"anyOf"} and not m.build else [m])]
    # msgspec mixes up the constraints of a union's members, and with a tuple among them it corrupts memory (0.23).
    others = [fast for fast in fasts if fast is not NoneType]
    simple = len(others) == 1 or all(isinstance(fast, type) or get_origin(fast) in (list, dict) for fast in others)
    return Shape(anyOf=flat).but(fast=Union[tuple(fasts)] if simple and None not in fasts else None)  # noqa: UP007


def _generic(cls: type, parts: list[Shape]) -> Any:
    fasts = tuple(part.fast for part in parts)
    return None if None in fasts else GenericAlias(cls, fasts)


def _row(items: list[Shape], required: int) -> Shape:
    shape = Shape(type="array", minItems=required, maxItems=len(items))
    # Some model providers refuse an array with no `items`.
    return shape.but({"prefixItems": items, "items": Shape()} if items else {})


def _from_text(cls: Any, expected: str, text: str) -> Any:
    if cls is datetime.timedelta:
        text = re.sub(r"(?i)P([0-9]{1,12})W\Z", lambda it: f"P{7 * int(it[1])}D", text)
        text = re.sub(
            r"(?i)P(0+Y)?(0+M)?([0-9.]+D)?", lambda it: f"P{it[3] or '0D'}" if it[1] or it[2] else it[0], text
        )
    elif cls in (datetime.datetime, datetime.time):
        # Python has no leap second, so that becomes the last instant before it.
        text = re.sub(r"(?<=[0-9]{2}:[0-9]{2}:)60(\.[0-9]+)?", "59.999999", text)
        if cls is datetime.time or text.startswith("9999"):
            text = re.sub(r"(?<=\.999999)[0-9]+", "", text)
    try:
        return msgspec.convert(text, cls)
    except msgspec.ValidationError:
        raise Mismatch(f"expected {expected}") from None


def _unique(cls: Any, items: list[Any]) -> Any:
    try:
        refuse_alike(items)
        return cls(items)
    except TypeError:
        raise Mismatch("expected items that can be members of a set") from None
