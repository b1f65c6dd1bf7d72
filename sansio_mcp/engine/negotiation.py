"""Which revision a server uses for a request that does not name a 2026 one."""

from ..wire import envelope, errors, json
from ..wire.envelope import Meta
from ..wire.errors import RpcError
from ..wire.types import InitializeParams
from .events import Request
from .revisions import Revision
from .session import Session
from .settings import ServerSettings


def older_revision(settings: ServerSettings, session: Session | None, method: str, meta: Meta, data: bytes) -> Revision:
    """Raises the RpcError to reply with if the request does not belong to the older era either."""
    named = settings.revisions.get(meta.version or "")
    if meta.version is None or not settings.stateless or (named and not named.stateless and session):
        if session is not None:
            return session.revision
        if method in ("initialize", "ping") and settings.older:
            return settings.older[0]
        if method == "initialize":
            raise unsupported_version(settings, str((json.decode(data).get("params") or {}).get("protocolVersion")))
        if not settings.stateless:
            code = errors.METHOD_NOT_FOUND if method == "server/discover" else errors.INVALID_REQUEST
            raise RpcError(code, f"Send initialize first; this server speaks {', '.join(settings.revisions)}.")
    elif meta.version not in settings.stateless:
        raise unsupported_version(settings, meta.version)
    missing = envelope.VERSION if meta.version is None else envelope.CLIENT_CAPABILITIES
    older = ", or send initialize first" if settings.older and meta.version is None else ""
    raise RpcError(errors.INVALID_PARAMS, f"_meta lacks {missing}; add it for {max(settings.stateless)}{older}.")


def open_session(settings: ServerSettings, request: Request) -> None:
    """Give an `initialize` request the revision that it asks for or, failing that, our newest of its era."""
    params = request.params_as(InitializeParams)
    request.revision = next((it for it in settings.older if it.version == params.protocol_version), settings.older[0])
    request.session = Session(request.revision, params.capabilities or {}, params.client_info)


def unsupported_version(settings: ServerSettings, version: str) -> RpcError:
    supported = list(settings.revisions)
    message = f"Unsupported protocol version {version[:40]!r}; this server speaks {', '.join(supported)}."
    return RpcError(errors.UNSUPPORTED_VERSION, message, {"supported": supported, "requested": version})
