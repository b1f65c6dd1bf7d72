"""The older era's sessions.

An id says all that a plain call needs, so any process can serve one. It is not signed and grants nothing: a client
that makes one up gets what `initialize` would have given it. Its last part is a digest of the rest and the principal.
What a process holds is kept under the whole id, so no other principal can reach it.
"""

import base64
import hashlib
from collections import OrderedDict
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol

import msgspec

from ...engine.budget import LIGHT, Share
from ...engine.events import OlderSession
from ...engine.seal import from_base64url
from ...engine.server import ServerConnection
from ...engine.settings import ServerSettings
from ...wire import json
from ...wire.envelope import Envelope, Id, Malformed
from ...wire.types import Json
from ...work.effects import Steps
from .crowd import Crowd
from .streams import Streams

_FORMAT = "1"
# The id goes in a header of every request, and proxies refuse long ones.
_LONGEST_CAPABILITIES = 1500
_LONGEST_NAME = 64
_LONGEST_ID = 4096
# About what a subscription takes beyond its text, and what a call takes whose client has gone.
_TOPIC_COST, _CALL_COST = 100, 8192
# Revision, capabilities, client, expiry, randomness.
_decode = msgspec.json.Decoder(tuple[str, Json, dict[str, str] | None, int, str]).decode


class Record(msgspec.Struct):
    """What replicas share of a session. Each change has a higher number."""

    number: int = 0
    ended: bool = False
    log_level: str = "info"
    subscribed: list[str] = []


class Member(Protocol):
    """An exchange, as its session and the other replicas see it. Any thread may call these."""

    request_id: Id | None
    settled: bool

    def offer_answer(self, message: Envelope | Malformed, data: bytes) -> bool:
        """Take an answer, if it is to a question of this exchange's call."""

    def cancel(self, reason: str | None) -> None: ...

    def relayed(self, events: bytes, last: bool) -> None:
        """The process that has the call took our answer, or sends the next part of its stream."""

    def unclaimed(self, asked: bool) -> None:
        """No process has the call, or else the store is down and none could be asked."""


class Relay(Protocol):
    """The way to the other replicas, where there is a store. See `app/replica_sessions.py`."""

    @property
    def resting(self) -> bool: ...
    def read(self, id: str) -> Steps[Record | None]: ...
    def end(self, id: str) -> Steps[None]: ...
    def cancel(self, id: str, request_id: Id, reason: str | None) -> Steps[None]: ...
    def announce_standing(self, id: str) -> None: ...
    def took_standing(self, id: str, notices: ServerConnection, resumed: bool, synced: bool) -> None: ...
    def ask(self, exchange: Member, kind: str, id: str, subject: bytes | str) -> None: ...


class _Held(msgspec.Struct):
    session: OlderSession
    expires: float
    share: Share
    weight: int  # of its id, and of what that decodes to
    counted: int | None = None  # how many subscriptions the share was last worked out for
    exchanges: dict[Member, None] = {}
    number: int = 0  # of the last Record


