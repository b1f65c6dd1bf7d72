"""Who a client is: by dynamic registration (RFC 7591), or by the metadata document that its id names.

A registration is its own client id, signed. None is stored, so there is none to evict or to lose.
"""

import logging
import re
from base64 import b64decode
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote, unquote_plus

import attrs

from ...http.values import Flow, HttpRequest, HttpResponse
from ...wire.errors import LimitExceeded, LocalError, Misuse
from ..account import digest
from ..discovery import ACCEPT_JSON, json_object, read
from ..errors import OAuthError
from ..urls import Reach, Resolve, Zone, parse
from .documents import Documents
from .messages import json_reply
from .setting import Setting, matches

log = logging.getLogger("sansio_mcp.auth")

AUTH_METHODS = ("none", "client_secret_basic", "client_secret_post")
GRANT_TYPES = ("authorization_code", "refresh_token")
_LOOPBACK_PORT = re.compile(r"^(http://(?:127\.0\.0\.1|\[::1\]|localhost)):\d{1,5}(?=[/?]|$)", re.ASCII)
_APP_URI = re.compile(r"([a-z][a-z0-9+.-]*):/[\w./~%?=&:-]*", re.ASCII)
_SHOWN_NAME = 80
_FIT = "A redirect URI must be https, or http on loopback, or have one of this server's redirect_schemes."


@attrs.frozen
class Metadata:
    """What a client says of itself."""

    redirect_uris: tuple[str, ...]
    client_name: str = ""
    client_id: str = ""
    token_endpoint_auth_method: str = "none"
    token_endpoint_auth_methods_supported: tuple[str, ...] = ()
    grant_types: tuple[str, ...] = GRANT_TYPES


@attrs.frozen
class Client:
    name: str
    redirect_uris: tuple[str, ...]
    secret_digest: str = ""
    # The host that serves its metadata document, if it has one.
    publisher: str = ""
    # Keeps apart two registrations that say the same.
    nonce: str = ""

    def redirect_uri(self, asked: str | None) -> str:
        """It must be one of the client's exactly, but for a loopback port (RFC 8252, section 7.3)."""
        if asked is None and len(self.redirect_uris) == 1:
            return self.redirect_uris[0]
        for registered in self.redirect_uris:
            if asked and _LOOPBACK_PORT.sub(r"\1", asked) == _LOOPBACK_PORT.sub(r"\1", registered):
                return asked
        raise OAuthError("invalid_request", "The redirect_uri is not one that the application has registered.")


def _is_web(uri: str) -> bool:
    try:
        parse(uri)
    except OAuthError:
        return False
    return True


def is_local(redirect_uri: str) -> bool:
    """Whether it leads to a program on the user's own computer."""
    return not _is_web(redirect_uri) or parse(redirect_uri).zone is Zone.LOOPBACK


@attrs.frozen
class Redirects:
    """Where a code may be sent: a Broker's `redirect_schemes` and `redirect_uris`."""

    schemes: tuple[str, ...]
    uris: tuple[str, ...] | None

    def __attrs_post_init__(self) -> None:
        for entry in self.uris or ():
            fixed = entry[:-1] if entry.endswith("/*") else entry
            if "*" in fixed or not self._is_fit(fixed):
                raise Misuse(f"redirect_uris cannot have {entry!r}. {_FIT} It may end in /*, and has no other *.")

    def admit(self, uris: Iterable[str]) -> tuple[str, ...]:
        """A host may list several kinds of redirect URI, so those that are not allowed here are left out."""
        fit = [uri for uri in dict.fromkeys(uris) if self._is_fit(uri)]
        if not fit:
            raise OAuthError("invalid_redirect_uri", _FIT)
        listed = tuple(uri for uri in fit if self.uris is None or any(_covers(entry, uri) for entry in self.uris))
        if not listed:
            raise OAuthError("invalid_redirect_uri", "The application has none of this server's redirect_uris.")
        return listed

    def _is_fit(self, uri: str) -> bool:
        own_scheme = _APP_URI.fullmatch(uri)
        return _is_web(uri) or (own_scheme is not None and own_scheme[1] in self.schemes)


def _covers(entry: str, uri: str) -> bool:
    entry, uri = _LOOPBACK_PORT.sub(r"\1", entry), _LOOPBACK_PORT.sub(r"\1", uri)
    if not entry.endswith("/*"):
        return uri == entry
    # A browser or the host's server would resolve dot segments, and so leave the folder.
    return uri.startswith(entry[:-1]) and ".." not in unquote(uri.partition("?")[0])


