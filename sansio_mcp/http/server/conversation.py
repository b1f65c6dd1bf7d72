"""One WebSocket's messages, behind the endpoint's guards. Someone else does the framing."""

from collections.abc import Callable
from contextvars import Context as Variables
from contextvars import copy_context
from typing import Any

from msgspec import Struct

from ...engine.budget import Share
from ...engine.events import Event
from ...engine.server import ServerConnection
from ...engine.transport import Caller
from ...wire import subprotocols
from ...wire.envelope import Malformed
from ...wire.subprotocols import CBOR, JSON, Frame, is_spoken
from ...work.effects import Steps, nothing
from ...work.jobs import Gate, Job
from ..values import HttpResponse
from .common import Common
from .guards import judge
from .head import Head
from .replies import Fields, fields_of, refusal


class Handshake(Struct, frozen=True):
    """The answer to a WebSocket's request: the subprotocol to accept it with, or the response that refuses it."""

    status: int
    subprotocol: str | None = None
    headers: Fields = ()
    body: bytes = b""

    @property
    def accepted(self) -> bool:
        """Whether to go on with the WebSocket, rather than send the refusal."""
        return self.status == 101


class Conversation:
    """A Channel that takes one frame's payload at a time. `frames` turns its `data_to_send` into those to send.

    Call `begin` first, send `handshake` once that is set, and close with `farewell` when it is `finished`.

    Credentials are checked again before each message, as they would be over HTTP, and now and then for a subscriber.
    Once they are refused, open calls finish, nothing more is run, and the conversation ends.
    """

    def __init__(self, common: Common[Job], head: Head, offered: list[str], wake: Callable[[], object]) -> None:
        self._common, self._head, self._limits, self._wake = common, head, common.settings.limits, wake
        self.connection = ServerConnection(common.settings, wake=wake, transport=head)
        self.gate = Gate(self._limits.unsent_bytes)
        self.share = Share(common.settings.budget, self.connection.owner, in_transit=True)
        self.handshake: Handshake | None = None
        self._subprotocol = next((name for name in (CBOR, JSON) if name in offered and is_spoken(name)), None)
        head.carries_bytes = self._subprotocol == CBOR
        # Set at once if the request is refused whoever makes it. Then the host need not ask who does.
        self.refusal = common.guards.screen_site(head)
        if self.refusal is None and offered and self._subprotocol is None:
            self.refusal = refusal(400, f"The subprotocol is {JSON} or {CBOR}.")
        self._on_handshake: Callable[[], object] = nothing
        # Each check of the credentials starts from the host's context, and requests from what the last one left.
        self._hosts_variables = self._variables = common.variables
        self._waiting: list[Frame | Malformed] = []  # for the next check
        self._cleared: list[Frame | Malformed] = []  # by the last check
        self._waiting_size = 0
        self._checking = False
        self._deferred = False  # whether that check has become a job, and so must wake the runtime when it ends
        self._due: float | None = None

    def begin(
        self,
        now: float,
        user: object = None,
        request: Any = None,
        variables: Variables | None = None,
        on_handshake: Callable[[], object] = nothing,
    ) -> list[Job]:
        """As `Exchange.receive`. `on_handshake` is called once `handshake` is set, here or as a job finishes."""
        self.connection.request, self._on_handshake = request, on_handshake
        self._hosts_variables = self._variables = copy_context() if variables is None else variables
        verdict = self.refusal or judge(user)
        if self._common.guards.auth is None or isinstance(verdict, HttpResponse):
            self._decide(verdict)
        else:
            self._due = now
        return self.advance(now)

    def _decide(self, verdict: Caller | HttpResponse) -> None:
        if isinstance(verdict, HttpResponse):
            self.refusal = verdict
        elif self.handshake is not None and verdict.principal != self.connection.principal:
            self.refusal = refusal(403, "The credentials have become another user's.")
        else:
            self.connection.principal, self._head.identity = verdict.principal, verdict.identity
            self.share.owner = self.connection.owner
        if self.handshake is None:
            if self.refusal is None:
                self.handshake = Handshake(101, self._subprotocol)
            else:
                headers = *fields_of(self.refusal), (b"content-length", b"%d" % len(self.refusal.body))
                self.handshake = Handshake(self.refusal.status, None, headers, self.refusal.body)
            self._on_handshake()

    def _check(self, frames: list[Frame | Malformed], variables: Variables) -> Steps[None]:
        self._decide((yield from self._common.guards.identify(self._head)))
        if self.refusal is None:
            self._cleared += frames
            self._variables = variables
        self._checking = False
        if self._deferred:
            self._wake()

    def receive_data(self, frame: Frame | Malformed, now: float) -> list[Job]:
        """Take one frame's payload."""
        if self._common.guards.auth is None:
            self._cleared.append(frame)
        elif self.refusal is None:
            self._waiting.append(frame)
            self._waiting_size += 64 + (0 if isinstance(frame, Malformed) else len(frame))
            if self._waiting_size > self._limits.message_size + self._limits.unsent_bytes:
                self._decide(refusal(503, self._limits.exceeded("unsent_bytes", "What waits for auth=")))
        return self._proceed(now, [])

    def advance(self, now: float) -> list[Job]:
        return self.gate.release() + self._proceed(now, self.connection.advance(now))

    def _proceed(self, now: float, events: list[Event]) -> list[Job]:
        connection, limits, check = self.connection, self._limits, None
        if self._due is not None and (self._waiting or now >= self._due):
            self._due = now + limits.keep_alive_time
            if not self._checking and self.refusal is None:
                frames, self._waiting, self._waiting_size = self._waiting, [], 0
                self._checking, self._deferred = True, False
                variables = self._hosts_variables.copy()
                check = self._common.begin(self._check(frames, variables), variables)
                self._deferred = True
        frames, self._cleared = self._cleared, []
        for frame in frames:
            message = subprotocols.unpack(frame, self._subprotocol, limits.message_size, limits.nesting)
            parsed = (message, b"") if isinstance(message, Malformed) else connection.parse(message)
            events += connection.receive_parsed(*parsed)
        if self.refusal is not None:
            events += connection.shut_down()
        return self._start(events) + ([] if check is None else [check])

    def _start(self, events: list[Event]) -> list[Job]:
        start, connection, variables, gate = self._common.start, self.connection, self._variables, self.gate
        return [job for event in events if (job := start(connection, event, variables, gate)) is not None]

    def frames_to_send(self) -> list[Frame]:
        """The payload of each frame that is ready: text, or bytes under the CBOR subprotocol."""
        self.gate.empty()
        routed = self.connection.routed_to_send()
        return [subprotocols.pack(it.message, self._subprotocol, it.payloads) for it in routed]

    def data_to_send(self) -> bytes:
        """In place of `frames_to_send`, for a runtime that queues bytes."""
        if self._subprotocol == CBOR:
            return subprotocols.join_frames(self.frames_to_send())
        self.gate.empty()
        return self.connection.data_to_send()

    def frames(self, data: bytes) -> list[Frame]:
        """The payloads in what `data_to_send` gave."""
        if self._subprotocol == CBOR:
            return subprotocols.split_frames(data)
        return [line.decode() for line in data.splitlines()]

    def congest(self, congested: bool) -> None:
        self.connection.congested = congested
        self.gate.congest(congested)

    def shut_down(self) -> list[Job]:
        return self._start(self.connection.shut_down())

    def close(self) -> list[Job]:
        self._due = None
        return self._start(self.connection.close()) + self.gate.close()

    receive_eof = close

    @property
    def deadline(self) -> float | None:
        if self.gate.due:
            return 0.0
        return min((due for due in (self._due, self.connection.deadline) if due is not None), default=None)

    @property
    def buffered(self) -> int:
        return self._waiting_size

    @property
    def finished(self) -> bool:
        return self.connection.at_eof and self.connection.idle

    @property
    def farewell(self) -> tuple[int, str]:
        """The code and reason to close with."""
        return (1001, "") if self.refusal is None else (1008, subprotocols.LAPSED)
