"""Replying to a request: any number of notifications, then one result or one error."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from ...wire import envelope, json, types
from ...wire.envelope import Id
from ...wire.errors import Misuse, PeerError, RpcError
from .. import projection
from ..connection import ENDED
from ..events import Error, Request
from ..lifecycle import CANCELLED, DONE, TRANSITIONS
from ..projection import AnyResult
from ..revisions import LOG_LEVELS
from ..settings import ServerSettings
from .outbox import Outbox

# Results up to this size are not counted: Limits.open_requests bounds them well enough.
_SMALL = 1024


class Replies(Outbox):
    __slots__ = ("_open", "settings")

    settings: ServerSettings
    _open: dict[Id, Request]

    def respond(self, request: Request, result: AnyResult) -> None:
        """End a request with a result: a dict, a wire type, or encoded JSON."""
        self.respond_encoded(request, self.encode_result(request, result))

    def encode_result(self, request: Request, result: AnyResult) -> bytes:
        """The result as this request's revision spells it. Safe from any thread."""
        members = projection.members(result)
        projection.project_result(request, members, self.settings.info)
        return json.encode(members)

    def respond_encoded(self, request: Request, result: bytes) -> None:
        """End a request with what `encode_result` gave, which is sent as it is."""
        if self._allows(request, "reply"):
            request.phase = DONE
            del self._open[request.id]
            if len(result) > _SMALL:
                self.room -= len(result)
            self._out.append((envelope.result(request.id, result), request, ENDED))

    def fail(self, request: Request, error: RpcError | Mapping[str, Any]) -> None:
        """End a request with an error."""
        self._send_error(request, error if isinstance(error, RpcError) else PeerError.from_wire(error), "reply")

    def send_progress(
        self, request: Request, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Dropped if the client did not ask for progress, or if it does not increase."""
        token, last = request.head_meta.progress_token, request.progress
        if self._allows(request, "stream") and token is not None and (last is None or progress > last):
            self._stream(request, "notifications/progress", types.Progress(token, progress, total, message))
            request.progress = progress

    def send_log(self, request: Request, level: types.LogLevel, data: Any, logger: str | None = None) -> None:
        """Dropped if the client did not ask for lines of this level."""
        if self._allows(request, "stream") and self.wants_log(request, level):
            self._stream(request, "notifications/message", types.LogMessage(level, data, logger))

    def wants_log(self, request: Request, level: str) -> bool:
        if level not in LOG_LEVELS:
            raise Misuse(f"The log level {level!r} is not one of {', '.join(LOG_LEVELS)}.")
        wanted = request.session.log_level if request.session else request.head_meta.log_level
        return (
            wanted is not None and LOG_LEVELS[level] >= LOG_LEVELS[wanted] and "logging" in self.settings.capabilities
        )

    def send_chunk(self, request: Request, method: str, params: Mapping[str, Any] | None = None) -> None:
        """Send any notification as part of a request."""
        if method == "notifications/progress" and params:
            self.send_progress(request, params["progress"], params.get("total"), params.get("message"))
        elif method == "notifications/message" and params:
            self.send_log(request, params["level"], params.get("data"), params.get("logger"))
        elif self._allows(request, "stream"):
            self._stream(request, method, params)

    def _stream(self, request: Request | None, method: str, params: Any) -> None:
        self._emit(envelope.notification(method, params), request)

    def _allows(self, request: Request, action: str) -> bool:
        """False if the action is allowed but sends nothing, because the request was cancelled."""
        after = TRANSITIONS[request.phase].get(action)
        if after is CANCELLED:
            return False
        if after is None or self._open.get(request.id) is not request:
            raise Misuse(f"Cannot {action}: {request!r} has been answered already, or is another connection's.")
        return True

    def _move(self, request: Request, action: str) -> bool:
        if allowed := self._allows(request, action):
            request.phase = TRANSITIONS[request.phase][action]
        return allowed

    def _send_error(self, request: Request, error: RpcError, action: str) -> None:
        error = projection.project_error(request.revision, error)
        message = envelope.error(request.id, error.to_wire())
        if self._move(request, action):
            self._forget(request)
            self._emit(message, request, error.code)

    def _abort(self, request: Request, error: RpcError) -> None:
        self._send_error(request, error, "abort")
        self._events.append(Error(error))

    @abstractmethod
    def _forget(self, request: Request) -> None:
        """Drop all that is held for a request which has failed or been cancelled."""
