"""A handler's result: its schema, and JSON that is sure to satisfy it."""

import re
from collections.abc import Callable, Mapping
from operator import countOf
from typing import Any

import msgspec

from ...lazy import lazy
from ...validation import Validator, jsonschema_validator
from ...wire import json
from .conform import InvalidValue, Mismatch, conform, parse
from .reader import Reader, usable
from .results import as_declared, encode, holds_pydantic_dataclass
from .shape import publish

_write = msgspec.json.Encoder().encode


def _write_checked(value: Any) -> bytes:
    """For a value whose floats are known to be finite."""
    return json.escape_separators(_write(value))


class Output:
    """Raises TypeError for an annotation that has no JSON form, and ValueError for a bad schema."""

    def __init__(
        self, annotation: Any, *, schema: Mapping[str, Any] | None = None, validator: Validator = jsonschema_validator
    ) -> None:
        self._exact = self._fast = None
        self._check: Callable[[Any], str | None] | None = None
        self.untyped = self.by_class = self.has_classes = False
        if schema is not None:
            self.schema = dict(schema)
            self._check = validator(schema)
            return
        reader = Reader(output=True)
        self._shape = reader.read(annotation)
        self.untyped = reader.untyped
        self.by_class = reader.by_class
        self.has_classes = reader.by_class or bool(reader.named)
        self._write = json.encode if reader.untyped else _write_checked
        if annotation in (int, bool):
            self._exact = annotation
        if usable(self._shape.fast):
            self._fast = self._shape.fast
        self._takes_any_rows = self._fast == list[dict[str, Any]]

    @lazy
    def schema(self) -> dict[str, Any]:
        return publish(self._shape, output=True)

    def encode(self, value: Any) -> bytes:
        """The declared fields of a value, as JSON. Raises InvalidValue."""
        try:
            if type(value) is self._exact:
                return _write(value)
            if self._fast is not None:
                if self._takes_any_rows and type(value) is list and countOf(map(type, value), dict) == len(value):
                    data = self._write(value)  # 11 microseconds to check 1,000 rows, where copying them takes 89
                else:
                    # Copying into Structs checks every field, and they encode faster than other classes.
                    data = self._write(msgspec.convert(value, self._fast, from_attributes=True))
                if not (self.untyped and holds_pydantic_dataclass(value)):
                    return data
        except (msgspec.ValidationError, TypeError, ValueError, RecursionError) as error:
            # Once written as base64, bytes would pass for the text that was declared.
            if re.match(r"Expected `str( \| null)?`, got `byte", str(error)):
                raise InvalidValue(str(error)) from None
        try:
            if self.by_class:
                declared = as_declared(value, [self._shape])
                if type(declared) is msgspec.Raw:
                    return json.escape_separators(bytes(declared))
                return json.encode(conform(declared, self._shape, lenient=False))
            data = encode(value)
        except Mismatch as mismatch:
            raise mismatch.located() from None
        except InvalidValue:
            raise
        except (TypeError, ValueError, RecursionError) as error:
            # Any other text comes from the value's own code, and is not for the peer.
            ours = str(error).endswith("cannot be sent as JSON")
            raise InvalidValue(str(error) if ours else "the value cannot be sent as JSON") from error
        if self._check is None:
            return json.encode(conform(parse(data), self._shape, lenient=False))
        if (problem := self._check(parse(data))) is not None:
            raise InvalidValue(problem)
        return data
