"""A client's calls on whichever transport it has now: their events, their rounds, and reconnection."""

from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import partial
from typing import Any

import msgspec

from ..engine.client import ClientConnection
from ..engine.events import Call, Cancelled, Error, Event, InputRequired, Notification, Response, StreamChunk
from ..engine.lifecycle import DONE
from ..engine.limits import Limits
from ..engine.negotiation import Server, offers_tasks
from ..engine.revisions import NOTICES, spoken
from ..validation import jsonschema_validator
from ..wire import envelope, types
from ..wire.errors import ConnectionClosed, McpError, PeerError
from ..work.effects import INLINE, Mode
from ..work.jobs import Done, Routine
from ..work.scheduler import Inbox, Operation, Scheduler
from . import callbacks
from .answering import Answering, may_ask
from .callbacks import InputNeeded
from .http_values import checked_headers
from .options import Answerers, Arguments, CallOptions, ClientOptions
from .tool_cache import ResultCache, ToolCache
from .transport import Receiver, Ticket, Transport, Unsent, log

OpenTransport = Callable[[Receiver, ClientConnection], Transport]

_CALL_OPTIONS = frozenset(CallOptions.__annotations__)
_ANSWERERS = frozenset(Answerers.__annotations__)
_TYPED_NOTICES: dict[str, tuple[str, type]] = {
    "notifications/progress": ("on_progress", types.Progress),
    "notifications/message": ("on_log", types.LogMessage),
}


def _declaring(own: Answerers, given: Mapping[str, Any] | None, connection: ClientConnection) -> types.Json:
    """The capabilities of a call that has callbacks of its own."""
    server = connection.server
    if server is not None and not server.revision.stateless:
        callbacks.require_declared(own, connection.capabilities, server.revision)
    return callbacks.with_capabilities_for(own, connection.capabilities if given is None else given)


