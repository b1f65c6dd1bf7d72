"""Results are written in the newest revision's terms, and projected here to the peer's."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from ..validation import DATA_KEYWORDS, NAMING_KEYWORDS
from ..wire import json
from ..wire.envelope import SERVER_INFO
from ..wire.errors import INTERNAL_ERROR, INVALID_PARAMS, RESOURCE_NOT_FOUND, UNSUPPORTED_VERSION, RpcError
from ..wire.types import Json
from .events import Request
from .revisions import CUSTOM, METHODS, Revision

AnyResult = Mapping[str, Any] | Struct | Raw | bytes

_TEXT = b'{"content":[{"type":"text","text":'
_USERS_TEXT = b'{"messages":[{"role":"user","content":{"type":"text","text":'
_URI = b'{"contents":[{"uri":'
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}
_CONTENT_TYPES = frozenset({"text", "image", "audio", "resource", "resource_link"})


def members(result: AnyResult) -> Json:
    """A new dict of a result's top level. Values that came encoded are not decoded."""
    if isinstance(result, Struct):
        return dict(json.builtins(result))
    if isinstance(result, (dict, Mapping)):
        return dict(result)
    try:
        return msgspec.json.decode(result, type=dict[str, Raw])
    except msgspec.DecodeError as error:
        raise TypeError(f"a result must be a JSON object: {error}") from None


def plain(value: Any) -> Any:
    """As dicts and lists, whether it was given as those, as wire types or encoded."""
    if value is None or (type(value) is str and value.isascii()):
        return value
    return json.decode(value if isinstance(value, Raw) else json.encode(value))


def project_result(request: Request, result: Json, server_info: Json) -> None:
    """In place, add what the request's revision requires of a result, and replace what it cannot carry."""
    revision = request.revision
    if revision.stateless:
        result.setdefault("resultType", "complete")
        result["_meta"] = {**(plain(result.get("_meta")) or {}), SERVER_INFO: server_info}
        if METHODS.get(request.method, CUSTOM).cacheable and plain(result["resultType"]) == "complete":
            if _follows_a_question(request):
                result |= _NOT_CACHED
            if type(ttl := result.setdefault("ttlMs", 0)) in (int, float) and ttl < 0:
                result["ttlMs"] = 0
            result.setdefault("cacheScope", "private")
        return
    if request.method not in METHODS:
        return
    for key in ("resultType", "ttlMs", "cacheScope"):
        result.pop(key, None)
    lacks_content = not revision.features >= _CONTENT_TYPES
    if request.method == "tools/call":
        if "structuredContent" in result:
            structured = json.encode(result["structuredContent"])
            result["structuredContent"] = Raw(structured if structured.startswith(b"{") else wrap(structured))
        if lacks_content and "content" in result:
            result["content"] = [_project_block(block, revision) for block in plain(result["content"])]
    elif request.method == "prompts/get" and lacks_content:
        messages = plain(result.get("messages", []))
        result["messages"] = [{**item, "content": _project_block(item["content"], revision)} for item in messages]
    elif request.method == "tools/list":
        result["tools"] = [_project_tool(tool) for tool in plain(result.get("tools", []))]


def _follows_a_question(request: Request) -> bool:
    """Such a result depends on the answer, which is in no cache's key."""
    return bool(request.round.number or request.round.unsealed)


# Nearly every request ends in one of the four results below. Each is joined from encoded parts, which takes a quarter
# of the time of building it and passing it through `project_result`.


def encode_members(members: Json) -> bytes:
    """To follow other members in an encoded object."""
    return b"," + json.encode(members)[1:-1] if members else b""


def text_resource(request: Request, stamp: bytes, uri: str, text: str, mime_type: bytes, hints: bytes) -> bytes:
    """`mime_type` and the cache's `hints` are from `encode_members`."""
    if not request.revision.stateless:
        hints = stamp = b""
    elif _follows_a_question(request):
        hints = encode_members(_NOT_CACHED)
    return b"".join((_URI, json.encode(uri), b',"text":', json.encode(text), mime_type, b"}]", hints, stamp, b"}"))


