"""A task in the store. Every change is a compare-and-set that an ended task refuses, so it ends exactly once."""

import hashlib
import math
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from sansio_mcp import App, RpcError
from sansio_mcp.extensions import INTERNAL_ERROR, Replay, Steps, StoreUnavailable, pack, unpack

from .holdings import Holdings

Json = dict[str, Any]

WORKING, INPUT_REQUIRED, COMPLETED, FAILED, CANCELLED = "working", "input_required", "completed", "failed", "cancelled"
QUEUE = CHANNEL = "tasks"
# A working task has an item in a queue, which some worker will see to its end. So its record must not expire, however
# long it waits and wherever the clock jumps. A store needs a number for that.
UNFINISHED_TIME = 10 * 365 * 86_400.0
# Of a task and of its ticket. Version 2 keeps the rights of a task's caller, which release 0.1 would overlook.
VERSION = 2


class Task(msgspec.Struct):
    key: str
    created: float
    updated: float
    expires: float
    keep: float  # how far each write puts off `expires`
    idempotent: bool
    call: Json  # as `Replay.save` gave it; empty once the task has ended
    ticket: bytes  # of the one item in the queue that may start it
    runner: bytes | None = None  # of the attempt that may end it
    attempts: int = 0
    status: str = WORKING
    message: str | None = None
    questions: dict[str, tuple[str, Json]] = {}  # the client's key -> the handler's key and the question
    result: bytes | None = None
    error: Json | None = None

    @property
    def id(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def ended(self) -> bool:
        return self.status not in (WORKING, INPUT_REQUIRED)

    def end(self, status: str, message: str | None = None) -> None:
        self.status, self.message, self.call, self.questions = status, message, {}, {}

    def fail(self, error: RpcError) -> None:
        self.end(FAILED, error.message)
        self.error = msgspec.to_builtins(error.to_wire())

    def lifetime(self, now: float) -> float:
        """How long the store is to keep it."""
        return UNFINISHED_TIME if self.status == WORKING else self.expires - now

    def summary(self, now: float, older: bool = False) -> Json:
        """`older` is the 2025-11-25 form, in which a tool's own error also fails the task."""
        failed = older and self.result is not None and msgspec.json.decode(self.result, type=_Result).isError
        ms = "" if older else "Ms"
        overdue = self.status == WORKING and self.expires - now < self.keep / 2
        expires = now + self.keep if overdue else self.expires
        return {
            "taskId": self.id,
            "status": FAILED if failed else self.status,
            **({} if self.message is None else {"statusMessage": self.message}),
            "createdAt": _timestamp(self.created),
            "lastUpdatedAt": _timestamp(self.updated),
            f"ttl{ms}": round((expires - self.created) * 1000),
            # A tenth of its age: a short task is seen to end soon, and a long one costs few polls.
            f"pollInterval{ms}": int(min(max((now - self.updated) * 100, 100), 5000)),
        }

    def details(self, now: float) -> Json:
        details = self.summary(now)
        if self.questions:
            details["inputRequests"] = self.input_requests()
        if self.result is not None:
            details["result"] = msgspec.Raw(self.result)
        if self.error is not None:
            details["error"] = self.error
        return details

    def input_requests(self) -> Json:
        return {key: {"method": it["method"], "params": it["params"]} for key, (_, it) in self.questions.items()}


class _Result(msgspec.Struct):
    isError: bool | None = None


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def folder_of(principal: str | None) -> str:
    """A task's key starts with this, so another principal's tasks cannot even be named."""
    return f"task/{hashlib.sha256(ascii(principal).encode()).hexdigest()[:32]}/"


class Records:
    def __init__(self, app: App) -> None:
        self._shared = app.shared
        self._settings = app.settings
        self.holdings = Holdings(app)

    def read(self, key: str) -> Steps[Task | None]:
        return _decode((yield from self._shared.get(key)))

    def epoch(self) -> Steps[bytes]:
        """The store's. A call that holds or awaits answers is stamped with it, since they are good in no other."""
        store = self._settings.approval_store
        return b"" if store is None else (yield from store.epoch())

    def create(self, principal: str | None, call: Json, idempotent: bool, keep: float) -> Steps[Task]:
        folder, now = folder_of(principal), self._settings.clock()
        self.holdings.admit(folder, len(call["message"]))
        yield from self._count(folder, now, keep)
        if call["answers"]:
            call = {**call, "epoch": (yield from self.epoch())}
        key = folder + self._settings.random(16).hex()
        task = Task(key, now, now, now + keep, keep, idempotent, call, (yield from self.enqueue(key)))
        self.holdings.note(key, len(record := _encode(task)), task.expires, task.ended)
        yield from self._shared.swap(key, None, record, task.lifetime(now))
        yield from self._announce(task)
        return task

    def _count(self, folder: str, now: float, keep: float) -> Steps[None]:
        """Tasks are counted by when they expire, in coarse steps, so the cost does not grow with their number."""
        limits, key = self._settings.limits, folder.replace("/", ":")
        step = limits.task_time / 32
        due = math.ceil((now + keep) / step) * step
        while True:
            old = yield from self._shared.get(key)
            counts = {at: count for at, count in (unpack("task counts", 1, old) if old else {}).items() if at > now}
            if sum(counts.values()) >= limits.tasks:
                raise RpcError(INTERNAL_ERROR, limits.exceeded("tasks", "The number of recent tasks"))
            counts[due] = counts.get(due, 0) + 1
            if (yield from self._shared.swap(key, old, pack("task counts", 1, counts), max(counts) - now)):
                return

    def enqueue(self, key: str) -> Steps[bytes]:
        """Call this before writing the ticket. A crash in between then leaves a stray item, not a task with none."""
        ticket = self._settings.random(16)
        yield from self._shared.push(QUEUE, pack("task ticket", VERSION, [key, ticket]))
        return ticket

    def change(self, key: str, edit: Callable[[Task], bool | None]) -> Steps[Task | None]:
        """The task as it is afterwards. `edit` is not called on an ended one, and returns False to write nothing."""
        while True:
            old = yield from self._shared.get(key)
            task = _decode(old)
            if task is None or task.ended:
                return task
            before = task.status, task.message, list(task.questions), task.ticket
            call = task.call  # which a task drops as it ends
            if edit(task) is False:
                return task
            now = self._settings.clock()
            seen = before != (task.status, task.message, list(task.questions), task.ticket)
            task.updated, task.expires = now if seen else task.updated, max(task.expires, now + task.keep)
            if (yield from self._shared.swap(key, old, record := _encode(task), task.lifetime(now))):
                self.holdings.note(key, len(record), task.expires, task.ended)
                if task.ended:
                    outcome = task.result if task.error is None else RpcError(**task.error)
                    Replay.log_end(call, task.id, outcome, now - task.created)
                if seen:
                    yield from self._announce(task)
                return task

    def _announce(self, task: Task) -> Steps[None]:
        queued = task.status == WORKING and task.runner is None
        try:
            yield from self._shared.publish(CHANNEL, pack("task change", 1, [task.key, queued, task.ended]))
        except StoreUnavailable:
            pass  # the write stands, and workers and watchers also poll


def _encode(task: Task) -> bytes:
    return pack("task", VERSION, msgspec.structs.asdict(task))


def _decode(record: bytes | None) -> Task | None:
    return None if record is None else Task(**unpack("task", VERSION, record, oldest=1))
