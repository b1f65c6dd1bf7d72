"""Who is at the other end of a server's connection, and which tools that lets them call."""

from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from msgspec import Struct

from ..wire.errors import INVALID_REQUEST, Misuse, RpcError
from .events import Request

if TYPE_CHECKING:
    from ..wire.http import HttpRequest

# A gateway puts its caller's scopes under this key of a call's `_meta`. It can take rights away, and never gives any.
CALLERS_SCOPES = "sansio-mcp/callers-scopes"


@dataclass(frozen=True)
class Identity:
    """A caller whose credentials have been verified: their `principal`, their `scopes` and their token's `claims`."""

    principal: str
    scopes: frozenset[str] = frozenset()
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # Whether the request came under a path prefix. `Guard.permit` needs to know, and is not shown the request.
    mounted: bool = field(default=False, kw_only=True, compare=False, repr=False)


class Caller(Struct, frozen=True):
    principal: str | None = None
    identity: Identity | None = None


def principal_of(user: object) -> str:
    """The one rule for what may name a user. Anything else is more likely a refusal or a mistake, so it raises."""
    if isinstance(user, str):
        if user.strip():
            return str(user)
        raise Misuse("A principal cannot be blank; give None for nobody in particular.")
    if type(user) is int:  # not a bool, nor an HTTPStatus
        return str(user)
    from uuid import UUID

    if isinstance(user, UUID):
        return str(user)
    if isinstance(user, Coroutine):
        user.close()
        raise Misuse("A principal cannot be a coroutine; await it, or use a binding that can (asgi).")
    kind = type(user).__name__
    raise Misuse(f"A principal is a string, an integer or a UUID, not {kind}. To refuse over HTTP, give HttpResponse.")


def caller_of(user: object, identity: Identity | None = None) -> Caller:
    """`user` is a principal, an Identity, or None for nobody in particular. Raises Misuse for all else.

    It may come with the `identity` of the same user.
    """
    if identity is not None:
        if not isinstance(identity, Identity):
            raise Misuse(f"identity= is an Identity, not {type(identity).__name__}.")
        caller = caller_of(identity)
        if user is not None and principal_of(user) != caller.principal:
            raise Misuse("principal= and identity= name different users; identity= alone is enough.")
        return caller
    if user is None:
        return Caller()
    if not isinstance(user, Identity):
        return Caller(principal_of(user))
    principal, scopes = principal_of(user.principal), user.scopes
    if not isinstance(scopes, frozenset | set | list | tuple):
        raise Misuse(f"An Identity's scopes are a set of strings, not {type(scopes).__name__}.")
    if principal != user.principal or not isinstance(scopes, frozenset):
        user = replace(user, principal=principal, scopes=frozenset(scopes))
    return Caller(principal, user)


def scopes_lacking(guard: object, identity: Identity) -> str:
    """Those that a guard requires of every caller, for an identity that it did not verify itself. Empty if none."""
    return " ".join(sorted(set(getattr(guard, "scopes", ())) - identity.scopes))


class Demands(Protocol):
    """What a tool asks of whoever calls it."""

    @property
    def scopes(self) -> frozenset[str]: ...
    @property
    def mirrors(self) -> Mapping[str, tuple[str, ...]]:
        """The HTTP headers that must repeat an argument, each with the path to it."""


class Transport(Struct, kw_only=True, eq=False):
    """What is known of a connection's peer. HTTP has a subclass, which also knows the request's headers.

    A peer with an `identity` has that identity's scopes. Without one, a `trusted` peer, which is the server's owner,
    has every scope, and any other peer has none.
    """

    identity: Identity | None = None
    trusted: bool = False
    carries_bytes: bool = False  # whether it takes a result's payloads apart from its JSON
    metered: ClassVar[bool] = True  # whether its requests count against the rate limit and the budget

    @property
    def single(self) -> bool:
        """Whether its connection is made for one request."""
        return False

    @property
    def http(self) -> "HttpRequest | None":
        return None

    def holds(self, scopes: frozenset[str]) -> bool:
        if self.identity is not None:
            return scopes <= self.identity.scopes
        return self.trusted or not scopes

    def admits(self, request: Request, tool: Demands) -> bool:
        return self.holds(tool.scopes) and not _withheld(request, tool.scopes)

    def refuse(self, request: Request, tool: Demands) -> RpcError:
        """The error that ends a call which was not admitted."""
        if _withheld(request, tool.scopes):
            return self._lacking(tool.scopes, "The gateway's caller lacks them; a gateway grants scopes by its auth=.")
        return self._lacking(
            tool.scopes,
            "This connection has no identity to check; serve over HTTP with auth=, or give the connection identity= "
            "or, if only its owner can reach it, trusted=True.",
        )

    def close_stream(self, request: Request) -> None:
        """Let go of the stream that carries a request's reply, where its client can come back for the rest."""

    def _lacking(self, scopes: frozenset[str], without_identity: str) -> RpcError:
        message = f"This tool needs the scopes {' '.join(sorted(scopes))}."
        return RpcError(INVALID_REQUEST, message if self.identity else f"{message} {without_identity}")


def _withheld(request: Request, scopes: frozenset[str]) -> bool:
    """Whether the peer, which may itself be trusted, says that it calls for someone who lacks these."""
    if not scopes or CALLERS_SCOPES not in request.meta:
        return False
    held = request.meta[CALLERS_SCOPES]
    return not (isinstance(held, list) and all(scope in held for scope in scopes))
