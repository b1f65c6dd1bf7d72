import collections
import dataclasses
import datetime
import enum
import functools
import json
import math
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar, Union

import annotated_types
import attrs
import msgspec
import pydantic
import pytest
from msgspec import Meta
from pydantic import Field
from typing_extensions import TypeAliasType

from sansio_mcp import App, types
from sansio_mcp.app.schema import InvalidValue, Signature


class Context: ...


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclasses.dataclass
class Point:
    x: int
    y: int = 0


@dataclasses.dataclass
class Circle:
    x: int
    radius: float


@attrs.define
class Tag:
    name: str = attrs.field(converter=str.lower)
    _weight: int = attrs.field(default=1, validator=attrs.validators.gt(0))


class Cat(msgspec.Struct, tag=True, rename="camel"):
    lives_left: int


class Dog(msgspec.Struct, tag=True, rename="camel", forbid_unknown_fields=True):
    lives_left: int


class Options(TypedDict):
    depth: int
    note: "NotRequired[str]"


class Pair(NamedTuple):
    left: int
    right: str = ""


class User(pydantic.BaseModel):
    age: int = Field(ge=0, alias="Age")
    admin: bool = False
    friends: list["User"] = []

    @pydantic.field_validator("age")
    @classmethod
    def plausible(cls, age):
        if age > 200:
            raise ValueError("nobody is that old")
        return age


@dataclasses.dataclass
class Sum:
    left: "Sum | Product | int"
    plus: int


@dataclasses.dataclass
class Product:
    left: "Sum | Product | int"
    times: int


@dataclasses.dataclass
class Bounded:
    n: Annotated[int, annotated_types.Gt(0)]
    m: int = Field(3, le=5)


@dataclasses.dataclass
class Derived:
    n: int
    double: int = dataclasses.field(init=False, default=0)

    def __post_init__(self):
        if self.n == 13:
            raise ValueError("unlucky")


T = TypeVar("T")


@dataclasses.dataclass
class Page(Generic[T]):
    items: list[T]


Nested = Union[int, list["Nested"]]  # noqa: UP007
Tree = TypeAliasType("Tree", "dict[str, Tree]")


def read(function, **options):
    return Signature(function, injected=lambda name, annotation: annotation is Context, **options)


def taking(annotation, *default, **options):
    def function(v): ...

    function.__annotations__, function.__defaults__ = {"v": annotation}, default
    return read(function, **options)


ACCEPTED = [
    (int, 2.0, 2),
    (int, "5", 5),
    (int, 1e30, 10**30),
    (int, "9007199254740993.0", 9007199254740993),
    (float, 2, 2.0),
    (bool, "true", True),
    (list[int], "[1, 2.0]", [1, 2]),
    (list[int] | None, "null", None),
    (str | None, "[1]", "[1]"),
    (str | int, "5", "5"),
    (Literal["all"] | int, "5", 5),
    (Any, "5", "5"),
    (Literal[1, 2], 2.0, 2),
    (Colour, "red", Colour.RED),
    (bytes, "aGk=", b"hi"),
    (datetime.date | str, "2026-01-31", datetime.date(2026, 1, 31)),
    (datetime.date | str, "soon", "soon"),
    (datetime.timedelta, "PT1M", datetime.timedelta(minutes=1)),
    (uuid.UUID, str(uuid.UUID(int=1)), uuid.UUID(int=1)),
    (Decimal, "1.10", Decimal("1.10")),
    (Decimal, 0.1, Decimal("0.1")),
    (Path, "a/b", Path("a/b")),
    (NewType("Id", int), 1, 1),
    (set[int], [1.0], {1}),
    (collections.deque[int], [1], collections.deque([1])),
    (tuple[int, str], ["1", "2"], (1, "2")),
    (tuple[str, int] | Annotated[int, Meta(gt=0)], ["a", 1], ("a", 1)),
    (tuple[int, ...], [1.0], (1,)),
    (dict[int, Colour], {"1": "red"}, {1: Colour.RED}),
    (dict[Colour, int], {"red": 1.0}, {Colour.RED: 1}),
    (Annotated[float, Meta(multiple_of=0.1)], 0.3, 0.3),
    (Annotated[int | None, Field(gt=0)], None, None),
    (Annotated[str, pydantic.AfterValidator(str.upper)], "a", "A"),
    (pydantic.HttpUrl, "https://example.com/", pydantic.HttpUrl("https://example.com/")),
    (Point, '{"x": "1", "other": 2}', Point(1)),
    (Point | Circle, {"x": 1, "radius": 2}, Circle(1, 2.0)),
    (Circle | Point, {"x": 1}, Point(1)),
    (Tag, {"name": "A", "weight": 2}, Tag("a", 2)),
    (Cat | Dog, {"type": "Dog", "livesLeft": 1.0}, Dog(1)),
    (Options, {"depth": 1.0}, {"depth": 1}),
    (Pair, [1], Pair(1)),
    (User, {"Age": 1.0, "friends": '[{"Age": "2"}]'}, User(Age=1, friends=[User(Age=2)])),
    (User | Point, {"x": 1}, Point(1)),
    (Sum, {"left": {"left": 1.0, "times": 2}, "plus": 3}, Sum(Product(1, 2), 3)),
    (Bounded, {"n": 1}, Bounded(1, 3)),
    (Derived, {"n": 1, "double": 5}, Derived(1)),
    (Page[Point], {"items": [{"x": 1.0}]}, Page([Point(1)])),
    (pydantic.JsonValue, {"a": ["1"]}, {"a": ["1"]}),
    (Nested, [[1.0]], [[1]]),
    (Tree, {"a": {}}, {"a": {}}),
]


