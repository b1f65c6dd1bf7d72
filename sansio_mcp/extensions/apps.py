"""MCP Apps: pages that a host shows for a tool's results."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any, TypeVar

from sansio_mcp import App, Context, Misuse, types

__all__ = ["Apps"]

EXTENSION = "io.modelcontextprotocol/ui"
MIME_TYPE = "text/html;profile=mcp-app"

_CSP = ("connectDomains", "resourceDomains", "frameDomains", "baseUriDomains")

F = TypeVar("F", bound=Callable[..., Any])


class Apps:
    """Gives `app.tool` the options `ui=`, the URI of a view, and `ui_visibility=`."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._views: set[str] = set()
        app.tool_option("ui", self._link)
        app.tool_option("ui_visibility", self._restrict)
        app.declare({"extensions": {EXTENSION: {}}})

    def view(
        self,
        uri: str,
        *,
        csp: Mapping[str, Iterable[str]] | None = None,
        permissions: Iterable[str] = (),
        domain: str | None = None,
        prefers_border: bool | None = None,
        **options: Any,
    ) -> Callable[[F], F]:
        """Register a function that returns a page's HTML. `options` are those of `app.resource`."""
        if not uri.startswith("ui://") or "{" in uri:
            raise Misuse(f"A view's URI starts with ui:// and is no template, unlike {uri!r}.")
        csp = csp or {}
        if csp.keys() - _CSP or any(isinstance(it, str) for it in (permissions, *csp.values())):
            raise Misuse(f"permissions= is a list, and csp= gives a list of origins for any of {', '.join(_CSP)}.")
        settings = {
            "csp": {key: list(origins) for key, origins in csp.items()},
            "permissions": {name: {} for name in permissions},
            "domain": domain,
            "prefersBorder": prefers_border,
        }
        meta = {**options.pop("meta", {}), "ui": {key: it for key, it in settings.items() if it not in (None, {})}}

        def page(html: Any) -> types.ResourceContents:
            # Hosts take the policy from what they read, not from the listing.
            text, blob = (None, html) if isinstance(html, bytes) else (html, None)
            return html and types.ResourceContents(uri, text, blob, MIME_TYPE, meta=meta)

        def register(function: F) -> F:
            async def read_async(**arguments: Any) -> Any:
                return page(await function(**arguments))

            def read(**arguments: Any) -> Any:
                return page(function(**arguments))

            reader = wraps(function)(read_async if iscoroutinefunction(function) else read)
            self._app.resource(uri, reader, mime_type=MIME_TYPE, meta=meta, **options)
            self._views.add(uri)
            return function

        return register

    def shown(self, ctx: Context) -> bool:
        """Whether this client shows views. Others see only the tool's result."""
        offered = (ctx.extension(EXTENSION) or {}).get("mimeTypes")
        return isinstance(offered, list) and MIME_TYPE in offered

    def _link(self, options: dict[str, Any]) -> None:
        uri = options.pop("ui")
        if uri not in self._views:
            raise ValueError(f"there is no view {uri!r}; register it first with @apps.view")
        _add(options, resourceUri=uri)

    def _restrict(self, options: dict[str, Any]) -> None:
        visibility = list(options.pop("ui_visibility"))
        if not visibility or set(visibility) - {"model", "app"}:
            raise ValueError('ui_visibility= is a list of "model", "app" or both')
        _add(options, visibility=visibility)


def _add(options: dict[str, Any], **settings: Any) -> None:
    meta = options.get("meta") or {}
    options["meta"] = {**meta, "ui": {**meta.get("ui", {}), **settings}}
