"""A gateway between a client and an upstream, the server's extensions, and a skill as a client reads it."""

import contextlib
import json
import logging
import random
import re
from functools import partial

from sansio_mcp import App, Context, McpError
from sansio_mcp.client.calls import Driver
from sansio_mcp.client.lines import LineTransport
from sansio_mcp.client.session import Session
from sansio_mcp.extensions.apps import Apps
from sansio_mcp.extensions.gateway.forwarding import PureGateway
from sansio_mcp.extensions.gateway.turns import Elsewhere
from sansio_mcp.extensions.gateway.upstreams import Upstream
from sansio_mcp.extensions.skills import InvalidSkill, Skills
from sansio_mcp.extensions.skills.manifest import front_matter
from sansio_mcp.extensions.tasks import Tasks
from sansio_mcp.wire.envelope import SUBSCRIPTION_ID
from sansio_mcp.wire.errors import MissingCapability, PeerError
from sansio_mcp.wire.json import encode
from sansio_mcp.work.jobs import complete_async
from tests import raw
from tests.extensions.virtual import World
from tests.fuzz.conversations import (
    ANSWERS,
    CAN,
    DISCOVERED,
    HAS,
    INITIALIZED,
    LIMITS,
    QUESTIONS,
    filled,
    nothing_masked,
    remember,
    sent_by,
)
from tests.fuzz.inputs import target
from tests.fuzz.web import Script, Socket


class Pipe(Socket):
    """Each message with an id is given the upstream's lines up to the next that names an id."""

    def write(self, data):
        replies = self.script.replies
        for message in map(json.loads, data.splitlines()):
            self.id = json.dumps(message["id"]).encode() if {"id", "method"} <= message.keys() else self.id
            while replies and "id" in message:
                self.inbox.put((line := replies.pop(0)).replace(b'"$ID"', self.id) + b"\n")
                if re.search(rb'"id":|acknowledged', line):
                    break


class Scripted:
    def __init__(self, replies):
        self.script = Script(replies, None)

    def open(self, connection, options, begin, gone):
        def connect():
            yield from ()
            return Pipe(self.script)

        connection.runner = Session(Driver(self.script.scheduler, partial(LineTransport, connect), options))
        self.spawn(connection, begin(connection.runner))

    def close(self, connection):
        pass

    async def run(self, connection, operation):
        return self.spawn(connection, operation)

    def spawn(self, connection, operation):
        value, error = self.script.finish(connection.runner._driver, operation)
        if error and not isinstance(error, McpError | Elsewhere):
            logging.getLogger("sansio_mcp").error("An operation failed.", exc_info=error)
        return error or value

    def after(self, seconds, function):
        function()


def _converse(app, lines, settle=tuple):
    """What the app sends, once every request has ended."""
    connection, names, sent = app.connection(), {}, []
    connection.principal = "ada"

    def take(events):
        for event in events:
            with contextlib.suppress(StopIteration):
                complete_async(app.start(connection, event)).send(None)
        settle()
        for message in sent_by(connection):
            sent.append(message)
            remember(names, message)
            if task := re.search(r"'taskId': '(\w+)", repr(message)):
                names[b"$TASK"] = task[1].encode()

    # An upstream that fails a subscription, or asks what it may not outside a call, leaves no caller to tell.
    with nothing_masked(but=(PeerError, MissingCapability)):
        for line in lines:
            take(connection.receive_data(filled(line, names) + b"\n"))
            take(connection.advance(0))
        take(connection.close())
    assert connection.idle
    return sent


def through_gateway(data):
    lines, app = data.split(b"\n"), App("gateway", limits=LIMITS)
    gateway = PureGateway(app, Scripted([it[1:] for it in lines if it.startswith(b"<")]))
    gateway._add(Upstream("up", None, {}, None))
    return _converse(app, [it for it in lines if not it.startswith(b"<")])


def up(result=None, **message):
    return b"<" + raw.line(**message or {"id": "$ID", "result": result})


def older(method, id=1, **params):
    return raw.line(id=id, method=method, params=params)


