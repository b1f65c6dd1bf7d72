"""Values that a 2026 request repeats in its headers, so that proxies can route on them: both directions."""

import binascii
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ..validation import DATA_KEYWORDS, NAMING_KEYWORDS
from ..wire import json

# A header's name, such as "mcp-param-region", and the path to its value in a tool's arguments.
Mirrors = dict[str, tuple[str, ...]]

_KEYWORD = "x-mcp-header"
_TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_LARGEST_INTEGER = 2**53 - 1


def mirrors_of(schema: Mapping[str, Any]) -> Mirrors:
    """The headers that an input schema asks for. Raises ValueError if it does so in a way that is not allowed."""
    mirrors: Mirrors = {}
    for marked, path in _marked(schema, ()):
        name, kind = marked[_KEYWORD], marked.get("type")
        if not isinstance(name, str) or not re.fullmatch(_TOKEN, name):
            raise ValueError(f"{_KEYWORD} {name!r} is not a header name")
        if not path:
            raise ValueError(f"{_KEYWORD} {name!r} must be on a property that is reached through properties alone")
        kinds = [it for it in kind if it != "null"] if isinstance(kind, list) else [kind]
        if not kinds or any(it not in ("string", "integer", "boolean") for it in kinds):
            raise ValueError(f"{_KEYWORD} {name!r} must be on a string, an integer or a boolean")
        if mirrors.setdefault(f"mcp-param-{name.lower()}", path) != path:
            raise ValueError(f"{_KEYWORD} {name!r} is used twice")
    return mirrors


def _marked(schema: Any, path: tuple[str, ...] | None) -> Iterator[tuple[Mapping[str, Any], tuple[str, ...] | None]]:
    if isinstance(schema, list):
        for item in schema:
            yield from _marked(item, None)
    elif isinstance(schema, Mapping):
        for key, value in schema.items():
            if key == _KEYWORD:
                yield schema, path
            elif key in NAMING_KEYWORDS and isinstance(value, Mapping):
                for name, item in value.items():
                    yield from _marked(item, (*path, name) if key == "properties" and path is not None else None)
            elif key not in DATA_KEYWORDS and not isinstance(value, str):
                yield from _marked(value, None)


def value_at(arguments: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        if isinstance(arguments, str):
            # A handler is given an object that was sent as JSON text, so that must not hide a value from proxies.
            try:
                arguments = json.decode(json.replace_lone_surrogates(arguments.encode(errors="replace")))
            except (ValueError, RecursionError):
                return None
        arguments = arguments.get(key) if isinstance(arguments, Mapping) else None
    return arguments


def encode(value: Any) -> str:
    """Raises ValueError for a value that no header can stand for."""
    if isinstance(value, str):
        if value.isascii() and value.isprintable() and value == value.strip() and not _is_encoded(value):
            return value
        return f"=?base64?{binascii.b2a_base64(value.encode(errors='replace'), newline=False).decode()}?="
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float) and abs(value) <= _LARGEST_INTEGER and value == int(value):
        return str(int(value))
    raise ValueError("a value sent as a header is a string, a boolean, or an integer of at most 53 bits")


def matches(header: str | None, value: Any) -> bool:
    """Whether a header says what the body does. An absent or null value has no header."""
    if header is None or value is None:
        return header is None and value is None
    if not header.isascii() or not header.replace("\t", " ").isprintable():
        return False
    if _is_encoded(header):
        try:
            header = binascii.a2b_base64(header[9:-2], strict_mode=True).decode()
        except ValueError:
            return False
    if type(value) in (int, float):
        whole = re.fullmatch(r"(-?\d{1,20})(?:\.0+)?", header, re.ASCII)
        return whole is not None and int(whole[1]) == value and abs(value) <= _LARGEST_INTEGER
    return bool(header == (encode(value) if isinstance(value, bool) else value))


def _is_encoded(text: str) -> bool:
    return text.startswith("=?base64?") and text.endswith("?=")
