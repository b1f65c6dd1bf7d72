"""Several servers' tools as one list: their names, where each call goes, and what happens when a server fails.

Each server has a Driver and a scheduler of its own, and the group has a scheduler on which callers wait. One runtime
drives them all, so an operation on one scheduler can start an operation on another.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import copy_context
from fnmatch import fnmatchcase
from functools import partial
from types import MethodType
from typing import Any, TypeVar, Unpack

import attrs
from msgspec.structs import replace

from ..client import InputNeeded, Session, callbacks
from ..client.calls import Driver
from ..client.options import Arguments, CallOptions
from ..client.tool_cache import UnsendableArgument
from ..client.transport import log
from ..engine.limits import Limits
from ..engine.revisions import declares
from ..wire import types
from ..wire.errors import INVALID_PARAMS, ConnectionClosed, McpError, Misuse, RequestTimeout, RpcError
from ..wire.names import Names
from ..work.jobs import Done, Routine
from ..work.scheduler import Inbox, Operation, Scheduler
from .toolset import ToolCall

T = TypeVar("T")

_FIRST_DELAY = 1.0


def telling(server: str, options: Mapping[str, Any]) -> Any:
    """These options, with each callback given the server's name first."""
    # Unlike partials, two bound methods of one function are equal, and a client needs that to know whose a question is.
    return {
        name: MethodType(it, server) if it and (name.startswith("on_") or name in ("stderr", "trace")) else it
        for name, it in options.items()
    }


@attrs.frozen
class ToolFilter:
    """Patterns for the names that a server gives its tools. `denied` wins."""

    allowed: tuple[str, ...] = ("*",)
    denied: tuple[str, ...] = ()

    def passes(self, name: str) -> bool:
        return _matches(name, self.allowed) and not _matches(name, self.denied)


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(name == it or fnmatchcase(name, it) for it in patterns)


@attrs.define(eq=False)
class Member:
    """One server. With no `driver` it could not even be set up, and its `failure` is for good."""

    name: str
    driver: Driver | None = None
    filter: ToolFilter = attrs.Factory(ToolFilter)
    failure: Exception | None = None
    session: Session | None = None
    tools: dict[str, types.Tool] = attrs.Factory(dict)  # as last listed, by the group's name for each
    listings: int = 0  # how many are under way
    followed: bool = False  # whether we are listening for changes to its tools
    delay: float = 0.0  # between tries, while it fails
    retry_at: float = 0.0


