"""A request's body: which media type is used, what the model is asked for, and the bytes that are sent."""

import binascii
import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote, unquote_to_bytes

import attrs

from ...app.handler import ToolError
from ...wire import json
from ...wire.types import Json
from .document import Unconvertible, mapping
from .schemas import Schemas, properties_of
from .styles import Style, escape, query_of, text_of

FORM, MULTIPART, BINARY = "application/x-www-form-urlencoded", "multipart/form-data", "application/octet-stream"
COMBINING = ("allOf", "anyOf", "oneOf")
_MEDIA_TYPE = r"[\w.+-]+/[\w.+-]+"
_DATA_URL = re.compile(rf"data:({_MEDIA_TYPE})?((?:;[^;,]*)*),", re.ASCII)
_FILE_NOTE = "A file: its bytes in base64, or a URL such as data:image/png;name=cat.png;base64,iVBORw0KGgo="


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


def is_text(media_type: str) -> bool:
    endings = ("json", "jsonl", "xml", "yaml", "javascript", "graphql", "/sql", "/jwt", "urlencoded")
    return essence(media_type).startswith("text/") or essence(media_type).endswith(endings)


@attrs.frozen
class _File:
    data: bytes
    media_type: str | None = None
    name: str | None = None


def _file(argument: str, value: Any) -> _File:
    if not isinstance(value, str):
        raise ToolError(f"{argument}: a file is given as text in base64.")
    url = _DATA_URL.match(value)
    options = url[2].split(";") if url else ["base64"]
    content = value[url.end() :] if url else value
    try:
        if "base64" in options:
            data = binascii.a2b_base64("".join(content.split()), strict_mode=True)
        else:
            data = unquote_to_bytes(content)
    except ValueError:
        raise ToolError(f"{argument}: this is not base64. For text, write data:text/plain,TEXT.") from None
    name = next((unquote(it.removeprefix("name=")) for it in options if it.startswith("name=")), None)
    return _File(data, url[1] if url else None, name)


def _file_schema(described: Mapping[str, Any]) -> Json:
    note = f"{described.get('description') or ''} {_FILE_NOTE}".strip()
    return {"type": "string", "contentEncoding": "base64", "description": note}


def _is_binary(schema: Mapping[str, Any]) -> bool:
    """OpenAPI 3.0 says so with a format, and 3.1 with a media type that has no encoding."""
    if schema.get("format") == "binary" or schema.get("type") == "file":
        return True
    media_type = schema.get("contentMediaType")
    return isinstance(media_type, str) and not is_json(media_type) and "contentEncoding" not in schema


def _concrete(media_types: Any) -> str | None:
    """The first of a list such as "image/*, image/png" that can be sent as a header."""
    listed = (it.strip() for it in str(media_types or "").split(","))
    return next((it for it in listed if re.fullmatch(rf"{_MEDIA_TYPE}( *;[ -~]*)?", it, re.ASCII)), None)


def _within_range(media_range: str, is_binary: bool) -> str:
    """What to send where a document names only a range, such as "image/*" or "*/*"."""
    if media_range.startswith("text/"):
        return "text/plain"
    return BINARY if is_binary or media_range.startswith(("image", "audio", "video")) else "application/json"


@attrs.frozen
class _Field:
    """How one property of a form is sent."""

    style: Style | None = None
    media_type: str | None = None
    is_file: bool = False

    def items(self, value: Any) -> list[Any]:
        """Each item of an array is a field of its own, unless the whole is to be JSON."""
        if not isinstance(value, list) or (is_json(self.media_type or "") and not self.is_file):
            return [] if value is None else [value]
        return [it for it in value if it is not None]

    def text(self, value: Any) -> str:
        return json.encode(value).decode() if is_json(self.media_type or "") else text_of(value)


