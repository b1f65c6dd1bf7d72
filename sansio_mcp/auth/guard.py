"""The server's side: resource metadata (RFC 9728), verifying bearer tokens, and their challenges (RFC 6750)."""

import dataclasses
import logging
import math
import re
import traceback
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any, TypeAlias

import attrs

from ..engine import system
from ..engine.limits import Limits
from ..engine.transport import principal_of
from ..http.values import Flow, HttpRequest, HttpResponse, Identity
from ..wire.errors import LocalError, Misuse
from ..wire.json import encode
from ..work.effects import Sleep
from .account import form_request
from .discovery import RESOURCE_METADATA, Issuer, find_issuer, first_document, json_object, scope_list
from .errors import OAuthError
from .grants import call
from .providers import STANDARD, Provider, provider_named, same_issuer
from .records import Registration
from .token_kinds import is_access_token
from .token_rules import TokenRules, invalid, rules_for
from .urls import as_http, parse

log = logging.getLogger("sansio_mcp.auth")

Verifier: TypeAlias = Callable[[str], Awaitable[Identity | None] | Identity | None]

ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "Ed25519", "EdDSA")
# How far the issuer's clock may be ahead of ours. Expiry gets no such allowance.
_SKEW = 60
_JSON = {"content-type": "application/json"}
# Any other type, such as a logout token or an identity assertion, was signed for another purpose.
_ACCESS_TOKEN_TYPES = {"jwt", "at+jwt", "jose"}
_GOOGLE_TOKEN_INFO = "https://oauth2.googleapis.com/tokeninfo"


def unavailable() -> OAuthError:
    return OAuthError("temporarily_unavailable", "Tokens cannot be verified at the moment.")


def with_implied(scopes: Iterable[str], implies: Mapping[str, Iterable[str]]) -> frozenset[str]:
    """These scopes, and every narrower one that they include."""
    held, new = set[str](), set(scope_list(scopes))
    while new:
        held |= new
        new = {narrow for broad in new for narrow in scope_list(implies.get(broad, ()))} - held
    return frozenset(held)


@attrs.frozen
class Verified:
    """The claims that an issuer vouches for, and until when they may be believed without asking again."""

    claims: dict[str, Any]
    until: float
    header_type: str = ""


@attrs.frozen(kw_only=True)
class KeySettings:
    rules: TokenRules
    provider: Provider = STANDARD
    jwks_url: str | None
    algorithms: tuple[str, ...]
    limits: Limits
    clock: Callable[[], float]


class Keys:
    """Verifies JWTs against the issuer's published keys. One request at a time fetches them, for all."""

    def __init__(self, settings: KeySettings, on_new_keys: Callable[[], None]) -> None:
        from . import jose

        self._settings, self._on_new_keys, self._jose = settings, on_new_keys, jose
        self._keys: list[Any] = []
        self._fetched_at = self._retry_at = -math.inf
        self._failed = False
        # `setdefault` is atomic, which makes this a lock that never blocks.
        self._fetcher: dict[str, object] = {}

    def verify(self, token: str) -> Flow[Verified]:
        settings, limits = self._settings, self._settings.limits
        try:
            signed = self._jose.Signed(token, settings.algorithms)
        except ValueError:
            raise invalid("The token is not a JWT signed with an accepted algorithm.") from None
        header_type = signed.header.get("typ", "jwt").lower().removeprefix("application/")
        if header_type not in _ACCESS_TOKEN_TYPES:
            raise invalid("The token is not an access token.")
        kid, seen = signed.header.get("kid"), self._keys
        if settings.clock() > self._fetched_at + limits.key_age:
            yield from self._fetch()
        claims = self._claims(signed, kid)
        if claims is None:
            # The issuer may have a new key. If another request is fetching them, wait for it.
            deadline = settings.clock() + limits.key_wait_time
            while self._keys is seen and not (yield from self._fetch()):
                if settings.clock() > deadline:
                    raise unavailable()
                try:
                    yield Sleep(0.01)
                except Misuse:  # an Endpoint that gives events has no clock, so its requests cannot wait for each other
                    yield from self._download()
                    break
            if self._keys is not seen:
                claims = self._claims(signed, kid)
        if claims is None:
            unknown = self._failed and not self._usable(kid)
            raise unavailable() if unknown else invalid("No supported key of the issuer signed the token.")
        if "exp" not in claims:
            raise invalid("The token has no expiry.")
        return Verified(claims, self._fetched_at + limits.key_age, header_type)

    def _claims(self, signed: Any, kid: str | None) -> dict[str, Any] | None:
        """None if no key that we have signed them. Raises if they name another issuer."""
        for key in self._usable(kid):
            claims: dict[str, Any] | None = signed.claims([key])
            if claims is not None:
                self._settings.rules.check_issuer(claims, str(key.get("issuer") or ""))
                return claims
        return None

    def _usable(self, kid: str | None) -> list[Any]:
        if self._settings.clock() > self._fetched_at + self._settings.limits.key_outage_time:
            return []
        return [key for key in self._keys if kid is None or key.kid in (kid, None)]

    def _fetch(self) -> Flow[bool]:
        """Fetch the keys, unless it is too soon. False if another request is fetching them."""
        me = object()
        if self._settings.clock() < self._retry_at:
            return True
        if self._fetcher.setdefault("flow", me) is not me:
            return False
        try:
            yield from self._download()
        finally:
            self._fetcher.clear()
        return True

    def _download(self) -> Flow[None]:
        settings, issuer = self._settings, self._settings.rules.issuer
        first = self._fetched_at == -math.inf
        try:
            url = settings.jwks_url or (yield from find_issuer(issuer, settings.provider)).endpoint("jwks_uri")
            document = yield from first_document([url], "keys")
            if document is None or not isinstance(document["keys"], list):
                raise OAuthError("invalid_metadata", f"There is no key set at {url}.")
            keys = self._jose.public_keys(document["keys"])
            self._fetched_at, self._failed, self._keys = settings.clock(), False, keys
            self._on_new_keys()
            if not first:
                self._retry_at = settings.clock() + settings.limits.key_retry_time
        except LocalError as error:
            log.warning("The keys of %s cannot be fetched: %s", issuer, error)
            self._failed, self._retry_at = True, settings.clock() + settings.limits.key_retry_time


