"""A group's operations as blocking and as async methods. A runtime supplies how to open, to wait and to close."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ..client import AsyncClient, Client, Session
from ..client.calls import Driver
from ..wire.errors import ConnectionClosed, Misuse
from ..work.scheduler import Operation
from .group import Group, Member

P = ParamSpec("P")
T = TypeVar("T")


class _Front:
    """What the blocking and the async form share."""

    _group: Group | None = None
    _is_open = False

    @property
    def names(self) -> list[str]:
        """The name of every server, whether or not it works."""
        return list(self._opened().members)

    @property
    def failures(self) -> dict[str, Exception]:
        """The error of each server that the last listing left out, by the server's name."""
        return self._opened().failures

    def server_of(self, tool: str) -> str | None:
        """The server to which a call of this name goes."""
        return self._opened().server_of(tool)

    def _opened(self) -> Group:
        if self._group is None:
            raise Misuse("The servers are not open; use them in a `with` block, or call open() first.")
        return self._group

    def _member(self, name: str) -> Member:
        member = self._opened().members.get(name)
        if member is None:
            raise Misuse(f"There is no server called {name!r}; there are {', '.join(map(repr, self.names))}.")
        if member.driver is None:
            raise ConnectionClosed(f"The server {name!r} is not available: {member.failure}")
        return member


def _blocking(operation: Callable[Concatenate[Group, P], Operation[T]]) -> Callable[Concatenate["Servers", P], T]:
    @wraps(operation)
    def method(self: "Servers", /, *args: P.args, **options: P.kwargs) -> T:
        steps = operation(self._opened(), *args, **options)
        return self._wait(steps)

    return method


def _awaited(
    operation: Callable[Concatenate[Group, P], Operation[T]],
) -> Callable[Concatenate["AsyncServers", P], Coroutine[Any, Any, T]]:
    @wraps(operation)
    async def method(self: "AsyncServers", /, *args: P.args, **options: P.kwargs) -> T:
        steps = operation(self._opened(), *args, **options)
        return await self._wait(steps)

    return method


class Servers(_Front, ABC):
    """Several servers as one list of tools. A blocking `connect_all` gives it, and any threads may share it."""

    answer = _blocking(Group.answer)
    call_tool = _blocking(Group.call_tool)
    list_tools = _blocking(Group.list_tools)

    def client(self, name: str) -> Client:
        """One server's own client, on the same connection, for its resources and prompts. It closes with the rest."""
        return _Borrowed(self, self._member(name))

    def open(self) -> Self:
        """Start every server at once, and return when each has listed its tools, failed or run out of time."""
        if not self._is_open:
            self._group, self._is_open = self._start(), True
            try:
                self.list_tools()
            except BaseException:
                self.close()
                raise
        return self

    def close(self) -> None:
        """Close every server at once. Calls that are open raise ConnectionClosed."""
        self._is_open = False
        if self._group is not None:
            self._stop()

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _start(self) -> Group: ...

    @abstractmethod
    def _wait(self, steps: Operation[T]) -> T: ...

    @abstractmethod
    def _stop(self) -> None: ...


class AsyncServers(_Front, ABC):
    """As Servers, for `async with` and `await`."""

    answer = _awaited(Group.answer)
    call_tool = _awaited(Group.call_tool)
    list_tools = _awaited(Group.list_tools)

    def client(self, name: str) -> AsyncClient:
        """One server's own client, on the same connection, for its resources and prompts. It closes with the rest."""
        return _AsyncBorrowed(self, self._member(name))

    async def open(self) -> Self:
        """Start every server at once, and return when each has listed its tools, failed or run out of time."""
        if not self._is_open:
            self._group, self._is_open = await self._start(), True
            try:
                await self.list_tools()
            except BaseException:
                await self.close()
                raise
        return self

    async def close(self) -> None:
        """Close every server at once. Calls that are open raise ConnectionClosed."""
        self._is_open = False
        if self._group is not None:
            await self._stop()

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @abstractmethod
    async def _start(self) -> Group: ...

    @abstractmethod
    def _wait(self, steps: Operation[T]) -> Awaitable[T]: ...

    @abstractmethod
    async def _stop(self) -> None: ...


class _Borrowed(Client):
    """A client whose calls go through the group, to one of its servers."""

    def __init__(self, servers: Servers, member: Member) -> None:
        self._servers, self._member = servers, member
        self._driver = self._start()
        self._session = Session(self._driver, self)

    def _start(self) -> Driver:
        assert self._member.driver is not None
        return self._member.driver

    def _wait(self, steps: Operation[T]) -> T:
        return self._servers._wait(self._servers._opened().run_on(self._member, steps))

    def _stop(self) -> None:
        """The connection is the group's to close."""


class _AsyncBorrowed(AsyncClient):
    def __init__(self, servers: AsyncServers, member: Member) -> None:
        assert member.driver is not None
        self._servers, self._member, self._driver = servers, member, member.driver
        self._session = Session(member.driver, self)

    async def _start(self) -> Driver:
        assert self._driver is not None
        return self._driver

    def _wait(self, steps: Operation[T]) -> Awaitable[T]:
        return self._servers._wait(self._servers._opened().run_on(self._member, steps))

    async def _stop(self) -> None:
        """The connection is the group's to close."""
