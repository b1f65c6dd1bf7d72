"""Requests to an authorization server's back channel: client authentication, DPoP proofs and replies."""

import re
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Mapping
from hashlib import sha256
from typing import Any
from urllib.parse import quote, urlencode

import attrs

from ..http.values import HttpRequest, HttpResponse
from .discovery import ACCEPT_JSON, Issuer, json_object, read
from .errors import OAuthError, refusal
from .records import Registration

_SECRET_FIELDS = {"assertion", "client_assertion", "code", "code_verifier", "refresh_token", "subject_token", "token"}


@attrs.frozen(repr=False)
class TokenReply:
    access_token: str
    token_type: str = "Bearer"
    expires_in: float = 0
    refresh_token: str = ""


def digest(text: str) -> str:
    """SHA-256 as PKCE and DPoP write it."""
    return urlsafe_b64encode(sha256(text.encode()).digest()).rstrip(b"=").decode()


def secret_method(issuer: Issuer) -> str:
    offered = issuer.token_endpoint_auth_methods_supported
    post_only = "client_secret_post" in offered and "client_secret_basic" not in offered
    return "client_secret_post" if post_only else "client_secret_basic"


def form_request(url: str, form: Mapping[str, str], client: Registration | None, issuer: Issuer) -> HttpRequest:
    headers = {**ACCEPT_JSON, "content-type": "application/x-www-form-urlencoded"}
    if client:
        method = (client.token_endpoint_auth_method or secret_method(issuer)) if client.client_secret else "none"
        if method == "client_secret_basic":
            pair = f"{quote(client.client_id, safe='')}:{quote(client.client_secret, safe='')}"
            headers["authorization"] = "Basic " + b64encode(pair.encode()).decode()
        else:
            secret = client.client_secret if method == "client_secret_post" else ""
            form = {**form, "client_id": client.client_id, "client_secret": secret}
    return HttpRequest("POST", url, headers, urlencode({name: form[name] for name in form if form[name]}).encode())


def read_reply(
    request: HttpRequest, response: HttpResponse, form: Mapping[str, str], client: Registration | None
) -> TokenReply:
    body = json_object(response)
    if response.status >= 500 or response.status == 429:
        raise OAuthError("temporarily_unavailable", f"{request.url} answered HTTP {response.status}.")
    # Some issuers report errors with 200.
    if "error" in body or response.status in (400, 401):
        secrets = [form[name] for name in _SECRET_FIELDS & form.keys()]
        secrets += [client.client_secret if client else "", request.headers.get("authorization", "")[len("Basic ") :]]
        raise refusal(request.url, body, "invalid_request", secrets)
    if not 200 <= response.status < 300:
        raise OAuthError("invalid_response", f"{request.url} answered HTTP {response.status}.")
    reply = read(body, TokenReply, request.url, "invalid_response")
    if not re.fullmatch(r"[!-~]+", reply.access_token):
        raise OAuthError("invalid_response", f"{request.url} issued a token that cannot be sent in a header.")
    return reply


def proof(key: dict[str, Any], request: HttpRequest, nonce: str | None, now: float, token: str | None = None) -> str:
    from .jose import Signer

    claims = {
        "htm": request.method,
        "htu": request.url.partition("?")[0],
        "nonce": nonce,
        "ath": token and digest(token),
    }
    return Signer(key).proof({name: value for name, value in claims.items() if value}, now)