def text_prompt(revision: Revision, stamp: bytes, text: str, description: bytes) -> bytes:
    """`description` is from `encode_members`."""
    return b"".join((_USERS_TEXT, json.encode(text), b"}}]", description, stamp if revision.stateless else b"", b"}"))


def text_result(revision: Revision, stamp: bytes, text: str, is_error: bool = False) -> bytes:
    ending = b'}],"isError":true' if is_error else b"}]"
    return b"".join((_TEXT, json.encode(text), ending, stamp if revision.stateless else b"", b"}"))


def structured_result(revision: Revision, stamp: bytes, data: bytes, wrapped: bool) -> bytes:
    """A tool's result that holds `data` twice: as structured content, wrapped if need be, and unwrapped as text."""
    structured = wrap(data) if wrapped and not revision.any_root else data
    text = json.encode_text(data.decode())
    return b"".join((_TEXT, text, b'}],"structuredContent":', structured, stamp if revision.stateless else b"", b"}"))


def project_error(revision: Revision, error: RpcError) -> RpcError:
    if revision.stateless and error.code == RESOURCE_NOT_FOUND:
        return RpcError(INVALID_PARAMS, error.message, error.data)
    if revision.stateless and error.code in range(-32099, UNSUPPORTED_VERSION):  # codes that 2026 reserves
        return RpcError(INTERNAL_ERROR, error.message, error.data)
    return error


def wrap(structured: bytes) -> bytes:
    return b'{"result":%b}' % structured


def is_wrapped(schema: Mapping[str, Any]) -> bool:
    """Whether the older era sees values of this output schema inside {"result": ...}."""
    return schema.get("type") != "object"


def _project_block(block: Json, revision: Revision) -> Json:
    kind = block.get("type")
    if kind in revision.features or kind not in _CONTENT_TYPES:
        return block
    if kind == "resource_link":
        return {"type": "text", "text": f"{block.get('name')}: {block.get('uri')}"}
    # Audio is embedded as a resource so that none of it is lost.
    blob = {"uri": "content:audio", "mimeType": block.get("mimeType"), "blob": block.get("data")}
    return {"type": "resource", "resource": blob}


def _project_tool(tool: Json) -> Json:
    schema = tool.get("outputSchema")
    if schema is not None and is_wrapped(schema):
        # A schema with its own $id is its own root, wherever it is put.
        inner = schema if "$id" in schema else _moved(schema, "#/properties/result")
        outer = {key: inner.pop(key) for key in ("$schema", "$defs") if key in inner and "$id" not in inner}
        tool["outputSchema"] = {"type": "object", "properties": {"result": inner}, "required": ["result"], **outer}
    for key in ("inputSchema", "outputSchema"):
        # The older era has no `true` or `false` as a property's schema.
        properties = (tool.get(key) or {}).get("properties", {})
        properties.update({name: {} if it else {"not": {}} for name, it in properties.items() if type(it) is bool})
    return tool


def _moved(schema: Any, root: str) -> Any:
    """The schema with its references to itself following it to `root`. Its $defs stay at the top."""
    if isinstance(schema, list):
        return [_moved(item, root) for item in schema]
    if not isinstance(schema, dict) or "$id" in schema:
        return schema
    moved = {}
    for key, value in schema.items():
        if key == "$ref" and (value == "#" or (value.startswith("#/") and not value.startswith("#/$defs/"))):
            moved[key] = root + value[1:]
        elif key in NAMING_KEYWORDS and isinstance(value, dict):
            moved[key] = {name: _moved(item, root) for name, item in value.items()}
        else:
            moved[key] = value if key in DATA_KEYWORDS else _moved(value, root)
    return moved
