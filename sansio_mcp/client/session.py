"""Each operation of a client, written once as a generator. Use them with `yield from` in operations of your own."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, Unpack

import attrs
import msgspec
from msgspec import UNSET

from ..engine.events import Call, Notification, Response
from ..engine.handshake import Server
from ..engine.projection import plain
from ..engine.revisions import CUSTOM, LOG_LEVELS, METHODS
from ..engine.scheduler import Inbox, Operation, log
from ..http import mirror
from ..http.client.values import HttpError
from ..wire import json, types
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
from ..wire.validation import jsonschema_validator
from . import tasks
from .driver import Driver
from .listening import Listening
from .options import CallOptions

T = TypeVar("T")
Arguments = Mapping[str, Any] | None


@attrs.define
class _Known:
    """What a tool's listing says about its calls."""

    mirrors: mirror.Mirrors
    schema: Json | None
    task_support: Any = None
    check: Callable[[Any], str | None] | None = attrs.field(default=None, eq=False)


_UNLISTED = _Known({}, None)
_TOOL_CALL = Call("tools/call", {}, 0, b"")  # what a task's result is the reply to


class Session:
    def __init__(self, driver: Driver, front: Any = None) -> None:
        self._driver, self.front = driver, front
        self._validator = driver.options.get("validator", jsonschema_validator)
        self._looking_up: Inbox | None = None
        self._has_tasks = False
        self.limits = driver.limits

    # The parts that other operations are made of

    def negotiate(self) -> Operation[Server]:
        """Connect, if that is needed, and say what the server is."""
        if self._driver.connected().connection.server is None:
            yield from self._driver.request("", None, {})
        transport = self._driver.transport
        if transport is None or transport.connection.server is None:
            raise ConnectionClosed("The server hung up as soon as it had negotiated.")
        yield from transport.ready()
        self._has_tasks = tasks.offered(transport.connection.server)
        return transport.connection.server

    def send(self, method: str, params: Arguments = None, **options: Unpack[CallOptions]) -> Operation[Response]:
        """Any request, through all of its rounds. The Response is undecoded: see its `raw`, `kind` and `result_as`."""
        driver = self._driver
        resumed = options.get("state") is not None or options.get("answers") is not None
        if resumed or not METHODS.get(method, CUSTOM).cacheable:
            return (yield from driver.request(method, params, options))
        key = json.encode([method, params or {}, *map(options.get, ("headers", "meta", "capabilities"))])
        response = None if options.get("fresh") else driver.cache.get(key, driver.scheduler.clock())
        if response is None:
            epoch = driver.cache.epoch
            response = yield from driver.request(method, params, options)
            if not response.call.rounds:
                driver.cache.put(key, response, driver.scheduler.clock(), epoch)
        return response

    def sleep(self, seconds: float) -> Operation[None]:
        return self._driver.scheduler.sleep(seconds)

    def answer(self, questions: Mapping[str, Json]) -> Operation[dict[str, Any]]:
        """Put questions to the client's callbacks. The answers have the same keys."""
        return self._driver.answer(questions)

    def adopt_questions(self) -> None:
        """Give an older server's question that names no call to any call that can carry it. All must be one user's."""
        self._driver.adopts_questions = True

    def drop_question(self, state: str) -> Operation[None]:
        """End the call that an older server holds open for an `InputNeeded` with this state."""
        self._driver.expire(state)
        yield from ()

    # Requests

    def request(self, method: str, params: Arguments = None, **options: Unpack[CallOptions]) -> Operation[Json]:
        """Any request, by name."""
        return (yield from self.send(method, params, **options)).result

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

    def list_tools(self, **options: Unpack[CallOptions]) -> Operation[list[types.Tool]]:
        """Every page of them, less any that are malformed."""
        tools, known = [], {}
        for tool in (yield from self.list_all("tools/list", "tools", types.Tool, options)):
            support = (tool.execution or {}).get("taskSupport")
            try:
                known[tool.name] = _Known(mirror.mirrors_of(tool.input_schema), plain(tool.output_schema), support)
                tools.append(tool)
            except ValueError as error:
                log.warning("The tool %r is left out: %s.", tool.name, error)
        old = self._driver.tools
        self._driver.tools = {name: it for name, it in old.items() if it is _UNLISTED}
        for name, it in known.items():
            self._driver.tools[name] = (
                old[name] if old.get(name, _UNLISTED) is not _UNLISTED and old[name] == it else it
            )
        return tools

    def list_prompts(self, **options: Unpack[CallOptions]) -> Operation[list[types.Prompt]]:
        return self.list_all("prompts/list", "prompts", types.Prompt, options)

    def list_resources(self, **options: Unpack[CallOptions]) -> Operation[list[types.Resource]]:
        return self.list_all("resources/list", "resources", types.Resource, options)

    def list_resource_templates(self, **options: Unpack[CallOptions]) -> Operation[list[types.ResourceTemplate]]:
        return self.list_all("resources/templates/list", "resourceTemplates", types.ResourceTemplate, options)

    def list_all(self, method: str, key: str, kind: type[T], options: CallOptions) -> Operation[list[T]]:
        """The items under `key` on every page, less any that are not of this kind."""
        items: list[T] = []
        cursors: set[str] = set()
        params, limits = None, self._driver.limits
        while len(cursors) < limits.pages:
            try:
                page = (yield from self.send(method, params, **options)).result
            except (MissingCapability, RpcError) as error:
                # Many servers that declare resources have no method for templates.
                absent = isinstance(error, MissingCapability) or (error.code == METHOD_NOT_FOUND and not cursors)
                if absent and not self._driver.options.get("strict"):
                    return []
                if cursors:
                    self._driver.cache.invalidate()  # a cached page may hold a cursor that has lapsed
                raise
            cursor = page.get("nextCursor")
            if not isinstance(page.get(key), list) or not isinstance(cursor, str | None):
                raise InvalidMessage(f"The result of {method} needs a list of {key}, and a string as any nextCursor.")
            for item in page[key]:
                try:
                    items.append(msgspec.convert(item, kind))
                except msgspec.ValidationError as error:
                    log.warning("A malformed item of %s is left out: %s.", method, error)
            if cursor is None:
                return items
            if cursor in cursors:
                raise InvalidMessage(f"The server repeats the cursor {cursor[:100]!r}, so {method} would never end.")
            cursors.add(cursor)
            params = {"cursor": cursor}
        raise LimitExceeded(limits.exceeded("pages", f"The result of {method}"))

    def read_resource(self, uri: str, **options: Unpack[CallOptions]) -> Operation[types.ReadResourceResult]:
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
            self._driver.scheduler.spawn(listening.feed(on_change))
        return listening

    # Tools

    def call_tool(
        self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]
    ) -> Operation[types.CallToolResult]:
        """A tool's own failure is a result with `is_error`; a result that breaks the tool's schema raises.

        If the server runs it as a task, this waits for the task, and cancels it if the call is given up.
        """
        driver = self._driver
        if self._has_tasks and driver.options.get("tasks", True):
            return (yield from self._call_and_wait(name, arguments, options))
        known = driver.tools.get(name) or (yield from self._look_up(name, options))
        # Most calls need none of what send_tool and check_tool add, and skip them for speed.
        if known.check is None or driver.transport is None or driver.transport.mirrors:
            response = yield from self.send_tool(name, arguments, **options)
        else:
            response = yield from driver.request("tools/call", _named(name, arguments), options)
        result = _decode(response)
        if known.schema is not None and not result.is_error and self._problem(name, known, result):
            return (yield from self.check_tool(name, result, **options))
        return _tidy(result)

    def send_tool(self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]) -> Operation[Response]:
        """The first half of `call_tool`: the reply as it came."""
        return self._send_tool(name, arguments, options, {})

    def _send_tool(self, name: str, arguments: Arguments, options: CallOptions, more: Json) -> Operation[Response]:
        known = self._driver.tools.get(name) or (yield from self._look_up(name, options))
        self._compile(name, known)  # a schema that cannot be used is better found before the tool has acted
        params = _named(name, arguments) | more
        try:
            return (yield from self._driver.request("tools/call", params, self._mirrored(known, arguments, options)))
        except RpcError as error:
            if known is _UNLISTED:
                self._driver.tools.pop(name, None)  # it does not exist, or not yet
            if error.code != HEADER_MISMATCH:
                raise
            current = yield from self._look_up(name, options, fresh=True)
            if current.mirrors == known.mirrors:
                raise
        return (yield from self._driver.request("tools/call", params, self._mirrored(current, arguments, options)))

    def check_tool(
        self, name: str, result: types.CallToolResult, **options: Unpack[CallOptions]
    ) -> Operation[types.CallToolResult]:
        """The second half of `call_tool`, for a result however it was obtained."""
        known = self._driver.tools.get(name) or (yield from self._look_up(name, options))
        if not result.is_error and (problem := self._problem(name, known, result)):
            # The tool may have changed since it was listed.
            current = yield from self._look_up(name, options, fresh=True)
            if current is _UNLISTED or self._problem(name, current, result):
                raise InvalidMessage(f"The result of the tool {name!r} breaks its output schema: {problem}")
        return _tidy(result)

    # Tasks

    def start_task(
        self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]
    ) -> Operation[tasks.Task]:
        """Call a tool, and return as soon as it is a task."""
        return self._start_task(name, arguments, options, ("optional", "required"))

    def wait_task(self, task: tasks.Task | str, **options: Unpack[CallOptions]) -> Operation[types.CallToolResult]:
        """The result of a task, or of the one with this id, whoever started it. Giving up leaves it running."""
        if isinstance(task, tasks.Task) and task.result is not None:
            return task.result
        result = _decode(_as_response((yield from self._follow(task, options).result())))
        if isinstance(task, str) or task.tool is None:
            return _tidy(result)
        return (yield from self.check_tool(task.tool, result, **options))

    def get_task(self, task: tasks.Task | str, **options: Unpack[CallOptions]) -> Operation[tasks.Task]:
        """Its `status` and `message` now."""
        if isinstance(task, tasks.Task) and task.id is None:
            return task
        state = tasks.state_of((yield from self._follow(task, options).request("tasks/get")))
        return tasks.Task(state.task_id, state.status, state.status_message, getattr(task, "tool", None))

    def cancel_task(self, task: tasks.Task | str, **options: Unpack[CallOptions]) -> Operation[None]:
        if isinstance(task, str) or task.id is not None:
            yield from self._follow(task, options).request("tasks/cancel")

    def _follow(self, task: tasks.Task | str, options: CallOptions) -> tasks.Following:
        return tasks.Following(self, self._driver, task if isinstance(task, str) else str(task.id), options)

    def _start_task(
        self, name: str, arguments: Arguments, options: CallOptions, supports: tuple[str, ...]
    ) -> Operation[tasks.Task]:
        """In the older form it is the client that chooses, and we do so for tools whose support is among `supports`."""
        if resumed := tasks.id_in(options.get("state")):
            return tasks.Task(resumed, "input_required", tool=name)
        stateless = (yield from self.negotiate()).revision.stateless
        known = self._driver.tools.get(name) or (yield from self._look_up(name, options))
        more: Json = {"task": {}} if self._has_tasks and not stateless and known.task_support in supports else {}
        sent = tasks.declaring(self._driver, options) if self._has_tasks and stateless else options
        response = yield from self._send_tool(name, arguments, sent, more)
        if response.kind == "task" or (more and "task" in response.result):
            state = tasks.state_of(response.result["task"] if more else response.result)
            return tasks.Task(state.task_id, state.status, state.status_message, name)
        result = yield from self.check_tool(name, _decode(response), **options)
        return tasks.Task(None, "completed", None, name, result)

    def _call_and_wait(self, name: str, arguments: Arguments, options: CallOptions) -> Operation[types.CallToolResult]:
        task = yield from self._start_task(name, arguments, options, ("required",))
        try:
            return (yield from self.wait_task(task, **options))
        except BaseException as error:
            # Nobody else has its id. The other errors mean that it has ended, is out of reach, or will be resumed.
            given_up = isinstance(error, RequestTimeout) or not isinstance(error, McpError)
            if given_up and self._driver.ended is None:
                self._driver.scheduler.spawn(self._follow(task, options).abandon())
            raise

    def _look_up(self, name: str, options: CallOptions, fresh: bool = False) -> Operation[_Known]:
        driver = self._driver
        while self._looking_up is not None:
            timeout = options.get("timeout") or driver.options.get("timeout") or driver.limits.idle_time
            if (yield from driver.scheduler.within(timeout, self._wait_for_look_up(), True)):
                return _UNLISTED
        if not fresh and name in driver.tools:
            return driver.tools[name]  # type: ignore[no-any-return]
        self._looking_up = gate = Inbox(driver.scheduler)
        try:
            yield from self.list_tools(timeout=options.get("timeout"), headers=options.get("headers"), fresh=fresh)
        except (RpcError, InvalidMessage, LimitExceeded, MissingCapability):
            pass  # a server need not list a tool to run it
        except (RequestTimeout, HttpError):
            return _UNLISTED  # for this call alone
        finally:
            self._looking_up = None
            gate.close()
        return driver.tools.setdefault(name, _UNLISTED)  # type: ignore[no-any-return]

    def _wait_for_look_up(self) -> Operation[bool]:
        while self._looking_up is not None:
            yield self._looking_up
        return False

    def _mirrored(self, known: _Known, arguments: Arguments, options: CallOptions) -> CallOptions:
        transport = self._driver.connected()
        server = transport.connection.server
        if not known.mirrors or not transport.mirrors or (server is not None and not server.revision.stateless):
            return options
        headers, given = dict(options.get("headers") or {}), plain(arguments or {})
        for header, path in known.mirrors.items():
            try:
                if (value := mirror.value_at(given, path)) is not None:
                    headers[header] = mirror.encode(value)
            except ValueError as error:
                raise Misuse(f"The argument {'.'.join(path)} cannot be sent: {error}.") from None
        return {**options, "headers": headers}

    def _compile(self, name: str, known: _Known) -> None:
        if known.check is None and known is not _UNLISTED:
            try:
                known.check = self._validator(known.schema) if self._validator and known.schema else lambda _: None
            except ValueError as error:
                fix = "Pass validator=None to call it unchecked."
                raise InvalidMessage(f"The output schema of the tool {name!r} cannot be used. {error} {fix}") from None

    def _problem(self, name: str, known: _Known, result: types.CallToolResult) -> str | None:
        if known.check is None:
            self._compile(name, known)
        if known.check is None or known.schema is None or self._validator is None:
            return None
        if result.structured_content is UNSET:
            return "it has no structuredContent"
        return known.check(result.structured_content)


def _named(name: str, arguments: Arguments) -> Json:
    if type(arguments) is not dict:
        arguments = {} if arguments is None else dict(arguments) if isinstance(arguments, Mapping) else arguments
    return {"name": name, "arguments": arguments}


def _decode(response: Response) -> types.CallToolResult:
    try:
        return response.result_as(types.CallToolResult)
    except InvalidMessage:
        if "content" in response.result or "structuredContent" not in response.result:
            raise
    # Some servers leave out the text when they send data.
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
