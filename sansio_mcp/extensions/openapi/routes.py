"""The guard that keeps a path's arguments from leading to another route.

Escaping is not enough. Many servers decode %2F before they route, proxies resolve `..`, and `/users/{id}` with the id
"me" is `/users/me`.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from urllib.parse import unquote

from ...app.handler import ToolError
from .document import VARIABLE, Operation


def template_of(operation: Operation) -> str:
    """Its path alone. Some documents tell operations on one path apart by a query or a fragment."""
    return "/" + re.split(r"[?#]", operation.path)[0].removeprefix("/")


def check_value(argument: str, escaped: str, may_have_slashes: bool) -> None:
    segments = re.split(r"[/\\]", unquote(escaped))
    if len(segments) > 1 and not may_have_slashes:
        raise ToolError(f"{argument}: a slash could lead to another route, and this server has no allow_slashes=True.")
    # Java's servers drop what follows a semicolon in a segment.
    if not any(segments) or any(segment.partition(";")[0] in (".", "..") for segment in segments):
        raise ToolError(f'{argument}: it cannot be empty, and no part of a path can be "." or "..".')


class Routes:
    """Every route of the document, served or not."""

    def __init__(self, operations: Iterable[Operation]) -> None:
        self._templates: dict[tuple[str, int], list[str]] = {}
        for operation in operations:
            template = template_of(operation)
            self._templates.setdefault((operation.method, _depth(template)), []).append(template)

    def check(self, method: str, template: str, path: str) -> None:
        """Refuses a path that a more specific template matches, if only where case and doubled slashes are ignored."""
        path = re.sub(r"[/\\]+", "/", unquote(path)).lower()
        segments = path.rstrip("/").split("/")
        for other in self._templates.get((method, _depth(path)), ()):
            if all(map(_matches, segments, other.lower().split("/"))) and _specificity(other) > _specificity(template):
                raise ToolError(f"These arguments would reach another operation, {method} {other}.")


def _depth(path: str) -> int:
    return path.rstrip("/").count("/")


def _matches(segment: str, template: str) -> bool:
    if "{" not in template:
        return segment == template
    return fnmatchcase(segment, VARIABLE.sub("?*", re.sub(r"[\[*?]", r"[\g<0>]", template)))


def _specificity(template: str) -> list[int]:
    """How much fixed text each segment has. A router prefers the template that has more, from the left."""
    return [len(VARIABLE.sub("", segment)) for segment in template.rstrip("/").split("/")]
