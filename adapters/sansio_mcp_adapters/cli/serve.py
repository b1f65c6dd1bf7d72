"""`sansio-mcp serve`."""

import argparse
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any

from sansio_mcp import App, Misuse
from sansio_mcp.app.selection import tags_of

from ..kit import stdio
from ..program.run import RUNTIMES, run
from . import api
from .own_options import program_of, refuse_dropped


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", metavar="server.py[:app]", help="a file or module and its App, or an OpenAPI document"
    )
    parser.add_argument("--listen", default="stdio", metavar="stdio|URL|PORT")
    parser.add_argument("--runtime", default="auto", choices=RUNTIMES)
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="processes that share the socket")
    parser.add_argument("--store", metavar="URL", help="what replicas share: sqlite:///path or redis://host")
    parser.add_argument("--allow-host", action="append", default=[], metavar="HOST", help="a name that clients use")
    parser.add_argument("--allow-origin", action="append", default=[], metavar="ORIGIN", help="a web page's origin")
    parser.add_argument("--no-sessions", action="store_true", help="ignore older clients' session ids")
    parser.add_argument("--sse", action="store_true", help="serve the deprecated HTTP+SSE transport too")
    parser.add_argument("--public", action="store_true", help="let other machines reach a tcp:// address")
    parser.add_argument("--certificate", metavar="FILE", help="serve TLS with this PEM chain")
    parser.add_argument("--key", metavar="FILE", help="the certificate's private key, if that is in another file")
    parser.add_argument("--tag", action="append", default=[], help="serve only what has one of these tags")
    parser.add_argument("--without-tag", action="append", default=[], metavar="TAG", help="leave out what has it")
    parser.add_argument("--read-only", action="store_true", help="serve only the tools that say they are")
    parser.add_argument("--log-requests", action="store_true", help="write a line for each request on stderr")
    parser.add_argument("--reload", action="store_true", help="start again whenever the code changes")
    parser.add_argument("--supervised", action="store_true", help=argparse.SUPPRESS)  # the child of --reload
    api.describe(parser)
    parser.set_defaults(command=serve)


def command_for(words: list[str]) -> list[str]:
    """This program, wherever it is started. -P keeps the modules of that folder from hiding Python's own."""
    return [os.path.abspath(sys.executable), "-P", "-m", "sansio_mcp_adapters", *words]


def app_for(options: argparse.Namespace) -> App:
    app = api.load_document(options) or load_to_serve(options.target, options.listen)
    if options.tag or options.without_tag or options.read_only:
        _refuse_unknown(app, options.without_tag)
        app.only(tags=options.tag, without=options.without_tag, read_only=options.read_only)
    return app


def _refuse_unknown(app: App, tags: list[str]) -> None:
    """A mistyped tag would leave in what it was meant to leave out."""
    router = app.router
    catalogs = router.tools, router.prompts, router.resources, router.templates
    known = {tag for catalog in catalogs for entry in catalog.entries.values() for tag in tags_of(entry.listing)}
    if unknown := set(tags) - known:
        later = "For a tag that comes later, call app.only(without=...)."
        raise Misuse(f"Nothing has the tag {min(unknown)!r}; the tags are {sorted(known)}. {later}")


def serve(options: argparse.Namespace) -> None:
    if options.reload and not options.supervised:
        return _supervise(options)
    if options.supervised:
        # Cached bytecode is matched to its source by size and whole seconds, which a quick edit may not change.
        sys.dont_write_bytecode = True
    # The supervisor may end while the server is imported. On Windows it holds us in a Job Object instead.
    parent = os.getppid() if options.supervised and sys.platform != "win32" else None
    if options.listen == "stdio":
        stdio.claim()  # before the server's own top level can print
    app = app_for(options)
    if options.supervised:
        from ..reloading.relay import CAPABILITIES

        app.declare(CAPABILITIES)
        if options.listen != "stdio" and parent is not None:
            _stop_with(parent)
    if options.log_requests:
        _log_requests()
    if options.store:
        app.use_store(options.store)
    # Given only if asked for, since a listener that is not HTTP refuses the option.
    # Given only when asked for, since a listener that is not HTTP refuses them.
    for_http: Any = ({"sessions": False} if options.no_sessions else {}) | ({"sse": True} if options.sse else {})
    run(
        app,
        options.listen,
        runtime=options.runtime,
        workers=options.workers,
        allowed_hosts=options.allow_host,
        allowed_origins=options.allow_origin,
        public=options.public,
        **for_http,
        ssl=_tls(options.certificate, options.key) if options.certificate or options.key else None,
        ready=None if options.listen == "stdio" else lambda url: print(f"Serving {url}", file=sys.stderr, flush=True),
    )


