"""Matching URIs against RFC 6570 templates, in linear time."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import combinations, count, islice, product
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct

from ..lazy import lazy
from ..wire import uris

T = TypeVar("T")
Values = dict[str, str | list[str] | dict[str, str]]

_SEGMENTS = re.compile(r"[/?#]")
_ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:")
_SUSPECT = re.compile(r"[^\w-]")  # A value with none of these cannot lead out of a directory.
_FEW_SHELVES = 4  # trying so many is quicker than choosing among them
_MOST_OMISSIONS = 256  # the ways of leaving out a template's variables that are tried: all, for up to eight


class _Variable(Struct, frozen=True):
    name: str
    stops: str  # The characters that it cannot hold. One that can hold "/" spans segments.
    separator: str = ""  # Between the items of an exploded variable.
    rooted: bool = False  # Whether the template leaves a path's first "/" to it.
    is_list: bool = False  # Whether commas divide it, though it is not exploded.


class _Run:
    """Literals with a variable between each two."""

    def __init__(self) -> None:
        self.literals = [""]
        self.variables: list[_Variable] = []
        self.wide: int | None = None

    def add(self, variable: _Variable) -> None:
        if self.variables and not self.literals[-1] and variable.separator != "/":
            raise ValueError(f"nothing separates {self.variables[-1].name!r} from {variable.name!r}")
        if "/" not in variable.stops:
            if self.wide is not None:
                raise ValueError(f"{self.variables[self.wide].name!r} and {variable.name!r} can both span segments")
            self.wide = len(self.variables)
        self.variables.append(variable)
        self.literals.append("")

    def split(self, text: str) -> list[tuple[_Variable, str]] | None:
        literals, variables = self.literals, self.variables
        if not variables:
            return [] if text == literals[0] else None
        inner = text.removeprefix(literals[0]).removesuffix(literals[-1])
        if len(inner) + len(literals[0]) + len(literals[-1]) != len(text):
            return None
        if (found := [(variables[0], inner)] if len(variables) == 1 else self._divide(inner)) is None:
            return None
        for variable, value in found:
            if not (value[:1] in ("", "/") if variable.separator == "/" else value):
                return None
            for stop in variable.stops:
                if stop in value:
                    return None
        return found

    def _divide(self, text: str) -> list[tuple[_Variable, str]] | None:
        """Works inwards from both ends and leaves the rest to one variable, so it never goes back."""
        literals, count, pivot = self.literals, len(self.variables), self.wide or 0
        start, end, values = 0, len(text), [""] * count
        for index in range(count - 1, pivot, -1):
            if (at := text.rfind(literals[index], start, max(end - 1, 0))) < 0:
                return None
            values[index], end = text[at + len(literals[index]) : end], at
        for index in range(pivot):
            # Only {/x*} follows a variable directly: it starts at the next slash, or is empty.
            if (at := text.find(literals[index + 1] or "/", start + 1, end)) < 0 and literals[index + 1]:
                return None
            at = end if at < 0 else at
            values[index], start = text[start:at], at + len(literals[index + 1])
        values[pivot] = text[start:end]
        return list(zip(self.variables, values, strict=True))


class UriTemplate:
    """Raises ValueError for a template that is malformed or could match one URI in several ways.

    `kinds` says which variables are an "array" or an "object". Those in `omissible` may be left out of a URI.
    """

    def __init__(self, text: str, kinds: Mapping[str, str] = {}, omissible: Collection[str] = ()) -> None:
        self.text = text
        self._kinds, self._longest = kinds, dict[str, int]()
        self._objects = [name for name, kind in kinds.items() if kind == "object"]
        self._path = _Run()
        self._fixed: dict[str, _Run] = {}  # The query's literal keys, as in ?q={q}.
        self._query: dict[str, _Variable] = {}
        self._fragment: _Run | None = None
        try:
            self._parse()
        except ValueError as error:
            raise ValueError(f"Bad URI template {text!r}: {error}.") from None
        self.optional = frozenset(self._query)
        self.omissible = [name for name in self.variables if name in omissible and name not in self.optional]
        # An exploded object takes all the query's other keys.
        self._rest = next((it for it in self._objects if it in self._query and self._query[it].separator), None)

    @lazy
    def shortened(self) -> list["UriTemplate"]:
        """This template less each choice of omissible variables. Fewer omissions come first, then later ones."""
        sizes = range(1, len(self.omissible) + 1)
        choices = (names for size in sizes for names in combinations(self.omissible[::-1], size))
        found = []
        for names in islice(choices, _MOST_OMISSIONS):
            try:
                found.append(UriTemplate(_without(self.text, names), self._kinds))
            except ValueError:
                continue  # what is left is ambiguous
        return found

    def _parse(self) -> None:
        names: list[str] = []
        run: _Run | None = self._path
        for token in re.findall(r"(?s)\{[^{}]*\}|[?&][^{}=&#?]*=?|[^{}?&#]+|.", self.text):
            in_query = run is not self._path and self._fragment is None
            if token in ("{", "}"):
                raise ValueError(f"a {token!r} has no partner")
            if token == "#" and self._fragment is None:
                run = self._fragment = _Run()
            elif (token[0] == "?" and run is self._path) or (token[0] == "&" and in_query):
                run = self._fixed[uris.escaped(token[1:].removesuffix("="))] = _Run()
            elif token[0] != "{":
                if run is None:
                    raise ValueError(f"{token!r} follows the query")
                run.literals[-1] += uris.escaped(token)
            else:
                run = self._expression(token, run, names)
        self.variables = tuple(names)

    def _expression(self, token: str, run: _Run | None, names: list[str]) -> _Run | None:
        sign = token[1] if token[1] in "+#/.;?&" else ""
        for position, item in enumerate(token[1 + len(sign) : -1].split(",")):
            name, exploded = item.removesuffix("*"), item.endswith("*")
            if cut := re.fullmatch(r"(.*):([1-9][0-9]{0,3})", item):
                name, self._longest[cut[1]] = cut[1], int(cut[2])
            if not re.fullmatch(r"\w+(\.\w+)*", name, re.ASCII):
                raise ValueError(
                    f"{token} is not supported; use {{x}}, {{+x}}, {{#x}}, {{/x}}, {{.x}}, {{;x}}, {{?x}} or {{&x}}"
                )
            is_list = name in self._kinds and not exploded
            if name in names:
                raise ValueError(f"{name!r} appears twice")
            names.append(name)
            if sign in ("?", "&"):
                if self._fragment is not None or (sign == "&" and run is self._path):
                    raise ValueError(f"{token} is outside the query")
                self._query[name], run = _Variable(name, "", "&" if exploded else "", is_list=is_list), None
                continue
            if sign == "#" and self._fragment is None:
                run = self._fragment = _Run()
            if run is None:
                raise ValueError(f"{token} follows the query")
            if sign == "/" and exploded:
                if run.variables and not run.literals[-1] and run.wide is not None:
                    raise ValueError(f"nothing separates {run.variables[-1].name!r} from {name!r}")
                run.add(_Variable(name, "?#", "/"))
                continue
            # Each pair of an exploded object has its own name.
            label = ";" if exploded and name in self._objects else f";{name}="
            separator = {";": label, "/": "/", ".": "."}.get(sign, ",")
            run.literals[-1] += separator if position or separator != "," else ""
            before = run.literals[-1]
            rooted = sign == "+" and (before[-1:].isalnum() or before == "file://")
            wide = sign in ("+", "#") or (run is not self._path and not run.variables)
            run.add(_Variable(name, "" if wide else "/?#", separator * exploded, rooted, is_list))
        return run

    def match(self, uri: str) -> Values | None:
        """The decoded variables, or None. Raises ValueError for a value that could escape from a directory."""
        return self._match_escaped(uris.escaped(uri))

    def _match_escaped(self, uri: str) -> Values | None:
        fragment = query = ""
        if self._fragment is not None:
            uri, _, fragment = uri.partition("#")
        if self._fixed or self._query:
            if "#" in uri:
                return None
            uri, _, query = uri.partition("?")
        if (path := self._path.split(uri)) is None:
            return None
        found = path
        if query or self._fixed or self._fragment is not None:
            if (others := self._after_path(query, fragment)) is None:
                return None
            found = path + others
        values: dict[str, Any] = {}
        for variable, text in found:
            values[variable.name] = _decode(variable, text)
        if self._longest and any(len(values.get(name, "")) > most for name, most in self._longest.items()):
            return None
        for variable, text in path:
            _refuse_escapes(variable, text, values[variable.name])
        if self._objects:
            values |= {it.name: _paired(it, values[it.name]) for it, _ in found if it.name in self._objects}
        return values

    def _after_path(self, query: str, fragment: str) -> list[tuple[_Variable, str]] | None:
        given: dict[str, list[str]] = {}
        for pair in query.split("&") if query else ():
            key, _, value = pair.partition("=")
            if key != self._rest and (key in self._query or key in self._fixed):
                given.setdefault(key, []).append(value)
            elif self._rest is not None:
                given.setdefault(self._rest, []).append(pair)
        runs = [(self._fragment, [fragment])] if self._fragment is not None else []
        others: list[tuple[_Variable, str]] = []
        for run, texts in runs + [(run, given.get(key, [])) for key, run in self._fixed.items()]:
            if len(texts) != 1 or (found := run.split(texts[0])) is None:
                return None
            others += found
        for name, variable in self._query.items():
            if len(given.get(name, ())) > 1 and not variable.separator:
                raise ValueError(f"{name}: is given more than once")
            if name in given:
                others.append((variable, "&".join(given[name])))
        return others

    @lazy
    def _literals(self) -> list[str]:
        return re.split(r"\{[^{}]*\}", self.text)

    def respelled(self, uri: str) -> str:
        """A URI that matches this template, with its fixed parts as the template has them, and the same values."""
        literals = self._literals
        if all(literal in uri for literal in literals) and uri.startswith(literals[0]):
            plain = uris.with_unreserved_unescaped(uri)
        else:
            plain = uris.normal(uri)
            if literals[0].endswith("/") and len(plain) < len(other := uris.with_other_ending(plain)):
                plain = other
            plain = self._with_own_literals(plain)
        if "%" in uri and plain != uri and self._changes_values(uri, plain):
            return self._with_own_literals(uris.escaped(uri))
        return plain

    def _with_own_literals(self, uri: str) -> str:
        for literal in self._literals:
            uri = uri.replace(uris.escaped(literal), literal, 1)
        return uri

    def _changes_values(self, uri: str, respelled: str) -> bool:
        """An escape may be all that keeps a character from dividing two values, as in the list `a%2Cb,c`."""
        try:
            for template in (self, *self.shortened):
                if (values := template.match(uri)) is not None:
                    return values != template.match(respelled)
        except ValueError:
            return True
        return False

    def __repr__(self) -> str:
        return f"UriTemplate({self.text!r})"


def _without(template: str, names: Collection[str]) -> str:
    def shorten(expression: re.Match[str]) -> str:
        kept = [item for item in expression[2].split(",") if item.rstrip("*").partition(":")[0] not in names]
        return f"{{{expression[1]}{','.join(kept)}}}" if kept else ""

    return re.sub(r"\{([+#/.;?&]?)([^{}]*)\}", shorten, template)


def _paired(variable: _Variable, items: str | list[str]) -> str | dict[str, str]:
    """An object is written `k=v,k=v` if it is exploded, and otherwise `k,v,k,v`."""
    if isinstance(items, str):
        return items
    if variable.separator:
        return {key: value for key, _, value in (item.partition("=") for item in items)}
    if len(items) % 2:
        raise ValueError(f"{variable.name}: needs a value for each key")
    return dict(zip(items[::2], items[1::2], strict=True))


def _decode(variable: _Variable, text: str) -> str | list[str]:
    if not (variable.separator or variable.is_list or "%" in text):
        return text
    from urllib.parse import unquote  # A server starts 2 ms sooner without it.

    try:
        has_items = variable.is_list and "," in text and not text.startswith(("[", "%5B", "%7B"))  # and is not JSON
        if not variable.separator and not has_items:
            return unquote(text, errors="strict")
        items = text.split(variable.separator or ",")
        return [unquote(item, errors="strict") for item in (items[1:] if variable.separator == "/" else items)]
    except UnicodeDecodeError:
        raise ValueError(f"{variable.name}: is not UTF-8") from None


def _refuse_escapes(variable: _Variable, text: str, value: str | list[str]) -> None:
    if not _SUSPECT.search(text):
        return
    if "%2f" in text or "%2F" in text:
        raise ValueError(f"{variable.name}: must not hold an encoded '/'")
    for item in [value] if isinstance(value, str) else value:
        if "\0" in item:
            raise ValueError(f"{variable.name}: must not hold NUL")
        # Windows also splits at backslashes, and drops the spaces that end a name.
        if ".." in item and any(part.rstrip(" ") == ".." for part in item.replace("\\", "/").split("/")):
            raise ValueError(f"{variable.name}: must not hold a '..' segment")
        if _ABSOLUTE.match(item.removeprefix("/") if variable.rooted else item):
            raise ValueError(f"{variable.name}: must not be an absolute path or start with a drive letter")
    if variable.separator == "/" and text.startswith("//"):
        raise ValueError(f"{variable.name}: must not be an absolute path")


class _Rank(NamedTuple):
    """Of the templates that match a URI, the one with the lowest rank serves it."""

    minus_literal: int  # the length of its literal text, negated
    spans_segments: bool
    omitted: int
    variables: int
    number: int  # in the order of registration


class _Entry(NamedTuple):
    rank: _Rank
    form: UriTemplate  # the registered template, or that with some variables left out
    text: str  # of the registered template


def _by_rank(groups: Iterable[dict[_Rank, _Entry]]) -> list[_Entry]:
    entries: list[_Entry] = []
    for group in groups:
        entries += group.copy().values()
    return sorted(entries)  # no two have the same rank


class _Shelf(NamedTuple):
    """What a URI must have to match any of a group of templates."""

    prefix: str  # the text before the first variable
    segment: str  # one whole segment after that, or ""


class TemplateIndex(Generic[T]):
    """Finds the template that ranks first among those that match. Each way to leave variables out has its own rank.

    Any thread may use it. There is no lock, so each change to a table is one step, and readers take copies.
    """

    def __init__(self) -> None:
        self._groups: dict[_Shelf, dict[_Rank, _Entry]] = {}
        self._lengths: set[int] = set()
        self._values: dict[str, tuple[T, dict[_Rank, _Shelf]]] = {}
        self._numbers = count()
        self._edition = 0  # changes whenever a template has been added or removed
        self._in_order: tuple[int, list[_Entry]] = 0, []  # every entry, as of an edition

    def add(self, template: UriTemplate, value: T) -> None:
        """Replaces any template with the same text."""
        self.remove(template.text)
        shelves: dict[_Rank, _Shelf] = {}
        self._values[template.text] = value, shelves
        for form in (template, *template.shortened):
            rank = self._rank(form, template)
            shelves[rank] = shelf = self._emptiest_shelf(form)
            self._lengths.add(len(shelf.prefix))
            self._shelve(shelf, {rank: _Entry(rank, form, template.text)})
        self._edition = next(self._numbers)

    def _rank(self, form: UriTemplate, whole: UriTemplate) -> _Rank:
        literal = sum(map(len, form._path.literals)) + len(form._fixed) + (form._fragment is not None)
        literal += sum(len(text) for run in form._fixed.values() for text in run.literals)
        omitted = len(whole.variables) - len(form.variables)
        return _Rank(-literal, whole._path.wide is not None, omitted, len(form.variables), next(self._numbers))

    def _emptiest_shelf(self, form: UriTemplate) -> _Shelf:
        literals = form._path.literals
        prefix = literals[0]
        segments = [part for part in _SEGMENTS.split("{".join(literals)[len(prefix) :]) if "{" not in part]
        return min((_Shelf(prefix, it) for it in [*segments, ""]), key=lambda it: len(self._groups.get(it, ())))

    def _shelve(self, shelf: _Shelf, entries: dict[_Rank, _Entry]) -> None:
        while True:
            group = self._groups.setdefault(shelf, {})
            group.update(entries)
            if self._groups.get(shelf) is group:  # or another thread has just dropped it for being empty
                return

    def remove(self, text: str) -> None:
        if (found := self._values.pop(text, None)) is None:
            return
        _, shelves = found
        for rank, shelf in shelves.copy().items():
            group = self._groups.get(shelf, {})
            group.pop(rank, None)
            if not group and (added_meanwhile := self._groups.pop(shelf, {}).copy()):
                self._shelve(shelf, added_meanwhile)
        self._edition = next(self._numbers)

    def match(self, uri: str) -> tuple[T, Values] | None:
        """Raises ValueError if the best template refuses a value; a looser one is not tried instead."""
        return self._match_as_spelled(uri := uris.escaped(uri)) or self._match_respelled(uri)

    def _match_respelled(self, uri: str) -> tuple[T, Values] | None:
        normal = uris.normal(uri)
        _, *others = dict.fromkeys([uri, uris.with_other_ending(uri), normal, uris.with_other_ending(normal)])
        return next(filter(None, map(self._match_as_spelled, others)), None)

    def _match_as_spelled(self, uri: str) -> tuple[T, Values] | None:
        edition, entries = self._in_order
        if len(self._groups) > _FEW_SHELVES:
            entries = _by_rank(self._groups_for(uri))
        elif edition != self._edition:
            edition = self._edition
            self._in_order = edition, (entries := _by_rank(self._groups.copy().values()))
        for _, form, text in entries:
            if (values := form._match_escaped(uri)) is not None and (found := self._values.get(text)):
                return found[0], values
        return None

    def _groups_for(self, uri: str) -> list[dict[_Rank, _Entry]]:
        segments = {"", *_SEGMENTS.split(uri)}
        prefixes = {uri[:length] for length in self._lengths.copy()}
        shelves: Iterable[Any]  # A plain pair finds the _Shelf that it equals.
        if len(prefixes) * len(segments) < len(self._groups):
            shelves = product(prefixes, segments)
        else:
            shelves = [it for it in self._groups.copy() if it.prefix in prefixes and it.segment in segments]
        return [group for shelf in shelves if (group := self._groups.get(shelf))]  # type: ignore[arg-type]
