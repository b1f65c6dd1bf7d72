"""The invariants that can be judged from the bytes alone, checked as each is written."""

import base64
import re

import msgspec

from tests.schemas import NEWEST, Conversation, check
from tests.simulation.loop import ONCE, OWN, PRIVACY, SCHEMA, SILENCE

_messages = re.compile(rb'\{"jsonrpc".*').findall
_secrets = re.compile(rb"secret-of-(\w+)").findall
_session = re.compile(rb"\r\nmcp-session-id: (\S+)").search
_version = re.compile(rb"\r\nmcp-protocol-version: (\S+)").search
_event_ids = re.compile(rb"\nid: (\S+)").findall
_tasks = re.compile(rb'"taskId":"(\w+)"').findall
_decode = msgspec.json.decode
_VERSION = "io.modelcontextprotocol/protocolVersion"
_LISTEN = "io.modelcontextprotocol/subscriptionId"


class Sent:
    """A request on the wire."""

    arrived = ended = cancelled = False

    def __init__(self, message, version):
        self.id, self.method, self.params = message["id"], message["method"], message.get("params") or {}
        self.version, self.conversation = version, Conversation(version)
        self.tag = (self.params.get("arguments") or {}).get("tag")


class Scope:
    """Where ids are unique: a stream of lines, an HTTP session, or one POST outside any."""

    def __init__(self, version=NEWEST):
        self.version = version
        self.requests, self.tokens, self.questions = {}, {}, {}


class Tap:
    def __init__(self, world, wire):
        self.world, self.wire, self.fail = world, wire, world.loop.fail
        self.scope = Scope()
        self.posted = self.session = None
        self.resuming = False

    def _fits(self, conversation, sender, message):
        self.world.counts["messages"] += 1
        try:
            conversation.saw(sender, message)
        except AssertionError as error:
            self.fail(SCHEMA, str(error))

    def from_client(self, data):
        if self.wire.user.rogue:
            return
        if self.wire.http:
            self.posted, self.resuming, session = None, data.startswith(b"GET"), _session(data)
            self.session = session and session[1]
            if self.session and self.session not in self.world.scopes:
                self.world.scopes[self.session] = Scope(_version(data)[1].decode())
            self.scope = self.world.scopes[self.session] if session else Scope()
        for line in _messages(data):
            self._client_said(_decode(line), line)

    def _client_said(self, message, line):
        scope, world, wire = self.scope, self.world, self.wire
        method, id, params = message.get("method"), message.get("id"), message.get("params") or {}
        if method is None:
            question = scope.questions.get(id)
            if question is None:
                return self.fail(OWN, f"the client answered {id!r}, which it was not asked")
            return self._fits(question.conversation, "client", message)
        if id is None:
            if method == "notifications/cancelled" and (sent := scope.requests.get(params["requestId"])):
                self._cancelling(sent)
            return self._fits(Conversation(scope.version), "client", message)
        meta = params.get("_meta") or {}
        sent = Sent(message, meta.get(_VERSION) or params.get("protocolVersion") or scope.version)
        if id in scope.requests:
            self.fail(ONCE, f"the client sent the id {id!r} twice")
        self.posted = scope.requests[id] = scope.tokens[meta.get("progressToken")] = sent
        self._fits(sent.conversation, "client", message)
        if sent.version == NEWEST:
            scope.version = scope.version if method == "server/discover" else NEWEST
        if sent.tag:
            world.calls[sent.tag].sent = sent
            if "requestState" in params or world.loop.chance() < 0.1:
                world.loot["messages"].append((wire.user.principal, line))
        if self.session:
            wire.up.then(setattr, sent, "arrived", wire.process)

    def _cancelling(self, sent):
        wire = self.wire

        def arrived():
            # Over HTTP it can overtake its request, or wait on the store, and it is posted to the call.
            if not wire.http:
                sent.cancelled = not wire.closed
            elif sent.arrived is wire.process and not wire.closed and self.world.store is None:
                wire.loop.after(0.01, setattr, sent, "cancelled", True)

        if not wire.http or sent.arrived:
            wire.up.then(arrived)

    def closed(self):
        """That cancels all but the requests of an HTTP session."""
        if self.session is None:
            for sent in self.scope.requests.values():
                sent.cancelled = True

    def from_server(self, data):
        wire, loot = self.wire, self.world.loot
        for owner in _secrets(data):
            if owner.decode() != str(wire.user.principal):
                self.fail(PRIVACY, f"{wire.user.name} was sent what belongs to {owner.decode()}")
        if wire.user.rogue:
            wire.user.heard(wire, data)
        elif self.session:
            loot["streams"] += [(self.session, id) for id in _event_ids(data)]
        if b"taskId" in data and not wire.user.rogue:
            loot["tasks"] += _tasks(data)
        for line in _messages(data):
            message = _decode(line)
            if wire.user.rogue or ("id" not in message and "error" in message):
                try:
                    check("2025-11-25", "JSONRPCMessage", message)
                except AssertionError as error:
                    self.fail(SCHEMA, str(error))
            else:
                self._server_said(message)

    def _server_said(self, message):
        scope, method, id = self.scope, message.get("method"), message.get("id")
        params = message.get("params") or {}
        if method is not None and id is not None:
            question = scope.questions[id] = Sent(message, scope.version)
            return self._fits(question.conversation, "server", message)
        if method == "notifications/progress":
            sent = scope.tokens.get(params.get("progressToken"))
        elif method is None or (id := (params.get("_meta") or {}).get(_LISTEN)) is not None:
            sent = scope.requests.get(id)
        else:
            return self._fits(Conversation(scope.version), "server", message)
        if sent is None or (self.wire.http and not self.resuming and sent is not self.posted):
            return self.fail(OWN, f"no request here is owed {message}")
        # A stream that is resumed repeats what was written before.
        if sent.ended and not self.resuming:
            self.fail(ONCE, f"request {sent.id} had ended before {message}")
        if sent.cancelled and not self.resuming:
            self.fail(SILENCE, f"request {sent.id} was cancelled before {message}")
        self._fits(sent.conversation, "server", message)
        if method is None:
            sent.ended, result = True, message.get("result") or {}
            if sent.method == "initialize" and result:
                scope.version = result["protocolVersion"]
            if state := result.get("requestState"):
                self.world.states[state] = self.world.loop.now, self.wire.process.keys[0]
                if b"secret-of-" in base64.urlsafe_b64decode(state):
                    self.fail(PRIVACY, "a remembered value can be read in requestState")
