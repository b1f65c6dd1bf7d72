"""Guards and lifespans that a program gives to `run` or its like, in code that `sansio-mcp serve` never runs."""

import ast
import os
import re
from collections.abc import Container, Iterable, Iterator
from types import ModuleType

from sansio_mcp import App, Misuse

_PACKAGE = "sansio_mcp_adapters"
_SERVERS = {"run", "serve", "main", "Server", "Site", "asgi", "wsgi", "view", "async_view"}
_FIX = "Give them to the app, as App(name, auth=, lifespan=), or run the file with python."


def program_of(main: ModuleType, imported: Iterable[ModuleType]) -> list[ModuleType]:
    """A module, and those of its imports that are beside it or in a package beside it."""
    folder = os.path.dirname(os.path.abspath(main.__file__ or ""))
    program = [main]
    for module in imported:
        file = vars(module).get("__file__") if type(module) is ModuleType and module is not main else None
        # A package is known by its name, since a virtual environment, too, is often under that folder.
        top = file and os.path.join(folder, module.__name__.partition(".")[0])
        if file and top and (os.path.dirname(file) == folder or file.startswith(top + os.sep)):
            program.append(module)
    return [it for it in program if (it.__file__ or "").endswith(".py") and not it.__name__.startswith("sansio_mcp")]


def refuse_dropped(app: App, modules: Iterable[ModuleType], needs_guard: bool) -> None:
    """Raises Misuse if one of these serves the app with an option that serving the app alone would leave out."""
    options: dict[str, object] = {"lifespan": app.lifespan}
    if needs_guard:
        options |= {"auth": app.settings.auth, "identify": None}
    for module in modules:
        with open(module.__file__ or "", "rb") as file:
            text = file.read()
        if not re.search(rb"(auth|lifespan|identify)\s*=|\*\*", text):
            continue  # which spares most servers the parsing
        source = _Source(module, ast.parse(text))
        for call in source.calls_that_serve(app):
            for keyword in call.keywords:
                if keyword.arg is None:
                    dropped = app.settings.auth is None and source.may_hold(keyword.value, options)
                else:
                    dropped = keyword.arg in options and not source.is_known_as(keyword.value, options[keyword.arg])
                if dropped:
                    what = f"{keyword.arg}=" if keyword.arg else "** options that may hold auth= or lifespan="
                    place = f"Line {call.lineno} of {module.__file__}"
                    raise Misuse(f"{place} serves the app with {what}, which this command would leave out. {_FIX}")


class _Source:
    """A module that has been imported, and its code, of which some has not run."""

    def __init__(self, module: ModuleType, tree: ast.Module) -> None:
        self._globals, self._nodes = vars(module), list(ast.walk(tree))
        # What each name stands for, as a dotted name, wherever in the file it is bound.
        self._names = {name: _origin(value) for name, value in self._globals.items()}
        for node in self._nodes:
            if isinstance(node, ast.Import):
                self._names |= {it.asname or it.name: it.name for it in node.names}
            elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith(_PACKAGE):
                self._names |= {it.asname or it.name: f"{node.module}.{it.name}" for it in node.names}
        for node in self._nodes:
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and (server := self._server_in(node.value)):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                self._names |= {ast.unparse(target): server for target in targets}

    def _dotted(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self._dotted(node.value)}.{node.attr}"
        if isinstance(node, ast.Name):
            return self._names.get(node.id) or node.id
        return ""

    def _server_in(self, node: ast.expr) -> str | None:
        """The function of ours that this names, or hands to another such as `partial`."""
        if isinstance(node, ast.Call):
            return next(filter(None, map(self._server_in, node.args)), None)
        name = self._dotted(node)
        return name if name.startswith(_PACKAGE) and name.rpartition(".")[2] in _SERVERS else None

    def _value(self, node: ast.expr) -> object:
        """What it is now, if it is a constant or a global. Otherwise the node itself, which equals nothing."""
        if isinstance(node, ast.Constant):
            return node.value
        return self._globals.get(node.id, node) if isinstance(node, ast.Name) else node

    def calls_that_serve(self, app: App) -> Iterator[ast.Call]:
        for call in self._nodes:
            if isinstance(call, ast.Call):
                given = [*call.args, *(keyword.value for keyword in call.keywords)]
                apps = [value for value in map(self._value, given) if isinstance(value, App)]
                named = [it for it in (call.func, *call.args) if not isinstance(it, ast.Call)]
                is_ours = any(map(self._server_in, named))
                looks_so = self._dotted(call.func).rpartition(".")[2] in _SERVERS
                if (is_ours and not apps) or (app in apps and (is_ours or looks_so)):
                    yield call

    def _is_bound_once(self, node: ast.expr) -> bool:
        """Code that has not run may give a global another value."""
        if not isinstance(node, ast.Name):
            return True
        names = [it for it in self._nodes if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)]
        bound = [it.id for it in names] + [it.arg for it in self._nodes if isinstance(it, ast.arg)]
        return bound.count(node.id) <= 1

    def is_known_as(self, node: ast.expr, value: object) -> bool:
        """Whether it is sure to be None, or this value."""
        found = self._value(node)
        return (found is None or found is value) and self._is_bound_once(node)

    def may_hold(self, mapping: ast.expr, keys: Container[object]) -> bool:
        """False only for a dict that can be seen whole, and that the code uses nowhere else."""
        if isinstance(mapping, ast.Name):
            uses = [it for it in self._nodes if isinstance(it, ast.Name) and it.id == mapping.id]
            assigned = [it.value for it in self._nodes if isinstance(it, ast.Assign) and it.targets[0] in uses]
            return len(uses) != 2 or len(assigned) != 1 or self.may_hold(assigned[0], keys)
        if isinstance(mapping, ast.Dict):
            return not all(isinstance(key, ast.Constant) and key.value not in keys for key in mapping.keys)
        if isinstance(mapping, ast.Call) and self._dotted(mapping.func) == "dict" and not mapping.args:
            return any(keyword.arg is None or keyword.arg in keys for keyword in mapping.keywords)
        return True


def _origin(value: object) -> str:
    """Where a global comes from, even if another module of the program's has passed it on under a new name."""
    if isinstance(value, ModuleType):
        return value.__name__
    # The type is asked first, since a framework's lazy object may act on any attribute that is read.
    if type(value).__name__ in ("function", "method", "type"):
        return f"{getattr(value, '__module__', '')}.{getattr(value, '__name__', '')}"
    return ""