@attrs.define(eq=False)
class Introspection:
    """Ask the issuer about each token (RFC 7662). An answer is reused for `cache_time` seconds."""

    client_id: str
    client_secret: str = attrs.field(repr=False)
    url: str | None = attrs.field(default=None, kw_only=True, validator=lambda _, __, url: url and parse(url))
    cache_time: float = attrs.field(default=0, kw_only=True)
    _issuers: dict[str, Issuer] = attrs.field(factory=dict, init=False, repr=False)

    def verify(self, token: str, name: str, clock: Callable[[], float]) -> Flow[Verified]:
        """`name` is the issuer's."""
        try:
            issuer = Issuer(name, introspection_endpoint=self.url) if self.url else self._issuers.get(name)
            issuer = self._issuers[name] = issuer or (yield from find_issuer(name))
            form = {"token": token, "token_type_hint": "access_token"}
            client = Registration(self.client_id, self.client_secret)
            response = yield form_request(issuer.endpoint("introspection_endpoint"), form, client, issuer)
            claims = json_object(response)
            if response.status != 200 or "active" not in claims:
                raise OAuthError("invalid_response", f"It answered HTTP {response.status} with no verdict.")
        except LocalError as error:
            log.warning("Introspection at %s failed: %s", name, error)
            raise unavailable() from None
        if claims["active"] is not True:
            raise invalid("The token is not an active access token.")
        if not same_issuer(name, claims.get("iss", name)):
            raise invalid("The token is from another issuer.")
        return Verified(claims, clock() + self.cache_time)


class OwnTokens(ABC):
    """Tokens that this server issued itself."""

    @abstractmethod
    def identify(self, token: str) -> Flow[Identity]:
        """Asked at each request, so that a revocation holds at once. Raises `invalid_token`."""


def _ask_google(token: str, until: float) -> Flow[Verified]:
    """Google's access tokens are opaque, and it has an endpoint of its own in place of introspection."""
    try:
        headers = {"authorization": f"Bearer {token}", "content-type": "application/x-www-form-urlencoded"}
        response = yield HttpRequest("POST", _GOOGLE_TOKEN_INFO, headers)
        claims = json_object(response)
        if response.status not in (400, 401) and not str(claims.get("exp")).isdecimal():
            raise OAuthError("invalid_response", f"It answered HTTP {response.status} with no verdict.")
    except LocalError as error:
        log.warning("Asking Google about a token failed: %s", error)
        raise unavailable() from None
    if response.status != 200:
        raise invalid("The token is not an active access token.")
    return Verified({**claims, "exp": int(claims["exp"])}, until)