class Driver:
    """The state of one client. A runtime starts operations on it, and those make their calls with `request`."""

    def __init__(
        self, scheduler: Scheduler, open_transport: OpenTransport, options: ClientOptions, notice_mode: Mode = INLINE
    ) -> None:
        self.scheduler, self._open_transport, self.options = scheduler, open_transport, options
        self.notice_mode = notice_mode  # where a plain callback runs that is only told something
        self.limits = options.get("limits") or Limits()
        self.trace = options.get("trace")
        self.log_level = options.get("log_level") or ("debug" if options.get("on_log") else None)
        self.cache = ResultCache(self.limits.cached_bytes)
        self.tools = ToolCache(options.get("validator", jsonschema_validator))
        self.answering = Answering(scheduler, options, self.limits)
        self.has_tasks = False  # whether the server offered them when it was last negotiated with
        self.transport: Transport | None = None
        self.ended: McpError | None = None  # why no more calls can be made
        self.running: set[Routine] = set()  # the operations that callers wait for
        self.listens: dict[Ticket, Transport] = {}
        self._revisions = spoken(options.get("versions"))
        self._variables = copy_context()
        self._server: Server | None = None  # the last that `negotiate` gave
        self._older_only = False  # whether the next connection skips `server/discover`
        self._connection_log_level = self.log_level  # which it asks for on every request by itself
        self._timeout = options.get("timeout")
        self._unflushed: Transport | None = None  # it has requests that wait for `flush`
        self._notices = Inbox(scheduler)
        self._telling = scheduler.spawn(self._tell_notices())

    # What a runtime calls

    def start(self, steps: Operation[Any], done: Done) -> Routine:
        """Begin an operation, in a copy of the current context. Follow this with `flush`, now or later."""
        self.running.add(routine := Routine(steps, copy_context(), done, group=self.running))
        self.scheduler.step(routine)
        return routine

    def reset(self) -> None:
        """Ctrl-C has cut our own work short, so the connection cannot be trusted. The next call makes another."""
        error = ConnectionClosed("The connection was dropped after KeyboardInterrupt.")
        transport, self._unflushed = self.transport, None
        for routine in list(self.running):
            if routine.steps is None:
                routine.end(None, error)
            else:
                self.scheduler.cancel(routine, error)
        for ticket in self.listens:
            ticket.put(error)
        # The task that tells of notices may have been cut off between two of them, and would never be resumed.
        if self._telling not in self._notices.waiting and self.ended is None:
            self.scheduler.cancel(self._telling)
            self._telling = self.scheduler.spawn(self._tell_notices(), self._variables)
        if transport is not None:
            self.scheduler.soon(partial(transport.lose, error))
            self.scheduler.spawn(transport.close())

    def flush(self) -> None:
        """Send the requests of the operations that have been started, and run whatever can run."""
        transport, self._unflushed = self._unflushed, None
        if transport is not None:
            self.scheduler.soon(transport.flush)
        self.scheduler.settle()

    def close(self) -> Operation[None]:
        self.ended = error = ConnectionClosed("The client is closed.")
        transport, self.transport = self.transport, None
        self.forget()
        for ticket in self.listens:
            ticket.put(error)
        for routine in self.running:
            self.scheduler.cancel(routine, error)
        yield from self.scheduler.sleep(0)  # so that the cancellations are sent before the transport closes
        try:
            if transport is not None:
                yield from transport.close()
        finally:
            if transport is not None:
                transport.connection.receive_eof(error)  # or an unanswered probe would go on to open a session
            self.scheduler.cancel_background()

    # Transports

    def connected(self) -> Transport:
        """The transport in use, or else a new one."""
        if self.ended is not None:
            raise ConnectionClosed(self.ended.message)
        if self.transport is None:
            options, self._connection_log_level = self.options, self.log_level
            connection = ClientConnection(
                name=options.get("name", "sansio-mcp"),
                version=options.get("version", "0"),
                info=options.get("info"),
                capabilities=callbacks.capabilities_of(options),
                versions=[it.version for it in self._revisions.values() if not (it.stateless and self._older_only)],
                log_level=self.log_level,
                result_types=["task", *options.get("result_types", ())],
                limits=self.limits,
            )
            self.answering.forget_given_up()
            self.transport = self._open_transport(self, connection)
        return self.transport

    @property
    def server(self) -> Server | None:
        """None until `negotiate` has ended on the transport that is in use."""
        is_current = self.transport is not None and self.transport.connection.server is self._server
        return self._server if is_current else None

    def negotiate(self) -> Operation[Server]:
        if self.connected().connection.server is None:
            yield from self.request(None, None, {})
        transport = self.transport
        if transport is None or transport.connection.server is None:
            raise ConnectionClosed("The server hung up as soon as it had negotiated.")
        yield from transport.ready()
        if (server := transport.connection.server) is not self._server:
            self._server, self.has_tasks = server, offers_tasks(server)
        return server

    # What a transport calls

    def retire(self, transport: Transport, error: McpError) -> None:
        if transport is not self.transport:
            return
        self.transport = None
        negotiated, lost = transport.connection.server is not None, type(error) is not Unsent
        # Some older servers hang up at `server/discover`, so after that the next try begins with `initialize`.
        hung_up_at_probe = not (negotiated or lost or self._older_only)
        self._older_only = hung_up_at_probe and not all(it.stateless for it in self._revisions.values())
        self.interrupt(transport, error)
        if negotiated and lost:
            if not self.options.get("reconnect", True):
                self.ended = error
            if on_close := self.options.get("on_close"):
                # Not spawned: the callback may close the client, which cancels all that was spawned.
                telling = Routine(callbacks.tell(on_close, error, self.notice_mode), self._variables.copy())
                self.scheduler.soon(partial(self.scheduler.step, telling))

    def interrupt(self, transport: Transport, error: McpError) -> None:
        self.forget()
        for ticket, owner in self.listens.items():
            if owner is transport:
                ticket.put(error)

    def forget(self) -> None:
        self.cache.invalidate()
        self.tools.known.clear()

    def dispatch(self, transport: Transport, events: list[Event]) -> None:
        for event in events:
            if type(event) is Response:
                event.call.owner.put(event)
            elif isinstance(event, StreamChunk | Notification):
                self._notice(event)
            elif isinstance(event, InputRequired):
                self.answering.route(transport, event)
            elif isinstance(event, Error):
                if event.call is None:
                    log.warning("The server sent something unusable: %r", event.error.message)
                elif event.call.owner is not None:  # Ctrl-C can come before a call is given one
                    event.call.owner.put(event.error)
            elif isinstance(event, Cancelled) and isinstance(event.request, InputRequired):
                self.answering.withdraw(event.request)

    # Notifications

    def _notice(self, event: StreamChunk | Notification) -> None:
        if event.method in NOTICES:
            self.cache.invalidate(event.method)
            if event.method.startswith("notifications/tools/"):
                self.tools.known.clear()
        call = event.call if isinstance(event, StreamChunk) else None
        inbox = self._notices if call is None else call.owner
        if len(inbox.items) < self.limits.backlog:
            inbox.put(event)

    def _tell_notices(self) -> Operation[None]:
        while True:
            yield from self.tell((yield self._notices), {})

    def tell(self, event: StreamChunk | Notification, options: CallOptions) -> Operation[None]:
        """Give a notification to its callback in these options, or else in the client's."""
        name, kind = _TYPED_NOTICES.get(event.method, ("on_notification", None))
        function: Any = options.get(name) or self.options.get(name)
        if function is not None:
            try:
                value: Any = msgspec.convert(event.params, kind) if kind else Notification(event.method, event.params)
            except msgspec.ValidationError as error:
                return log.warning("The server's %s is malformed: %s", event.method, error)
            yield from callbacks.tell(function, value, self.notice_mode)

    # Calls

    def begin(
        self, method: str | None, params: Mapping[str, Any] | None, options: CallOptions
    ) -> tuple[Transport, Call]:
        """Start a call, whose events come to its `owner`. With no method, it only waits for negotiation."""
        transport = self.transport or self.connected()
        connection, ticket = transport.connection, Ticket(self.scheduler, variables=copy_context())
        if method is None:
            call = connection.negotiate(timeout=self._timeout, now=transport.now())
        elif not options and self.log_level is self._connection_log_level:
            call = connection.request(method, params, timeout=self._timeout, now=transport.now())
        else:
            if not _CALL_OPTIONS.issuperset(options):
                unknown = options.keys() - _CALL_OPTIONS
                raise TypeError(f"A call has no option {min(unknown)!r}; it has {', '.join(sorted(_CALL_OPTIONS))}.")
            if headers := options.get("headers"):
                ticket.headers = checked_headers(headers)
            timeout, capabilities = options.get("timeout"), options.get("capabilities")
            if not _ANSWERERS.isdisjoint(options) and (own := callbacks.answerers_in(options)):
                ticket.answerers, capabilities = own, _declaring(own, capabilities, connection)
            call = connection.request(
                method,
                self._with_meta(params, options, connection.server),
                timeout=self._timeout if timeout is None else timeout,
                now=transport.now(),
                capabilities=capabilities,
                state=options.get("state"),
                answers=options.get("answers"),
            )
        call.owner = ticket
        if self._unflushed is not transport:
            self._flush_later(transport)
        return transport, call

    def _with_meta(self, params: Arguments, options: CallOptions, server: Server | None) -> Arguments:
        """The parameters with the call's `meta=`, and with its log level if that is not the connection's."""
        meta = options.get("meta")
        level = self.log_level or ("debug" if options.get("on_log") else None)
        if level is not self._connection_log_level and server is not None and server.revision.stateless:
            meta = {envelope.LOG_LEVEL: level, **(meta or {})}
        if not meta:
            return params
        params = params or {}
        return {**params, "_meta": {**(params.get("_meta") or {}), **meta}}

    def _flush_later(self, transport: Transport) -> None:
        # A call that a runtime has just started waits for its `flush`, so that many can share one write.
        if self.scheduler.settling or self._unflushed is not None:
            self.scheduler.soon(transport.flush)
        else:
            self._unflushed = transport

    def request(
        self,
        method: str | None,
        params: Mapping[str, Any] | None,
        options: CallOptions,
        expected: type[types.Result] | None = None,
        retry: bool = True,
    ) -> Operation[Response]:
        """Carry a call through all its rounds. With no method, only wait for negotiation."""
        if options and self.connected().connection.server is None and callbacks.answerers_in(options):
            yield from self.negotiate()  # whether they can be used depends on the server's era
        answering = self.answering
        if answering.parked and options.get("state") in answering.parked:
            transport, call = answering.resume(method, params, options)
        else:
            transport, call = self.begin(method, params, options)
        transport.connection.expect(expected)
        keep = False  # whether the call has ended or is parked, and so must not be cancelled on the way out
        try:
            while True:
                event = yield call.owner
                if type(event) is Response:
                    keep = True
                    return event
                if type(event) is StreamChunk:
                    yield from self.tell(event, options)
                elif may_ask(call) and not answering.can_answer(event.questions, options):
                    keep = event.id is not None
                    state = answering.park(transport, call, event) if keep else event.state
                    message = f"{method} needs answers; call again with this error's state= and your answers=."
                    raise InputNeeded(message, event.questions, state)
                elif event.id is not None:
                    answering.answer_aside(transport, event, options, call.owner, copy_context())
                else:
                    if not event.questions:
                        yield from self.scheduler.sleep(min(0.01 * 2**call.rounds, 1))  # the server is not ready
                    transport.connection.provide_input(event, (yield from answering.answer(event.questions, options)))
                    self.scheduler.soon(transport.flush)
        except PeerError:
            keep = call.phase is DONE  # it is still open if the error is from a call that its callback made
            raise
        except Unsent as error:
            if not retry:
                # No longer Unsent, or a call whose callback made this one would take it for its own.
                raise ConnectionClosed(error.message) from None
        finally:
            if not keep:
                answering.give_up(transport, call)
        return (yield from self.request(method, params, options, expected, retry=False))