@pytest.mark.parametrize(("annotation", "sent", "received"), ACCEPTED)
def test_a_value_arrives_as_its_type_at_any_depth(annotation, sent, received):
    assert repr(taking(annotation).convert({"v": sent})) == repr({"v": received})
    assert repr(taking(dict[str, list[annotation]]).convert({"v": {"k": [sent]}})) == repr({"v": {"k": [received]}})


REFUSED = [
    (int, 2.5, "v: expected integer, got number"),
    (int, True, "v: expected integer, got boolean"),
    (int, "true", "v: expected integer, got string"),
    (int, None, "v: expected integer, got null"),
    (float, "NaN", "v: "),
    (float, "1e999", "v: "),
    (float, 10**400, "v: "),
    (bool, 1, "v: expected boolean"),
    (str, 1, "v: expected string"),
    (Literal[1], True, "v: "),
    (tuple[str, int] | Annotated[int, Meta(gt=0)], 0, "v: "),
    (Colour, "RED", 'v: expected one of ["red","blue"]'),
    (Decimal, "NaN", "v: "),
    (datetime.date, "tomorrow", "v: expected a date"),
    (set[int], [1, 1.0], "v: expected no repeated"),
    (list[Point] | None, [{"x": 1}, {}], "v[1].x: is required"),
    (Annotated[int, Meta(ge=1)], "0", "v: expected at least 1"),
    (Annotated[str, Meta(pattern=r"^\d+$")], "1\n", "v: "),
    (Annotated[str, Field(pattern=r"^\d+$")], "a", "v: "),
    (Annotated[str, Meta(extra_json_schema={"enum": ["a"]})], "b", "v: "),
    (Annotated[list[int], annotated_types.Len(1, 2)], [], "v: expected at least 1"),
    (Annotated[str, annotated_types.Predicate(str.islower)], "A", "v: "),
    (Annotated[Decimal, Field(gt=0)], "0", "v: expected more than 0"),
    (Annotated[datetime.datetime, Meta(tz=True)], "2026-01-01T00:00:00", "v: "),
    (Bounded, {"n": 0}, "v.n: "),
    (Bounded, {"n": 1, "m": 6}, "v.m: "),
    (Derived, {"n": 13}, "v: unlucky"),
    (Tag, {"name": "a", "weight": 0}, "v: "),
    (Cat | Dog, {"type": "Dog", "livesLeft": 1, "x": 1}, "v.x: is not a known"),
    (Cat | Dog | None, {"type": "Cow"}, 'v.type: expected "Cat"; or expected "Dog"'),
    (User, {"Age": 1.5}, "v.Age: "),
    (User, {"Age": 1, "admin": 2}, "v.admin: "),
    (list[User], [{"Age": 201}], "v[0].Age: Value error, nobody"),
]


@pytest.mark.parametrize(("annotation", "sent", "message"), REFUSED)
def test_a_wrong_value_is_refused_by_its_path(annotation, sent, message):
    with pytest.raises(InvalidValue) as caught:
        taking(annotation).convert({"v": sent})
    assert str(caught.value).startswith(message)