_AGREED = {"notifications": {"resourceSubscriptions": ["a:b"]}, "_meta": {SUBSCRIPTION_ID: "$ID"}}
_ALL = {**DISCOVERED, "capabilities": {**HAS, "completions": {}}}
NEWER = up(_ALL) + up(method="notifications/subscriptions/acknowledged", params=_AGREED)
OLDER = up(id="$ID", error={"code": -32601, "message": "No."}) + up(INITIALIZED) + up({})
_SCHEMA = {"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"maximum": 1}}}
_TOOL = {"name": "t", "inputSchema": _SCHEMA, "outputSchema": {"anyOf": [{"$ref": "#"}]}, "_meta": {"a": 1}}
_BLOCKS = [{"type": "resource_link", "uri": "a:b", "name": "b"}, {"type": "resource", "resource": {"uri": "a:b"}}]
_RESULT = {"content": [*_BLOCKS, {"type": "audio"}], "structuredContent": {"a": 1}, "_meta": {"a": 1}}
_CALL = {"name": "up_t", "arguments": {"a": 1}}
_YES = ANSWERS["elicitation/create"]
_LISTED = up({"tools": [_TOOL]})
_EXCHANGES = [
    ("tools/list", {}, _LISTED),
    ("resources/list", {}, up({"resources": [{"uri": "a:b", "name": "b", "size": 1}]})),
    (
        "tools/call",
        {**_CALL, "_meta": {"progressToken": 1, "io.modelcontextprotocol/logLevel": "debug"}},
        _LISTED
        + up(method="notifications/progress", params={"progressToken": "call-4", "progress": 1, "total": 2})
        + up(method="notifications/message", params={"level": "info", "data": {"a": 1}})
        + up(_RESULT)
        + _LISTED,
    ),
    ("prompts/get", {"name": "up_p"}, up({"messages": [{"role": "user", "content": _BLOCKS[0]}]})),
    ("resources/read", {"uri": "up+a:b"}, up({"contents": [{"uri": "a:b", "text": ""}], "ttlMs": 1})),
    (
        "completion/complete",
        {"ref": {"type": "ref/prompt", "name": "up_p"}, "argument": {"name": "a", "value": ""}},
        up(id="$ID", error={"code": 1, "message": "No.", "data": {"a": 1}}),
    ),
]
_ASKS = up({"resultType": "input_required", "inputRequests": {"k": QUESTIONS[0]}, "requestState": "s"})


@target(
    *(
        start + NEWER + request + replies
        for method, params, replies in _EXCHANGES
        for start, request in [
            (b"", raw.request(method, meta=params.get("_meta"), **params)),
            (raw.initialize("2025-03-26"), older(method, **params)),
        ]
    ),
    raw.request("tools/call", **_CALL)
    + raw.request("tools/call", 2, **_CALL, requestState="$STATE", inputResponses={"upstream-k": _YES})
    + (NEWER + _LISTED + _ASKS + up(_RESULT)),
    raw.initialize()
    + (older("tools/call", **_CALL) + raw.line(id="$ASKED", result=_YES))
    + (OLDER + _LISTED + up(id="k", **QUESTIONS[0]) + up(_RESULT)),
    raw.request("subscriptions/listen", notifications={"resourceSubscriptions": ["up+a:b"]})
    + (OLDER + up(method="notifications/resources/updated", params={"uri": "a:b"}) + up({})),
)
def gateway(data):
    """Lines that start with < are the upstream's. Neither side makes the gateway fail, and every request ends."""
    through_gateway(data)


_MANIFEST = b"---\nname: a\ndescription: b\n---\n"
_APP = App("extended", limits=LIMITS)
_TASKS, _APPS = Tasks(_APP), Apps(_APP)
Skills(_APP, {"a/SKILL.md": _MANIFEST, "a/b/c": b"\xff"})
_APPS.view("ui://a", name="a")(lambda: "<p>")


@_APP.tool(task="optional", task_marked=True, ui="ui://a")
def work(ctx: Context, rest: object = None):
    _TASKS.begin(ctx)
    ctx.progress(1)
    return repr((_APPS.shown(ctx), ctx.elicit("How many?", int, key="k")))


_OFFERED = {"io.modelcontextprotocol/tasks": {}, "io.modelcontextprotocol/ui": {"mimeTypes": ["text/html"]}}
newer = partial(raw.request, meta={"io.modelcontextprotocol/clientCapabilities": {**CAN, "extensions": _OFFERED}})


def through_extensions(data):
    _APP.settings.random = random.Random(0).randbytes
    _APP.shared.stop()
    (world := World()).serve(_APP)
    return _converse(_APP, data.split(b"\n"), partial(world.advance, 0.25))


@target(
    newer("tools/call", name="work", arguments={"rest": 1})
    + newer("subscriptions/listen", 2, notifications={"taskIds": ["$TASK"]})
    + newer("tasks/update", 3, taskId="$TASK", inputResponses={"1:k": _YES})
    + newer("tasks/get", 4, taskId="$TASK"),
    newer("tools/call", name="work") + newer("tasks/cancel", 2, taskId="$TASK"),
    raw.initialize()
    + older("tools/call", name="work", task={"ttl": 5000}, _meta={"a": 1})
    + older("tasks/result", 2, taskId="$TASK")
    + raw.line(id="$ASKED", result=_YES)
    + older("tasks/list", 3, cursor=None)
    + older("tasks/cancel", 4, taskId="$TASK"),
    newer("skills/list", cursor="skill://a/SKILL.md") + newer("skills/get", uri="skill://a/SKILL.md"),
    newer("resources/directory/read", uri="skill://a", cursor=None) + newer("resources/read", uri="ui://a"),
)
def extensions(data):
    """No request makes tasks, skills or apps fail, and every request ends. $TASK is the last task's id."""
    through_extensions(data)


@target(
    _MANIFEST,
    b"---\nname: 'a'\ndescription: >-\n  b\nc: [1_0, 0x1f, 1.5e3, 2026-01-01, ~, {? d : &e no}]\n<<: {f: 1}\n---\n",
    b'---\nname: "\\u00e9\\U0001F600"\ndescription: !!str b\nc: [!!int 1, !!bool true, !!float 1]\n---\n',
    b"---\n%YAML 1.2\n--- !!map\nname: a\ndescription: |2\n  b\nc: !!omap [d: 1]\ne: !!pairs [f: 1]\n---\n",
)
def skills(data):
    """Front matter is refused, or can be sent as JSON."""
    with contextlib.suppress(InvalidSkill):
        assert json.loads(encode(front_matter(data, "It")))["name"]
