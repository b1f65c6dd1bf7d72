"""A server's side of one byte stream, as a runtime sees it: bytes in, jobs and bytes out."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from ..engine.events import Event, Request
from ..wire.errors import INVALID_REQUEST, RpcError
from .jobs import Job

if TYPE_CHECKING:
    from .app import App


# A runtime sends what it has after this many jobs of one read, so that the peer works on those replies, and sends
# more requests, while the rest are run.
BATCH = 32


class Channel(Protocol):
    """After any call here, and after finishing a job, a runtime sends `data_to_send` and reads `deadline`.

    A channel is made with a `wake` function that any thread may call. The runtime then calls `advance` soon.
    """

    def receive_data(self, data: bytes, now: float) -> list[Job]: ...

    def receive_eof(self) -> list[Job]:
        """The peer will send no more, but may still be reading."""

    def advance(self, now: float) -> list[Job]: ...

    def data_to_send(self) -> bytes: ...

    def congest(self, congested: bool) -> None:
        """The runtime holds more than Limits.unsent_bytes and has stopped reading, or it no longer does."""

    def shut_down(self) -> list[Job]:
        """Take nothing new, and finish what is open."""

    def close(self) -> list[Job]:
        """The stream is gone."""

    @property
    def deadline(self) -> float | None: ...

    @property
    def finished(self) -> bool:
        """The stream can be closed once what has been taken from `data_to_send` is written."""


OpenChannel = Callable[[Callable[[], object]], Channel]


class LineChannel:
    """One message a line: stdio, and any stream like it."""

    def __init__(
        self, app: "App", wake: Callable[[], object], principal: str | None = None, request: Any = None
    ) -> None:
        self._start = app.start
        self.connection = app.connection(principal=principal, request=request, wake=wake)
        self.connection.held = []
        self.data_to_send = self.connection.data_to_send

    def _jobs(self, events: list[Event]) -> list[Job]:
        start, connection = self._start, self.connection
        return [job for event in events if (job := start(connection, event)) is not None]

    def receive_data(self, data: bytes, now: float) -> list[Job]:
        return self._jobs(self.connection.receive_data(data))

    def receive_eof(self) -> list[Job]:
        return self._jobs(self.connection.receive_eof())

    def advance(self, now: float) -> list[Job]:
        return self._jobs(self.connection.advance(now))

    def congest(self, congested: bool) -> None:
        self.connection.congested = congested

    def shut_down(self) -> list[Job]:
        return self._jobs(self.connection.shut_down())

    def close(self) -> list[Job]:
        return self._jobs(self.connection.close())

    @property
    def deadline(self) -> float | None:
        return self.connection.deadline

    @property
    def finished(self) -> bool:
        return self.connection.at_eof and self.connection.idle


class Tokenless:
    """The `transport` of a connection that may be anyone's and has no token, so holds no scopes."""

    def __init__(self, app: "App") -> None:
        self._tools = app.router.tools.entries

    def admit(self, request: Request) -> None:
        if (tool := self._tools.get(request.target)) and tool.scopes:
            scopes = " ".join(sorted(tool.scopes))
            raise RpcError(INVALID_REQUEST, f"This tool needs the scopes {scopes}, which only auth= can grant.")


class SocketChannel(LineChannel):
    """Lines on a socket that a web page could send to. What starts like HTTP, TLS or STUN is closed, unread."""

    _started = False

    def receive_data(self, data: bytes, now: float) -> list[Job]:
        if not self._started and (first := data.lstrip()[:1]):
            self._started = True
            if first.isupper() or first < b" ":
                return self.close()
        return super().receive_data(data, now)
