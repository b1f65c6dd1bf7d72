"""From a server's URL to its authorization server's endpoints (RFC 9728, RFC 8414, OpenID Connect Discovery)."""

import re
from collections.abc import Iterable
from typing import Any, TypeVar
from urllib.parse import urljoin

import attrs
import msgspec

from ..http.values import Flow, HttpRequest, HttpResponse
from .errors import OAuthError
from .providers import ENTRA_HINT, PROVIDERS, STANDARD, Provider, same_issuer
from .urls import Reach, Resolve, Url, as_http, covers, parse

T = TypeVar("T")

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
ACCEPT_JSON = {"accept": "application/json"}
# A scheme, or a parameter with its quoted or bare value. Bare URLs are not tokens, but servers send them.
_PART = re.compile(r'([^\s,="]++)(?:\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"?|([^\s,]*+)))?')


def read_challenge(header: str, scheme: str) -> dict[str, str]:
    """What `WWW-Authenticate` says for `scheme`, with what that lacks taken from the other OAuth scheme."""
    challenges: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for match in _PART.finditer(header):
        name, quoted, bare = match.groups()
        if quoted is None and bare is None:
            parameters = challenges.setdefault(name.lower(), {})
        else:
            parameters.setdefault(name.lower(), bare if quoted is None else re.sub(r"\\(.)", r"\1", quoted))
    return challenges.get("dpop", {}) | challenges.get("bearer", {}) | challenges.get(scheme.lower(), {})


def scope_list(scopes: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((scopes if isinstance(scopes, str) else " ".join(scopes)).split()))


@attrs.frozen
class Resource:
    resource: str
    authorization_servers: tuple[str, ...] = ()
    scopes_supported: tuple[str, ...] = ()
    dpop_bound_access_tokens_required: bool = False


@attrs.frozen
class Issuer:
    issuer: str
    authorization_endpoint: str = ""
    token_endpoint: str = ""
    registration_endpoint: str = ""
    introspection_endpoint: str = ""
    jwks_uri: str = ""
    scopes_supported: tuple[str, ...] = ()
    grant_types_supported: tuple[str, ...] = ()
    code_challenge_methods_supported: tuple[str, ...] = ()
    token_endpoint_auth_methods_supported: tuple[str, ...] = ()
    client_id_metadata_document_supported: bool = False
    authorization_response_iss_parameter_supported: bool = False

    def endpoint(self, name: str) -> str:
        url: str = getattr(self, name)
        if not url:
            raise OAuthError("invalid_metadata", f"The metadata of {self.issuer} has no {name}.")
        parse(url)
        return url


def json_object(response: HttpResponse) -> dict[str, Any]:
    """The body's members without the null ones, or none if it is no JSON object."""
    try:
        body = msgspec.json.decode(response.body.removeprefix(b"\xef\xbb\xbf"))
    except (msgspec.DecodeError, ValueError, RecursionError):
        return {}
    return {name: value for name, value in body.items() if value is not None} if isinstance(body, dict) else {}


def read(document: dict[str, Any], kind: type[T], source: str, code: str = "invalid_metadata") -> T:
    try:
        return msgspec.convert(document, kind, strict=False)
    except msgspec.ValidationError as error:
        raise OAuthError(code, f"The reply of {source} is malformed: {error}.") from None


def first_document(urls: Iterable[str], member: str) -> Flow[dict[str, Any] | None]:
    """The first JSON object that has `member`. Many sites answer every unknown path with a page, or a 401."""
    trouble = None
    for url in dict.fromkeys(urls):
        origin = parse(url).origin
        for _ in range(4):
            response = yield HttpRequest("GET", url, ACCEPT_JSON)
            if not 300 <= response.status < 400:
                break
            try:
                url = urljoin(url, response.headers.get("location", ""))
                if parse(url).origin != origin:
                    raise OAuthError("unsafe_url", f"{origin} redirects its metadata to another origin, {url}.")
            except (OAuthError, ValueError) as error:
                trouble = error if isinstance(error, OAuthError) else trouble
                break
        if response.status == 200 and member in (document := json_object(response)):
            return document
        if response.status >= 500 or response.status == 429:
            trouble = OAuthError("temporarily_unavailable", f"{url} answered HTTP {response.status}.")
    # An outage is no proof that there is no such document, so it must not lead to the older fallbacks.
    if trouble:
        raise trouble
    return None


