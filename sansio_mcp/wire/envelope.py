"""JSON-RPC messages, decoded only as far as routing needs. The rest stays in the message's bytes."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct, field

from . import json
from .errors import INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR

Id = int | str
# A message that is joined only as it leaves, so that a large result is copied once.
Parts = tuple[bytes, ...]

VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"

NO_ARGUMENTS = Raw(b"{}")


class _Object(Struct, gc=False):
    """Any JSON object, skipped without building it."""


class Meta(Struct, gc=False, frozen=True):
    version: str | None = field(default=None, name=VERSION)
    capabilities: _Object | None = field(default=None, name=CLIENT_CAPABILITIES)
    progress_token: Id | None = field(default=None, name="progressToken")
    log_level: str | None = field(default=None, name=LOG_LEVEL)


class Params(Struct, gc=False, frozen=True):
    # Any, because a custom method may give these names other meanings.
    name: Any = None
    arguments: Raw = NO_ARGUMENTS
    cursor: Any = None
    uri: Any = None
    meta: Meta | None = field(default=None, name="_meta")
    state: Any = field(default=None, name="requestState")
    answers: Any = field(default=None, name="inputResponses")


class ResultKind(Struct, gc=False):
    result_type: str | None = field(default=None, name="resultType")


class Envelope(Struct, gc=False):
    jsonrpc: Literal["2.0"]
    # Typed without None so that an explicit null fails to decode and is told apart from an absent id.
    id: Id = None  # type: ignore[assignment]
    method: str = None  # type: ignore[assignment]
    params: Params | None = None
    result: ResultKind | None = None
    error: Any = None


class Malformed(Struct):
    """What is known of a message that cannot be used."""

    code: int
    reason: str
    id: Id | None = None
    kind: Literal["request", "notification", "response", "unknown"] = "unknown"
    limit: str | None = None
    decoded: Any = None  # the message, if it is JSON


NO_META = Meta()
NO_PARAMS = Params()
Decode = Callable[[bytes], Envelope]
decode_envelope: Decode = msgspec.json.Decoder(Envelope).decode

# For `salvage`: an id or a telling key that has only string members between it and one end of the message.
_ID = rb'"id"\s*:\s*(-?(?:0|[1-9]\d{0,30})|"[ !#-\[\]-~]{0,200}")'
_MEMBER = rb'"\w+"\s*:\s*"[^"\\]*"'
_ID_AT_START = rb"\s*\{\s*(?:%b\s*,\s*)*%b\s*," % (_MEMBER, _ID)
_ID_AT_END = rb",\s*%b\s*(?:,\s*%b\s*)*\}\s*\Z" % (_ID, _MEMBER)
_KIND = rb'\s*\{(?:\s*(?:%b|%b)\s*,)*?\s*"(?P<key>method|params|result|error)"' % (_MEMBER, _ID)
EDGE = 512  # how many bytes of each end are searched


@cache
def decoder(result: type | None) -> Decode:
    """A decoder for `parse` that builds a reply's result as this type. The default one skips over results."""
    if result is None:
        return decode_envelope
    typed = msgspec.defstruct("Envelope", [("result", result | None, None)], bases=(Envelope,), gc=False)
    return msgspec.json.Decoder(typed).decode  # type: ignore[return-value]


def parse(
    data: bytes, nesting: int, measure: bool = True, decode: Decode = decode_envelope
) -> tuple[Envelope | Malformed | None, bytes]:
    """The message, and its bytes as they should be read from now on. None for blank space.

    Without `measure`, nesting is refused only where the decoder meets Python's recursion limit.
    """
    if len(data) > 2 * nesting and measure and json.nests_deeper(data, nesting):
        return too_deep(data, nesting), data
    try:
        if not data.isascii():
            data.decode()  # msgspec does not check the text that it skips
        return decode(data), data
    except UnicodeDecodeError:
        return salvage(data, PARSE_ERROR, "The message is not valid UTF-8."), data
    except (msgspec.DecodeError, RecursionError) as error:
        if decode is not decode_envelope:
            return parse(data, nesting, measure)  # the result may be of another type
        if isinstance(error, RecursionError):
            return too_deep(data, nesting), data
        repaired = json.replace_lone_surrogates(data.removeprefix(b"\xef\xbb\xbf"))
        if repaired != data and not repaired.startswith(b"\xef\xbb\xbf"):
            return parse(repaired, nesting, measure)
        found = _diagnose(data, error) if data.strip() else None
        if isinstance(found, Malformed) and isinstance(found.decoded, dict) and found.decoded.get("params") == []:
            # PHP's empty object. The rest is kept encoded, since it may hold what cannot be encoded again.
            members = msgspec.json.decode(data, type=dict[str, Raw])
            return parse(msgspec.json.encode({**members, "params": {}}), nesting, measure)
        return found, data


