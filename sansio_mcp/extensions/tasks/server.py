"""The requests that start, read, answer and cancel tasks, in both of their forms."""

import re
from bisect import bisect_right
from collections.abc import Generator
from functools import partial
from typing import Any

import msgspec

from sansio_mcp import App, Context, Request, RpcError
from sansio_mcp.extensions import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    LATER,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    Asking,
    Replay,
    Steps,
    Suspended,
    unpack,
)

from .attempt import TASK_ID
from .backlogs import backlog_of
from .chore import Chore
from .records import CANCELLED, CHANNEL, INPUT_REQUIRED, WORKING, Json, Records, Task, folder_of
from .watch import Watcher, Watchers
from .worker import Worker

EXTENSION = "io.modelcontextprotocol/tasks"

_RELATED = "io.modelcontextprotocol/related-task"
_MAY_BEGIN = f"{EXTENSION} may begin"
_PAGE_SIZE = 100


class Tasks:
    """Gives `app.tool` the options `task="optional"` or `"required"`, and `task_marked=True`."""

    def __init__(self, app: App) -> None:
        if EXTENSION in app.settings.extensions:
            return  # An included app has brought it. `begin` and `current` need nothing of this object's.
        self._app = app
        self._shared = app.shared
        self._records = Records(app)
        self._sweeping = Chore(app, self._records.holdings.sweep)
        self._worker, self._watchers = Worker(app, self._records), Watchers(self._app, self._records)
        app.tool_option("task", self._configure)
        app.settings.extensions[EXTENSION] = self
        app.when_included(Tasks)
        app.declare({"extensions": {EXTENSION: {}}})
        app.notice("notifications/tasks", filter="taskIds", subject="taskId", extension=EXTENSION)
        app.intercept("initialize", self._initialize)
        app.intercept("subscriptions/listen", self._listen)
        app.intercept("tools/call", self._refuse_plain, when=_may_want_task)
        app.intercept("tasks/get", self._get)
        app.intercept("tasks/cancel", self._cancel)
        app.intercept("tasks/update", self._update, when=lambda request: request.session is None)
        app.intercept("tasks/result", self._result, when=_is_older)
        app.intercept("tasks/list", self._list, when=_is_older)
        app.shared.on_start(self._serve)

    def _clock(self) -> float:
        return self._app.settings.clock()

    # For handlers

    def begin(self, ctx: Context) -> None:
        """In a tool with `task_marked=True`, become a task here. As after a question, it runs again from the top."""
        if ctx.locals.get(_MAY_BEGIN):
            ctx.suspend()

    def current(self, ctx: Context) -> str | None:
        """The id of the task that this is a run of, if it is one."""
        return ctx.locals.get(TASK_ID)

    # Starting

    def _configure(self, options: dict[str, Any]) -> None:
        support, marked = options.pop("task"), options.pop("task_marked", False)
        if support not in ("optional", "required"):
            raise ValueError(f'task= is "optional" or "required", not {support!r}')
        idempotent = msgspec.to_builtins(options.get("annotations") or {}).get("idempotentHint") is True
        options["execution"] = {"taskSupport": support}
        # Innermost, so that the tool's own middleware can refuse a call before it is a task.
        layer = partial(self._call, support == "required", marked, idempotent)
        options["middleware"] = [*options.get("middleware", ()), layer]

    def _call(self, required: bool, marked: bool, idempotent: bool, ctx: Context) -> Generator[Any, Any, Json | None]:
        if TASK_ID in ctx.locals:
            return None
        # An included app's tasks are kept and run by the app that is being served.
        if (serving := ctx.connection.settings.extensions[EXTENSION]) is not self:
            return (yield from serving._call(required, marked, idempotent, ctx))  # type: ignore[no-any-return]
        keep = self._app.settings.limits.task_time
        if _is_older(ctx.event):
            wanted = ctx.params.get("task")
            if not isinstance(wanted, dict):
                if required:
                    raise RpcError(METHOD_NOT_FOUND, f"The tool {ctx.target!r} must be called as a task.")
                return None
            if type(wanted.get("ttl")) in (int, float) and 0 < wanted["ttl"] < keep * 1000:
                keep = max(wanted["ttl"] / 1000, min(keep, 1))
        elif not _declared(ctx):
            if required:
                raise _undeclared(f"The tool {ctx.target!r}")
            return None
        elif marked:
            ctx.locals[_MAY_BEGIN] = True
            try:
                return (yield)  # type: ignore[no-any-return]
            except Suspended:
                pass
        if ctx.cancelled:
            raise RpcError(INTERNAL_ERROR, "The request was cancelled.")
        try:
            call = Replay.save(ctx)
        except ValueError as error:
            raise RpcError(INVALID_PARAMS, f"The request cannot be kept as a task: {error}.") from None
        yield from self._refuse_if_far_behind(backlog_of(folder_of(ctx.principal)))
        task = yield from self._records.create(ctx.principal, call, idempotent, keep)
        self._worker.pulling.request()
        if not _is_older(ctx.event):
            return {"resultType": "task", **task.summary(self._clock())}
        if ctx.http is None:  # over HTTP, this request's stream ends with its reply
            watcher = Watcher(ctx, partial(self._send_status, ctx), lasting=True, seen=(WORKING, None, []))
            self._shared.spawn(self._watchers.add(task.key, watcher))
        return {"task": task.summary(self._clock(), older=True), "_meta": {_RELATED: {"taskId": task.id}}}

    def _refuse_if_far_behind(self, backlog: str) -> Steps[None]:
        """Waiting tasks do not expire, so their number needs a bound of its own."""
        worker, limits = self._worker, self._app.settings.limits
        if backlog in worker.waiting and (yield from worker.backlogs.size(backlog)) >= limits.tasks:
            raise RpcError(INTERNAL_ERROR, limits.exceeded("tasks", "The number of waiting tasks"))

    def _serve(self) -> Steps[None]:
        # A forked process has none of its parent's attempts or clients.
        self._sweeping = Chore(self._app, self._records.holdings.sweep)
        self._worker, self._watchers = Worker(self._app, self._records), Watchers(self._app, self._records)
        return self._poll(self._worker)

    def _poll(self, worker: Worker) -> Steps[None]:
        subscribe = partial(self._shared.subscribe, CHANNEL, lambda data: self._shared.spawn(self._heard(data)))
        unsubscribe = yield from self._shared.persist(subscribe)
        polls = 0
        while (self._shared.serving or worker.attempts) and worker is self._worker:
            worker.polling.request()
            if polls % 10 == 0:  # nothing announces that a task has expired
                self._watchers.refresh()
                self._sweeping.request()
            polls += 1
            yield from self._shared.sleep(self._app.settings.limits.task_lease_time / 10)
        unsubscribe()

    def _heard(self, data: bytes | None) -> Steps[None]:
        key, queued, ended = (None, True, False) if data is None else unpack("task change", 1, data)
        if queued:
            self._worker.pulling.request()
        if ended and key is not None:
            self._worker.ended(key)
        self._watchers.refresh(key)
        yield from ()

    # Both forms

    def _key(self, ctx: Context) -> str:
        if not _is_older(ctx.event) and not _declared(ctx):
            raise _undeclared(ctx.method)
        return _key_of(ctx, ctx.params.get("taskId")) or _found(None).key

    def _get(self, ctx: Context) -> Steps[Json]:
        task = _found((yield from self._records.read(self._key(ctx))))
        return task.summary(self._clock(), older=True) if _is_older(ctx.event) else task.details(self._clock())

    def _cancel(self, ctx: Context) -> Steps[Json]:
        changed: list[Task] = []

        def cancel(task: Task) -> None:
            task.end(CANCELLED, "The task was cancelled.")
            changed.append(task)

        task = _found((yield from self._records.change(self._key(ctx), cancel)))
        if not _is_older(ctx.event):
            return {}
        if not changed or changed[-1] is not task:
            raise RpcError(INVALID_PARAMS, f"The task cannot be cancelled, since it has ended as {task.status}.")
        return task.summary(self._clock(), older=True)

    def _answer(self, key: str, answers: Json) -> Steps[None]:
        task = _found((yield from self._records.read(key)))
        if task.questions.keys().isdisjoint(answers):
            return
        self._records.holdings.admit(key, len(msgspec.json.encode(answers)))
        # Queued even if these answers are not the last, since another request may be bringing the rest.
        ticket = yield from self._records.enqueue(key)

        def edit(task: Task) -> bool:
            answered = task.questions.keys() & answers.keys()
            for name in answered:
                Replay.answer(task.call, *task.questions.pop(name), answers[name])
            if answered and not task.questions:
                task.status, task.ticket = WORKING, ticket
            return bool(answered)

        yield from self._records.change(key, edit)

    # The extension's form

    def _update(self, ctx: Context) -> Steps[Json]:
        key, answers = self._key(ctx), ctx.params.get("inputResponses")
        if not isinstance(answers, dict):
            raise RpcError(INVALID_PARAMS, "inputResponses must be an object.")
        yield from self._answer(key, answers)
        return {}

    def _listen(self, ctx: Context) -> Generator[Any, Any, None]:
        wanted = ctx.params.get("notifications")
        ids = wanted.get("taskIds") if isinstance(wanted, dict) else None
        if not isinstance(wanted, dict) or not ids or not isinstance(ids, list):
            return
        if not _declared(ctx):
            raise _undeclared("Listening to tasks")
        if len(ids) > self._app.settings.limits.subscriptions or not all(isinstance(id, str) for id in ids):
            return  # the engine refuses these
        tasks: list[Task] = []
        for key in filter(None, (_key_of(ctx, id) for id in dict.fromkeys(ids))):
            tasks += filter(None, [(yield from self._records.read(key))])
        wanted["taskIds"] = [task.id for task in tasks]
        try:
            yield
        finally:
            # Each starts with how its task stands, which may have changed before the client began to listen.
            for task in tasks:
                self._shared.spawn(self._watchers.add(task.key, Watcher(ctx, partial(self._send_status, ctx))))

    def _send_status(self, ctx: Context, task: Task | None) -> None:
        if task is not None and _is_older(ctx.event):
            ctx.notify_client("notifications/tasks/status", task.summary(self._clock(), older=True))
        elif task is not None:
            ctx.notify_client("notifications/tasks", task.details(self._clock()))

    # The older form

    def _initialize(self, ctx: Context) -> Generator[None, Json, None]:
        capabilities = (yield)["capabilities"]
        del capabilities["extensions"][EXTENSION]
        if not capabilities["extensions"]:
            del capabilities["extensions"]
        if _is_older(ctx.event):
            # Callers with no principal cannot be told apart, so a list would show each the others' tasks.
            listed: Json = {} if ctx.principal is None else {"list": {}}
            capabilities["tasks"] = {**listed, "cancel": {}, "requests": {"tools": {"call": {}}}}

    def _refuse_plain(self, ctx: Context) -> None:
        tool = self._app.find_tool(ctx.target) if isinstance(ctx.target, str) else None
        if ctx.params.get("task") is not None and tool and not tool.execution and not ctx.hides(tool):
            raise RpcError(METHOD_NOT_FOUND, f"The tool {tool.name!r} does not run as a task.")

    def _list(self, ctx: Context) -> Steps[Json]:
        if ctx.principal is None:
            raise RpcError(METHOD_NOT_FOUND, "Tasks are listed only for a caller whom the server has identified.")
        cursor = ctx.params.get("cursor")
        after = _key_of(ctx, cursor) if cursor else ""
        if after is None:
            raise RpcError(INVALID_PARAMS, "The cursor is not one that this list gave; start again without one.")
        keys = yield from self._shared.keys(folder_of(ctx.principal))
        keys = keys[bisect_right(keys, after) :]
        result: Json = {"tasks": []}
        for key in keys[:_PAGE_SIZE]:
            if task := (yield from self._records.read(key)):
                result["tasks"].append(task.summary(self._clock(), older=True))
        if len(keys) > _PAGE_SIZE:
            result["nextCursor"] = keys[_PAGE_SIZE - 1].rpartition("/")[2]
        return result

    def _result(self, ctx: Context) -> Steps[Any]:
        """Stays open until the task ends. Its questions go out on this request, which then comes here again."""
        key = self._key(ctx)
        yield from self._answer(key, ctx.answers)
        task = _found((yield from self._records.read(key)))
        if not task.ended:
            self._shared.spawn(self._watchers.add(key, Watcher(ctx, partial(_deliver, ctx))))
        else:
            _deliver(ctx, task)
        return LATER


