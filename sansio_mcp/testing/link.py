"""One connection in memory, and what a test makes go wrong on it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import attrs

from ..engine.events import Event
from ..engine.server import ServerConnection
from ..wire import json
from ..wire.types import Json
from .running import Runner


class Message(NamedTuple):
    time: float
    sender: str  # "client" or "server", or "fault" for a note of what the link did
    line: bytes


@attrs.define(eq=False)
class Fault:
    """What happens to the next `times` replies to `method`."""

    kind: Literal["stall", "drop", "repeat", "garble", "hang up"]
    method: str
    times: float
    seconds: float = math.inf
    into: bytes | None = None


class ServerEnd(Protocol):
    def receive_data(self, data: bytes) -> None: ...

    def data_to_send(self) -> bytes: ...

    def close(self) -> None: ...


class EngineEnd:
    """A ServerConnection, whose events go to `saw`."""

    def __init__(self, connection: ServerConnection, saw: Callable[[ServerConnection, list[Event]], None]) -> None:
        self.connection, self.saw = connection, partial(saw, connection)

    def receive_data(self, data: bytes) -> None:
        self.saw(self.connection.receive_data(data))

    def data_to_send(self) -> bytes:
        return self.connection.data_to_send()

    def close(self) -> None:
        self.saw(self.connection.close())


@attrs.define(eq=False)
class Link:
    """`deliver` is given what reaches the client, and `ended` is called when nothing more will."""

    server: ServerEnd
    deliver: Callable[[bytes], object]
    ended: Callable[[], object]
    runner: Runner
    faults: list[Fault]
    log: Callable[[Message], object]
    messages: list[Message] = attrs.Factory(list)
    is_open: bool = True
    _unread: bytes = b""
    _methods: dict[Any, str] = attrs.Factory(dict)  # of the client's requests, by id

    def write(self, data: bytes) -> None:
        self._unread += data

    def move(self) -> bool:
        """Carry what each side has sent. False if there was nothing."""
        if not self.is_open:
            return False
        sent, self._unread = self._unread, b""
        for line in sent.splitlines():
            self._note("client", line)
            if "method" in (message := as_object(line)) and "id" in message:
                self._methods[message["id"]] = message["method"]
        self.server.receive_data(sent)
        replies = self.server.data_to_send()
        if not self.faults:
            for line in replies.splitlines():
                self._note("server", line)
            self._pass_on(replies)
        else:
            for line in replies.splitlines():
                self._spoil(line)
        return bool(sent or replies)

    def hang_up(self) -> None:
        if self.is_open:
            self.is_open = False
            self.server.close()
            self.ended()

    def _spoil(self, line: bytes) -> None:
        """Pass on one of the server's messages, as the first fault for its method has it."""
        if not self.is_open:
            return
        self._note("server", line)
        message = as_object(line)
        id = message.get("id")
        method = self._methods.get(id) if "method" not in message and isinstance(id, int | str) else None
        fault = next((it for it in self.faults if it.method == (method or message.get("method"))), None)
        if fault is None:
            return self._pass_on(line + b"\n")
        fault.times -= 1
        if fault.times <= 0:
            self.faults.remove(fault)
        self._note("fault", f"{fault.kind}: the message above".encode())
        if fault.kind == "stall" and fault.seconds < math.inf:
            self.runner.timers.add(self.runner.now + fault.seconds, partial(self._pass_on, line + b"\n"))
        elif fault.kind == "repeat":
            self._pass_on((line + b"\n") * 2)
        elif fault.kind == "garble":
            self._pass_on((line[: len(line) // 2] if fault.into is None else fault.into) + b"\n")
        elif fault.kind == "hang up":
            self.hang_up()

    def _pass_on(self, data: bytes) -> None:
        if self.is_open and data:
            self.deliver(data)

    def _note(self, sender: str, line: bytes) -> None:
        self.messages.append(message := Message(self.runner.now, sender, line))
        self.log(message)


def as_object(line: bytes) -> Json:
    """Empty for whatever is not a JSON object."""
    try:
        value = json.decode(line)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
