"""An upstream, a connection to it, and what an adapter does for them."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import Any, Protocol

import attrs

from ...app.app import App
from ...app.context import Context
from ...client import Session
from ...client.options import ClientOptions
from ...client.subscription import Listening
from ...engine.events import Request
from ...engine.negotiation import Server
from ...engine.transport import scopes_lacking
from ...wire import names, types
from ...wire.errors import INVALID_REQUEST, Misuse, PeerError, RpcError
from ...work.scheduler import Operation
from .callers import Caller
from .roots import Roots
from .turns import Turns

log = logging.getLogger("sansio_mcp")


@attrs.define(eq=False, slots=False)
class Upstream:
    prefix: str
    target: Any
    options: Mapping[str, Any]
    per_user: Callable[[str | None], Mapping[str, Any]] | None
    connections: list["UpstreamConnection"] = attrs.Factory(list)  # oldest first
    older: bool = False  # whether it spoke an older revision when it was last reached
    failed_lists: int = 0  # how many lists in a row it has been left out of

    def mark(self, key: str) -> str:
        """What goes before a name, or else before a URI or a template."""
        return self._name_mark if key == "name" else self._uri_mark

    @cached_property
    def _name_mark(self) -> str:
        return names.prefix_of(self.prefix)

    @cached_property
    def _uri_mark(self) -> str:
        return names.scheme_prefix_of(self.prefix)

    def refusal(self, caller: Caller) -> PeerError | None:
        """A mounted App's own `auth=` is shown no token, so the gateway must have verified one."""
        guard = self.target.settings.auth if isinstance(self.target, App) else None
        if guard is None or (caller.trusted and caller.identity is None):
            return None
        if caller.identity is None:
            problem = "has auth=, and this caller is not authenticated; give the gateway's App auth= too"
        elif lacking := scopes_lacking(guard, caller.identity):
            problem = f"needs the scopes {lacking}"
        else:
            return None
        return PeerError(INVALID_REQUEST, f"The {self.label} {problem}.")

    def failure(self, code: int) -> RpcError:
        """What a caller is told. The cause may hold an address, or the end of a child's stderr."""
        return RpcError(code, f"The {self.label} failed; the gateway's log has the cause.")

    @property
    def label(self) -> str:
        return f"upstream {self.prefix!r}" if self.prefix else "upstream"

    @cached_property
    def over_http(self) -> bool:
        return isinstance(self.target, str) and self.target.lower().startswith("http")

    @cached_property
    def trusts_the_gateway(self) -> bool:
        """Whether it may take the gateway for its owner, as a server on stdio or a Unix socket does."""
        has_token = isinstance(self.target, str) and self.target.lower().startswith(("http", "ws"))
        return not (has_token or isinstance(self.target, App))


@attrs.define
class Watch:
    """A subscription to one resource, and the requests that asked for it."""

    listening: Listening
    holders: list[Request] = attrs.Factory(list)


@attrs.define(eq=False)
class UpstreamConnection:
    """One principal's connection to an upstream. To an older server, which expects one client, it is one caller's."""

    upstream: Upstream
    caller: Caller  # whom it was opened for
    stateless: bool | None = None  # None until it has negotiated
    users: int = 0  # the requests that are using it now
    last_used: int = 0
    retired: bool = False  # it takes no new requests, and is closed when it has no users
    turns: Turns = attrs.Factory(Turns)
    hears_lists: bool = False
    watches: dict[str, Watch] = attrs.Factory(dict)
    wrapped: set[str] | None = None  # the tools whose structured content the older era wraps
    # For tools and for prompts, the upstream's own name for each that is listed under a changed one.
    originals: dict[str, dict[str, str]] = attrs.Factory(dict)
    roots: Roots = attrs.Factory(Roots)
    runner: Any = None  # the adapter's
    session: Session = attrs.field(init=False)  # set once it is open, which is before any work runs on it

    carrying: list[Context] = attrs.Factory(list)  # the calls whose replies are awaited
    unfinished: int = 0  # the calls that the server has not replied to; one that was given up may still be running
    knows_roots: bool = False
    _last_client: object = None
    _mixed: bool = False  # whether its calls may have come from more than one client

    def note_era(self, server: Server) -> None:
        self.stateless = server.revision.stateless
        self.upstream.older = not self.stateless

    def fits(self, caller: Caller) -> bool:
        if self.caller.principal != caller.principal:
            return False
        if isinstance(self.upstream.target, App) and not (
            self.caller.identity == caller.identity and self.caller.trusted == caller.trusted
        ):
            return False
        general = not self.upstream.older if self.stateless is None else self.stateless
        return general or self.caller.is_like(caller)

    def count_call(self, caller: Caller) -> None:
        client = object() if caller.crowd else caller.client
        self._mixed |= self._last_client is not None and self._last_client is not client
        self._last_client = client
        self.unfinished += 1

    def pass_log_line(self, ctx: Context | None, line: types.LogMessage) -> None:
        """Give a line to its client if only one is possible. `ctx` is the call that it came during, if known."""
        if not self._mixed:
            ctx = ctx or (self.carrying[-1] if self.carrying else None)
        elif not self._lines_stay_with_calls():
            ctx = None
        if ctx is None:
            log.info("The %s logged this for no one client: %.1000r", self.upstream.label, line.data)
        else:
            try:
                ctx.log(line.data, line.level, line.logger)
            except (Misuse, ValueError) as error:
                log.warning("An upstream's log line is left out: %s", error)

    def _lines_stay_with_calls(self) -> bool:
        # An older server may log about a call after its reply, and anonymous callers are not one user.
        if not self.stateless and self.caller.principal is None:
            return False
        return self.upstream.over_http or self.unfinished == 1


Work = tuple[UpstreamConnection, Operation[Any]]


class Runtime(Protocol):
    """What an adapter does for a gateway. Every call, in either direction, is on one thread."""

    def open(
        self,
        connection: UpstreamConnection,
        options: ClientOptions,
        begin: Callable[[Session], Operation[None]],
        gone: Callable[[], None],
    ) -> None:
        """Connect, with the `per_user` options too, and run `begin` before any other work. Call `gone` at the end."""

    def close(self, connection: UpstreamConnection) -> None: ...

    def run(self, connection: UpstreamConnection, steps: Operation[Any]) -> Awaitable[Any]:
        """A future whose result is the steps' result or exception. Cancelling it closes them."""

    async def run_all(self, work: list[Work], seconds: float, late: Exception) -> list[Any]:
        """As `run`, side by side. `late` stands for the result of any that has not ended in time."""

    def spawn(self, connection: UpstreamConnection, steps: Operation[Any]) -> None: ...

    def after(self, seconds: float, function: Callable[[], None]) -> None: ...
