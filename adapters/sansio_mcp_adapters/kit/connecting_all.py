"""`connect_all`, on any runtime. The rules are in `sansio_mcp.hosts`; this opens what they run on."""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, cast

import attrs

from sansio_mcp import Limits, Misuse, hosts, types
from sansio_mcp.client.options import Middleware
from sansio_mcp.hosts.group import Group, Member, ToolFilter, telling
from sansio_mcp.validation import Validator
from sansio_mcp.work.scheduler import Operation

from . import targets
from .blocking import Outcome
from .connecting import AsyncClient, BlockingClient, Opened, driver_for
from .dialling import Streams
from .hosting import Hosting
from .pump import Runtime

if TYPE_CHECKING:
    from ..config import Input

T = TypeVar("T")
Source = str | os.PathLike[str] | Mapping[str, Any]


class AllOptions(TypedDict, total=False):
    """Those of `connect` that can be right for every server. Each callback is given the server's name first."""

    ask: "Callable[[Input], str | None]"
    per_server: Mapping[str, Mapping[str, Any]]
    on_change: Callable[[str], Any] | None
    name: str
    version: str
    info: Mapping[str, Any]
    versions: Iterable[str] | None
    capabilities: Mapping[str, Any]
    limits: Limits
    timeout: float | None
    strict: bool
    tasks: bool
    reconnect: bool
    validator: Validator | None
    log_level: types.LogLevel | None
    middleware: list[Middleware]
    trace: Callable[..., object] | None
    stderr: Callable[[str, str], object] | None
    on_elicit: Callable[[str, types.ElicitParams], Any] | None
    on_url: Callable[[str, types.ElicitParams], Any] | None
    on_sample: Callable[[str, types.CreateMessageParams], Any] | None
    on_roots: Callable[[str], Any] | None
    on_progress: Callable[[str, types.Progress], Any] | None
    on_log: Callable[[str, types.LogMessage], Any] | None
    on_notification: Callable[[str, Any], Any] | None
    on_close: Callable[[str, Exception], Any] | None


@attrs.frozen
class Entry:
    """How to reach one server, or else why that is not known."""

    target: Any = None
    options: Mapping[str, Any] = attrs.Factory(dict)
    filter: ToolFilter = attrs.Factory(ToolFilter)
    failure: Exception | None = None


@attrs.frozen
class _Plan:
    entries: dict[str, Entry]
    on_change: Callable[[str], Any] | None


def _plan(source: Source, options: AllOptions) -> _Plan:
    if unknown := options.keys() - AllOptions.__annotations__.keys():
        name = min(unknown)
        if name in targets.ConnectOptions.__annotations__:
            raise TypeError(f"{name}= would go to every server; pass per_server={{NAME: {{{name!r}: ...}}}}.")
        raise TypeError(f"connect_all() has no option {name!r}; it has {', '.join(AllOptions.__annotations__)}.")
    if isinstance(source, Mapping):
        entries = {name: _entry(name, target) for name, target in source.items()}
        if strays := options.get("per_server", {}).keys() - entries.keys():
            raise Misuse(f"per_server= has {min(strays)!r}, which is not one of the servers.")
    elif isinstance(source, str | os.PathLike):
        from ..config import read_all

        entries = read_all(source, options.get("ask", lambda _: None))
    else:
        raise Misuse("connect_all() takes the path of a config file, or a dict of names and targets.")
    common = {key: it for key, it in options.items() if key not in ("ask", "per_server", "on_change")}
    if options.get("versions") is not None:
        common["versions"] = list(options["versions"] or ())  # each server reads it
    for name, entry in entries.items():
        if not (isinstance(name, str) and name):
            raise Misuse(f"A server's name must be a string that is not empty, and {name!r} is not.")
        own: Any = options.get("per_server", {}).get(name, {})
        targets.check(own)
        shared = common if isinstance(entry.target, list | tuple) else _without(common, "stderr")
        # per_server= adds to the file's variables and headers, and replaces any other option.
        in_both = {"env", "headers"} & entry.options.keys() & own.keys()
        merged = {key: {**entry.options[key], **own[key]} for key in in_both}
        entries[name] = attrs.evolve(entry, options={**telling(name, shared), **entry.options, **own, **merged})
    return _Plan(entries, options.get("on_change"))


