"""What is left over from another framework, and would mean something else here. None of them is imported."""

import re
from enum import Enum
from functools import lru_cache
from typing import Annotated, Any, get_args, get_origin

from .hints import EMPTY, bare

_SDKS = ("mcp", "mcp_types", "fastmcp")
# Classes of those packages that are no data, and what stands for each here.
_REPLACEMENTS = {
    "Context": "sansio_mcp.Context",
    "ToolResult": "sansio_mcp.types.CallToolResult",
    "CallToolResult": "sansio_mcp.types.CallToolResult",
    "Image": "sansio_mcp.types.ImageContent",
    "Audio": "sansio_mcp.types.AudioContent",
    "File": "sansio_mcp.types.EmbeddedResource",
    "Message": "sansio_mcp.types.PromptMessage",
    "PromptResult": "sansio_mcp.types.GetPromptResult",
    "ResourceContent": "sansio_mcp.types.ResourceContents",
    "ReadResourceContents": "sansio_mcp.types.ResourceContents",
    "ResourceResult": "sansio_mcp.types.ReadResourceResult",
    "InputRequiredResult": "ctx.elicit, ctx.sample or ctx.roots",
    "Elicit": "ctx.elicit",
    "ErrorData": "raise sansio_mcp.RpcError",
    "AccessToken": "ctx.identity",
}
# Their exceptions whose text is meant for the client.
SHOWN_ERRORS = frozenset({"ToolError", "ResourceError", "PromptError"})
# Members of their Context, and what stands for each here.
CONTEXT_REPLACEMENTS = {
    "debug": 'ctx.log(text, "debug")',
    "info": "ctx.log(text)",
    "warning": 'ctx.log(text, "warning")',
    "error": 'ctx.log(text, "error")',
    "report_progress": "ctx.progress(done, total, message)",
    "elicit_url": "ctx.elicit(message, url=url)",
    "list_roots": "ctx.roots()",
    "lifespan_context": "a parameter of the type that the lifespan yields, declared with app.provide",
    "request_context": "ctx.http for the HTTP request, or app.provide for what the lifespan yields",
    "headers": "ctx.http.headers",
    "get_state": "ctx.locals",
    "set_state": "ctx.locals",
}
# The names that FastAPI, fastmcp, mcp, Litestar, dishka, wireup and their like give to "the server fills this in".
_DEPENDENCY = re.compile(r"Depend|Inject|Provide|^_?Resolve$|^_?FromComponent$")
_FROM_THE_REQUEST = ("Header", "Cookie")


@lru_cache(1024)
def sdk_names(cls: type) -> tuple[str, ...]:
    """The names of a class and its bases, nearest first, that `mcp` or `fastmcp` defines."""
    return tuple(base.__name__ for base in cls.__mro__ if base.__module__.partition(".")[0] in _SDKS)


def is_wire_type(cls: type) -> bool:
    """Whether it is one of `mcp.types`, which hold exactly what is sent."""
    return any(base.__module__.startswith(("mcp.types", "mcp_types")) for base in cls.__mro__)


def refuse_class(cls: type) -> None:
    for name in sdk_names(cls):
        if name in _REPLACEMENTS and not (name == "CallToolResult" and is_wire_type(cls)):
            raise TypeError(f"{cls.__module__}.{cls.__name__} is not understood here; use {_REPLACEMENTS[name]}")


def refuse_dependency(mark: Any) -> None:
    """Raises TypeError for a default, or an item of `Annotated`, which says that the server fills in a value."""
    for cls in (mark if isinstance(mark, type) else type(mark)).__mro__[:-1]:
        from_request = cls.__name__ in _FROM_THE_REQUEST and cls.__module__.startswith("fastapi.")
        if from_request or _DEPENDENCY.search(cls.__name__):
            fix = "read it from ctx.http" if from_request else "use app.provide, or take a Context"
            raise TypeError(f"{cls.__name__.strip('_')} is not run here, so the client would choose this value; {fix}")


def refuse_default(default: Any, annotation: Any) -> None:
    """A default such as `Provider.AWS` is an ordinary value if it is of the declared type."""
    if default is EMPTY or default is None:
        return
    declared = [kind for kind in (bare(annotation), *get_args(bare(annotation))) if kind in type(default).__mro__[:-1]]
    if not declared and not isinstance(default, str | int | Enum):
        refuse_dependency(default)


def refuse_dependencies(annotation: Any, default: Any) -> None:
    """For a parameter or a return type, whether or not its annotation goes on to be read."""
    refuse_default(default, annotation)
    origin = get_origin(annotation)
    if isinstance(origin or annotation, type):
        refuse_class(origin or annotation)
    for item in annotation.__metadata__ if origin is Annotated else ():
        refuse_dependency(item)
    for inner in get_args(annotation)[:1] if origin is Annotated else get_args(annotation):
        refuse_dependencies(inner, None)
    if type(annotation).__name__ == "TypeAliasType":
        for item in getattr(annotation.__value__, "__metadata__", ()):
            refuse_dependency(item)