@pytest.mark.parametrize("data", [b"{}", b"null", b"{", b'{"v":"\xff"}', b'{"v":1e999}', b'{"v":' + b"[" * 100_000])
@pytest.mark.parametrize("annotation", [Any, str, Path])
def test_broken_arguments_raise_nothing_but_invalid_value(annotation, data):
    with pytest.raises(InvalidValue):
        taking(annotation).decode(data)


@pytest.mark.parametrize("wrap", [lambda value: value, json.dumps])
def test_deep_recursive_unions_take_no_exponential_time(wrap):
    value = "x"
    for depth in range(150):
        value = {"left": wrap(value) if depth < 8 else value, "plus": 1, "times": 1}
    with pytest.raises(InvalidValue, match=r"^v\.left\.left"):
        taking(Sum).convert({"v": value})


def test_null_is_none_and_absence_is_the_default():
    signature = taking(str | None, "books")
    assert signature.schema["properties"]["v"] == {"type": "string", "default": "books"}
    assert signature.decode(msgspec.Raw(b'{"v":null}')) == {"v": None}
    assert signature.decode(b'{"unknown":1}') == {"v": "books"}


def test_optional_fields_have_a_plain_type_at_any_depth():
    class Inner(pydantic.BaseModel):
        n: int | None = None

    schema = taking(list[Inner] | None, None).schema["properties"]["v"]
    assert schema["type"] == "array" and schema["items"]["properties"]["n"] == {"type": "integer", "title": "N"}


@pytest.mark.parametrize("annotation", [list[list[int]], list[list[Path]]])
def test_a_mutable_default_is_fresh_for_each_call(annotation):
    signature = taking(annotation, [[]])
    signature.decode(b"{}")["v"][0].append(1)
    assert signature.decode(b"{}") == {"v": [[]]}


def test_ref_is_only_for_recursion():
    assert "$" not in json.dumps(taking(tuple[Point, Point, Colour, Page[Point]]).schema)
    for annotation in (User, Sum):
        schema = taking(annotation).schema
        assert schema["properties"]["v"]["type"] == "object" and annotation.__name__ in schema["$defs"]


def test_metadata_reaches_the_schema():
    def function(
        a: Annotated[int, "Plain."],
        b: Annotated[str | None, Meta(title="B", extra_json_schema={"x-mcp-header": "B"})] = None,
        c: int = Field(2, ge=1, description="See.", json_schema_extra={"x-mcp-header": "C"}),
        d: list[int] = Field(default_factory=list, alias="from"),  # noqa: B008
        e: int = Field(...),
    ): ...

    signature = read(function)
    assert signature.schema["required"] == ["a", "e"]
    assert signature.schema["properties"] == {
        "a": {"type": "integer", "description": "Plain."},
        "b": {"type": "string", "title": "B", "x-mcp-header": "B"},
        "c": {"type": "integer", "minimum": 1, "description": "See.", "x-mcp-header": "C", "default": 2},
        "from": {"type": "array", "items": {"type": "integer"}},
        "e": {"type": "integer"},
    }
    for one in (1, "1"):
        assert signature.convert({"a": one, "e": 1}) == {"a": 1, "b": None, "c": 2, "d": [], "e": 1}
        assert signature.convert({"a": one, "e": 1, "from": [1]})["d"] == [1]


@pytest.mark.parametrize(
    ("doc", "rest"),
    [
        (
            "Add.\n\nArgs:\n    a (int): The first,\n        note: long.\n\n    b: Other.\n\nReturns:\n    It.",
            "Returns:\n    It.",
        ),
        (
            "Add.\n\n:param int a: The first,\n    note: long.\n:type a: int\n:param b: Other.\n:return: It.",
            ":return: It.",
        ),
        (
            "Add.\n\nParameters\n---\na : int\n    The first,\n    note: long.\nb\n    Other.\n\nNotes\n---\nIt.",
            "Notes\n---\nIt.",
        ),
    ],
)
def test_parameter_docs_move_into_the_schema(doc, rest):
    def function(a, b): ...

    function.__doc__ = doc
    signature = read(function)
    assert signature.description == "Add.\n\n" + rest
    assert signature.schema["properties"] == {
        "a": {"description": "The first, note: long."},
        "b": {"description": "Other."},
    }


