"""An App behind the HTTP endpoint."""

from typing import TYPE_CHECKING, Any

from ..http.server import Endpoint
from .jobs import advance

if TYPE_CHECKING:
    from .app import App


def endpoint_of(app: "App", **options: Any) -> Endpoint:
    """The work that its exchanges return is jobs. `options` are those of `Endpoint`."""
    return Endpoint(app.settings, tools=app.router.tools.entries, start=app.start, run=advance, **options)
