"""HTTP on one byte stream, until a request turns it into a WebSocket."""

from collections.abc import Callable
from typing import Any

from ...wire import subprotocols
from ...wire.websocket import WebSocket, generate_accept_token
from ..values import HttpResponse
from .conversation import Conversation
from .endpoint import Endpoint
from .head import Head, Headers
from .http1 import HttpChannel, head_of
from .replies import Fields, fields_of, refusal


class WebSocketChannel:
    """This has the shape of `app.channel.Channel`."""

    def __init__(
        self, endpoint: Endpoint, scheme: str, wake: Callable[[], object], refuse: HttpResponse | None = None
    ) -> None:
        self._endpoint, self._limits, self._scheme, self._wake = endpoint, endpoint.limits, scheme, wake
        self._inner: HttpChannel | Conversation
        self._inner = http = HttpChannel(endpoint, scheme, wake, refuse)
        http.upgrade = self._upgrade
        self._socket = WebSocket(False, self._limits.message_size)
        self._early: bytes | None = None  # what came behind the upgrade
        self._key = b""
        self._now = self._due = 0.0
        self._answered = self._closing = self._over = False

    def _upgrade(self, path: str, query: bytes, headers: Headers, rest: bytes) -> None:
        head = Head("GET", self._scheme, path, query, headers, self._endpoint.tools, self._endpoint.auth)
        offered = (head.text(b"sec-websocket-protocol") or "").replace(",", " ").split()
        self._inner = talk = Conversation(self._endpoint, head, offered, self._wake)
        self._key, self._early = headers.get(b"sec-websocket-key", b""), rest
        asked = b"upgrade" in headers.get(b"connection", b"").lower() and headers.get(b"sec-websocket-version") == b"13"
        if not asked or len(self._key) != 24:
            why = "A WebSocket's request needs Connection: upgrade, a key and version 13."
            talk.refusal = talk.refusal or refusal(400, why, None, **{"sec-websocket-version": "13"})

    def _begin(self, now: float) -> list[Any]:
        early, self._early = self._early, None
        if early is None or not isinstance(self._inner, Conversation):
            return []
        self._due = now + self._limits.keep_alive_time
        return self._inner.begin(now) + self.receive_data(early, now)

    def receive_data(self, data: bytes, now: float) -> list[Any]:
        self._now, inner = now, self._inner
        if isinstance(inner, HttpChannel):
            return inner.receive_data(data, now) + self._begin(now)
        work = [job for frame in self._socket.receive_data(data) for job in inner.receive_data(frame, now)]
        return work if self._socket.ended is None else work + self.close()

    def advance(self, now: float) -> list[Any]:
        self._now = now
        if self._due and now >= self._due:
            self._due = now + self._limits.keep_alive_time
            silence = self._socket.unanswered_pings * self._limits.keep_alive_time
            if self._closing or silence >= self._limits.connection_idle_time:
                return self.close()
            self._socket.ping()
        return self._inner.advance(now) + self._begin(now)

    def data_to_send(self) -> bytes:
        talk, answer = self._inner, b""
        if isinstance(talk, HttpChannel):
            return talk.data_to_send()
        if not self._answered:
            if not talk.accepted and talk.refusal is None:
                return b""
            self._answered, answer = True, self._answer(talk)
        if not talk.accepted:
            self._over = True
            return answer
        for message in talk.messages_to_send():
            self._socket.send(subprotocols.pack(message, talk.subprotocol))
        if talk.finished and not self._closing:
            # Hanging up before the peer has agreed could lose the last replies.
            self._closing, self._due = True, self._now + self._limits.close_time
            self._socket.close(*talk.farewell)
        return answer + self._socket.data_to_send()

    def _answer(self, talk: Conversation) -> bytes:
        fields: Fields = (b"upgrade", b"websocket"), (b"connection", b"upgrade")
        fields += ((b"sec-websocket-accept", generate_accept_token(self._key)),)
        status, body = 101, b""
        if talk.refusal is not None and not talk.accepted:
            status, body = talk.refusal.status, talk.refusal.body
            fields = *fields_of(talk.refusal), (b"content-length", b"%d" % len(body)), (b"connection", b"close")
        elif talk.subprotocol is not None:
            fields += ((b"sec-websocket-protocol", talk.subprotocol.encode()),)
        return head_of(status, fields, self._endpoint.settings.clock()) + body

    def congest(self, congested: bool) -> None:
        self._inner.congest(congested)

    def shut_down(self) -> list[Any]:
        return self._inner.shut_down()

    def close(self) -> list[Any]:
        self._over = True
        return self._inner.close()

    receive_eof = close

    @property
    def deadline(self) -> float | None:
        due = self._inner.deadline
        return min(due or self._due, self._due) if self._due else due

    @property
    def finished(self) -> bool:
        return self._inner.finished if isinstance(self._inner, HttpChannel) else self._over
