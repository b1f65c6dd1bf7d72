"""What a client keeps between runs. These hold secrets, so none has a repr."""

from typing import Annotated, Any, Literal, Protocol

import attrs
from msgspec import Meta

from .discovery import Issuer, Resource


class Lock(Protocol):
    def close(self) -> None:
        """Release the lock. Called from any thread, and must not block."""


class Storage(Protocol):
    """One user's credentials, as JSON objects. Its methods may block."""

    def load(self, key: str) -> dict[str, Any] | None:
        """The record under this key, or None."""

    def save(self, key: str, record: dict[str, Any]) -> None:
        """Replace the record under this key. The caller holds the lock."""

    def try_lock(self) -> Lock | None:
        """Exclude everyone who shares this storage, or return None at once. A dropped lock must release itself."""


@attrs.frozen(repr=False)
class Registration:
    """Who we are to one issuer, in the words of RFC 7591."""

    client_id: str
    client_secret: str = ""
    client_secret_expires_at: Annotated[float, Meta(ge=-1e300, le=1e300)] = 0  # JSON can hold no infinity
    token_endpoint_auth_method: str = ""
    redirect_uris: tuple[str, ...] = ()
    scope: str = ""


@attrs.frozen(repr=False)
class Token:
    scheme: str
    value: str
    refresh_token: str
    # What was asked for. A step-up adds to this, whatever was granted.
    scopes: tuple[str, ...]
    issued_at: float
    lifetime: float | None
    # The dynamic registration and the DPoP key that the token is bound to, if any.
    client: Registration | None
    key: dict[str, Any] | None
    refreshed: bool = False

    @property
    def header(self) -> str:
        return f"{self.scheme} {self.value}"

    def expired(self, now: float) -> bool:
        return self.lifetime is not None and now >= self.issued_at + self.lifetime

    def due(self, now: float) -> bool:
        """Whether it may expire before a request arrives."""
        return self.lifetime is not None and self.expired(now + min(30, self.lifetime / 10))


@attrs.frozen(repr=False)
class Account:
    """All that we hold for one issuer and resource."""

    version: Literal[1] = 1
    token: Token | None = None
    client: Registration | None = None
    # When the first sign-in began that `client` has not finished.
    unfinished_since: float | None = None


@attrs.frozen(repr=False)
class Pending:
    """A sign-in that waits for its redirect."""

    resource: Resource
    issuer: Issuer
    client: Registration | None
    key: dict[str, Any] | None
    scopes: tuple[str, ...]
    redirect_uri: str
    state: str
    verifier: str
    expires_at: float


@attrs.frozen(repr=False)
class Waiting:
    version: Literal[1] = 1
    sign_ins: tuple[Pending, ...] = ()
