"""A document's bytes as JSON data."""

import codecs
import re
from typing import Any

import attrs
import msgspec

from ...wire import json
from ...wire.errors import MissingExtra, Misuse

# OpenAPI asks for YAML 1.2, in which `no`, `on`, `12:30` and dates are text.
_NULLS = {"", "~", "null", "Null", "NULL"}
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]+)|(?P<prefixed>0x[0-9a-fA-F]+|0o[0-7]+)"
    r"|[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?"
)
# Aliases of aliases can make a small file stand for billions of values.
_VALUES_PER_BYTE = 100
_DEEPEST = 500


def parse(data: bytes, name: str) -> Any:
    """JSON if the file's name ends in .json, and otherwise YAML."""
    try:
        return _parse_json(data) if name.lower().endswith(".json") else _parse_yaml(data)
    except (ValueError, RecursionError) as error:
        raise Misuse(f"Cannot read {name}: {error}") from None


def _parse_json(data: bytes) -> Any:
    """Not with the standard library, which first makes a string of it that can be four times the size."""
    data = json.replace_lone_surrogates(data.removeprefix(codecs.BOM_UTF8))
    try:
        return json.decode(data)
    except (msgspec.DecodeError, UnicodeError) as error:
        offset = re.search(r"\(byte (\d+)\)", str(error))
        line = data.count(b"\n", 0, int(offset[1])) + 1 if offset else None
        where = f"on line {line}, " if line else ""
        raise ValueError(f"it must be JSON in UTF-8, and {where}{error}") from None


@attrs.define
class _Collection:
    """A mapping or a sequence that has not ended. A mapping's items are its keys and values in turn."""

    is_mapping: bool
    anchor: str | None = None
    items: list[Any] = attrs.Factory(list)
    size: int = 1  # with aliases written out

    def value(self) -> Any:
        if not self.is_mapping:
            return self.items
        if any(isinstance(key, dict | list) for key in self.items[::2]):
            raise ValueError("a key is not text; put quotes round a value that starts with { or [")
        found = dict(zip(map(str, self.items[::2]), self.items[1::2], strict=True))
        merged = found.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise ValueError("<< merges only mappings")
            found = other | found
        return found


def _scalar(text: str) -> Any:
    if text in _NULLS:
        return None
    if (number := _NUMBER.fullmatch(text)) is None:
        return _BOOLEANS.get(text, text)
    if number["decimal"]:
        return int(text)
    return int(text, 0) if number["prefixed"] else float(text)


def _parse_yaml(data: bytes) -> Any:
    """From the parser's events, since PyYAML's own loaders read YAML 1.1, and first build a tree of nodes."""
    try:
        import yaml  # type: ignore[import-untyped]
    except ImportError:
        raise MissingExtra("Reading an OpenAPI document in YAML", "yaml") from None

    documents = _Collection(is_mapping=False)
    stack = [documents]
    anchored: dict[str, tuple[Any, int]] = {}
    try:
        for event in yaml.parse(data, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            if isinstance(event, yaml.ScalarEvent):
                is_key = stack[-1].is_mapping and len(stack[-1].items) % 2 == 0
                is_text = is_key or (event.style if event.tag is None else event.tag.endswith((":str", "!")))
                value, size, anchor = event.value if is_text else _scalar(event.value), 1, event.anchor
            elif isinstance(event, yaml.CollectionStartEvent):
                stack.append(_Collection(isinstance(event, yaml.MappingStartEvent), event.anchor))
                if len(stack) > _DEEPEST:
                    raise ValueError(f"it nests more than {_DEEPEST} deep")
                continue
            elif isinstance(event, yaml.CollectionEndEvent):
                ended = stack.pop()
                value, size, anchor = ended.value(), ended.size, ended.anchor
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchored:
                    raise ValueError(f"the alias *{event.anchor} is inside or before its anchor; use a $ref")
                (value, size), anchor = anchored[event.anchor], None
                if stack[-1].size + size > _VALUES_PER_BYTE * len(data):
                    raise ValueError("its aliases stand for too many values; use $refs")
            else:
                continue
            if anchor is not None:
                anchored[anchor] = value, size
            stack[-1].items.append(value)
            stack[-1].size += size
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).replace('in "<byte string>", ', "at ").split())) from None
    except ValueError as error:
        raise ValueError(f"near line {event.start_mark.line + 1}, {error}") from None
    found = [it for it in documents.items if it is not None]
    if len(found) > 1:
        raise ValueError("it holds several YAML documents; keep only the API's")
    return found[0] if found else None
