"""Writes docs/reference.md from the source: scripts/reference

Each module has a table with a row for each public name, and then each name's signature and docstring. A row that is
there already is kept, so its link and its few words can be edited by hand. All else is written afresh.
"""

import ast
import functools
import importlib.util
import inspect
import re
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "reference.md"
# With a method's indentation, this is what the site shows without scrolling.
WIDTH = 72

INTRODUCTION = """\
# Reference

Every public name, by module. Each table links to the pages that explain its names. Their signatures and docstrings
follow it, copied from the source by `scripts/reference`. What the manual does not name is internal and may change.

<!-- fmt:off -->
"""
# These have an `__all__` for another reason than to be public.
INTERNAL = {"sansio_mcp.app.schema", "sansio_mcp.engine.system", "sansio_mcp.wire.websocket"}
# This one also holds every message of the protocol, which users do not need. Its table chooses among them.
CHOSEN_BY_HAND = "sansio_mcp.types"
# Members that have no underscore only because other modules of ours use them, as a pattern for each class.
INTERNAL_MEMBERS = {
    "Adapter": "(?!(module|run|concurrent)$).*",
    "AdapterSuite": "(?!adapters$).*",
    "App": "lifespans|mounts|async_handlers",
    "Asking": "stored",
    "AsyncClient": "__init__|opened_type",
    "AsyncSubscription": "__init__",
    "BlockingClient": "__init__|opened_type",
    "BlockingResponse": "__init__",
    "Broker": "attach|identify|respond|metadata|permit|serves|getting_provider_token",
    "Cache": "hints",
    "Call": "__init__|.*members|phase|due|cap|pauses|topics|internal|negotiates_only|owner|token",
    "ClientConnection": "buffered|parse|receive_parsed|routed_to_send|expect",
    "Context": "__init__|outer|surroundings|due|granted|encoded_result|.*latch.*|hides_any|inside",
    "Endpoint": "exchange_for",
    "Conversation": "__init__|buffered",
    "Exchange": "__init__|pair",
    "Identity": "mounted",
    "InputRequired": "phase|inferred",
    "Introspection": "verify",
    "Job": "__init__|gate|is_handler|lane|errand|run_ahead|interrupt",
    "Limits": "exceeded",
    "Outcome": "take_error",
    "Pool": "lane|withdraw",
    "Pump": "recover|stop_time",
    "Request": "revision|session|routing.*|phase|round|progress",
    "Response": "ttl_ms",
    "Run": "is_handler|lane",
    "Runtime": "buffer|when|aclose",
    "Scheduler": "(?!(advance|deadline)$).*",
    "ServerConnection": "buffered|parse|receive_parsed|routed_to_send|owner|encode_content|respond_detached|.*limit.*"
    "|awaits|topics_of|listens_for|has_room_for|join|at_end|encode_result|respond_encoded|wants_log|run_posted",
    "Service": "require_guard",
    "Session": "__init__|adopt_questions|drop_question|relay_tool|list_all|list_pages",
    "Subscription": "__init__",
    # A user makes these and hands them over, to an OAuth or a Broker.
    **dict.fromkeys(
        ["Browser", "ClientCredentials", "CrossAppAccess", "Headless", "WebRedirect", "WorkloadIdentity"], "kind|obtain"
    ),
    **dict.fromkeys(
        ["GitHub", "OpenId", "PlainOAuth"],
        "address|describe|identify|review|after_renewal|principal|check_issuer|sign_in_url|request_token",
    ),
}
# What is said once below a module's table, in place of under each of its classes.
COMMON_MEMBERS = {"to_dict", "from_dict"}
NOTES = {
    CHOSEN_BY_HAND: """\
Each class has `to_dict()`, which gives it as on the wire: camelCase keys, base64 for bytes, and no field that is unset.
The class method `from_dict(value)` is the reverse. It also takes the fields' Python names, and raises `ValueError`.
`meta` is the wire's `_meta`.
""",
}
SHOWN_DUNDERS = {"__init__", "__call__", "__enter__", "__aenter__", "__iter__", "__aiter__", "__getitem__"}
SHOWN_DECORATORS = {"property", "classmethod", "staticmethod", "contextmanager", "asynccontextmanager"}


def source_files():
    """The name of the module in each file."""
    return {
        path: ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
        for package in (ROOT / "sansio_mcp", *sorted(ROOT.glob("adapters/sansio_mcp_*")))
        for path in sorted(package.rglob("*.py"))
    }


def public_modules():
    return {module for path, module in source_files().items() if "\n__all__ = " in path.read_text("utf-8")} - INTERNAL


def modules_in(heading):
    """A heading may name several modules with the same names, as in `sansio_mcp_adapters.asyncio`, `.trio`."""
    return [re.sub(r"^\.", "sansio_mcp_adapters.", name) for name in re.findall(r"`(.*?)`", heading)]


def names_in(row):
    return re.findall(r"\[`(\w+)`\]", row)


def anchor(text):
    return re.sub(r"[^\w -]", "", text).lower().replace(" ", "-")


@functools.cache
def statements(module):
    return ast.parse(inspect.getsource(importlib.import_module(module))).body


