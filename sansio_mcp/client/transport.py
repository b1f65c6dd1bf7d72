"""What every transport of a client has: one ClientConnection, its timer, and somewhere to send its events."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import Context as Variables
from typing import Any, Literal, Protocol

from ..engine.client import ClientConnection
from ..engine.events import Event
from ..wire.errors import ConnectionClosed, McpError
from ..work.scheduler import Inbox, Operation, Scheduler
from ..work.timers import Timer

log = logging.getLogger("sansio_mcp.client")

Trace = Callable[[Literal["sent", "received"], bytes], object]


class Unsent(ConnectionClosed):
    """The server is known not to have run the call, so it is safe to send again."""


class Stream(Protocol):
    """An open byte stream."""

    @property
    def quiet(self) -> bool:
        """It has not ended, and nothing waits to be read."""

    def read(self) -> Operation[bytes]:
        """Empty at its end. May raise an McpError that says why it ended."""

    def write(self, data: bytes) -> None: ...

    def close(self) -> Operation[None]:
        """Send what is unsent, then end it and whatever is behind it."""

    def abort(self) -> None: ...


class Ticket(Inbox, kw_only=True):
    """The `owner` of a call: where its events go, and the headers and callbacks that it brought."""

    variables: Variables  # its caller's
    answerers: Mapping[str, Any] | None = None
    headers: Mapping[str, str] | None = None


class Receiver(Protocol):
    """Whoever a transport gives its events to."""

    scheduler: Scheduler
    trace: Trace | None

    def dispatch(self, transport: "Transport", events: list[Event]) -> None: ...

    def retire(self, transport: "Transport", error: McpError) -> None:
        """It takes no new calls. `error` is Unsent if nothing was lost by that."""

    def interrupt(self, transport: "Transport", error: McpError) -> None:
        """Notices may have been missed, and the server may have forgotten who wants them."""

    def forget(self) -> None:
        """What was cached may be out of date, or another user's."""


class Transport(ABC):
    """Lives as long as its connection. To reconnect, a client makes another."""

    mirrors = False  # whether tools' arguments are repeated in headers
    one_stream = True  # whether everything arrives on the stream that was opened last

    def __init__(self, receiver: Receiver, connection: ClientConnection) -> None:
        self.receiver = receiver
        self.connection = connection
        self.scheduler = receiver.scheduler
        self._timer: Timer | None = None
        self._due = math.inf
        self._holds = 0
        self._held_at = self._held_for = 0.0

    @abstractmethod
    def send(self) -> None:
        """Take the connection's output."""

    @abstractmethod
    def close(self) -> Operation[None]: ...

    def ready(self) -> Operation[None]:
        """After negotiation: wait until the server can reach us."""
        yield from ()

    def now(self) -> float:
        """The connection's time, which stands still while a person signs in."""
        return (self._held_at if self._holds else self.scheduler.clock()) - self._held_for

    @contextmanager
    def holding_time(self) -> Iterator[None]:
        if not self._holds:
            self._held_at = self.scheduler.clock()
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            if not self._holds:
                self._held_for += self.scheduler.clock() - self._held_at
                self.scheduler.soon(self.flush)

    def deliver(self, events: list[Event]) -> None:
        self.receiver.dispatch(self, events)
        self.flush()

    def flush(self) -> None:
        """Call this after any use of the connection."""
        self.send()
        deadline = self.connection.deadline
        if deadline is not None and deadline < self._due:
            now = self.now()
            if deadline <= now:
                self.deliver(self.connection.advance(now))
            elif not self._holds:
                if self._timer is not None:
                    self._timer.cancel()
                self._due, self._timer = deadline, self.scheduler.after(deadline - now, self._time_up)

    def _time_up(self) -> None:
        self._due = math.inf
        self.flush()

    def lose(self, error: McpError) -> None:
        """The server is gone."""
        if not self.connection.at_eof:
            self.receiver.retire(self, error)
            self.receiver.dispatch(self, self.connection.receive_eof(error))

    def traced(self, direction: Literal["sent", "received"], message: bytes) -> bytes:
        if self.receiver.trace is not None:
            try:
                self.receiver.trace(direction, message)
            except Exception:
                log.exception("The trace function failed.")
        return message