def find_issuer(issuer: str, provider: Provider = STANDARD, *, legacy: bool = False) -> Flow[Issuer]:
    """With `legacy`, the issuer is the MCP server's own origin, and may have no metadata (revision 2025-03-26)."""
    url = parse(issuer)
    path = url.path.rstrip("/")
    places = [
        f"{url.origin}/.well-known/oauth-authorization-server{path}",
        f"{url.origin}/.well-known/openid-configuration{path}",
        f"{url.origin}{path}/.well-known/openid-configuration",
    ]
    document = yield from first_document(places, "issuer")
    if document is None and legacy:
        authorize, token, register = (f"{url.origin}/{name}" for name in ("authorize", "token", "register"))
        return Issuer(issuer, authorize, token, register, code_challenge_methods_supported=("S256",))
    if document is None:
        raise OAuthError("invalid_metadata", f"{issuer} publishes no metadata; tried {', '.join(places[:2])}.")
    found = read(document, Issuer, issuer)
    if same_issuer(issuer, found.issuer):
        return found
    if provider.same_issuer(issuer, found.issuer):
        # Under the name that it was given, since the metadata may have only a template.
        return attrs.evolve(found, issuer=issuer)
    raise _mismatch(f"The metadata of {issuer} names another issuer, {found.issuer[:200]!a}.", issuer, found.issuer)


def _mismatch(message: str, ours: str, theirs: str) -> OAuthError:
    only_tenant = PROVIDERS["entra"].same_issuer(ours, theirs)
    return OAuthError("issuer_mismatch", f"{message} {ENTRA_HINT}" if only_tenant else message)


def _find_resource(server: Url, named: str | None, reach: Reach) -> Flow[Resource | None]:
    if named:
        yield from reach.check(named)
    root = server.origin + RESOURCE_METADATA
    document = yield from first_document([named] if named else [root + server.path.rstrip("/"), root], "resource")
    if document is None and named:
        fix = "If the server is behind a proxy or inside a web application, that path must be routed to it too."
        raise OAuthError(
            "invalid_metadata", f"There is no resource metadata at {named}, where the server points. {fix}"
        )
    if document is None:
        return None
    found = read(document, Resource, server.origin)
    if not covers(parse(as_http(found.resource)), server):
        ours = server.origin + server.path
        raise OAuthError("resource_mismatch", f"The metadata of {ours} is for another resource, {found.resource!a}.")
    if not found.authorization_servers:
        raise OAuthError("invalid_metadata", f"The metadata of {found.resource} names no authorization server.")
    return found


def discover(
    server: Url, named: str | None, pinned: str | None, resolve: Resolve, provider: Provider = STANDARD
) -> Flow[tuple[Resource, Issuer]]:
    """`named` is the challenge's `resource_metadata`, and `pinned` the only issuer that the user will accept."""
    reach = Reach([server], resolve)
    resource = yield from _find_resource(server, named, reach)
    name = pinned or (resource.authorization_servers[0] if resource else server.origin)
    if resource and not any(provider.same_issuer(name, it) for it in resource.authorization_servers):
        theirs = resource.authorization_servers[0][:200]
        raise _mismatch(f"The server's issuer is {theirs!a}, but issuer is set to {name!r}.", name, theirs)
    if pinned:
        reach.given.append(parse(pinned))
    yield from reach.check(name)
    issuer = yield from find_issuer(name, provider, legacy=resource is None and name.rstrip("/") == server.origin)
    if not pinned:
        # Nor may a public issuer use the standing of a private server.
        reach.given = [parse(name)]
    for url in filter(None, (issuer.authorization_endpoint, issuer.token_endpoint, issuer.registration_endpoint)):
        yield from reach.check(url)
    return resource or Resource(server.origin + server.path.rstrip("/")), issuer


def issuer_of(url: str, resolve: Resolve) -> Flow[str]:
    """The issuer that the MCP server at `url` names now."""
    server = parse(as_http(url))
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    response = yield HttpRequest("POST", as_http(url), headers, b'{"jsonrpc":"2.0","id":0,"method":"ping"}')
    challenge = read_challenge(response.headers.get("www-authenticate", ""), "Bearer")
    _, issuer = yield from discover(server, challenge.get("resource_metadata"), None, resolve)
    return issuer.issuer