def definitions(value):
    """The statements that define a class or function: its overloads, if it has any, and then itself."""
    *outer, name = value.__qualname__.split(".")
    body = statements(value.__module__)
    for part in outer:
        body = next(node for node in body if getattr(node, "name", None) == part).body
    return [node for node in body if getattr(node, "name", None) == name]


def is_ours(value):
    defined = inspect.isclass(value) or inspect.isroutine(value)
    return defined and not hasattr(value, "__origin__") and str(value.__module__).startswith("sansio_mcp")


def options_named(text):
    """The TypedDicts that `Unpack[...]` refers to, and the statement that defines each."""
    return {name: option_classes()[name] for name in re.findall(r"Unpack\[(?:\w+\.)?(\w+)\]", text)}


@functools.cache
def option_classes():
    """Every TypedDict of options, by name."""
    sources = (path.read_text("utf-8") for path in source_files())
    bodies = (ast.parse(source).body for source in sources if "total=False" in source)
    classes = (node for body in bodies for node in body if isinstance(node, ast.ClassDef))
    return {node.name: node for node in classes if any(keyword.arg == "total" for keyword in node.keywords)}


def option_fields(node):
    """The keywords of a TypedDict of options, with those that it inherits."""
    bases = [option_classes().get(ast.unparse(base).rpartition(".")[2]) for base in node.bases]
    inherited = [field for base in bases if base for field in option_fields(base)]
    return inherited + [show_field(field) for field in node.body if isinstance(field, ast.AnnAssign)]


def show_options(node):
    head = with_docstring(f"class {node.name}(TypedDict, total=False)", node)
    return (head + "\n\n" if "\n" in head else head + ":\n") + textwrap.indent("\n".join(option_fields(node)), "    ")


def assignment(module, name):
    """The statement that gives a constant or an alias its value, followed through imports."""
    for node in statements(module):
        if isinstance(node, ast.Assign | ast.AnnAssign) and name in re.findall(
            r"\w+", re.split("[:=]", ast.unparse(node))[0]
        ):
            return node
    for node in ast.walk(ast.Module(statements(module), [])):
        if isinstance(node, ast.ImportFrom) and {name, "*"} & {alias.name for alias in node.names}:
            source = importlib.util.resolve_name(
                "." * node.level + (node.module or ""), sys.modules[module].__package__
            )
            if found := assignment(source, name):
                return found


def signature(node, name):
    """A `def` line without `self`, with a line for each parameter if it is long."""
    arguments = ast.unparse(node.args)
    parameters, depth = [""], 0
    for piece in arguments.split(", "):
        parameters[-1] += piece if not depth else ", " + piece
        depth += sum(map(piece.count, "([{")) - sum(map(piece.count, ")]}"))
        if not depth:
            parameters.append("")
    parameters = [re.sub(r"^(\w+: [^=]+)=", r"\1 = ", text) for text in parameters if text not in ("", "self", "cls")]
    if parameters[:1] == ["/"]:
        del parameters[0]
    start = f"async def {name}(" if isinstance(node, ast.AsyncFunctionDef) else f"def {name}("
    end = f") -> {ast.unparse(node.returns)}" if node.returns and name != "__init__" else ")"
    line = start + ", ".join(parameters) + end
    return line if len(line) <= WIDTH else "\n".join([start, *(f"    {text}," for text in parameters), end])


def with_docstring(head, node):
    text = ast.get_docstring(node)
    if not text:
        return head
    paragraphs = f'"""{text}"""'.split("\n\n")
    return head + ":\n" + textwrap.indent("\n\n".join(map(refilled, paragraphs)), "    ")


def refilled(paragraph):
    is_laid_out = re.search(r"^(\s|- )", paragraph, re.MULTILINE)
    return paragraph if is_laid_out else textwrap.fill(paragraph, WIDTH - 4, break_on_hyphens=False)


def show_function(nodes, name, *, in_class=False):
    """A function's docstring under its signature or, if it has overloads, under those."""
    *overloads, node = nodes
    decorators = [ast.unparse(decorator).rpartition(".")[2] for decorator in node.decorator_list]
    shown = [f"@{decorator}" for decorator in decorators if in_class and decorator in SHOWN_DECORATORS]
    return with_docstring("\n".join(shown + [signature(form, name) for form in overloads or [node]]), node)


def show_operation(method, name):
    """A client's method, which is made from a generator. It takes what that does, and gives what that returns."""
    text = show_function(definitions(inspect.unwrap(method)), name)
    is_async = inspect.iscoroutinefunction(method)
    text = re.sub(r"-> Operation\[(.*)\]", r"-> \1", text)
    text = text.replace("-> Listening", "-> AsyncSubscription" if is_async else "-> Subscription")
    return f"async {text}" if is_async else text


def show_field(node):
    """A field with its default, and without the options that attrs or msgspec were given for it."""
    default = node.value
    if isinstance(default, ast.Call) and re.search(r"\b(field|Factory)$", ast.unparse(default.func)):
        options = {keyword.arg: keyword.value for keyword in default.keywords}
        computed = default.args or options.keys() & {"factory", "default_factory"}
        default = ast.Constant(...) if computed else options.get("default")
    return f"{node.target.id}: {ast.unparse(node.annotation)}" + (f" = {ast.unparse(default)}" if default else "")


