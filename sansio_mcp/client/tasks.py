"""Calling tools that run as tasks, in the extension's form and in that of 2025-11-25."""

from typing import Any

import msgspec

from ..engine import questions
from ..engine.negotiation import TASKS
from ..wire import types
from ..wire.errors import (
    MISSING_CAPABILITY,
    UNAVAILABLE,
    ConnectionClosed,
    InvalidMessage,
    LocalError,
    McpError,
    PeerError,
    RequestTimeout,
    RpcError,
)
from ..wire.types import Json
from ..work.scheduler import Operation
from . import callbacks
from .callbacks import InputNeeded
from .calls import Driver
from .http_values import HttpError
from .options import CallOptions

# The `state=` of a question that a task has asked: this, the task's id, a space, and any state of the older form.
STATE = "sansio-mcp-task "
# Before the `state=` of a question that was asked ahead of the task, in a call that had to declare the extension.
DECLARED = "sansio-mcp-before-task "

_SHORTEST_POLL, _USUAL_POLL = 0.01, 0.5


class TaskCancelled(LocalError):
    """The task that was waited for has been cancelled."""

    code = "task_cancelled"


class Task(msgspec.Struct, frozen=True):
    """`id` is all that a later process needs. It is None if the server gave the `result` without making a task."""

    id: str | None
    status: str
    message: str | None = None
    tool: str | None = None
    result: types.CallToolResult | None = None


class _State(msgspec.Struct, rename="camel"):
    task_id: str
    status: str
    status_message: str | None = None
    poll_interval_ms: float | None = None
    poll_interval: float | None = None
    input_requests: dict[str, Json] | None = None
    result: Json | None = None
    error: Any = None


def id_in(state: str | None) -> str | None:
    return state.removeprefix(STATE).rpartition(" ")[0] if state and state.startswith(STATE) else None


def held_in(state: str) -> str:
    """The part of a state that names the request which an older server holds open."""
    return state.rpartition(" ")[2] if state.startswith(STATE) else state


def are_demanded_by(error: RpcError) -> bool:
    """Whether a call was refused because it did not declare the extension."""
    found = error.data
    for key in ("requiredCapabilities", "extensions", TASKS):
        found = found.get(key) if isinstance(found, dict) else None
    return error.code == MISSING_CAPABILITY and found is not None


def state_of(result: Any) -> _State:
    try:
        return msgspec.convert(result, _State)
    except msgspec.ValidationError as error:
        raise InvalidMessage(f"The server's description of a task is malformed: {error}.") from None


def declaring(driver: Driver, options: CallOptions) -> CallOptions:
    """Only these calls declare the extension, so no other is handed a task that nothing would wait for."""
    own = options.get("capabilities")
    capabilities = dict(callbacks.capabilities_of(driver.options) if own is None else own)
    capabilities["extensions"] = {**capabilities.get("extensions", {}), TASKS: {}}
    return {**options, "capabilities": capabilities}