def test_postponed_and_local_annotations_resolve():
    @dataclasses.dataclass
    class Leaf:
        n: int

    class Branch(msgspec.Struct):
        leaves: "list[Leaf | Branch]"

    def function(tree: "Branch", ctx: "Annotated[Context | None, 'x']" = None) -> "list[Leaf]": ...

    signature = read(function)
    assert (signature.injected, signature.returns) == ({"ctx": Context}, list[Leaf])
    assert signature.convert({"tree": {"leaves": [{"n": 1}]}, "ctx": 1}) == {"tree": Branch([Leaf(1)])}


def test_every_kind_of_callable_is_read():
    async def plain(a: int, pool: Any = None):
        """Doc."""

    class Service:
        async def __call__(self, a: "int"):
            """Doc."""

    wrapped = functools.wraps(plain)(lambda **keywords: plain(**keywords))
    for function in (Service(), Service().__call__, functools.partial(wrapped, pool=object())):
        signature = read(function)
        assert (signature.is_async, signature.description) == (True, "Doc.")
        assert signature.convert({"a": 1, "pool": 2}) == {"a": 1}
    signature = read(lambda: None)
    assert (signature.is_async, signature.description) == (False, None)
    assert signature.schema == {"type": "object", "properties": {}}


@pytest.mark.parametrize(
    "define",
    [
        lambda: read(lambda *v: None),
        lambda: read(lambda v, /: None),
        lambda: taking("Unknown"),
        lambda: taking(list[type("Socket", (), {})]),
        lambda: taking(dict[Point, int]),
        lambda: taking(Annotated[int, Field(max_length=1)]),
        lambda: taking(Annotated[str, Meta(extra_json_schema={"a": object()})]),
        lambda: taking(float, math.inf),
        lambda: taking(Any, object()),
    ],
)
def test_a_bad_definition_names_its_parameter(define):
    with pytest.raises(TypeError, match="Parameter 'v' of"):
        define()


def test_a_generator_is_refused():
    with pytest.raises(TypeError, match="generator"):
        read(lambda: (yield))


@pytest.mark.parametrize(
    ("annotation", "sent", "received"),
    [
        (int, "007", 7),
        (bool, "True", True),
        (list[str], "a", ["a"]),
        (list[int], ["1"], [1]),
        (int, "", None),
        (str, "", ""),
    ],
)
def test_text_arguments_are_read_as_people_write_them(annotation, sent, received):
    assert repr(taking(annotation, None, text=True).convert({"v": sent})["v"]) == repr(received)


def test_a_raw_schema_is_published_untouched_and_enforced():
    schema = {"type": "object", "properties": {"a": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "integer"}}}

    class Service:
        def anything(self, ctx: Context, **arguments): ...

    named, loose = read(lambda a, b=2: None, schema=schema), read(Service().anything, schema=schema)
    assert named.schema == schema
    assert named.convert({"a": 1, "c": 3}) == {"a": 1}
    assert loose.convert({"a": 1, "arguments": 3, "ctx": 4, "self": 5}) == {"a": 1, "arguments": 3}
    for arguments in ({"a": "x"}, {}):
        with pytest.raises(InvalidValue, match=r"^a: "):
            named.convert(arguments)


@pytest.mark.parametrize("schema", [{"type": "array"}, {"type": "object", "required": 1}])
def test_a_bad_raw_schema_is_refused(schema):
    with pytest.raises(ValueError, match="lambda"):
        read(lambda: None, schema=schema)


def test_the_validator_can_be_replaced():
    with pytest.raises(InvalidValue, match="mine"):
        read(lambda: None, schema={"type": "object"}, validator=lambda schema: lambda value: "mine").decode(b"{}")


def test_typed_handlers_load_no_heavy_library():
    code = """if True:
        import sys
        from sansio_mcp.app.schema import Output, Signature
        Signature(lambda a=1: a, injected=lambda *_: False).schema, Output(list[int]).encode([2.0])
        assert not {"jsonschema_rs", "pydantic"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_docstrings_of_our_own_types_stay_out_of_a_tools_schemas():
    app = App("a")

    @app.tool
    def first(messages: list[types.PromptMessage]) -> types.Root: ...

    listed = json.dumps(app.find_tool("first").to_dict())
    assert '"role"' in listed and '"uri"' in listed
    assert not any(kind.__doc__[:20] in listed for kind in (types.PromptMessage, types.TextContent, types.Root))