def show_class(value, name, public):
    """A class with its fields and methods. Those of a base that has no entry of its own are shown as the class's."""
    bases = [base for base in value.__mro__[1:] if is_ours(base)]
    listed = [base for base in bases if base in public]
    merged = [base for base in bases if not any(base in other.__mro__ for other in listed)]
    fields, methods = {}, {}
    for owner in [*reversed(merged), value]:
        body = definitions(owner)[-1].body
        for node in body:
            if isinstance(node, ast.AnnAssign) and is_shown(name, node.target.id):
                fields[node.target.id] = show_field(node)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and is_shown(name, node.name):
                forms = [form for form in body if getattr(form, "name", None) == node.name and not is_setter(form)]
                # An override with nothing to add is described by the base's own entry.
                is_override = node.name != "__init__" and any(hasattr(base, node.name) for base in listed)
                if ast.get_docstring(forms[-1]) or not is_override:
                    methods[node.name] = show_function(forms, node.name, in_class=True)
            elif isinstance(node, ast.Assign):
                member = ast.unparse(node.targets[0])
                if is_shown(name, member) and hasattr(method := vars(owner).get(member), "__wrapped__"):
                    methods[member] = show_operation(method, member)
    if order := getattr(value, "__struct_fields__", None):  # as the constructor takes them, a base's keywords last
        fields = {field: fields[field] for field in order if field in fields}
    head = f"class {name}({listed[0].__name__})" if listed else f"class {name}"
    members = [text for text in ("\n".join(fields.values()), *methods.values()) if text]
    text = with_docstring(head, definitions(value)[-1])
    if members and text == head:
        return head + ":\n" + textwrap.indent("\n\n".join(members), "    ")
    return "\n\n".join([text, *(textwrap.indent(member, "    ") for member in members)])


def is_shown(class_name, member):
    if member in COMMON_MEMBERS or re.fullmatch(INTERNAL_MEMBERS.get(class_name, ""), member):
        return False
    return not member.startswith("_") or member in SHOWN_DUNDERS


def is_setter(node):
    return any(ast.unparse(decorator).endswith(".setter") for decorator in node.decorator_list)


def show(module, name, public):
    value = getattr(importlib.import_module(module), name)
    if not is_ours(value):
        return ast.unparse(assignment(module, name))
    if hasattr(value, "__optional_keys__") and name in option_classes():
        return show_options(option_classes()[name])
    if inspect.isclass(value):
        return show_class(value, name, public)
    return show_function(definitions(inspect.unwrap(value)), name)


def new_row(heading, name, value):
    summary = (inspect.getdoc(value) or "").partition("\n")[0] if is_ours(value) else ""
    return f"| [`{name}`](#{anchor(heading)}) | {summary.replace('|', 'or')} |"


def table(heading, rows):
    """The rows that are still true, and one more for each new name."""
    module = importlib.import_module(modules_in(heading)[0])
    if module.__name__ == CHOSEN_BY_HAND:
        return rows
    rows = [row for row in rows if set(names_in(row)) & set(module.__all__)]
    listed = names_in("".join(rows))
    return rows + [new_row(heading, name, getattr(module, name)) for name in module.__all__ if name not in listed]


def written():
    """The page as it should be."""
    found = re.findall(r"^## (.*)\n\n((?:\|.*\n)+)", PAGE.read_text("utf-8"), re.MULTILINE)
    tables = {heading: text.splitlines()[2:] for heading, text in found}
    covered = {module for heading in tables for module in modules_in(heading)}
    tables |= {f"`{module}`": [] for module in sorted(public_modules() - covered)}
    tables = {heading: table(heading, rows) for heading, rows in tables.items()}

    names = {heading: names_in("".join(rows)) for heading, rows in tables.items()}
    values = [getattr(importlib.import_module(modules_in(at)[0]), name) for at in names for name in names[at]]
    public = {value for value in values if inspect.isclass(value)}
    # A class that several modules export is shown once, and a set of options where it is first taken.
    sections, classes_shown, options_shown = [INTRODUCTION], set(), {value.__name__ for value in public}
    for heading, rows in tables.items():
        sections.append("\n".join([f"## {heading}", "", "| name | meaning |", "|---|---|", *rows, ""]))
        module = modules_in(heading)[0]
        if module in NOTES:
            sections.append(NOTES[module])
        for name in names[heading]:
            value = getattr(importlib.import_module(module), name)
            if inspect.ismodule(value) or (inspect.isclass(value) and value in classes_shown):
                continue
            if inspect.isclass(value):
                classes_shown.add(value)
            text = show(module, name, public)
            for options, node in options_named(text).items():
                if options not in options_shown:
                    options_shown.add(options)
                    text += "\n\n\n" + show_options(node)
            sections.append(f"### {name}\n\n```pyi\n{text}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(written(), "utf-8", newline="\n")
