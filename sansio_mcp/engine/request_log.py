"""One log line for each request. A line has names and outcomes, and never an argument, a URI, a result or a message."""

import sys
from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from .connection import Routed
from .events import Request

if TYPE_CHECKING:
    from logging import Logger

_INFO = 20
_LONGEST_NAME = 128
_SHOWN_OF_TASK_ID = 8  # With no principal, whoever knows the whole id can read the task.


class _Result(msgspec.Struct, rename="camel"):
    is_error: Any = None
    result_type: Any = None
    task_id: Any = None
    task: Any = None  # where 2025-11-25 has the id


class _Reply(msgspec.Struct):
    result: _Result


@cache
def _logger() -> "Logger":
    import logging

    return logging.getLogger("sansio_mcp.requests")


def is_on() -> bool:
    """A program that has not imported logging cannot have turned the log on, and is spared the import."""
    return "logging" in sys.modules and _logger().isEnabledFor(_INFO)


def write(**fields: object) -> None:
    """The fields are also on the record, as `mcp`, for a handler that writes JSON."""
    given = {key: it[:_LONGEST_NAME] if isinstance(it, str) else it for key, it in fields.items() if it is not None}
    _logger().info("%s", " ".join(f"{key}={_word(it)}" for key, it in given.items()), extra={"mcp": given})


def _word(value: object) -> str:
    """Quoted unless it is plain, so that a peer's text cannot end the line, pass for a field or drive a terminal."""
    text = str(value)
    if text.isascii() and text.translate(dict.fromkeys(b"_-./:@|")).isalnum():
        return text
    escaped = text.encode("unicode_escape").decode().replace('"', '\\"')
    return f'"{escaped}"'


def about(request: Request, principal: str | None) -> dict[str, object]:
    name = request.routing.name if request.method in ("tools/call", "prompts/get") else None
    shown = name if isinstance(name, str) else None
    return {"method": request.method, "name": shown, "id": request.id, "principal": principal}


class RequestLog:
    """Of one connection."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._began: dict[Request, float] = {}

    def began(self, request: Request) -> None:
        self._began[request] = self._clock()

    def ended(
        self, request: Request, principal: str | None, outcome: str, code: int | None = None, task: str | None = None
    ) -> None:
        if (began := self._began.pop(request, None)) is not None:
            write_end(about(request, principal), outcome, code, task, self._clock() - began)

    def sent(self, messages: Iterable[Routed[Request]], principal: str | None) -> None:
        for routed in messages:
            if routed.owner is None or not routed.is_reply:
                continue
            if routed.kind == "error":
                self.ended(routed.owner, principal, "error", routed.code)
                continue
            result = _read(routed.message)
            task = _task_in(result) if routed.owner.method == "tools/call" else None
            self.ended(routed.owner, principal, "task" if task else _outcome(result), None, task)


def write_end(subject: dict[str, object], outcome: str, code: int | None, task: str | None, seconds: float) -> None:
    task = task and task[:_SHOWN_OF_TASK_ID]
    write(**subject, task=task, outcome=outcome, code=code, ms=round(max(seconds, 0) * 1000, 1))


def outcome_of(result: bytes) -> str:
    return _outcome(_read(b'{"result":%b}' % result))


def _read(reply: bytes) -> _Result:
    try:
        return msgspec.json.decode(reply, type=_Reply).result
    except (msgspec.DecodeError, RecursionError):  # a result that was encoded by hand is sent as it is
        return _Result()


def _task_in(result: _Result) -> str | None:
    id = result.task.get("taskId") if isinstance(result.task, dict) else result.task_id
    return id if isinstance(id, str) else None


def _outcome(result: _Result) -> str:
    if result.is_error is True:
        return "tool_error"
    return "input_required" if result.result_type == "input_required" else "ok"