def _entry(name: str, target: Any) -> Entry:
    """Likely mistakes are raised at once, since in `failures` they would look like a server that is down."""
    if isinstance(target, Mapping):
        raise Misuse(
            f"{name!r} is a dict, as in a config file. Give connect_all() the path of that file, or give each name "
            "a command as a list or a URL, with its env= or headers= in per_server=."
        )
    if isinstance(target, AsyncClient | BlockingClient):
        raise Misuse(
            f"{name!r} is a client, and connect_all() makes its own. Give it what connect() takes, with the options "
            "in per_server=. A client from connect_messages() cannot join; use it beside the others."
        )
    if type(target).__module__.startswith("sansio_mcp.testing."):
        raise Misuse(
            f"{name!r} is part of the test kit, so give sansio_mcp.testing.connect_all() a Pair for each name."
        )
    return Entry(target)


def _without(options: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {key: it for key, it in options.items() if key != name}


class _Hostings:
    """Starts and stops the Apps among the servers, as a Hosting does one. One that cannot start fails alone."""

    def __init__(self) -> None:
        self.of_members: dict[Member, Hosting] = {}

    def start(self, runtime: Runtime) -> None:
        for member, hosting in self.of_members.items():
            try:
                hosting.start(runtime)
            except Exception as error:
                member.driver, member.failure = None, error
                with suppress(Exception):  # which is the same failure
                    hosting.stop()

    async def start_async(self, runtime: Runtime) -> None:
        for member, hosting in self.of_members.items():
            try:
                await hosting.start_async(runtime)
            except Exception as error:
                member.driver, member.failure = None, error
                with suppress(Exception):
                    await hosting.stop_async(runtime)

    def stop(self) -> None:
        with ExitStack() as stack:
            for hosting in self.of_members.values():
                stack.callback(hosting.stop)

    async def stop_async(self, runtime: Runtime) -> None:
        async with AsyncExitStack() as stack:
            for hosting in self.of_members.values():
                stack.push_async_callback(hosting.stop_async, runtime)


class _OpenedAll(Opened[Any]):
    """One runtime under all the servers, with a Group in the place of a Driver."""

    def _drive(self, plan: _Plan, options: targets.ConnectOptions) -> Any:
        members, hostings = [], _Hostings()
        for name, entry in plan.entries.items():
            members.append(member := Member(name, filter=entry.filter, failure=entry.failure))
            if entry.failure is None:
                own = cast(targets.ConnectOptions, dict(entry.options))
                self.all_streams.append(streams := Streams(self.runtime, (own.get("limits") or Limits()).close_time))
                try:
                    member.driver, hosting = driver_for(streams, entry.target, own)
                except Exception as error:
                    member.failure = error
                else:
                    if hosting is not None:
                        hostings.of_members[member] = hosting
        self.hosting = cast(Hosting, hostings)
        return Group(self.scheduler, members, options.get("limits") or Limits(), plan.on_change)


def _carrier(kind: type[T], source: Source, options: AllOptions) -> T:
    """A client that is never negotiated, and serves only to start the runtime, to wait and to stop."""
    carrier: Any = cast(Any, kind)(_plan(source, options), {"limits": options.get("limits") or Limits()})
    carrier.opened_type = _OpenedAll
    return cast(T, carrier)


class BlockingServers(hosts.Servers):
    def __init__(self, kind: type[BlockingClient], source: Source, **options: Unpack[AllOptions]) -> None:
        self._carrier = _carrier(kind, source, options)

    def step(self, timeout: float = 0) -> None:
        """On the sockets runtime, let notices and servers that are still starting move on for this long."""
        if self._carrier.runtime is not None:
            self._carrier.runtime.wait(Outcome(), timeout, None)

    def _start(self) -> Group:
        return cast(Group, self._carrier._start())

    def _wait(self, steps: Operation[T]) -> T:
        return self._carrier._wait(steps)

    def _stop(self) -> None:
        self._carrier._stop()


class AsyncServers(hosts.AsyncServers):
    def __init__(self, kind: type[AsyncClient], source: Source, **options: Unpack[AllOptions]) -> None:
        self._carrier = _carrier(kind, source, options)

    async def _start(self) -> Group:
        return cast(Group, await self._carrier._start())

    def _wait(self, steps: Operation[T]) -> Awaitable[T]:
        return self._carrier._wait(steps)

    async def _stop(self) -> None:
        await self._carrier._stop()
