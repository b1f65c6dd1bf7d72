"""The session's operations as blocking and as async methods. A runtime supplies how to wait and how to close."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ..engine.events import Notification
from ..engine.negotiation import Server
from ..wire.errors import ConnectionClosed, Misuse
from ..work.scheduler import Operation, take
from .calls import Driver
from .options import Middleware
from .session import Session
from .subscription import Listening

P = ParamSpec("P")
T = TypeVar("T")


class _Front:
    _options: Any  # ClientOptions, and whatever a runtime adds to them
    _driver: Driver | None = None
    _session: Session | None = None
    _server: Server | None = None

    @property
    def server(self) -> Server:
        """Its `version`, `capabilities`, `info` and `instructions`, as last negotiated."""
        transport = self._driver and self._driver.transport
        self._server = (transport and transport.connection.server) or self._server
        return self._server or self._not_open()

    def middleware(self, layer: Middleware) -> None:
        """Put a generator function around each request, inside any added before."""
        if self._session is not None:
            raise Misuse("Add middleware to a client before opening it, as in `with instrument(connect(...))`.")
        self._options["middleware"] = [*self._options.get("middleware", ()), layer]

    def _not_open(self) -> Any:
        if self._driver is not None:
            raise ConnectionClosed("The client is closed.")
        raise Misuse("The client is not open; use it in a `with` block, or call open() first.")


def _blocking(operation: Callable[Concatenate[Session, P], Operation[T]]) -> Callable[Concatenate["Client", P], T]:
    @wraps(operation)
    def method(self: "Client", /, *args: P.args, **options: P.kwargs) -> T:
        return self._wait(operation(self._session or self._not_open(), *args, **options))

    return method


def _awaited(
    operation: Callable[Concatenate[Session, P], Operation[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(operation)
    async def method(self: "AsyncClient", /, *args: P.args, **options: P.kwargs) -> T:
        return await self._wait(operation(self._session or self._not_open(), *args, **options))

    return method


def _subscribing(
    listen: Callable[Concatenate[Session, P], Operation[Listening]], kind: Callable[[Any, Listening], T]
) -> Callable[Concatenate[Session, P], Operation[T]]:
    @wraps(listen)
    def operation(session: Session, /, *args: P.args, **options: P.kwargs) -> Operation[T]:
        return kind(session.front, (yield from listen(session, *args, **options)))

    return operation


class Subscription:
    """Iterate over it for each change, as a Notification. `agreed` is the part of the filter that will be reported."""

    def __init__(self, client: "Client", listening: Listening) -> None:
        self._client, self._listening, self.agreed = client, listening, listening.agreed

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Notification:
        change: Notification | None = self._unless_closed(take(self._listening.changes))
        if change is None:
            raise StopIteration
        return change

    def close(self) -> None:
        """Stop listening."""
        self._unless_closed(self._listening.stop())

    def _unless_closed(self, steps: Operation[T]) -> T | None:
        try:
            return self._client._wait(steps)
        except ConnectionClosed:
            return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncSubscription:
    """As Subscription, for `async for` and `async with`."""

    def __init__(self, client: "AsyncClient", listening: Listening) -> None:
        self._client, self._listening, self.agreed = client, listening, listening.agreed

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Notification:
        change: Notification | None = await self._unless_closed(take(self._listening.changes))
        if change is None:
            raise StopAsyncIteration
        return change

    async def close(self) -> None:
        """Stop listening."""
        await self._unless_closed(self._listening.stop())

    async def _unless_closed(self, steps: Operation[T]) -> T | None:
        try:
            return await self._client._wait(steps)
        except ConnectionClosed:
            return None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Client(_Front, ABC):
    """What a blocking `connect` gives. Open it with `with`, or `open`."""

    call_tool = _blocking(Session.call_tool)
    cancel_task = _blocking(Session.cancel_task)
    complete = _blocking(Session.complete)
    get_prompt = _blocking(Session.get_prompt)
    get_task = _blocking(Session.get_task)
    list_prompts = _blocking(Session.list_prompts)
    list_resource_templates = _blocking(Session.list_resource_templates)
    list_resources = _blocking(Session.list_resources)
    list_tools = _blocking(Session.list_tools)
    listen = _blocking(_subscribing(Session.listen, Subscription))
    notify = _blocking(Session.notify)
    ping = _blocking(Session.ping)
    read_resource = _blocking(Session.read_resource)
    request = _blocking(Session.request)
    send = _blocking(Session.send)
    set_log_level = _blocking(Session.set_log_level)
    start_task = _blocking(Session.start_task)
    wait_task = _blocking(Session.wait_task)

    def run(self, operation: Callable[Concatenate[Session, P], Operation[T]], /, *args: P.args, **kw: P.kwargs) -> T:
        """Run a generator function of your own, which is given the Session first. It must not block."""
        return self._wait(operation(self._session or self._not_open(), *args, **kw))

    def open(self) -> Self:
        """Connect and negotiate. If that fails, the client is closed."""
        if self._session is None:
            self._driver = self._start()
            self._session = Session(self._driver, self)
            try:
                self._server = self.run(Session.negotiate)
            except BaseException:
                self.close()
                raise
        return self

    def close(self) -> None:
        """From any thread, any number of times. Calls that are open raise ConnectionClosed."""
        self._session = None
        if self._driver is not None:
            self._stop()

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _start(self) -> Driver: ...

    @abstractmethod
    def _wait(self, steps: Operation[T]) -> T:
        """Raises ConnectionClosed once `_stop` has been called."""

    @abstractmethod
    def _stop(self) -> None: ...


class AsyncClient(_Front, ABC):
    """What an async `connect` gives. It has the methods of `Client`, to await. Open it with `async with`."""

    call_tool = _awaited(Session.call_tool)
    cancel_task = _awaited(Session.cancel_task)
    complete = _awaited(Session.complete)
    get_prompt = _awaited(Session.get_prompt)
    get_task = _awaited(Session.get_task)
    list_prompts = _awaited(Session.list_prompts)
    list_resource_templates = _awaited(Session.list_resource_templates)
    list_resources = _awaited(Session.list_resources)
    list_tools = _awaited(Session.list_tools)
    listen = _awaited(_subscribing(Session.listen, AsyncSubscription))
    notify = _awaited(Session.notify)
    ping = _awaited(Session.ping)
    read_resource = _awaited(Session.read_resource)
    request = _awaited(Session.request)
    send = _awaited(Session.send)
    set_log_level = _awaited(Session.set_log_level)
    start_task = _awaited(Session.start_task)
    wait_task = _awaited(Session.wait_task)

    async def run(
        self, operation: Callable[Concatenate[Session, P], Operation[T]], /, *args: P.args, **kw: P.kwargs
    ) -> T:
        """Run a generator function of your own, which is given the Session first. It must not block."""
        return await self._wait(operation(self._session or self._not_open(), *args, **kw))

    async def open(self) -> Self:
        """Connect and negotiate. If that fails, the client is closed."""
        if self._session is None:
            self._driver = await self._start()
            self._session = Session(self._driver, self)
            try:
                self._server = await self.run(Session.negotiate)
            except BaseException:
                await self.close()
                raise
        return self

    async def close(self) -> None:
        """From any task, any number of times. Calls that are open raise ConnectionClosed."""
        self._session = None
        if self._driver is not None:
            await self._stop()

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @abstractmethod
    async def _start(self) -> Driver: ...

    @abstractmethod
    def _wait(self, steps: Operation[T]) -> Awaitable[T]:
        """Raises ConnectionClosed once `_stop` has been called."""

    @abstractmethod
    async def _stop(self) -> None: ...