@attrs.define(eq=False)
class PureResourceServer:
    """A `Guard`. `sansio_mcp_adapters.oauth.ResourceServer` is this with the world filled in."""

    resource: str = attrs.field(converter=as_http)
    issuer: str = attrs.field(kw_only=True)
    scopes: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=scope_list)
    implies: Mapping[str, Iterable[str]] = attrs.field(factory=dict, kw_only=True)
    audience: str | Sequence[str] | None = attrs.field(default=None, kw_only=True)
    provider: str | None = attrs.field(default=None, kw_only=True)
    tenants: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=scope_list)
    principal: Callable[[Mapping[str, Any]], object] | None = attrs.field(default=None, kw_only=True, repr=False)
    verify: Introspection | OwnTokens | Verifier | None = attrs.field(default=None, kw_only=True)
    jwks_url: str | None = attrs.field(default=None, kw_only=True)
    algorithms: tuple[str, ...] = attrs.field(default=ALGORITHMS, kw_only=True, converter=scope_list, repr=False)
    metadata_url: str = attrs.field(default="", kw_only=True, repr=False)
    limits: Limits = attrs.field(factory=Limits, kw_only=True, repr=False)
    clock: Callable[[], float] = attrs.field(default=system.clock, kw_only=True, repr=False)
    _rules: TokenRules = attrs.field(init=False, repr=False)
    _keys: Keys = attrs.field(init=False, repr=False)
    _paths: tuple[str, ...] = attrs.field(init=False, repr=False)
    _standard_url: str = attrs.field(init=False, repr=False)
    _verified: dict[bytes, tuple[Identity, float]] = attrs.field(factory=dict, init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        url = parse(self.resource)
        parse(self.issuer)
        parse(self.jwks_url or self.issuer)
        if not self.algorithms or not set(self.algorithms) <= set(ALGORITHMS):
            raise Misuse(f"algorithms must be some of {', '.join(ALGORITHMS)}.")
        standard = RESOURCE_METADATA + url.path.rstrip("/")
        self._standard_url = url.origin + standard
        self._paths = (standard, RESOURCE_METADATA, parse(self.metadata_url or self._standard_url).path.rstrip("/"))
        audiences = (self.audience,) if self.audience and isinstance(self.audience, str) else tuple(self.audience or ())
        self._rules = rules_for(self.provider, self.issuer, self.resource, audiences, self.tenants)
        if self.tenants and self.verify is not None:
            raise Misuse("tenants is checked only in JWTs; with verify, check the tenant there.")
        if self.verify is None and self.provider != "google":
            settings = KeySettings(
                rules=self._rules,
                provider=provider_named(self.provider),
                jwks_url=self.jwks_url,
                algorithms=self.algorithms,
                limits=self.limits,
                clock=self.clock,
            )
            self._keys = Keys(settings, self._forget_tokens)

    def metadata(self, request: HttpRequest) -> HttpResponse | None:
        # By its end, since a proxy or a mount may have put a prefix before it.
        if not request.url.partition("?")[0].rstrip("/").endswith(self._paths):
            return None
        # The document is public, and clients in web pages need it.
        headers = {"access-control-allow-origin": "*", "access-control-allow-headers": "*"}
        if request.method not in ("GET", "HEAD"):
            return HttpResponse(204 if request.method == "OPTIONS" else 405, {**headers, "allow": "GET, HEAD, OPTIONS"})
        document = {
            "resource": self.resource,
            "authorization_servers": [self.issuer],
            "bearer_methods_supported": ["header"],
            **({"scopes_supported": self._rules.to_ask(self.scopes)} if self.scopes else {}),
        }
        return HttpResponse(200, {**headers, **_JSON}, encode(document))

    def identify(self, request: HttpRequest) -> Flow[Identity | HttpResponse]:
        # A proxy's header can be forged, but it changes only the challenge that its own sender gets.
        mounted = bool(request.mount) or "x-forwarded-prefix" in request.headers
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return self._challenge(401, None, "This server needs a bearer token.", mounted)
        fingerprint = sha256(token.encode(errors="replace")).digest()
        identity, until = self._verified.get(fingerprint, (None, 0.0))
        if identity is None or self.clock() >= until:
            try:
                identity, until = yield from self._verify(token.strip())
                principal = _subject(identity)
            except OAuthError as error:
                if error.code == "invalid_token":
                    return self._challenge(401, error.code, error.message, mounted)
                body = encode({"error": error.code, "error_description": error.message})
                return HttpResponse(503, {**_JSON, "retry-after": str(math.ceil(self.limits.key_retry_time))}, body)
            scopes = with_implied(identity.scopes, self.implies)
            identity = dataclasses.replace(identity, principal=principal, mounted=False, scopes=scopes)
            if until > self.clock():
                if len(self._verified) >= self.limits.verified_tokens:
                    self._forget_tokens()
                self._verified[fingerprint] = identity, until
        if mounted:
            identity = dataclasses.replace(identity, mounted=True)
        return self.permit(identity, frozenset(self.scopes)) or identity

    def permit(self, identity: Identity, scopes: frozenset[str]) -> HttpResponse | None:
        if scopes <= identity.scopes:
            return None
        why = f"The token lacks the scopes {' '.join(sorted(scopes - identity.scopes))}."
        return self._challenge(403, "insufficient_scope", why, identity.mounted, scopes)

    def _forget_tokens(self) -> None:
        self._verified = {}

    def _verify(self, token: str) -> Flow[tuple[Identity, float]]:
        if not re.fullmatch(r"[!-~]+", token):
            raise invalid("The token is malformed.")
        if self.verify is None and self.provider == "google":
            verified = yield from _ask_google(token, self.clock() + self.limits.key_age)
        elif self.verify is None:
            verified = yield from self._keys.verify(token)
        elif isinstance(self.verify, OwnTokens):
            return (yield from self.verify.identify(token)), -math.inf
        elif isinstance(self.verify, Introspection):
            verified = yield from self.verify.verify(token, self.issuer, self.clock)
        else:
            return (yield from self._ask(self.verify, token)), -math.inf

        claims = verified.claims
        expires, starts = claims.get("exp", math.inf), claims.get("nbf", 0)
        if type(expires) not in (int, float) or self.clock() >= expires:
            raise invalid("The token has expired.")
        if type(starts) not in (int, float) or self.clock() + _SKEW < starts:
            raise invalid("The token is not valid yet.")
        if not is_access_token(claims, verified.header_type, self._rules.audience(claims)):
            raise invalid("The token is not an access token, or has no scope or client_id to tell it from an ID token.")
        # Taking it as a bearer token would undo its binding (RFC 9449, section 7.2).
        if claims.get("cnf"):
            raise invalid("The token is bound to a key, and this server takes only bearer tokens.")
        scopes = self._rules.granted(claims)
        try:
            principal: Any = (self.principal or self._rules.principal)(claims)
        except KeyError:
            principal = None
        return Identity(principal, scopes, claims), min(verified.until, expires)

    def _ask(self, verify: Verifier, token: str) -> Flow[Identity]:
        try:
            identity = yield call(verify, token)
        except Exception as error:
            trace = "".join(traceback.format_exception(error)).replace(token, "[hidden]")
            log.error("The token verifier failed.\n%s", trace)
            raise unavailable() from None
        if not isinstance(identity, Identity):
            if identity:
                log.error("The token verifier must return an Identity or None, not %s.", type(identity).__name__)
            raise invalid("The token is not valid.")
        return identity

    def _challenge(
        self, status: int, code: str | None, why: str, mounted: bool, scopes: Iterable[str] = ()
    ) -> HttpResponse:
        # Under a prefix we are not sent requests for the standard path, which starts at the site's root.
        usual = self.resource.partition("?")[0].rstrip("/") + RESOURCE_METADATA if mounted else self._standard_url
        # With the server's own scopes too: a client may ask for exactly these and no others.
        scope = " ".join(self._rules.to_ask((*self.scopes, *sorted(scopes))))
        # A request with no credentials gets no error code (RFC 6750, section 3.1).
        fields = {
            "error": code,
            "error_description": code and why,
            "scope": scope,
            "resource_metadata": self.metadata_url or usual,
        }
        quoted = {name: re.sub(r'["\\]|[^ -~]', "?", value) for name, value in fields.items() if value}
        header = "Bearer " + ", ".join(f'{name}="{value}"' for name, value in quoted.items())
        body = encode({"error": code or "unauthorized", "error_description": why})
        return HttpResponse(status, {**_JSON, "www-authenticate": header}, body)


def _subject(identity: Identity) -> str:
    try:
        return principal_of(identity.principal)
    except Misuse:
        raise invalid("The token identifies nobody: it has no subject.") from None