def _deliver(ctx: Context, task: Task | None) -> None:
    if task is None:
        return ctx.finish(_unknown())
    related = {_RELATED: {"taskId": task.id}}
    if task.result is not None:
        result = msgspec.json.decode(task.result)
        ctx.finish({**result, "_meta": {**result.get("_meta", {}), **related}})
    elif task.status == INPUT_REQUIRED:
        asked = task.input_requests()
        for question in asked.values():
            question["params"] = {**question["params"], "_meta": {**question["params"].get("_meta", {}), **related}}
        ctx.finish(Asking(asked, None))
    elif task.ended:
        ctx.finish(RpcError(**task.error or {"code": INTERNAL_ERROR, "message": "The task was cancelled."}))


def _is_older(request: Request) -> bool:
    """Whether tasks are built into the request's revision, and so are no extension there."""
    return "builtin_tasks" in request.revision.features


def _may_want_task(request: Request) -> bool:
    return request.session is not None and b'"task"' in request.message and _is_older(request)


def _declared(ctx: Context) -> bool:
    return ctx.event.revision.stateless and ctx.extension(EXTENSION) is not None


def _undeclared(what: str) -> RpcError:
    needed: Json = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
    return RpcError(MISSING_CAPABILITY, f"{what} needs a client that declares the extension {EXTENSION}.", needed)


def _key_of(ctx: Context, id: Any) -> str | None:
    return folder_of(ctx.principal) + id if isinstance(id, str) and re.fullmatch("[0-9a-f]{32}", id) else None


def _unknown() -> RpcError:
    return RpcError(INVALID_PARAMS, "There is no such task; it may have expired.")


def _found(task: Task | None) -> Task:
    if task is None:
        raise _unknown()
    return task
