"""Each operation of a client, written once as a generator. Use them with `yield from` in operations of your own."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextvars import copy_context
from typing import Any, Generic, TypeVar, Unpack

import msgspec
from msgspec import UNSET

from ..engine.events import Call, Notification, Response
from ..engine.negotiation import Server
from ..engine.revisions import CUSTOM, LOG_LEVELS, METHODS
from ..wire import json, lenient, types
from ..wire.errors import (
    HEADER_MISMATCH,
    METHOD_NOT_FOUND,
    ConnectionClosed,
    InvalidMessage,
    LimitExceeded,
    McpError,
    MissingCapability,
    Misuse,
    RequestTimeout,
    RpcError,
)
from ..wire.types import Json
from ..work.scheduler import Inbox, Operation
from . import tasks
from .callbacks import InputNeeded, answerers_in
from .calls import Driver
from .http_values import HttpError
from .options import Answerers, Arguments, CallOptions
from .subscription import Listening
from .tool_cache import UNLISTED, KnownTool
from .transport import log

T = TypeVar("T")

_TOOL_CALL = Call("tools/call", {}, 0, b"")  # what a task's result is the reply to


class Page(msgspec.Struct, Generic[T]):
    cursor: str | None  # with which it was asked for
    items: list[T]
    following: str | None


class Session:
    """A client's requests as generators, for operations of your own.

    `client.run(operation)` calls your generator function with the session. Use each method with `yield from`, as in
    `tools = yield from session.list_tools()`. Written so, one operation runs on a blocking client and an async one.
    """

    def __init__(self, driver: Driver, front: Any = None) -> None:
        self._driver, self.front, self.limits = driver, front, driver.limits
        self.scheduler = driver.scheduler
        self._tools = driver.tools
        self._looking_up: Inbox | None = None  # closed when the listing that is being fetched has come

    @property
    def server(self) -> Server | None:
        """What `negotiate` would give, if it would not have to wait."""
        return self._driver.server

    # Any request

    def negotiate(self) -> Operation[Server]:
        """Connect, if that is needed, and say what the server is."""
        return self._driver.negotiate()

    def send(self, method: str, params: Arguments = None, **options: Unpack[CallOptions]) -> Operation[Response]:
        """Any request, through all of its rounds. The Response is undecoded: see its `raw`, `kind` and `result_as`."""
        driver = self._driver
        name = params.get("name") if method == "tools/call" and params else None
        if params and isinstance(name, str) and driver.connected().mirrors:
            known = self._tools.known.get(name) or (yield from self._look_up(name, options))
            options = self._mirrored(known, params.get("arguments"), options)
        resumed = options.get("state") is not None or options.get("answers") is not None
        if resumed or not METHODS.get(method, CUSTOM).cacheable or answerers_in(options):
            return (yield from driver.request(method, params, options))
        key = json.encode([method, params or {}, *map(options.get, ("headers", "meta", "capabilities"))])
        response = None if options.get("fresh") else driver.cache.get(key, driver.scheduler.clock())
        if response is None:
            epoch = driver.cache.epoch
            response = yield from driver.request(method, params, options)
            if not response.call.rounds:
                driver.cache.put(key, response, driver.scheduler.clock(), epoch)
        return response

    def request(self, method: str, params: Arguments = None, **options: Unpack[CallOptions]) -> Operation[Json]:
        """Any request, by name."""
        return (yield from self.send(method, params, **options)).result

    def list_all(self, method: str, key: str, kind: type[T], options: CallOptions) -> Operation[list[T]]:
        """The items under `key` on every page, less any that are not of this kind."""
        return [item for page in (yield from self.list_pages(method, key, kind, options)) for item in page.items]

    def list_pages(
        self,
        method: str,
        key: str,
        kind: type[T],
        options: CallOptions,
        start: str | None = None,
        enough: float = math.inf,
        retry: bool = True,
    ) -> Operation[list[Page[T]]]:
        """From the cursor `start` to the end, or until `enough` bytes have come."""
        pages: list[Page[T]] = []
        cursors: set[str] = set()
        asked, size, limits = start, 0, self._driver.limits
        while len(cursors) < limits.pages:
            try:
                response = yield from self.send(method, None if asked is None else {"cursor": asked}, **options)
            except (MissingCapability, RpcError) as error:
                # Many servers that declare resources have no method for templates.
                absent = isinstance(error, MissingCapability) or (error.code == METHOD_NOT_FOUND and asked is None)
                if absent and not self._driver.options.get("strict"):
                    return []
                if asked is not None:
                    self._driver.cache.invalidate()  # a cached page may hold a cursor that has lapsed
                    if retry and cursors:
                        return (yield from self.list_pages(method, key, kind, options, start, enough, retry=False))
                raise
            page, size = response.result, size + len(response.raw)
            cursor, listed = page.get("nextCursor"), page.get(key)
            if key in page and listed in (None, {}):
                listed = []
            # Only from 2026 on is the empty string a cursor like any other.
            if cursor == "" and not (yield from self.negotiate()).revision.stateless:
                cursor = None
            if not isinstance(listed, list) or not isinstance(cursor, str | None):
                raise InvalidMessage(f"The result of {method} needs a list of {key}, and a string as any nextCursor.")
            pages.append(Page(asked, [], cursor))
            for item in listed:
                try:
                    pages[-1].items.append(lenient.convert(item, kind))
                except msgspec.ValidationError as error:
                    log.warning("A malformed item of %s is left out: %s.", method, error)
            if cursor is None:
                return pages
            if cursor in cursors or cursor == start:
                raise InvalidMessage(f"The server repeats the cursor {cursor[:100]!r}, so {method} would never end.")
            if size >= enough:
                return pages
            cursors.add(asked := cursor)
        raise LimitExceeded(limits.exceeded("pages", f"The result of {method}"))

    def notify(self, method: str, params: Arguments = None) -> Operation[None]:
        """Any notification, by name."""
        yield from self.negotiate()
        transport = self._driver.connected()
        transport.connection.notify(method, params)
        self._driver.scheduler.soon(transport.flush)

    def ping(self, **options: Unpack[CallOptions]) -> Operation[None]:
        """Return once the server has shown that it is there."""
        stateless = (yield from self.negotiate()).revision.stateless
        yield from self._driver.request("server/discover" if stateless else "ping", None, options)

    def set_log_level(self, level: types.LogLevel) -> Operation[None]:
        """Ask for log lines of this level and above."""
        if level not in LOG_LEVELS:
            raise Misuse(f"The log level {level!r} is not one of {', '.join(LOG_LEVELS)}.")
        if not (yield from self.negotiate()).revision.stateless:
            yield from self._driver.request("logging/setLevel", {"level": level}, {})
        self._driver.log_level = level

    def sleep(self, seconds: float) -> Operation[None]:
        """Wait without blocking, on whatever runs the client."""
        return self._driver.scheduler.sleep(seconds)

    # Questions

    def answer(self, questions: Mapping[str, Json], **own: Unpack[Answerers]) -> Operation[dict[str, Any]]:
        """Put questions to these callbacks, or else the client's. The answers have the same keys."""
        return self._driver.answering.answer(questions, own)

    def adopt_questions(self) -> None:
        """Give an older server's question that names no call to any call that can carry it. All must be one user's."""
        self._driver.answering.adopts = True

    def drop_question(self, state: str) -> Operation[None]:
        """End the call that an older server holds open for an `InputNeeded` with this state."""
        self._driver.answering.expire(tasks.held_in(state))
        if task := tasks.id_in(state):
            self._abandon(task, {})
        yield from ()

    # Prompts, resources and changes

    def list_prompts(self, **options: Unpack[CallOptions]) -> Operation[list[types.Prompt]]:
        """The server's prompts, from every page."""
        return self.list_all("prompts/list", "prompts", types.Prompt, options)

    def list_resources(self, **options: Unpack[CallOptions]) -> Operation[list[types.Resource]]:
        """The server's resources, from every page."""
        return self.list_all("resources/list", "resources", types.Resource, options)

    def list_resource_templates(self, **options: Unpack[CallOptions]) -> Operation[list[types.ResourceTemplate]]:
        """The server's URI templates, from every page."""
        return self.list_all("resources/templates/list", "resourceTemplates", types.ResourceTemplate, options)

    def read_resource(self, uri: str, **options: Unpack[CallOptions]) -> Operation[types.ReadResourceResult]:
        """The contents at a URI, which need not be listed. A cached result is used while the server allows that."""
        return (yield from self.send("resources/read", {"uri": uri}, **options)).result_as(types.ReadResourceResult)

    def get_prompt(
        self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]
    ) -> Operation[types.GetPromptResult]:
        """An argument that is not a string is sent as its JSON, since prompts take only strings."""
        given = {key: it if isinstance(it, str) else json.encode(it).decode() for key, it in (arguments or {}).items()}
        response = yield from self.send("prompts/get", {"name": name, "arguments": given}, **options)
        return response.result_as(types.GetPromptResult)

    def complete(
        self, owner: str, argument: str, value: str = "", context: Arguments = None, **options: Unpack[CallOptions]
    ) -> Operation[types.Completion]:
        """Suggestions for an argument of a prompt or, if `owner` has braces, of a URI template."""
        ref = {"type": "ref/resource", "uri": owner} if "{" in owner else {"type": "ref/prompt", "name": owner}
        params: Json = {"ref": ref, "argument": {"name": argument, "value": value}}
        if context:
            params["context"] = {"arguments": dict(context)}
        response = yield from self.send("completion/complete", params, **options)
        return response.result_as(types.CompleteResult).completion

    def listen(
        self,
        *,
        tools: bool = False,
        prompts: bool = False,
        resources: bool = False,
        uris: Iterable[str] = (),
        filter: Arguments = None,
        on_change: Callable[[Notification], Any] | None = None,
        **options: Unpack[CallOptions],
    ) -> Operation[Listening]:
        """Be told when these lists, or the resources at `uris`, change. It returns once the server has agreed."""
        wanted = {"toolsListChanged": tools, "promptsListChanged": prompts, "resourcesListChanged": resources}
        asked: Json = {**wanted, "resourceSubscriptions": [uris] if isinstance(uris, str) else list(uris)}
        yield from self.negotiate()
        listening = Listening(self._driver, {key: it for key, it in asked.items() if it} | dict(filter or {}), options)
        try:
            yield listening.started
        except BaseException:
            listening.cancel()
            raise
        if on_change is not None:
            self._driver.scheduler.spawn(listening.feed(on_change), copy_context())
        return listening

    # Tools

    def list_tools(self, **options: Unpack[CallOptions]) -> Operation[list[types.Tool]]:
        """The server's tools, from every page, less any that are malformed."""
        return self._tools.learn((yield from self.list_all("tools/list", "tools", types.Tool, options)))

    def call_tool(
        self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]
    ) -> Operation[types.CallToolResult]:
        """A tool's own failure is a result with `is_error`; a result that breaks the tool's schema raises.

        If the server runs it as a task, this waits for the task, and cancels it if the call is given up.
        """
        driver = self._driver
        if driver.has_tasks and driver.options.get("tasks", True):
            result = _decode((yield from self._send_and_wait(name, arguments, options)))
            return (yield from self.check_tool(name, result, **options))
        known = self._tools.known.get(name) or (yield from self._look_up(name, options))
        # Most calls need none of what send_tool and check_tool add, and skipping them saves a twentieth of a call.
        if known.check is None or driver.transport is None or driver.transport.mirrors:
            response = yield from self._send_tool(name, arguments, options, {}, types.CallToolResult)
        else:
            response = yield from driver.request("tools/call", _named(name, arguments), options, types.CallToolResult)
        result = _decode(response)
        if known.schema is not None and not result.is_error and self._tools.problem(name, known, result):
            return (yield from self.check_tool(name, result, **options))
        return _tidy(result)

    def send_tool(self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]) -> Operation[Response]:
        """The first half of `call_tool`: the reply as it came."""
        return self._send_tool(name, arguments, options, {}, None)

    def relay_tool(self, name: str, arguments: Arguments, options: CallOptions) -> Operation[Response]:
        """As `send_tool`, except that a tool which runs only as a task is made one, and waited for."""
        if self._driver.has_tasks and self._driver.options.get("tasks", True):
            return self._send_as_task_if_required(name, arguments, options)
        return self._send_tool(name, arguments, options, {}, None)

    def _send_tool(
        self, name: str, arguments: Arguments, options: CallOptions, more: Json, expected: type[types.Result] | None
    ) -> Operation[Response]:
        known = self._tools.known.get(name) or (yield from self._look_up(name, options))
        self._tools.compile(name, known)  # a schema that cannot be used is better found before the tool has acted
        driver, params = self._driver, _named(name, arguments) | more
        try:
            return (
                yield from driver.request("tools/call", params, self._mirrored(known, arguments, options), expected)
            )
        except RpcError as error:
            if known is UNLISTED:
                self._tools.known.pop(name, None)  # it does not exist, or not yet
            if error.code != HEADER_MISMATCH:
                raise
            current = yield from self._look_up(name, options, fresh=True)
            if current.mirrors == known.mirrors:
                raise
        return (yield from driver.request("tools/call", params, self._mirrored(current, arguments, options), expected))

    def check_tool(
        self, name: str, result: types.CallToolResult, **options: Unpack[CallOptions]
    ) -> Operation[types.CallToolResult]:
        """The second half of `call_tool`, for a result however it was obtained."""
        known = self._tools.known.get(name) or (yield from self._look_up(name, options))
        if not result.is_error and (problem := self._tools.problem(name, known, result)):
            # The tool may have changed since it was listed.
            current = yield from self._look_up(name, options, fresh=True)
            if current is UNLISTED or self._tools.problem(name, current, result):
                raise InvalidMessage(f"The result of the tool {name!r} breaks its output schema: {problem}")
        return _tidy(result)

    # Tasks

    def start_task(
        self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]
    ) -> Operation[tasks.Task]:
        """Call a tool, and return as soon as it is a task."""
        started = yield from self._start_task(name, arguments, options, ("optional", "required"))
        if isinstance(started, tasks.Task):
            return started
        result = yield from self.check_tool(name, _decode(started), **options)
        return tasks.Task(None, "completed", None, name, result)

    def wait_task(self, task: tasks.Task | str, **options: Unpack[CallOptions]) -> Operation[types.CallToolResult]:
        """The result of a task, or of the one with this id, whoever started it. Giving up leaves it running."""
        if isinstance(task, tasks.Task) and task.result is not None:
            return task.result
        result = _decode(_as_response((yield from self._follow(task, options).result())))
        if isinstance(task, str) or task.tool is None:
            return _tidy(result)
        return (yield from self.check_tool(task.tool, result, **options))

    def get_task(self, task: tasks.Task | str, **options: Unpack[CallOptions]) -> Operation[tasks.Task]:
        """A task with its `status` and `message` as they are now."""
        if isinstance(task, tasks.Task) and task.id is None:
            return task
        state = tasks.state_of((yield from self._follow(task, options).request("tasks/get")))
        return tasks.Task(state.task_id, state.status, state.status_message, getattr(task, "tool", None))

    def cancel_task(self, task: tasks.Task | str, **options: Unpack[CallOptions]) -> Operation[None]:
        """Ask the server to stop a task."""
        if isinstance(task, str) or task.id is not None:
            yield from self._follow(task, options).request("tasks/cancel")

    def _follow(self, task: tasks.Task | str, options: CallOptions) -> tasks.Following:
        return tasks.Following(self._driver, task if isinstance(task, str) else str(task.id), options)

    def _start_task(
        self, name: str, arguments: Arguments, options: CallOptions, supports: tuple[str, ...]
    ) -> Operation[tasks.Task | Response]:
        """In the older form it is the client that chooses, and we do so for tools whose support is among `supports`."""
        if resumed := tasks.id_in(options.get("state")):
            return tasks.Task(resumed, "input_required", tool=name)
        stateless = (yield from self.negotiate()).revision.stateless
        known = self._tools.known.get(name) or (yield from self._look_up(name, options))
        more: Json = {"task": {}} if self._driver.has_tasks and not stateless and known.task_support in supports else {}
        sent = tasks.declaring(self._driver, options) if self._driver.has_tasks and stateless else options
        response = yield from self._send_tool(name, arguments, sent, more, types.CallToolResult)
        if response.kind == "task" or (more and "task" in response.result):
            state = tasks.state_of(response.result["task"] if more else response.result)
            return tasks.Task(state.task_id, state.status, state.status_message, name)
        return response

    def _send_and_wait(self, name: str, arguments: Arguments, options: CallOptions) -> Operation[Response]:
        started = yield from self._start_task(name, arguments, options, ("required",))
        if not isinstance(started, tasks.Task):
            return started
        try:
            return _as_response((yield from self._follow(started, options).result()))
        except BaseException as error:
            # Nobody else has its id. The other errors mean that it has ended, is out of reach, or will be resumed.
            if isinstance(error, RequestTimeout) or not isinstance(error, McpError):
                self._abandon(started, options)
            raise

    def _abandon(self, task: tasks.Task | str, options: CallOptions) -> None:
        if self._driver.ended is None:
            self._driver.scheduler.spawn(self._follow(task, options).abandon(), copy_context())

    def _send_as_task_if_required(self, name: str, arguments: Arguments, options: CallOptions) -> Operation[Response]:
        """An older server lists which tools must be tasks. A newer one says so only by refusing the call."""
        known = self._tools.known.get(name) or (yield from self._look_up(name, options))
        state = options.get("state") or ""
        if state.startswith(tasks.DECLARED):
            options = {**options, "state": state.removeprefix(tasks.DECLARED) or None}
        elif known.task_support != "required" and not tasks.id_in(state):
            try:
                return (yield from self._send_tool(name, arguments, options, {}, None))
            except RpcError as error:
                if not tasks.are_demanded_by(error):
                    raise
        stateless = (yield from self.negotiate()).revision.stateless
        try:
            return (yield from self._send_and_wait(name, arguments, options))
        except InputNeeded as needed:
            # The next round must declare tasks at once, since a refusal might spend its answers.
            if stateless and not tasks.id_in(needed.state):
                needed.state = tasks.DECLARED + (needed.state or "")
            raise

    # What is known of each tool

    def _look_up(self, name: str, options: CallOptions, fresh: bool = False) -> Operation[KnownTool]:
        driver = self._driver
        while self._looking_up is not None:
            timeout = options.get("timeout") or driver.options.get("timeout") or driver.limits.idle_time
            if (yield from driver.scheduler.within(timeout, self._wait_for_look_up(), True)):
                return UNLISTED
        if not fresh and name in self._tools.known:
            return self._tools.known[name]
        self._looking_up = gate = Inbox(driver.scheduler)
        try:
            yield from self.list_tools(timeout=options.get("timeout"), headers=options.get("headers"), fresh=fresh)
        except (RpcError, InvalidMessage, LimitExceeded, MissingCapability):
            pass  # a server need not list a tool to run it
        except (RequestTimeout, HttpError, ConnectionClosed):
            return UNLISTED  # for this call alone, whose result must not be lost because the server has since stopped
        finally:
            self._looking_up = None
            gate.close()
        return self._tools.known.setdefault(name, UNLISTED)

    def _wait_for_look_up(self) -> Operation[bool]:
        while self._looking_up is not None:
            yield self._looking_up
        return False

    def _mirrored(self, known: KnownTool, arguments: Arguments, options: CallOptions) -> CallOptions:
        if not known.mirrors:
            return options
        transport = self._driver.connected()
        server = transport.connection.server
        if not transport.mirrors or (server is not None and not server.revision.stateless):
            return options
        return {**options, "headers": {**(options.get("headers") or {}), **known.headers_for(arguments)}}


def _named(name: str, arguments: Arguments) -> Json:
    if arguments is None:
        arguments = {}
    elif type(arguments) is not dict and isinstance(arguments, Mapping):
        arguments = dict(arguments)
    return {"name": name, "arguments": arguments}


def _decode(response: Response) -> types.CallToolResult:
    try:
        return response.result_as(types.CallToolResult)
    except InvalidMessage:
        if "structuredContent" not in response.result:
            raise
    log.warning("No block of a tool's result can be read, so only its structured content is given.")
    return _as_response({**response.result, "content": []}).result_as(types.CallToolResult)


def _as_response(result: Any) -> Response:
    try:
        return Response(_TOOL_CALL, json.encode({"result": result}))
    except (ValueError, RecursionError) as error:  # a number such as 1e999 was read as infinity
        raise InvalidMessage(f"The result of tools/call is malformed: {error}.") from None


def _tidy(result: types.CallToolResult) -> types.CallToolResult:
    result.is_error = result.is_error is True
    if result.structured_content is UNSET:
        result.structured_content = None
    return result