def _supervise(options: argparse.Namespace) -> None:
    from pathlib import Path

    from ..reloading.supervisor import supervise

    source, _ = split_target(options.target)
    if not os.path.isfile(source) and source.endswith((".py", ".json", ".yaml", ".yml")):
        raise Misuse(f"There is no file {source!r}.")
    watched = Path(source if os.path.isfile(source) else ".").resolve()
    supervise(command_for(["serve", "--supervised", *options.words[1:]]), watched, options.listen == "stdio")


def _stop_with(parent: int) -> None:
    """A supervisor that is killed cannot stop its server, which would keep the port. On stdio, input ends instead."""
    import signal
    import threading
    import time

    def watch() -> None:
        # Workers may be forked beside this thread, so it takes no lock, and no signal that the fork holds back.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while os.getppid() == parent:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="sansio-mcp supervisor", daemon=True).start()


def _log_requests() -> None:
    import logging

    logging.basicConfig(format="%(asctime)s %(message)s")  # which does nothing if the server has set logging up
    logging.getLogger("sansio_mcp.requests").setLevel(logging.INFO)


def _tls(certificate: str | None, key: str | None) -> Any:
    import ssl

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate or "", key)
    except OSError as error:
        raise Misuse(f"Cannot load --certificate {certificate!r} and its --key: {error}.") from None
    return context


def load_to_serve(target: str, listen: str) -> App:
    """The target's App. It refuses one that its own program would serve with a guard or a lifespan that it lacks."""
    source, name = split_target(target)
    before = set(sys.modules)
    module = _import(source)
    app = _app_in(module, source, name)
    imported = [it for key, it in list(sys.modules.items()) if key not in before]
    refuse_dropped(app, program_of(module, imported), needs_guard=listen != "stdio" and not listen.startswith("unix:"))
    return app


def split_target(target: str) -> tuple[str, str]:
    source, colon, name = target.rpartition(":")
    return (source, name) if colon and name.isidentifier() else (target, "")  # the colon may be a Windows drive's


def _app_in(module: ModuleType, source: str, name: str) -> App:
    apps = {key: value for key, value in vars(module).items() if isinstance(value, App)}
    if not name and len(set(apps.values())) == 1:
        return next(iter(apps.values()))
    if (name or "app") not in apps:
        found = f"it has {', '.join(apps)}; choose one as {source}:NAME" if apps else 'add `app = App("name")`'
        raise Misuse(f"{source} has no App called {name or 'app'!r}: {found}.")
    return apps[name or "app"]


def _import(source: str) -> ModuleType:
    if not source.endswith(".py"):
        sys.path.insert(0, os.getcwd())
        try:
            return importlib.import_module(source)
        except ModuleNotFoundError as error:
            if not f"{source}.".startswith(f"{error.name}."):
                raise
            raise Misuse(f"There is no module {source!r}; a file's name must end in .py.") from None
    folder, file = os.path.split(os.path.abspath(source))
    name = file.removesuffix(".py")
    spec = importlib.util.spec_from_file_location(f"{name}_" if name in sys.modules else name, source)
    if not os.path.isfile(source) or spec is None or spec.loader is None:
        raise Misuse(f"There is no file {source!r}.")
    sys.path.insert(0, folder)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
