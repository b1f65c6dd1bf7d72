"""What Python says about annotations and the fields of classes."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from types import FrameType, SimpleNamespace, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import msgspec

EMPTY: Any = inspect.Parameter.empty
_PYDANTIC_MARKS = ("__pydantic_core_schema__", "__get_pydantic_core_schema__", "__pydantic_config__")


class Field(msgspec.Struct):
    """A parameter of a function or a field of a class."""

    name: str
    key: str  # Its name in JSON.
    annotation: Any
    default: Any = EMPTY
    optional: bool = False
    factory: Callable[[], Any] | None = None
    description: str | None = None
    shape: Any = None
    # As pydantic's Field can say: other names to accept it under, and whether or when it is left out of a result.
    aliases: tuple[str, ...] = ()
    exclude: bool = False
    exclude_if: Callable[[Any], bool] | None = None

    def excludes(self, value: Any) -> bool:
        return self.exclude or (self.exclude_if is not None and self.exclude_if(value))


def resolve(annotation: Any, owner: Any) -> Any:
    """Evaluate what is postponed in an annotation of `owner`, a function or a class."""
    if isinstance(annotation, type):
        return annotation
    module = getattr(owner, "__globals__", None) or getattr(sys.modules.get(owner.__module__), "__dict__", {})
    contents = {"__annotations__": {"it": annotation}}
    # Only a class may have Final in a postponed annotation.
    holder = type("Holder", (), contents) if isinstance(owner, type) else SimpleNamespace(**contents)
    try:
        return typing.get_type_hints(holder, module, _local_names(owner, module), include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError) as error:
        raise TypeError(f"its annotation cannot be resolved ({error}); define or import that at run time") from None


def _local_names(owner: Any, module: dict[str, Any]) -> dict[str, Any]:
    """The variables of the functions around `owner` that are still running, and the names of its class."""
    names: dict[str, Any] = {}
    path = getattr(owner, "__qualname__", "")
    frame: FrameType | None = sys._getframe() if "<locals>" in path else None
    while frame is not None:
        if frame.f_globals is module and path.startswith(frame.f_code.co_qualname + "."):
            names = dict(frame.f_locals) | names
        frame = frame.f_back
    if inspect.isfunction(owner) and owner.__closure__:
        try:
            names |= {
                name: cell.cell_contents
                for name, cell in zip(owner.__code__.co_freevars, owner.__closure__, strict=True)
            }
        except ValueError:  # One is not assigned yet, so the function around is still running.
            pass
    home = owner if isinstance(owner, type) else module.get(path.partition(".")[0])
    if isinstance(home, type):
        names |= {name: value for name, value in vars(home).items() if isinstance(value, type)} | {home.__name__: home}
    return names | {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}


def bare(annotation: Any) -> Any:
    """Without `Annotated` and `| None`."""
    if (origin := get_origin(annotation)) is None:
        return annotation
    members = [member for member in get_args(annotation) if member is not type(None)]
    if origin is Annotated or (origin in (Union, UnionType) and len(members) == 1):
        return bare(members[0] if members else None)
    return annotation


def meanings(annotation: Any) -> list[Any]:
    """The bare type, and what it stands for if a `type` statement named it."""
    kind = bare(annotation)
    return [kind, *meanings(kind.__value__)] if type(kind).__name__ == "TypeAliasType" else [kind]


def metadata(annotation: Any) -> tuple[Any, ...]:
    """What `Annotated` says of a field as a whole, also inside a mark such as `NotRequired`."""
    if getattr(get_origin(annotation), "_name", None) in ("Required", "NotRequired", "ReadOnly", "Final"):
        return metadata(get_args(annotation)[0])
    if get_origin(annotation) is Annotated:
        return (*metadata(get_args(annotation)[0]), *annotation.__metadata__)
    return ()


def substitute(annotation: Any, variables: dict[Any, Any]) -> Any:
    if isinstance(annotation, TypeVar):
        return variables.get(annotation, annotation)
    if variables and get_origin(annotation) and getattr(annotation, "__parameters__", ()):
        return annotation[tuple(variables.get(name, name) for name in annotation.__parameters__)]
    return annotation


def _variables(annotation: Any) -> dict[Any, Any]:
    cls = get_origin(annotation) or annotation
    own = dict(zip(getattr(cls, "__parameters__", ()), get_args(annotation), strict=False))
    inherited: dict[Any, Any] = {}
    for base in getattr(cls, "__orig_bases__", ()):
        inherited |= {name: substitute(value, own) for name, value in _variables(base).items()}
    return inherited | own


def is_typed_dict(cls: type) -> bool:
    return hasattr(cls, "__required_keys__")


def is_record(cls: type) -> bool:
    marks = ("__struct_fields__", "__dataclass_fields__", "__attrs_attrs__", "__required_keys__", "_field_defaults")
    return any(hasattr(cls, mark) for mark in marks)


def is_pydantics(cls: type) -> bool:
    """Whether pydantic made a class, or the class says how pydantic is to treat it."""
    if any(hasattr(cls, mark) for mark in _PYDANTIC_MARKS):
        return True
    # A plain dataclass can have pydantic's validators and serializers as methods.
    return dataclasses.is_dataclass(cls) and any(
        type(member).__name__ == "PydanticDescriptorProxy" for base in cls.__mro__ for member in vars(base).values()
    )


@lru_cache(1024)
def is_pydantic_dataclass(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) and is_pydantics(cls)


def attribute_names(cls: Any) -> Iterable[str]:
    """The attributes that msgspec writes of an instance."""
    if hasattr(cls, "__attrs_attrs__"):
        return [each.name for each in cls.__attrs_attrs__ if not each.name.startswith("_")]
    if dataclasses.is_dataclass(cls):
        return [each.name for each in dataclasses.fields(cls)]
    return getattr(cls, "__struct_fields__", ())


def fields(annotation: Any, *, output: bool) -> Iterator[Field]:
    """The fields that a class is built from, or those that it is sent with."""
    cls = get_origin(annotation) or annotation
    variables = _variables(annotation)
    declared = {
        name: (hint, base) for base in cls.__mro__[::-1] for name, hint in inspect.get_annotations(base).items()
    }
    for attribute, field in _declared(cls, output):
        try:
            hint = substitute(resolve(*declared.get(attribute, (field.annotation, cls))), variables)
        except TypeError as error:
            raise TypeError(f"{cls.__name__}.{attribute}: {error}") from None
        if isinstance(hint, dataclasses.InitVar):
            hint = hint.type
        # Under postponed annotations a TypedDict cannot see these marks itself.
        inner = hint
        while (mark := getattr(get_origin(inner), "_name", None)) or get_origin(inner) is Annotated:
            if mark in ("Required", "NotRequired"):
                field.optional = mark == "NotRequired"
            if mark != "ReadOnly" and get_origin(inner) is not Annotated:
                break
            inner = get_args(inner)[0]
        field.annotation = hint
        yield field


def _declared(cls: Any, output: bool) -> Iterator[tuple[str, Field]]:
    def field(name: str, key: str, default: Any = EMPTY, made: bool = False, annotation: Any = Any) -> Field:
        absent = made or any(default is mark for mark in (EMPTY, msgspec.NODEFAULT, dataclasses.MISSING))
        return Field(name, key, annotation, EMPTY if absent else default, optional=made or not absent)

    if issubclass(cls, msgspec.Struct):
        # msgspec.structs.fields would resolve the annotations, and fail on local types.
        names, defaults = cls.__struct_fields__, cls.__struct_defaults__
        defaults = (EMPTY,) * (len(names) - len(defaults)) + defaults
        for name, key, default in zip(names, cls.__struct_encode_fields__, defaults, strict=True):
            yield name, field(name, key, default, type(default).__name__ == "Factory")
    elif dataclasses.is_dataclass(cls):
        accepted = inspect.signature(typing.cast(Any, cls)).parameters
        for item in dataclasses.fields(cls) if output else cls.__dataclass_fields__.values():
            if output or item.name in accepted:
                made = item.default_factory is not dataclasses.MISSING
                yield item.name, field(item.name, item.name, item.default, made)
    elif hasattr(cls, "__attrs_attrs__"):
        from attrs import NOTHING

        for each in cls.__attrs_attrs__:
            if not each.name.startswith("_") if output else each.init:
                name = each.name if output else each.alias
                default = EMPTY if each.default is NOTHING else each.default
                yield each.name, field(name, name, default, hasattr(each.default, "factory"), each.type or Any)
    elif is_typed_dict(cls):
        for name in cls.__annotations__:
            yield name, field(name, name, made=name not in cls.__required_keys__)
    else:
        for name in cls._fields:
            yield name, field(name, name, cls._field_defaults.get(name, EMPTY))


def builds_plainly(cls: Any) -> bool:
    """Whether msgspec, which sets fields without calling `__init__`, makes what the constructor would."""
    if hasattr(cls, "__attrs_attrs__"):
        plain = all(each.init and not each.converter and each.alias == each.name for each in cls.__attrs_attrs__)
    elif dataclasses.is_dataclass(cls):
        plain = all(each.init for each in dataclasses.fields(cls))
    else:
        return True
    # A generated __init__ has no source file.
    return plain and hasattr(cls.__init__, "__code__") and cls.__init__.__code__.co_filename.startswith("<")
