"""A server that says what a test tells it to, right or wrong."""

from collections.abc import Mapping
from typing import Any

from ..engine.revisions import REVISIONS
from ..wire import json
from ..wire.errors import METHOD_NOT_FOUND, RpcError
from ..wire.types import Json
from .link import as_object

_CAPABILITIES: Json = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
}


class ScriptedServer:
    """A server for a Pair that says what the test tells it to, right or wrong. `seen` lists what it was sent.

    `replies` maps a method, or "*" for any other, to a reply or to a function from the message to one.
    A dict is a result, unless it has "jsonrpc" and so is a whole message. An RpcError is an error. None is silence.
    Bytes are a line, sent as it is. A list is several of these. It negotiates and answers ping unless told otherwise.
    """

    def __init__(self, replies: Mapping[str, Any] | None = None, *, capabilities: Json | None = None) -> None:
        self.replies = dict(replies or {})
        self.seen: list[Json] = []
        self._capabilities = _CAPABILITIES if capabilities is None else capabilities
        self._latest: ScriptedEnd | None = None

    @property
    def methods(self) -> list[str]:
        """The method of each request and notification that it has seen."""
        return [message["method"] for message in self.seen if "method" in message]

    def send(self, message: Json | bytes) -> None:
        """Send a whole message or a line to the client that spoke last. It arrives when the Pair next settles."""
        if self._latest is None:
            raise AssertionError("No client has spoken to this server yet.")
        self._latest.unsent.append(message if isinstance(message, bytes) else json.encode(message))

    def connection(self) -> "ScriptedEnd":
        """A connection with `receive_data` and `data_to_send`, for serving the script on a stream of your own."""
        return ScriptedEnd(self)

    def _hear(self, end: "ScriptedEnd", message: Json) -> None:
        self._latest = end
        self.seen.append(message)
        if "method" not in message:
            return
        reply = self.replies.get(message["method"], self._usual)
        try:
            reply = reply(message) if callable(reply) else reply
        except RpcError as error:
            reply = error
        for it in reply if isinstance(reply, list) else [reply]:
            if isinstance(it, bytes) or (isinstance(it, Mapping) and "jsonrpc" in it):
                self.send(it if isinstance(it, bytes) else dict(it))
            elif it is not None and "id" in message:
                outcome = {"error": it.to_wire()} if isinstance(it, RpcError) else {"result": it}
                self.send({"jsonrpc": "2.0", "id": message["id"], **outcome})

    def _usual(self, message: Json) -> Any:
        method = message["method"]
        if method == "server/discover":
            versions = [version for version, it in REVISIONS.items() if it.stateless]
            return {"supportedVersions": versions, "capabilities": self._capabilities}
        if method == "initialize":
            version, info = message["params"]["protocolVersion"], {"name": "scripted", "version": "1"}
            return {"protocolVersion": version, "capabilities": self._capabilities, "serverInfo": info}
        if method == "ping":
            return {}
        other = self.replies.get("*", RpcError(METHOD_NOT_FOUND, f"The script has no reply to {method}."))
        return other(message) if callable(other) else other


class ScriptedEnd:
    def __init__(self, server: ScriptedServer) -> None:
        self._server = server
        self._partial = b""
        self.unsent: list[bytes] = []

    def receive_data(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            self._server._hear(self, as_object(line))

    def data_to_send(self) -> bytes:
        lines, self.unsent = self.unsent, []
        return b"".join(line + b"\n" for line in lines)

    def close(self) -> None:
        self.unsent.clear()