class Sessions:
    """Everything that one process knows of sessions, by id. `lock` is reentrant, where several threads serve."""

    def __init__(self, settings: ServerSettings, lock: AbstractContextManager[Any]) -> None:
        self.streams = Streams(settings, lock)
        self._settings, self._lock = settings, lock
        self._held: dict[str, _Held] = {}
        # The sessions that are not in use. A plain one can be rebuilt from its id; these are in order of last use.
        # An invested one has subscriptions, a log level or streams, which forgetting it would lose.
        self._plain: OrderedDict[str, None] = OrderedDict()
        self._invested: Crowd[str] = Crowd()
        self._ended: Crowd[str] = Crowd()  # by digest
        self._unattended: dict[Member, str | None] = {}  # each with its principal

    def issue(self, session: OlderSession, principal: str | None) -> str:
        """Nothing is held until the id is used."""
        settings, info = self._settings, session.client_info
        client = info and {key: str(info[key])[:_LONGEST_NAME] for key in ("name", "version") if key in info}
        expires = int(settings.clock() + settings.limits.session_time)
        hint = [session.revision.version, _fitted(session.capabilities), client, expires, settings.random(16).hex()]
        text = f"{_FORMAT}.{base64.urlsafe_b64encode(json.encode(hint)).decode().rstrip('=')}"
        return f"{text}.{_digest(text, principal)}"

    def enter(self, id: str, principal: str | None, exchange: Member) -> OlderSession | None:
        """The session, or None if there is no such one for this principal. The exchange must `leave` it."""
        text, _, digest = id.rpartition(".")
        # An id that is held for this principal has passed before. The digest is a tenth of a call's time.
        is_known = (held := self._held.get(id)) is not None and held.share.owner == principal
        if not is_known and (len(id) > _LONGEST_ID or digest != _digest(text, principal)):
            return None
        with self._lock:
            held = None if digest in self._ended else self._held.get(id) or self._read(id, principal)
            if held is None:
                return None
            if held.expires <= self._settings.clock():
                if id in self._held:
                    self.end(id)
                return None
            held.exchanges[exchange] = None
            self._held[id] = held
            self._review(id, held)
            self._make_room()
            return held.session if id in self._held else None

    def keep(self, exchange: Member, principal: str | None) -> bool:
        """Whether a call whose client has gone may carry on. No cap on connections bounds these."""
        with self._lock:
            wanted = exchange not in self._unattended and len(self._unattended) < self._settings.limits.open_requests
            if wanted and self._settings.budget.keep(principal, _CALL_COST):
                self._unattended[exchange] = principal
            return exchange in self._unattended

    def knows(self, id: str) -> bool:
        return id in self._held

    def holds(self, id: str, session: OlderSession) -> bool:
        held = self._held.get(id)
        return held is not None and held.session is session

    def sync(self, id: str, record: Record) -> bool:
        """Take in what other replicas have done to a session. True if that changes what it has set."""
        with self._lock:
            held = self._held.get(id)
            if record.ended:
                self.end(id)
            elif held is not None and record.number > held.number:
                held.number = record.number
                held.session.log_level, held.session.subscribed = record.log_level, set(record.subscribed)
                held.counted = None
                self._review(id, held)
                return True
            return False

    def leave(self, id: str, exchange: Member) -> None:
        with self._lock:
            if exchange in self._unattended:
                self._settings.budget.let_go(self._unattended.pop(exchange), _CALL_COST)
            if (held := self._held.get(id)) is not None:
                held.exchanges.pop(exchange, None)
                self._review(id, held)

    def answer(self, id: str, message: Envelope | Malformed, data: bytes) -> bool:
        """Hand an answer to the request that asked. False if none here did."""
        return any(exchange.offer_answer(message, data) for exchange in self._exchanges(id))

    def cancel(self, id: str, request_id: Id, reason: str | None) -> bool:
        """False if no request here has that id."""
        # Some hosts give every request one id. Then there is no telling which is meant, and all are left alone.
        named = [exchange for exchange in self._exchanges(id) if exchange.request_id == request_id]
        if len(named) == 1:
            named[0].cancel(reason)
        return bool(named)

    def end(self, id: str) -> None:
        with self._lock:
            for exchange in self._exchanges(id):
                exchange.cancel("The session was ended.")
            if (digest := id.rpartition(".")[2]) not in self._ended:
                self._ended.add(digest, self._held[id].share.owner if id in self._held else None)
            self._forget(id)
            if len(self._ended) > self._settings.limits.sessions:
                self._ended.discard(self._ended.first_to_go())

    def _exchanges(self, id: str) -> list[Member]:
        with self._lock:
            return list(self._held[id].exchanges) if id in self._held else []

    def _read(self, id: str, principal: str | None) -> _Held | None:
        format, _, encoded = id.rpartition(".")[0].partition(".")
        try:
            version, capabilities, client, expires, _ = _decode(hint := from_base64url(encoded + "=="))
        except (ValueError, RecursionError):
            return None
        revision = self._settings.revisions.get(version)
        if format != _FORMAT or revision is None or revision.stateless:
            return None
        session = OlderSession(revision, capabilities, client, has_id=True)
        share = Share(self._settings.budget, principal, partial(self._evict, id))
        return _Held(session, expires, share, len(id) + json.weight(hint))

    def _review(self, id: str, held: _Held) -> None:
        """After a session may have changed: count what it holds, and note what forgetting it would lose."""
        session = held.session
        self._plain.pop(id, None)
        self._invested.discard(id)
        if not held.exchanges:
            if session.subscribed or session.log_level != "info" or self.streams.has(id):
                # Where there are no principals, this still keeps those who subscribe from a flood of those who do not.
                self._invested.add(id, (held.share.owner, bool(session.subscribed)))
            else:
                self._plain[id] = None
        if held.counted != len(session.subscribed):
            held.counted = len(session.subscribed)
            size = held.weight + sum(map(len, session.subscribed)) + _TOPIC_COST * held.counted
            if not held.share.resize(size if size > LIGHT else 0):
                self.end(id)

    def _make_room(self) -> None:
        """Those in use stay; the cap on connections bounds them. Any process can take up a plain one from its id."""
        while len(self._held) > self._settings.limits.sessions and (self._plain or self._invested):
            self._evict(next(iter(self._plain)) if self._plain else self._invested.first_to_go())

    def _evict(self, id: str) -> None:
        with self._lock:
            held = self._held.get(id)
            if held is not None and (held.session.subscribed or held.exchanges):
                self.end(id)  # a 404 makes the client start again, where forgetting would leave it waiting
            else:
                self._forget(id)

    def _forget(self, id: str) -> None:
        if (held := self._held.pop(id, None)) is not None:
            held.share.release()
        self._plain.pop(id, None)
        self._invested.discard(id)
        self.streams.end_session(id)


def _digest(text: str, principal: str | None) -> str:
    return hashlib.sha256(json.encode([text, principal])).hexdigest()[:32]


def _fitted(capabilities: Json) -> Json:
    """As many as there is room for, smallest first."""
    fitted, room = {}, _LONGEST_CAPABILITIES
    sizes = {name: len(msgspec.json.encode([name, value])) for name, value in capabilities.items()}
    for name in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[name]
        if room >= 0:
            fitted[name] = capabilities[name]
    return msgspec.json.decode(msgspec.json.encode(fitted), type=Json)