class Group:
    """The servers together. A runtime drives a Group as it does one client's Driver."""

    transport = None  # a runtime asks a Driver for this; the group has no connection of its own

    def __init__(
        self,
        scheduler: Scheduler,
        members: Iterable[Member],
        limits: Limits,
        on_change: Callable[[str], Any] | None = None,
    ) -> None:
        self.scheduler, self.limits, self._on_change = scheduler, limits, on_change
        self.members = {it.name: it for it in members}
        self.running: set[Routine] = set()
        self._closed = False
        self._names = Names(self.members)
        self._drivers = [it.driver for it in self.members.values() if it.driver is not None]
        for member in self.members.values():
            member.session = Session(member.driver) if member.driver else None

    # What a runtime calls

    def start(self, steps: Operation[Any], done: Done) -> Routine:
        self.running.add(routine := Routine(steps, copy_context(), done, group=self.running))
        self.scheduler.step(routine)
        return routine

    def flush(self) -> None:
        self.scheduler.settle()

    def reset(self) -> None:
        error = ConnectionClosed("The connections were dropped after KeyboardInterrupt.")
        for routine in list(self.running):
            if routine.steps is None:
                routine.end(None, error)
            else:
                self.scheduler.cancel(routine, error)
        for driver in self._drivers:
            driver.reset()
            driver.flush()

    def close(self) -> Operation[None]:
        """Close every server at once, which takes as long as the slowest."""
        self._closed = True
        for routine in self.running:
            self.scheduler.cancel(routine, ConnectionClosed("The client is closed."))
        yield from self.scheduler.sleep(0)
        endings = [Inbox(self.scheduler) for _ in self._drivers]
        for driver, ending in zip(self._drivers, endings, strict=True):
            driver.scheduler.step(Routine(driver.close(), copy_context(), partial(self._mark_done, ending)))
            driver.flush()
        yield from _all_closed(endings)

    # Operations

    @property
    def failures(self) -> dict[str, Exception]:
        return {name: failure for name, it in self.members.items() if (failure := it.failure) is not None}

    def server_of(self, name: str) -> str | None:
        return self._names.server_of(name)

    def list_tools(self, *, fresh: bool = False) -> Operation[list[types.Tool]]:
        """The tools of every server that answers, each named `server_tool`, in the order of the servers.

        `fresh` ignores cached lists, and also waits for the servers that have failed before.
        """
        yield from self._refresh(list(self.members.values()), fresh)
        working = [it for it in self.members.values() if it.failure is None]
        return [replace(tool, name=name) for it in working for name, tool in it.tools.items()]

    def call_tool(
        self, name: str, arguments: Arguments = None, **options: Unpack[CallOptions]
    ) -> Operation[types.CallToolResult]:
        """Call a tool by the name that `list_tools` gave it. One that the config file denies cannot be called."""
        member = self.members.get(self._names.server_of(name) or "")
        if member is not None and name not in member.tools:
            yield from self._refresh([member], fresh=member.failure is None)
            if name not in member.tools and member.failure is not None:
                raise ConnectionClosed(f"The server {member.name!r} is not available: {member.failure}")
        if member is None or member.session is None or name not in member.tools:
            raise RpcError(INVALID_PARAMS, f"There is no tool called {name!r}.")
        steps = member.session.call_tool(member.tools[name].name, arguments, **telling(member.name, options))
        return (yield from self.run_on(member, steps))

    def answer(self, call: ToolCall, **options: Unpack[CallOptions]) -> Operation[types.CallToolResult]:
        """Make a model's call. The model's mistakes and the server's failures are results with `is_error`.

        A mistake of the host's own, as in a callback, raises.
        """
        if call.problem is not None:
            return _failed(call.problem)
        try:
            return (yield from self.call_tool(call.name, call.arguments, **options))
        except (RpcError, UnsendableArgument) as error:
            return _failed(error.message)
        except (InputNeeded, Misuse, callbacks.UndeclaredCallback):
            raise
        except McpError as error:
            # Its text may hold an address or the server's stderr, which is not for a model's provider to see.
            log.warning("The call of %r failed. %s", call.name, error)
            server = self.server_of(call.name)
            return _failed(f"The server {server!r} failed ({error.code}), so the outcome is unknown.")

    def run_on(self, member: Member, steps: Operation[T]) -> Operation[T]:
        """Run an operation of one server's session, and wait for it here."""
        driver, outcome = member.driver, Inbox(self.scheduler)
        assert driver is not None

        def done(value: Any, error: BaseException | None) -> None:
            outcome.close(value if error is None else error)
            self.scheduler.settle()

        routine = driver.start(steps, done)
        try:
            driver.flush()
            result: T = yield outcome
            return result
        finally:
            if routine.steps is not None:
                driver.scheduler.cancel(routine)
                driver.flush()

    # Listing

    def _refresh(self, members: list[Member], fresh: bool) -> Operation[None]:
        """A server that has failed is tried again in the background, so it delays nobody a second time."""
        awaited: dict[Member, Inbox] = {}
        for member in members:
            if member.driver is None:
                continue
            if member.failure is None or fresh:
                awaited[member] = self._begin_listing(member, fresh)
            elif not member.listings and self.scheduler.clock() >= member.retry_at:
                self._begin_listing(member, fresh)
        yield from self.scheduler.sleep(0)  # a runtime that is stepped moves on only while somebody waits
        yield from self.scheduler.within(self.limits.upstream_time, _all_closed(awaited.values()))
        for member, ending in awaited.items():
            if not ending.closed:
                member.failure = RequestTimeout(self.limits.exceeded("upstream_time", "Its time to list its tools"))

    def _begin_listing(self, member: Member, fresh: bool) -> Inbox:
        assert member.driver is not None
        ending = Inbox(self.scheduler)
        member.listings += 1
        member.driver.start(self._list(member, fresh), partial(self._listed, member, ending))
        member.driver.flush()
        return ending

    def _list(self, member: Member, fresh: bool) -> Operation[list[types.Tool]]:
        assert member.driver is not None and member.session is not None
        server = yield from member.session.negotiate()
        if not member.followed and declares(server.capabilities, ("tools", "listChanged")):
            # Listening comes first, so that no change falls in between. A server that never agrees is still listed.
            member.followed, scheduler = True, member.driver.scheduler
            scheduler.spawn(self._follow(member, agreed := Inbox(scheduler)))
            yield from scheduler.within(self.limits.probe_time, _all_closed([agreed]))
        return (yield from member.session.list_tools(fresh=fresh))

    def _listed(self, member: Member, ending: Inbox, tools: list[types.Tool], error: BaseException | None) -> None:
        member.listings -= 1
        if error is None:
            allowed = [it for it in tools if member.filter.passes(it.name)]
            member.tools = {self._names.of_tool(member.name, it.name): it for it in allowed}
            if member.failure is not None and member.driver is not None:
                member.driver.scheduler.spawn(self._changed(member))
            member.failure, member.delay = None, 0.0
        elif isinstance(error, Exception) and not self._closed:
            member.failure = error
            member.delay = min(2 * member.delay or _FIRST_DELAY, self.limits.reconnect_time)
            member.retry_at = self.scheduler.clock() + member.delay
        self._mark_done(ending)

    def _mark_done(self, ending: Inbox, *_: object) -> None:
        ending.close()
        self.scheduler.settle()

    def _follow(self, member: Member, agreed: Inbox) -> Operation[None]:
        """While a client listens, each notice also drops the list that it has cached."""
        assert member.session is not None
        with suppress(McpError):
            listening = yield from member.session.listen(tools=True)
            agreed.close()
            while (yield listening.changes) is not None:
                yield from self._changed(member)
        agreed.close()
        member.followed = False

    def _changed(self, member: Member) -> Operation[None]:
        if self._on_change is not None and member.driver is not None:
            yield from callbacks.tell(self._on_change, member.name, member.driver.notice_mode)


def _failed(text: str) -> types.CallToolResult:
    return types.CallToolResult([types.TextContent(text)], None, True)


def _all_closed(endings: Iterable[Inbox]) -> Operation[None]:
    for ending in endings:  # noqa: UP028, since `yield from` would send each value to a list's iterator
        yield ending
