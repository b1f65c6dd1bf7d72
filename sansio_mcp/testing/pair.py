"""A client and a server joined in memory, on a virtual clock."""

import copy
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self, Unpack

from ..app.app import App
from ..client.options import ClientOptions
from ..engine.client import ClientConnection
from ..engine.events import Event, Request
from ..engine.lifecycle import OPEN
from ..engine.limits import Limits
from ..engine.server import ServerConnection
from ..engine.transport import Identity, caller_of
from ..wire.errors import Misuse
from ..wire.types import Json
from .exchange import Caller, Exchange, answer_to
from .hosting import Hosting
from .link import EngineEnd, Fault, Link, ServerEnd
from .recording import Recording
from .replaying import Replaying, Tape
from .running import RunAsync
from .scripted import ScriptedServer
from .stage import Stage
from .typed import AsyncClient, Client

_CLIENT_CAN: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}, "roots": {}}
_SERVER_HAS = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}


class Pair:
    """A client and a server joined in memory, on a clock that moves only when the test moves it.

    The server is an App, a ScriptedServer or a Recording. With none, the test plays the server: see `requests`.
    `failures` lists the exceptions of handlers that the client saw only as "Internal error"; `raise_errors` raises
    them. In a `with` block, a failing assertion carries the transcript. Async handlers that really wait need `run`,
    such as `asyncio.run`, or in an async test its asyncio `loop`.
    """

    def __init__(
        self,
        server: App | ServerConnection | ScriptedServer | Recording | None = None,
        *,
        version: str | None = None,
        capabilities: Mapping[str, Any] | None = None,
        principal: str | None = None,
        identity: Identity | None = None,
        request: Any = None,
        raise_errors: bool = False,
        client: ClientConnection | None = None,
        limits: Limits | None = None,
        run: RunAsync | None = None,
        loop: Any = None,
    ) -> None:
        self.app = server if isinstance(server, App) else None
        self.server_events: list[Event] = []
        self._version, self._limits = version, limits
        self._who: dict[str, Any] = {"principal": principal, "identity": identity, "request": request}
        # What opens each connection to a server that is no App.
        self._scripted: Callable[[], ServerEnd] | None = None
        if isinstance(server, Recording):
            self._scripted = partial(Replaying, Tape(server))
        elif isinstance(server, ScriptedServer):
            self._scripted = server.connection
        # A client or capabilities of the test's own are left as the test has made them.
        self._starts_tasks = client is None and capabilities is None
        self._follows_tasks = client is None
        self.client = client or ClientConnection(
            name="client",
            version="1",
            capabilities=_CLIENT_CAN if capabilities is None else capabilities,
            versions=version and [version],
            log_level="debug",
            result_types=["task"],
            limits=limits,
        )
        self._caller = Caller(self, self.client)
        self.client_events = self._caller.events
        caller = caller_of(principal, identity)
        self._stage = Stage(self.app, self._caller, run, loop, raise_errors)
        self.messages = self._stage.messages
        self.failures = self._stage.failures  # what handlers raised and the client was not told
        self._began = self.app.settings.clock() if self.app else 0.0
        if self.app is not None:
            try:
                end = self._serve(self.app)
            except BaseException:
                self.__exit__(None, None, None)  # or the app's lifespan and tasks would last into every later test
                raise
        else:
            plain = server if isinstance(server, ServerConnection) else None
            plain = plain or ServerConnection(name="server", version="1", capabilities=_SERVER_HAS, limits=limits)
            plain.principal = caller.principal or plain.principal
            plain.request = plain.request if request is None else request
            self._began = plain.settings.clock()
            end = self._adopt(plain)
        self.server = end.connection
        self._caller.link = self._stage.join(
            self._scripted() if self._scripted else end,
            lambda data: self._caller.saw(self.client.receive_data(data)),
            lambda: self._caller.saw(self.client.receive_eof()),
        )

    # Calls

    def request(self, method: str, params: Mapping[str, Any] | None = None, **options: Any) -> Exchange:
        """Any request, with the options of `ClientConnection.request`."""
        exchange = self._caller.request(method, params, **options)
        self.settle()
        return exchange

    def call(self, tool: str, /, *, answering: Exchange | None = None, **arguments: Any) -> Exchange:
        """Call a tool. `answering` sends a yes to another 2026 call's question, with that call's state."""
        options = {}
        if answering is not None:
            event = answering.asked[-1]
            options = {"state": event.state, "answers": dict.fromkeys(event.questions, answer_to(None, True))}
        exchange = self._begin_call(tool, arguments, options)
        self.settle()
        return exchange

    def _begin_call(self, tool: str, arguments: Json, options: dict[str, Any]) -> Exchange:
        params: Json = {"name": tool, "arguments": arguments}
        listed = self.app.find_tool(tool) if self.app and self._starts_tasks else None
        if listed and listed.execution and listed.execution.get("taskSupport") == "required":
            if self.client.server is None:
                self.client.negotiate(now=self.now)
                self.settle()
            if self.client.server is None or self.client.server.revision.stateless:
                options["capabilities"] = self._caller.with_tasks
            else:
                params["task"] = {}
        exchange = self._caller.request("tools/call", params, **options)
        exchange._follows_task = self._follows_tasks
        return exchange

    def listen(self, **filter: Any) -> Exchange:
        """For example `listen(toolsListChanged=True)`. Notices gather in the exchange's `chunks`."""
        return self.request("subscriptions/listen", {"notifications": filter})

    def script(self, *answers: Any) -> None:
        """Answers for the next questions, in order.

        True or False accepts or declines; a dict fills a form, as does a plain value one that has a single field; a
        string is a model's reply; a list holds the URIs of roots; a wire type is sent as it is; CANCEL cancels.
        """
        self._caller.script += answers

    def connect(self, **options: Unpack[ClientOptions]) -> Client:
        """The typed client, with a connection of its own. Open it with `with`, or `open`."""
        return Client(self._stage, self._open_link, self._client_options(options))

    def connect_async(self, **options: Unpack[ClientOptions]) -> AsyncClient:
        """As `connect`, for a host that is async. Its calls overlap only if this Pair has a `loop`."""
        return AsyncClient(self._stage, self._open_link, self._client_options(options))

    def _client_options(self, options: ClientOptions) -> ClientOptions:
        if self.app is None and self._scripted is None:
            raise Misuse("The typed client needs a server that answers: an App, a ScriptedServer or a Recording.")
        if self._version is not None:
            options.setdefault("versions", [self._version])
        if self._limits is not None:
            options.setdefault("limits", self._limits)
        return options

    # The server

    @property
    def requests(self) -> list[Request]:
        """The requests that the server has yet to answer. A test that plays it ends them on `pair.server`."""
        return [it for end in self._stage.engines() for it in end.connection.open_requests if it.phase is OPEN]

    def hold(self) -> None:
        """Keep handlers from running until `release`, as if they were slow."""
        self._stage.runner.hold()

    def release(self) -> None:
        """Run the handlers that `hold` has kept back."""
        self._stage.runner.release()
        self.settle()

    def meanwhile(self, function: Callable[[], object]) -> None:
        """Call this once, in the midst of the next handler that reports progress or logs, as that arrives."""
        self._stage.meanwhile(function)

    def _serve(self, app: App) -> EngineEnd:
        end = self._adopt(app.connection(**self._who, trusted=True, wake=self._stage.server_woken))
        end.connection.settings.on_failure = self._stage.note_failure
        return end

    def _adopt(self, connection: ServerConnection) -> EngineEnd:
        # A copy, so that moving this clock leaves the app's other connections alone.
        connection.settings = copy.copy(connection.settings)
        connection.settings.clock = self._time_of_day
        return EngineEnd(connection, self._server_saw)

    def _time_of_day(self) -> float:
        return self.app.settings.clock() if self.app and self._stage.background else self._began + self.now

    def _server_saw(self, connection: ServerConnection, events: list[Event]) -> None:
        self.server_events += events
        if self.app is not None:
            for event in events:
                self._stage.runner.carry_out(self.app.start(connection, event))

    # Links and their faults. `method` names a request whose reply is meant, or a message of the server's own.

    def stall(self, method: str, seconds: float = math.inf, *, times: float = 1) -> None:
        """The next reply arrives this much later. Other messages overtake it."""
        self._stage.faults.append(Fault("stall", method, times, seconds))

    def drop(self, method: str, *, times: float = 1) -> None:
        """The next reply is lost."""
        self._stage.faults.append(Fault("drop", method, times))

    def repeat(self, method: str, *, times: float = 1) -> None:
        """The next reply arrives twice."""
        self._stage.faults.append(Fault("repeat", method, times))

    def garble(self, method: str, into: bytes | None = None, *, times: float = 1) -> None:
        """The next reply is cut short, or else arrives as these bytes."""
        self._stage.faults.append(Fault("garble", method, times, into=into))

    def hang_up(self, method: str | None = None, *, times: float = 1) -> None:
        """The server closes each connection that is in use now, or else one in place of its next reply to `method`."""
        if method is not None:
            return self._stage.faults.append(Fault("hang up", method, times))
        for link in [it for it in self._stage.links if it.messages]:
            link.hang_up()
        self.settle()

    def _open_link(self, deliver: Callable[[bytes], object], ended: Callable[[], object]) -> Link:
        if self._scripted is not None:
            return self._stage.join(self._scripted(), deliver, ended)
        assert self.app is not None
        return self._stage.join(self._serve(self.app), deliver, ended)

    # Time

    @property
    def now(self) -> float:
        """Seconds on the virtual clock."""
        return self._stage.now

    def advance(self, seconds: float) -> None:
        """Let time pass, stopping at each deadline on the way."""
        self._stage.advance(seconds)

    def settle(self) -> None:
        """Deliver messages until neither side has more to say."""
        self._stage.settle()

    # Ending

    def close(self) -> None:
        """End the client's output, and then the server's."""
        if isinstance(end := self._caller.link.server, EngineEnd):
            end.saw(end.connection.receive_eof())
        try:
            self.settle()
            self._caller.saw(self.client.receive_eof())
        finally:
            self.__exit__(None, None, None)

    @property
    def transcript(self) -> str:
        """Every message so far, a line each, with its time and direction."""
        return self._stage.transcript

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if (hosting := self._leave(error)) is not None:
            hosting.release()

    async def __aenter__(self) -> Self:
        if self.app is not None and self._stage.hosting is not None:
            try:
                await self._stage.hosting.enter(self.app)
            except BaseException:
                await self.__aexit__(None, None, None)
                raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._stage.unraised = None
        await self._stage.cancel_handlers()
        if (hosting := self._leave(error)) is not None:
            await hosting.release_async()

    def _leave(self, error: BaseException | None) -> Hosting | None:
        if error is not None:
            error.add_note(f"The conversation:\n{self.transcript}")
        hosting, self._stage.hosting = self._stage.hosting, None
        return hosting
