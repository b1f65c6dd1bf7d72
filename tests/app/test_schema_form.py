import dataclasses
import datetime
import enum
import uuid
from typing import Annotated, Literal

import pydantic
import pytest
from msgspec import Meta

from sansio_mcp.app.schema import Form, InvalidValue


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


@dataclasses.dataclass
class Order:
    count: Annotated[int, Meta(gt=0, description="How many")]
    day: datetime.date
    size: Size = Size.SMALL
    toppings: list[Literal["ham", "egg"]] = dataclasses.field(default_factory=list)
    code: Annotated[str, Meta(pattern="^[A-Z]+$")] | None = None
    account: uuid.UUID | None = None


def test_a_form_says_only_what_the_specification_allows():
    assert Form(Order).schema == {
        "type": "object",
        "properties": {
            "count": {"type": "integer", "description": "How many", "minimum": 1},
            "day": {"type": "string", "format": "date"},
            "size": {"type": "string", "enum": ["1", "2"], "default": "1"},
            "toppings": {"type": "array", "items": {"type": "string", "enum": ["ham", "egg"]}},
            "code": {"type": "string"},
            "account": {"type": "string"},
        },
        "required": ["count", "day"],
    }


def test_an_answer_becomes_an_instance_and_meets_every_constraint():
    answer = {"count": 2.0, "day": "2026-01-31", "size": "2"}
    assert Form(Order).convert(answer) == Order(2, datetime.date(2026, 1, 31), Size.LARGE)
    with pytest.raises(InvalidValue, match=r"^code: "):
        Form(Order).convert(answer | {"code": "lower"})


def test_a_pydantic_model_is_a_form():
    class Login(pydantic.BaseModel):
        name: str
        size: Size | None = None

    assert Form(Login).schema["properties"]["size"]["enum"] == ["1", "2"]
    assert Form(Login).convert({"name": "a", "size": "1"}) == Login(name="a", size=Size.SMALL)


@pytest.mark.parametrize(
    ("annotation", "sent", "value"), [(bool, False, False), (Literal["a", "b"], "b", "b"), (Size, "2", Size.LARGE)]
)
def test_a_scalar_is_one_field_called_value(annotation, sent, value):
    form = Form(annotation)
    assert form.schema["required"] == ["value"] and form.convert({"value": sent}) == value
    with pytest.raises(InvalidValue, match="value: is required"):
        form.convert({})


@pytest.mark.parametrize("annotation", [Order, list[str], dict[str, int], int | str, object])
def test_a_field_that_is_not_flat_is_refused_by_name(annotation):
    with pytest.raises(TypeError, match="'inner'"):
        Form(dataclasses.make_dataclass("Outer", [("inner", annotation)]))


def test_a_raw_schema_is_passed_untouched_and_enforced():
    schema = {"type": "object", "properties": {"c": {"type": "string", "oneOf": [{"const": "r", "title": "Red"}]}}}
    form = Form(schema)
    assert (form.schema, form.convert({"c": "r"})) == (schema, {"c": "r"})
    with pytest.raises(InvalidValue, match=r"^c: "):
        form.convert({"c": "g"})
