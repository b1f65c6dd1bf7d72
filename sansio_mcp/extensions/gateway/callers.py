"""Who a request to a gateway is from, as far as the wire says."""

from functools import lru_cache

import msgspec
from msgspec import Struct

from ...app.context import Context
from ...engine import questions
from ...engine.events import OlderSession
from ...engine.revisions import REVISIONS
from ...engine.server import ServerConnection
from ...engine.transport import Identity
from ...wire import json
from ...wire.errors import INVALID_PARAMS, RpcError
from ...wire.types import Json

# What a client can be asked, and the option of `connect` that declares it.
ANSWERERS = {
    "elicitation.form": "on_elicit",
    "elicitation.url": "on_url",
    "sampling": "on_sample",
    "roots": "on_roots",
}
# A gateway declares this experimental capability, so that a gateway behind it does not take it for one client.
_MANY_CLIENTS = "sansio-mcp/many-clients"
_LONGEST_CACHED = 2048

Client = OlderSession | ServerConnection | None


class _Declared(Struct, frozen=True):
    """What a client's capabilities mean to a gateway."""

    abilities: frozenset[str]
    many_clients: bool
    passed_on: Json


class Caller(Struct, frozen=True, eq=False):
    principal: str | None
    identity: Identity | None
    trusted: bool
    abilities: frozenset[str]
    # What an upstream is told that the caller can do. Callers share this dict, so it must not be changed.
    capabilities: Json
    # The connection that carries all of the caller's requests, unless each is an HTTP request of its own.
    stream: ServerConnection | None
    client: Client
    # Whether the caller may be any of several clients: a 2026 request over HTTP does not say which sent it.
    crowd: bool

    @classmethod
    def of(cls, ctx: Context) -> "Caller":
        """Raises the RpcError to reply with if the request cannot be passed on."""
        connection, request, capabilities = ctx.connection, ctx.event, ctx.event.capabilities
        try:
            json.refuse_non_finite((ctx.params, request.round.answers, capabilities))
        except ValueError:
            raise RpcError(INVALID_PARAMS, "The request cannot be passed on: it has a number out of range.") from None
        encoded = msgspec.json.encode(capabilities)
        read = _read_declared if len(encoded) <= _LONGEST_CACHED else _read_declared.__wrapped__
        declared, stream = read(encoded, request.revision.version), stream_of(connection)
        client = client_of(stream, request.session)
        return cls(
            connection.principal,
            connection.transport.identity,
            connection.transport.trusted,
            declared.abilities,
            declared.passed_on,
            stream,
            client,
            crowd=client is None or (request.session is None and declared.many_clients),
        )

    def is_like(self, other: "Caller") -> bool:
        """Whether the two may share a connection to an older server, which expects one client.

        Tokens are not compared. Only a mounted App is shown them, so a new one costs no other upstream its connection.
        """
        return (
            self.principal == other.principal
            and self.client is other.client
            and self.stream is other.stream
            and self.crowd == other.crowd
            and self.abilities == other.abilities
        )

    def has_rights_of(self, other: "Caller") -> bool:
        scopes = [it.identity and it.identity.scopes for it in (self, other)]
        return self.principal == other.principal and self.trusted == other.trusted and scopes[0] == scopes[1]

    @property
    def scopes(self) -> list[str] | None:
        """None for the owner, who holds them all."""
        if self.identity is not None:
            return sorted(self.identity.scopes)
        return None if self.trusted else []

    @property
    def tells_calls_apart(self) -> bool:
        """Whether a question reaches the caller as part of one call. On an older session's stream, it names none."""
        return self.stream is None or not isinstance(self.client, OlderSession)


def stream_of(connection: ServerConnection) -> ServerConnection | None:
    """None if the connection was made for one HTTP request."""
    http = connection.transport.http
    return None if http is not None and http.method == "POST" else connection


def client_of(stream: ServerConnection | None, session: OlderSession | None) -> Client:
    """What lasts from one of a client's requests to the next, if anything does."""
    if stream is not None:
        return session or stream
    return session if session is not None and session.has_id else None


# A client declares the same with each request. Reading that once saves a tenth of the gateway's work.
@lru_cache(maxsize=64)
def _read_declared(encoded: bytes, version: str) -> _Declared:
    capabilities: Json = json.decode(encoded)
    abilities = [it for it in (*ANSWERERS, "sampling.tools") if questions.can(capabilities, REVISIONS[version], it)]
    capabilities.pop("tasks", None)  # their ids would not find their way back
    if isinstance(extensions := capabilities.get("extensions"), dict):
        capabilities["extensions"] = {key: it for key, it in extensions.items() if not key.endswith("/tasks")}
    if not isinstance(experimental := capabilities.get("experimental"), dict):
        experimental = {}
    capabilities["experimental"] = {**experimental, _MANY_CLIENTS: {}}
    return _Declared(frozenset(abilities), _MANY_CLIENTS in experimental, capabilities)