class Following:
    """One task, as one call sees it."""

    def __init__(self, driver: Driver, id: str, options: CallOptions) -> None:
        self._driver, self._id, self._options = driver, id, options
        self._answered: set[str] = set()

    def request(self, method: str, params: Json | None = None, **more: Any) -> Operation[Json]:
        kept: Any = {key: self._options.get(key) for key in ("timeout", "headers", "meta", "capabilities")}
        kept |= {**callbacks.answerers_in(self._options), **more}
        stateless = (yield from self._driver.negotiate()).revision.stateless
        options = declaring(self._driver, kept) if stateless else kept
        return (yield from self._driver.request(method, {"taskId": self._id, **(params or {})}, options)).result

    def _persist(self, method: str, params: Json | None = None, **more: Any) -> Operation[Json]:
        """The task outlives a server's restart, so waiting for it does too. All of these are safe to send again."""
        clock, pause, since = self._driver.scheduler.clock, 0.05, None
        while True:
            try:
                return (yield from self.request(method, params, **more))
            except (ConnectionClosed, HttpError, PeerError) as error:
                since = clock() if since is None else since
                if not _passes(error) or self._driver.ended or clock() - since > self._patience():
                    error.add_note(f"wait_task({self._id!r}) resumes the task, if the server still has it.")
                    raise
            yield from self._driver.scheduler.sleep(pause)
            pause = min(pause * 2, 2)

    def _timeout(self) -> float | None:
        return self._options.get("timeout") or self._driver.options.get("timeout")

    def _patience(self) -> float:
        return self._timeout() or self._driver.limits.idle_time

    def result(self) -> Operation[Json]:
        """The tool's result. Unless there is a `timeout`, a server that answers polls is waited for to the end."""
        clock, options, timeout = self._driver.scheduler.clock, self._options, self._timeout()
        older = not (yield from self._driver.negotiate()).revision.stateless
        held = id_in(options.get("state")) is not None
        if held and not older:
            yield from self._answer(dict(options.get("answers") or {}))
        seen, since, changes = None, clock(), 0
        while True:
            task = state_of((yield from self._persist("tasks/get")))
            if task.status == "cancelled":
                raise TaskCancelled(task.status_message or "The task was cancelled.")
            if older and task.status != "working":
                return (yield from self._older_result(held))
            if task.status == "failed":
                raise PeerError.from_wire(task.error)
            if task.status == "completed":
                return task.result or {}
            if asked := {key: it for key, it in (task.input_requests or {}).items() if key not in self._answered}:
                yield from self._ask(asked)
                since = clock()
            if seen != task.status_message:
                seen, since, changes = task.status_message, clock(), changes + 1
                if tell := options.get("on_progress") or self._driver.options.get("on_progress"):
                    progress = types.Progress(self._id, changes, None, seen)
                    yield from callbacks.tell(tell, progress, self._driver.notice_mode)
            left = float("inf") if timeout is None else since + timeout - clock()
            if left <= 0:
                raise RequestTimeout(f"The task {self._id} showed no progress for {timeout} seconds.")
            hint = task.poll_interval_ms or task.poll_interval
            yield from self._driver.scheduler.sleep(
                max(min(hint / 1000 if hint else _USUAL_POLL, left), _SHORTEST_POLL)
            )

    def _ask(self, asked: dict[str, Json]) -> Operation[None]:
        try:
            for question in asked.values():
                questions.check(question)
        except ValueError as error:
            raise InvalidMessage(f"A task's question is malformed: {error}.") from None
        if not self._driver.answering.can_answer(asked, self._options):
            raise self._needs(asked, "")
        yield from self._answer((yield from self._driver.answering.answer(asked, self._options)))

    def _answer(self, answers: Json) -> Operation[None]:
        yield from self._persist("tasks/update", {"inputResponses": answers})
        self._answered.update(answers)

    def _older_result(self, held: bool) -> Operation[Json]:
        """That form asks its questions while this request is open."""
        options = self._options
        more: Json = {"timeout": self._timeout() or self._driver.limits.call_time, "by_hand": options.get("by_hand")}
        if held:
            more |= {"state": held_in(str(options["state"])), "answers": options.get("answers")}
        try:
            return (yield from self._persist("tasks/result", **more))
        except InputNeeded as needed:
            raise self._needs(needed.questions, needed.state or "") from None

    def _needs(self, asked: dict[str, Json], state: str) -> InputNeeded:
        message = "The task needs answers; call again with this error's state= and your answers=."
        return InputNeeded(message, asked, f"{STATE}{self._id} {state}")

    def abandon(self) -> Operation[None]:
        try:
            yield from self.request("tasks/cancel")
        except McpError:
            pass  # nobody is left to tell


def _passes(error: McpError) -> bool:
    if isinstance(error, HttpError):
        return error.status >= 500
    return isinstance(error, ConnectionClosed) or error.code == UNAVAILABLE
