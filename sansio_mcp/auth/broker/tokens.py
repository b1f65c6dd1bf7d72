"""Our own tokens: issuing, rotating, checking and revoking them. They are random, and mean nothing anywhere else."""

import logging
import re

import attrs

from ...http.values import Flow, HttpRequest, HttpResponse, Identity
from ...wire.errors import LocalError
from ..account import digest
from ..discovery import scope_list
from ..errors import OAuthError
from ..guard import OwnTokens, unavailable
from ..token_rules import invalid
from .admission import Admission
from .clients import Clients
from .grants import AccessToken, Grant, Grants, ended, id_in
from .messages import form_of, json_reply, required
from .setting import Setting, matches

log = logging.getLogger("sansio_mcp.auth")

_VERIFIER = re.compile(r"[\w.~-]{43,128}", re.ASCII)
_ACCESS_TOKEN = re.compile(r"[\w-]{43}\.[\w-]{43}", re.ASCII)


@attrs.frozen
class TokenEndpoints(OwnTokens):
    setting: Setting
    clients: Clients
    grants: Grants
    admission: Admission

    def identify(self, token: str) -> Flow[Identity]:
        try:
            grant = (yield from self.grants.find(id_in(token))) if _ACCESS_TOKEN.fullmatch(token) else None
        except LocalError as error:
            log.warning("A token cannot be looked up: %s", error)
            raise unavailable() from None
        access = None if grant is None else _access_token(grant, token)
        if grant is None or access is None:
            raise invalid("The token was not issued here, or its sign-in has ended.")
        if self.setting.now() >= access.expires_at:
            raise invalid("The token has expired.")
        ours = {
            "iss": self.setting.issuer,
            "aud": self.setting.issuer,
            "exp": access.expires_at,
            "scope": " ".join(access.scopes),
            "client_id": grant.client_id,
            "sid": id_in(token),
        }
        return Identity(grant.principal, frozenset(access.scopes), grant.claims | ours)

    def token(self, request: HttpRequest) -> Flow[HttpResponse]:
        form = form_of(request)
        grant_type = required(form, "grant_type")
        if grant_type not in ("authorization_code", "refresh_token"):
            raise OAuthError("unsupported_grant_type", "The grant_type must be authorization_code or refresh_token.")
        client_id = self.clients.authenticate(request, form)
        self.setting.check_resource(form.get("resource"))
        issue = self._redeem if grant_type == "authorization_code" else self._refresh
        response = yield from issue(client_id, form)
        self.clients.note_sign_in(client_id)
        return response

    def revoke(self, request: HttpRequest) -> Flow[HttpResponse]:
        """RFC 7009. Either kind of token ends the whole sign-in, and one that is unknown is no error."""
        form = form_of(request)
        client_id, token = self.clients.authenticate(request, form), required(form, "token")
        grant = yield from self.grants.find(id_in(token))
        if grant is not None and (_access_token(grant, token) or _is_of_family(grant, token)):
            if not matches(client_id, grant.client_digest):
                raise OAuthError("invalid_grant", "The token was issued to another client.")
            yield from self.grants.end(id_in(token))
        return json_reply(200, {})

    def _redeem(self, client_id: str, form: dict[str, str]) -> Flow[HttpResponse]:
        code, verifier = required(form, "code"), required(form, "code_verifier")
        grant = yield from self.grants.find(id_in(code))
        if grant is None or not matches(code, grant.code.digest) or not matches(client_id, grant.client_digest):
            raise ended()
        if not _VERIFIER.fullmatch(verifier) or not matches(verifier, grant.code.challenge):
            raise OAuthError("invalid_grant", "The code_verifier does not match the code_challenge.")
        if form.get("redirect_uri", grant.code.redirect_uri) != grant.code.redirect_uri:
            raise OAuthError("invalid_grant", "The redirect_uri is not the one that the code was sent to.")
        return (yield from self._issue(code, client_id, self.setting.new_secret(), "", grant.scopes))

    def _refresh(self, client_id: str, form: dict[str, str]) -> Flow[HttpResponse]:
        token = required(form, "refresh_token")
        id = id_in(token)
        grant = yield from self.grants.find(id)
        if grant is None or not _is_of_family(grant, token) or not matches(client_id, grant.client_digest):
            raise ended()
        scopes: tuple[str, ...] | None = ()
        # The token is spent last, so an outage here loses nothing. If it is spent already, `_issue` ends the grant.
        if matches(token, grant.refresh_digest):
            grant = yield from self.grants.review(id, (yield from self.grants.current(id)))
            # Clients repeat the scopes that they first asked for, so any that were not granted are just left out.
            wanted = (*self.admission.scopes, *scope_list(form.get("scope", grant.scopes)))
            scopes = yield from self.admission.decide(grant.claims, [it for it in grant.scopes if it in wanted])
        if scopes is None:
            yield from self.grants.end(id)
            raise ended()
        return (yield from self._issue(token, client_id, _family_in(token), digest(token), scopes))

    def _issue(
        self, spent: str, client_id: str, family: str, last_digest: str, scopes: tuple[str, ...]
    ) -> Flow[HttpResponse]:
        """Spend a code or a refresh token. `last_digest` is the refresh token's, and empty for a code."""
        setting, limits, now = self.setting, self.setting.limits, self.setting.now()
        handle = spent.partition(".")[0]
        access_token, refresh_token = f"{handle}.{setting.new_secret()}", f"{handle}.{family}.{setting.new_secret()}"
        access = AccessToken(digest(access_token), scopes, now + limits.access_token_time)

        def rotate(grant: Grant) -> Grant | None:
            # Two parties hold what was spent, and either may be the thief (RFC 9700, sections 4.2.4 and 4.14.2).
            if grant.refresh_digest != last_digest:
                log.warning("A code or refresh token of %r was used twice, which ends that sign-in.", grant.principal)
                return None
            return attrs.evolve(
                grant,
                client_id=client_id,
                family_digest=digest(family),
                refresh_digest=digest(refresh_token),
                # Requests with the last access token may still be on their way.
                access_tokens=(*grant.access_tokens[-1:], access),
                expires_at=grant.expires_at if last_digest else now + limits.signed_in_time,
            )

        yield from self.grants.change(id_in(spent), rotate)
        reply = {
            "access_token": access_token,
            "token_type": "Bearer",
            "expires_in": int(limits.access_token_time),
            "refresh_token": refresh_token,
            "scope": " ".join(scopes),
        }
        return json_reply(200, reply)


def _access_token(grant: Grant, token: str) -> AccessToken | None:
    return next((access for access in grant.access_tokens if matches(token, access.digest)), None)


def _family_in(token: str) -> str:
    return token.partition(".")[2].partition(".")[0]


def _is_of_family(grant: Grant, token: str) -> bool:
    return matches(_family_in(token), grant.family_digest)