class Clients:
    def __init__(self, setting: Setting, resolve: Resolve, redirects: Redirects) -> None:
        self._setting, self._resolve, self._redirects = setting, resolve, redirects
        self._documents = Documents(setting, self._published)

    def register(self, request: HttpRequest) -> HttpResponse:
        setting, document = self._setting, json_object(HttpResponse(200, body=request.body))
        metadata = read(document, Metadata, "the client", "invalid_client_metadata")
        if "authorization_code" not in metadata.grant_types:
            raise OAuthError("invalid_client_metadata", "grant_types must include authorization_code.")
        method = metadata.token_endpoint_auth_method
        if method not in AUTH_METHODS:
            methods = ", ".join(AUTH_METHODS)
            raise OAuthError("invalid_client_metadata", f"token_endpoint_auth_method must be one of {methods}.")
        secret = "" if method == "none" else setting.new_secret()
        client = attrs.evolve(
            self._described(metadata), secret_digest=secret and digest(secret), nonce=setting.new_secret()[:12]
        )
        client_id = setting.seal("client 1", client, readable=True)
        if len(client_id) > setting.limits.client_id_size:
            why = setting.limits.exceeded("client_id_size", "The id that holds this name and these redirect_uris")
            raise OAuthError("invalid_client_metadata", why)
        reply: dict[str, Any] = {
            "client_id": client_id,
            "client_id_issued_at": int(setting.now()),
            "client_name": client.name,
            "redirect_uris": client.redirect_uris,
            "token_endpoint_auth_method": method,
            "grant_types": GRANT_TYPES,
            "response_types": ["code"],
        }
        return json_reply(201, reply | ({"client_secret": secret, "client_secret_expires_at": 0} if secret else {}))

    def find(self, client_id: str) -> Flow[Client]:
        if not _is_web(client_id):
            # It may have registered when more was allowed.
            client = self._registered(client_id)
            return attrs.evolve(client, redirect_uris=self._redirects.admit(client.redirect_uris))
        limits = self._setting.limits
        if len(client_id) > limits.client_id_size:
            raise OAuthError("invalid_request", limits.exceeded("client_id_size", "The client_id"))
        return (yield from self._documents.get(client_id))

    def note_sign_in(self, client_id: str) -> None:
        """An admitted user has signed in with this client, which is therefore no stranger."""
        if _is_web(client_id):
            self._documents.know(client_id)

    def authenticate(self, request: HttpRequest, form: Mapping[str, str]) -> str:
        """The id of the client that makes a request to the token or revocation endpoint."""
        client_id, secret = form.get("client_id", ""), form.get("client_secret", "")
        scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic":
            try:
                name, _, password = b64decode(encoded).decode().partition(":")
            except ValueError:
                raise OAuthError("invalid_client", "The Authorization header is malformed.") from None
            if client_id not in ("", unquote_plus(name)) or secret not in ("", unquote_plus(password)):
                raise OAuthError("invalid_request", "The Authorization header and the form disagree on the client.")
            client_id, secret = unquote_plus(name), unquote_plus(password)
        # A client with a metadata document is public, and only the id that was given a code can use it.
        if not _is_web(client_id):
            expected = self._registered(client_id).secret_digest
            if expected and not matches(secret, expected):
                raise OAuthError("invalid_client", "The client_secret is missing or wrong.")
        return client_id

    def _registered(self, client_id: str) -> Client:
        client = self._setting.open("client 1", client_id, Client)
        if client is None:
            raise OAuthError("invalid_client", "The application is not registered here; it has to register again.")
        return client

    def _published(self, client_id: str) -> Flow[tuple[Client, Mapping[str, str]]]:
        url = parse(client_id)
        if url.path in ("", "/") or {".", ".."} & set(unquote(url.path).split("/")):
            raise OAuthError("invalid_request", "A client_id that is a URL needs a path, with no dot segments.")
        document, headers = yield from self._fetch(client_id)
        metadata = read(document, Metadata, url.host, "invalid_request")
        if metadata.client_id != client_id or not metadata.client_name:
            raise OAuthError("invalid_request", "The metadata must have its own URL as client_id, and a client_name.")
        if "none" not in (metadata.token_endpoint_auth_method, *metadata.token_endpoint_auth_methods_supported):
            raise OAuthError("invalid_request", "The metadata must allow the token_endpoint_auth_method none.")
        return attrs.evolve(self._described(metadata), publisher=url.host), headers

    def _fetch(self, url: str) -> Flow[tuple[dict[str, Any], Mapping[str, str]]]:
        """Redirects are not followed. Why a request failed is only logged, since it tells of our network."""
        ours, limits = self._setting.resource, self._setting.limits
        # A public server's own name may resolve to a private address here, which must lend a stranger no standing.
        standing = ours if ours.zone is Zone.LOOPBACK else ours._replace(host="A client", zone=Zone.PUBLIC)
        try:
            yield from Reach([standing], self._resolve).check(url)
            response = yield HttpRequest("GET", url, ACCEPT_JSON, reply_size=limits.form_size)
            if len(response.body) > limits.form_size:
                raise LimitExceeded("")
            if response.status != 200 or not (document := json_object(response)):
                raise OAuthError("invalid_response", f"It answered HTTP {response.status} with no JSON object.")
        except LimitExceeded:
            raise OAuthError("invalid_request", limits.exceeded("form_size", "The application's metadata")) from None
        except LocalError as error:
            log.info("The client metadata at %s cannot be fetched: %s", url, error)
            raise OAuthError("invalid_request", "The application's metadata cannot be fetched.") from None
        return document, response.headers

    def _described(self, metadata: Metadata) -> Client:
        uris = self._redirects.admit(metadata.redirect_uris)
        # What is not printable includes the controls that reorder the text around them.
        name = " ".join("".join(it if it.isprintable() else " " for it in metadata.client_name).split())
        return Client(name[:_SHOWN_NAME] or "An unnamed application", uris)