def _diagnose(data: bytes, error: msgspec.DecodeError) -> Envelope | Malformed:
    try:
        message = json.decode(data)
    except (ValueError, RecursionError) as cause:
        return salvage(data, PARSE_ERROR, f"The message is not valid JSON: {cause}.")
    if not isinstance(message, dict):
        return Malformed(INVALID_REQUEST, "A message is one JSON object; batches are not supported.", decoded=message)
    id = message["id"] if type(message.get("id")) in (int, str) else None
    reason = f"Invalid message: {error}."
    if "method" not in message and ("result" in message or "error" in message):
        if message.get("error") is not None and type(message.get("id")) is not float:
            return Envelope("2.0", id, error=message["error"])  # type: ignore[arg-type]
        return Malformed(INVALID_REQUEST, reason, id, "response", decoded=message)
    if "id" not in message and isinstance(message.get("method"), str):
        return Malformed(INVALID_REQUEST, reason, None, "notification", decoded=message)
    only_params_are_wrong = (
        id is not None and message.get("jsonrpc") == "2.0" and isinstance(message.get("method"), str)
    )
    code = INVALID_PARAMS if only_params_are_wrong else INVALID_REQUEST
    return Malformed(code, reason, id, "request", decoded=message)


def is_reply(message: Envelope, data: bytes) -> bool:
    """Whether it has a result or an error, if only a null one."""
    return message.result is not None or bool({"result", "error"} & json.decode(data).keys())


def salvage(data: bytes, code: int, reason: str, limit: str | None = None) -> Malformed:
    """Read the id off either end of a message that cannot be decoded, so that its call need not wait in vain."""
    found = re.match(_ID_AT_START, data[:EDGE]) or re.search(_ID_AT_END, data[-EDGE:])
    malformed = Malformed(code, reason, json.decode(found[1]) if found else None, limit=limit)
    if kind := re.match(_KIND, data[:EDGE]):
        malformed.kind = "request" if kind["key"] in (b"method", b"params") else "response"
    return malformed


def too_deep(data: bytes, limit: int) -> Malformed:
    return salvage(data, INVALID_REQUEST, f"The message exceeds Limits.nesting ({limit}).", "nesting")


def oversized(data: bytes, limit: int) -> Malformed:
    return salvage(data, INVALID_REQUEST, f"The message exceeds Limits.message_size ({limit}).", "message_size")


def request(id: Id, method: str, params: Any) -> bytes:
    return json.encode({"jsonrpc": "2.0", "id": id, "method": method, "params": params})


def notification(method: str, params: Any = None) -> bytes:
    message = {"jsonrpc": "2.0", "method": method}
    return json.encode(message if params is None else {**message, "params": params})


def result(id: Id, encoded: bytes) -> Parts:
    if type(id) is int:
        return b'{"jsonrpc":"2.0","id":%d,"result":' % id, encoded, b"}"
    return b'{"jsonrpc":"2.0","id":%b,"result":' % json.encode(id), encoded, b"}"


def error(id: Id | None, body: Any) -> bytes:
    # MCP leaves out an id that could not be read, where plain JSON-RPC sends null.
    message = {"jsonrpc": "2.0", "error": body}
    return json.encode(message if id is None else {"id": id, **message})


class Undeliverable(Struct, frozen=True):
    """What stands for a message that its transport refused, so that only its own call fails. Either may be empty."""

    for_peer: bytes = b""
    for_sender: bytes = b""


def undeliverable(message: bytes) -> Undeliverable:
    sent = json.decode(message)
    if sent.get("id") is None:
        return Undeliverable()
    kind = "request" if "method" in sent else "reply"
    reason = f"The transport refused this {kind} of {len(message)} bytes; the sender's log has the cause."
    failure = error(sent["id"], {"code": INTERNAL_ERROR, "message": reason})
    return Undeliverable(for_sender=failure) if kind == "request" else Undeliverable(for_peer=failure)
