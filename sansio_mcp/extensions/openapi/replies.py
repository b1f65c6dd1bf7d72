"""An API's reply as a tool's result. It goes by what came, whatever the document promised."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import msgspec

from ...engine.limits import Limits
from ...wire import json, types
from ...wire.http import HttpRequest, HttpResponse
from .bodies import BINARY, essence, is_json, is_text

_ERROR_LENGTH = 8000
# The headers that tell a model what to do next. A reply with a body shows only the link to its other pages.
_TELLING = ("location", "retry-after", "link")
_DESCRIBING = ("content-type", "content-length", "etag", "last-modified", "allow")
# The levels that a result puts round its structured content.
_ENVELOPE = 4


def result_of(
    request: HttpRequest, response: HttpResponse, limits: Limits, secrets: Sequence[str] = ()
) -> types.CallToolResult:
    """`secrets` are the `name=value` pairs of the request's URL that the model must not see."""

    def shown(text: str) -> types.TextContent:
        return types.TextContent(_without(secrets, text))

    status, text = response.status, _text_of(response)
    text = text and _without(secrets, text)  # before it is cut short, which could leave half of a secret
    if not 200 <= status < 300 or not response.body:
        names = _TELLING + _DESCRIBING if request.method in ("HEAD", "OPTIONS") else _TELLING
        lines = [f"The API replied with HTTP {status}."]
        lines += [f"{name}: {response.headers[name]}" for name in names if name in response.headers]
        if "location" in response.headers and 300 <= status < 400:
            lines.append("Redirects are not followed.")
        if text:
            lines.append(text if len(text) <= _ERROR_LENGTH else f"{text[:_ERROR_LENGTH]} [cut short]")
        # A 303 points to the outcome of what has been done, and a model would repeat a call that failed.
        return types.CallToolResult([shown("\n".join(lines))], is_error=status >= 300 and status not in (303, 304))

    media_type = essence(response.headers.get("content-type", "")) or BINARY
    result = types.CallToolResult(
        [_binary(request, response.body, media_type) if text is None else types.TextContent(text)]
    )
    if text is not None and is_json(media_type):
        result.structured_content = _data_of(text, limits)
    if "link" in response.headers:
        result.content.append(shown(f"link: {response.headers['link']}"))
    return result


def _without(secrets: Sequence[str], text: str) -> str:
    for secret in secrets:
        text = text.replace(secret, f"{secret.partition('=')[0]}=...")
    return text


def _text_of(response: HttpResponse) -> str | None:
    """None for a body that is not text."""
    media_type = response.headers.get("content-type", "")
    if response.headers.get("content-encoding", "identity").lower() != "identity":
        return None
    if media_type and not is_text(media_type):
        return None
    charset = re.search(r"""charset=["']?([\w.:-]+)""", media_type, re.I)
    try:
        text = response.body.decode(charset[1] if charset else "utf-8", "replace" if media_type else "strict")
    except LookupError:
        text = response.body.decode(errors="replace")
    except UnicodeError:
        return None
    return text.removeprefix("\ufeff")


def _data_of(text: str, limits: Limits) -> Any:
    try:
        data = text.encode()
        return msgspec.UNSET if json.nests_deeper(data, limits.nesting - _ENVELOPE) else msgspec.json.decode(data)
    except (msgspec.DecodeError, ValueError):
        return msgspec.UNSET


def _binary(request: HttpRequest, data: bytes, media_type: str) -> types.Content:
    if media_type.startswith("image/"):
        return types.ImageContent(data, media_type)
    if media_type.startswith("audio/"):
        return types.AudioContent(data, media_type)
    uri = f"api:{urlsplit(request.url).path}"
    return types.EmbeddedResource(types.ResourceContents(uri, blob=data, mime_type=media_type))