class Body:
    """`schema` is the document's own schema of the value, except that a file is text in base64."""

    def __init__(self, definition: Mapping[str, Any], schemas: Schemas) -> None:
        self.required = definition.get("required") is True
        content = mapping(definition.get("content"), "the body's content")
        offered = min(content, key=lambda it: _preference(str(it)))
        media = mapping(content[offered], "a media type")
        self.schema: Mapping[str, Any] = schemas.resolve(media.get("schema"))
        self._fields: dict[str, _Field] = {}
        parts = list(schemas.parts(self.schema, COMBINING))
        binary = any(map(_is_binary, parts))
        self._media_type = _concrete(offered) or _within_range(str(offered), binary)
        self._encode = self._as_json
        if essence(self._media_type) in (FORM, MULTIPART):
            self._read_form(mapping(media.get("encoding"), "the body's encoding"), schemas)
        elif essence(self._media_type).startswith("multipart/"):
            raise Unconvertible(f"a body of {essence(self._media_type)} is not supported")
        elif is_json(self._media_type):
            pass
        elif is_text(self._media_type):
            self._encode = self._as_text
            if self.schema.get("type") != "string" or binary:
                self.schema = {"type": "string", "description": f"The text of a document in {self._media_type}."}
        else:
            self._encode, self.schema = self._as_file, _file_schema(self.schema)
        if definition.get("description") and self._encode != self._as_file:
            self.schema = {**self.schema, "description": definition["description"]}

    def _read_form(self, encodings: Mapping[str, Any], schemas: Schemas) -> None:
        is_multipart = essence(self._media_type) == MULTIPART
        self._encode = self._as_multipart if is_multipart else self._as_form
        for name, encoding in encodings.items():
            encoding = mapping(encoding, "an encoding")
            styled = encoding.keys() & {"style", "explode", "allowReserved"}
            style = Style.of(encoding, "query") if styled else None
            self._fields[name] = _Field(style, _concrete(encoding.get("contentType")))
        self.schema = {**(self._with_files(self.schema, schemas) if is_multipart else self.schema), "type": "object"}

    def _with_files(self, schema: Mapping[str, Any], schemas: Schemas, within: tuple[int, ...] = ()) -> Json:
        """A copy in which each file is text. It notes which fields those are."""
        copy = dict(schema)
        for key in COMBINING:
            if isinstance(parts := schema.get(key), list) and id(parts) not in within:
                copy[key] = [self._with_files(schemas.resolve(it), schemas, (*within, id(parts))) for it in parts]
        if "properties" in schema:
            copy["properties"] = {name: self._as_part(name, it, schemas) for name, it in properties_of(schema).items()}
        return copy

    def _as_part(self, name: str, schema: Any, schemas: Schemas) -> Any:
        """A property's schema as it is, or that of text in base64 if it is a file or a list of files."""
        own = list(schemas.parts(schema, COMBINING))
        items = [it for part in own if "items" in part for it in schemas.parts(part["items"], COMBINING)]
        # In 3.1, a part with no type is raw bytes.
        untyped = (items or own)[0].keys() <= {"title", "description"}
        binary = next(filter(_is_binary, own + items), {} if untyped else None)
        if binary is None or own[0].get("readOnly") is True:
            return schema
        media_type = self._fields.get(name, _Field()).media_type or _concrete(binary.get("contentMediaType"))
        self._fields[name] = _Field(None, media_type, is_file=True)
        file = _file_schema(own[0])
        nullable = any(part.get("nullable") is True or part.get("type") == "null" for part in own)
        return {**({"type": "array", "items": file} if items else file), "nullable": nullable}

    def encode(self, value: Any) -> tuple[str, bytes]:
        """The Content-Type, and the bytes."""
        return self._encode(value)

    def _as_json(self, value: Any) -> tuple[str, bytes]:
        return self._media_type, json.encode(value)

    def _as_text(self, value: Any) -> tuple[str, bytes]:
        charset = "; charset=utf-8" if self._media_type.startswith("text/") else ""
        return essence(self._media_type) + charset, text_of(value).encode()

    def _as_file(self, value: Any) -> tuple[str, bytes]:
        file = _file("body", value)
        if self._media_type == BINARY and file.media_type:
            return file.media_type, file.data
        return self._media_type, file.data

    def _as_form(self, value: Any) -> tuple[str, bytes]:
        pairs = []
        for name, item in (value or {}).items():
            field = self._fields.get(name, _Field())
            if field.style:
                pairs += field.style.query_pairs(name, item)
            else:
                pairs += [(name, escape(field.text(it))) for it in field.items(item)]
        return FORM, query_of(pairs).encode()

    def _as_multipart(self, value: Any) -> tuple[str, bytes]:
        parts = [part for name, item in (value or {}).items() for part in self._parts(name, item)]
        # No content can hold its own digest, so no value can end its part early.
        boundary = hashlib.sha256(b"".join(parts)).hexdigest().encode()
        data = b"".join(b"--%b\r\n%b\r\n" % (boundary, part) for part in parts) + b"--%b--\r\n" % boundary
        return f"{MULTIPART}; boundary={boundary.decode()}", data

    def _parts(self, name: str, value: Any) -> Iterator[bytes]:
        field = self._fields.get(name, _Field())
        if field.style:
            yield from (_part(key, text.encode()) for key, text in field.style.pairs(name, value, str))
            return
        for item in field.items(value):
            if field.is_file:
                file = _file(name, item)
                yield _part(name, file.data, file.media_type or field.media_type or BINARY, file.name or name)
            else:
                media_type = field.media_type or ("application/json" if isinstance(item, dict | list) else None)
                yield _part(name, field.text(item).encode(), media_type)


def _preference(media_type: str) -> int:
    """Of the media types that an operation takes, the one with the lowest number is used."""
    kind = essence(media_type)
    best_first = [kind == "application/json", is_json(kind), kind == MULTIPART, kind == FORM, is_text(kind)]
    return best_first.index(True) if any(best_first) else len(best_first)


def _part(name: str, data: bytes, media_type: str | None = None, filename: str | None = None) -> bytes:
    head = f'Content-Disposition: form-data; name="{_quoted(name)}"'
    if filename is not None:
        head += f'; filename="{_quoted(filename.rpartition("/")[2].strip(".") or "file")}"'
    if media_type is not None:
        head += f"\r\nContent-Type: {media_type}"
    return f"{head}\r\n\r\n".encode() + data


def _quoted(name: str) -> str:
    return re.sub(r'["\\\x00-\x1f\x7f]', lambda match: escape(match[0]), name)
