"""Values as text in a path, a query, a header, a cookie or a form: the specification's "Style Values"."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

import attrs

from ...wire import json
from .document import Unconvertible

Escape = Callable[[str], str]

# For each place, the styles that it can have. The first is its default.
_STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form", "cookie"),
}
PLACES = tuple(_STYLES)
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}

escape: Escape = partial(quote, safe="")
# Servers differ on whether they decode a cookie, so only what would end or split one is escaped.
escape_cookie: Escape = partial(quote, safe="!#$&'()*+/:<=>?@[]^`{|}")


def _escape_unless_reserved(text: str) -> str:
    """For `allowReserved`. What has a meaning in a query is escaped all the same."""
    return re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", quote(text, safe="%:/?@!$'()*,"))


def text_of(value: Any) -> str:
    """What is nested more deeply than a style can say is written as JSON."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    return value if isinstance(value, str) else json.encode(value).decode()


@attrs.frozen
class Style:
    name: str
    explode: bool
    allow_reserved: bool = False

    @classmethod
    def of(cls, definition: Mapping[str, Any], place: str) -> "Style":
        """The style of a Parameter Object or an Encoding Object."""
        name = definition.get("style") or _STYLES[place][0]
        if not any(name in styles for styles in _STYLES.values()):
            raise Unconvertible(f"there is no style {name!r}")
        if name not in _STYLES[place]:
            name = _STYLES[place][0]
        explode = definition.get("explode", name in ("form", "cookie")) is True
        return cls(name, explode, definition.get("allowReserved") is True)

    def expand(self, name: str, value: Any, escape: Escape) -> str:
        """The value as it stands in a path or a header."""
        if self.name == "matrix":
            pairs = self.pairs(name, value, escape)
            return "".join(f";{escape(key)}={text}" if text else f";{escape(key)}" for key, text in pairs)
        prefix = "." if self.name == "label" else ""
        if self.explode and isinstance(value, dict):
            items = [f"{escape(key)}={escape(text_of(it))}" for key, it in value.items() if it is not None]
        else:
            items = [escape(text_of(it)) for it in _flat(value)]
        separator = "." if self.name == "label" and self.explode else ","
        return prefix + separator.join(items)

    def pairs(self, name: str, value: Any, escape: Escape) -> list[tuple[str, str]]:
        """For a query, a cookie or a form: names as they are, and escaped values."""
        if self.name == "deepObject":
            found = list(_bracketed(name, value))
        elif self.explode and isinstance(value, dict):
            found = [(key, it) for key, item in value.items() for it in (item if isinstance(item, list) else [item])]
        elif self.explode or not _flat(value):
            found = [(name, it) for it in _flat(value)]
        else:
            delimiter = escape(_DELIMITERS[self.name]) if self.name in _DELIMITERS else ","
            return [(name, delimiter.join(escape(text_of(it)) for it in _flat(value)))]
        return [(key, escape(text_of(it))) for key, it in found if it is not None]

    def query_pairs(self, name: str, value: Any) -> list[tuple[str, str]]:
        return self.pairs(name, value, _escape_unless_reserved if self.allow_reserved else escape)


def query_of(pairs: list[tuple[str, str]]) -> str:
    return "&".join(f"{escape(name)}={text}" for name, text in pairs)


def _flat(value: Any) -> list[Any]:
    """Null is left out, as RFC 6570 leaves out what is undefined."""
    if isinstance(value, dict):
        return [it for pair in value.items() if pair[1] is not None for it in pair]
    return [it for it in (value if isinstance(value, list) else [value]) if it is not None]


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The specification leaves nesting undefined. This is `a[b][0]=c`, as Stripe, PHP and qs read it."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", item)
    else:
        yield name, value
