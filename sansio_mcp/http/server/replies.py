"""Refusals, and the status that goes with each JSON-RPC error."""

from ...wire import envelope, errors
from ...wire.envelope import Id
from ...wire.errors import RpcError
from ..values import HttpResponse

Fields = tuple[tuple[bytes, bytes], ...]

JSON: Fields = ((b"content-type", b"application/json"),)
EVENTS: Fields = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
)

_STATUSES = {
    errors.METHOD_NOT_FOUND: 404,
    errors.HEADER_MISMATCH: 400,
    errors.MISSING_CAPABILITY: 400,
    errors.UNSUPPORTED_VERSION: 400,
}


def status_of(code: int, in_session: bool, accepted: bool) -> int:
    """`accepted` says that the engine took the message for a request, so the error is its outcome."""
    if code == errors.UNAVAILABLE:
        return 503
    if in_session:
        # To an older client, 404 would mean that its session is gone.
        return 400 if not accepted and code in (errors.PARSE_ERROR, errors.INVALID_REQUEST) else 200
    return _STATUSES.get(code, 200 if accepted else 400)


def refusal(status: int, why: str | RpcError, id: Id | None = None, **headers: str) -> HttpResponse:
    error = RpcError(errors.INVALID_REQUEST, why) if isinstance(why, str) else why
    return HttpResponse(status, {"content-type": "application/json", **headers}, envelope.error(id, error.to_wire()))


def fields_of(response: HttpResponse) -> Fields:
    """Bindings add the length themselves. A line break in a value would start another header, so it becomes a space."""
    return tuple(
        (name.lower().encode(), " ".join(value.split()).encode("latin-1", "replace"))
        for name, value in response.headers.items()
        if name.lower() != "content-length"
    )
