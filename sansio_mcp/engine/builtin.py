"""The methods that a server's engine answers itself. Each function raises the RpcError to reply with."""

from collections.abc import Callable

from ..wire import types
from ..wire.errors import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError
from ..wire.types import Json
from . import subscriptions
from .events import Request
from .revisions import RESOURCE_UPDATED, declares
from .settings import ServerSettings
from .subscriptions import Topic


def result(settings: ServerSettings, request: Request, allow: Callable[[Topic], bool] | None) -> Json:
    session = request.session
    match request.method:
        case "server/discover":
            return {"supportedVersions": list(settings.revisions), **_description(settings), **settings.discovery_hints}
        case "initialize":
            return {"protocolVersion": request.version, "serverInfo": settings.info, **_description(settings)}
        case "logging/setLevel" if session:
            session.log_level = request.params_as(types.SetLevelParams).level
        case "resources/subscribe" if session:
            uri = request.params_as(types.UriParams).uri
            if not declares(settings.capabilities, ("resources", "subscribe")):
                raise RpcError(METHOD_NOT_FOUND, "This server's resources cannot be subscribed to.")
            _check_limits(settings, len(session.subscribed) + (uri not in session.subscribed), len(uri))
            if allow is None or allow((RESOURCE_UPDATED, uri)):
                session.subscribed.add(uri)
        case "resources/unsubscribe" if session:
            session.subscribed.discard(request.params_as(types.UriParams).uri)
    return {}


def topics(settings: ServerSettings, request: Request, allow: Callable[[Topic], bool] | None) -> list[Topic]:
    """What a listen will carry."""
    wanted = request.params_as(types.ListenParams).notifications
    selected = subscriptions.select(settings.notices, wanted, settings.capabilities)
    _check_limits(settings, len(selected), max((len(subject or "") for _, subject in selected), default=0))
    return list(filter(allow, selected))


def _description(settings: ServerSettings) -> Json:
    instructions = {} if settings.instructions is None else {"instructions": settings.instructions}
    return {"capabilities": settings.capabilities, **instructions}


def _check_limits(settings: ServerSettings, count: int, longest: int) -> None:
    if longest > settings.limits.topic_size:
        raise RpcError(INVALID_PARAMS, settings.limits.exceeded("topic_size", "What is subscribed to"))
    if count > settings.limits.subscriptions:
        raise RpcError(INVALID_PARAMS, settings.limits.exceeded("subscriptions", "The number of subscriptions"))
