"""Change notices: each goes to those whom its connection serves, and none of them is left listening to nothing."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial

from ...app.app import App
from ...client.subscription import Listening
from ...engine.events import Notification, Request
from ...engine.lifecycle import OPEN
from ...engine.revisions import NOTICES, RESOURCE_UPDATED
from ...engine.server import ServerConnection
from ...wire.errors import INTERNAL_ERROR, INVALID_PARAMS, UNAVAILABLE, McpError, PeerError, RpcError
from ...work.effects import Steps
from ...work.scheduler import Operation
from ...work.store import pack, unpack
from .callers import client_of, stream_of
from .upstreams import Runtime, Upstream, UpstreamConnection, Watch, log

# Notices that several connections report within this time are sent once.
_GATHERING_TIME = 0.01
# An upstream that stays down is tried again at intervals that double, at most this many times.
_MOST_DOUBLINGS = 6
_CHANNEL, _KIND = "upstream-notices", "upstream notice"
_LIST_NOTICES = {method: notice for method, notice in NOTICES.items() if notice.subject is None}


class Notices:
    def __init__(self, app: App, runtime: Runtime, owner: Callable[[str], Upstream | None]) -> None:
        self._audience, self._limits = app.settings.audience, app.settings.limits
        self._runtime, self._owner = runtime, owner
        self._gathered: set[Hashable] = set()  # the notices that wait to be sent, each with whom it is for
        self._reminders: set[tuple[str | None, str]] = set()
        self._app, self._origin = app, b""
        app.shared.on_start(self._hear_replicas)

    # Hearing

    def hear_lists(self, connection: UpstreamConnection) -> Operation[None]:
        """Raises if the upstream cannot report changes now, but may later."""
        if connection.hears_lists:
            return
        try:
            listening = yield from connection.session.listen(
                tools=True, prompts=True, resources=True, timeout=self._limits.upstream_time
            )
        except McpError as error:
            log.info("The %s will not report changes: %s", connection.upstream.label, error)
            if isinstance(error, RpcError) and error.code in (INTERNAL_ERROR, UNAVAILABLE):
                raise
        else:
            if connection.hears_lists or not listening.agreed:
                listening.cancel()
            else:
                connection.session.scheduler.spawn(self._follow(connection, listening, None))
        connection.hears_lists = True

    def watch(self, connection: UpstreamConnection, request: Request, uri: str) -> Operation[bool]:
        """Whether the upstream agrees to report changes of this resource."""
        watches = connection.watches
        # A watch whose holders have all gone is dropped when it is asked for again, or when room is needed.
        is_full = len(watches) >= self._limits.subscriptions
        for known in list(watches if is_full else {uri} & watches.keys()):
            holders = watches[known].holders
            holders[:] = [it for it in holders if it.phase is OPEN or (it.session and known in it.session.subscribed)]
            if not holders:
                watches.pop(known).listening.cancel()
        if uri not in watches:
            if len(watches) >= self._limits.subscriptions:
                raise PeerError(INVALID_PARAMS, self._limits.exceeded("subscriptions", "The number of subscriptions"))
            listening = yield from connection.session.listen(uris=[uri.removeprefix(connection.upstream.mark("uri"))])
            if listening.agreed and uri not in watches:
                watches[uri] = Watch(listening)
                connection.session.scheduler.spawn(self._follow(connection, listening, uri))
            else:
                listening.cancel()
        if uri in watches:
            watches[uri].holders.append(request)
        return uri in watches

    def restore(self, connection: UpstreamConnection, request: Request) -> Operation[None]:
        """An older session subscribes once, perhaps through a connection that has since been closed."""
        assert request.session is not None
        try:
            yield from self.hear_lists(connection)
            for uri in sorted(request.session.subscribed - connection.watches.keys()):
                if self._owner(uri) is connection.upstream:
                    yield from self.watch(connection, request, uri)
        except McpError as error:
            log.warning("A session's subscriptions to the %s are not restored: %s", connection.upstream.label, error)

    def _follow(self, connection: UpstreamConnection, listening: Listening, uri: str | None) -> Operation[None]:
        try:
            while (change := (yield listening.changes)) is not None:
                self._changed(connection, change)
        except McpError as error:
            log.info("The %s has stopped reporting changes: %s", connection.upstream.label, error)
        cancelled = uri is not None and (
            uri not in connection.watches or connection.watches[uri].listening is not listening
        )
        if connection.retired or cancelled:
            return
        self.interrupt(connection, f"The {connection.upstream.label} has stopped reporting changes.")
        if uri is None:
            connection.hears_lists = False
        else:
            del connection.watches[uri]

    # Telling

    def listeners(self, connections: list[UpstreamConnection]) -> dict[UpstreamConnection, list[ServerConnection]]:
        """For each, the gateway's own connections on which its notices may be sent."""
        by_principal = defaultdict(list)
        for listener in self._audience.listeners():
            by_principal[listener.principal].append(listener)
        return {it: list(filter(partial(_serves, it), by_principal[it.caller.principal])) for it in connections}

    def _changed(self, connection: UpstreamConnection, change: Notification) -> None:
        connection.wrapped, uri = None, change.params.get("uri")
        if change.method in NOTICES:
            marked = connection.upstream.mark("uri") + uri if isinstance(uri, str) else None
            self._announce(connection, change.method, marked)

    def _announce(self, connection: UpstreamConnection, method: str, uri: str | None) -> None:
        caller, stateless = connection.caller, connection.stateless
        key = caller.principal, stateless, None if stateless else caller.client, method, uri

        def send() -> None:
            self._gathered.remove(key)
            params = None if uri is None else {"uri": uri}
            self._audience.tell((method, uri), params, only=partial(_serves, connection))
            if stateless and self._origin:
                self._app.shared.spawn(self._tell_replicas(caller.principal, method, uri))

        if key not in self._gathered:
            self._gathered.add(key)
            self._runtime.after(_GATHERING_TIME, send)

    def interrupt(self, connection: UpstreamConnection, cause: str) -> None:
        """This connection reports no more, so those who relied on it are made to come again."""
        listeners = self.listeners([connection])[connection]
        watching = {request for watch in connection.watches.values() for request in watch.holders}
        for listener in listeners:
            for request in listener.open_requests:
                if request.method == "subscriptions/listen" and (request in watching or wants_lists(request)):
                    listener.post(_end, listener, request, RpcError(UNAVAILABLE, f"{cause} Listen again."))
        if any(listener.session for listener in listeners):
            # An older session has no listen to end. Told that everything has changed, it makes a request, which
            # restores what it hears. It is told late, or sessions would take each other's connections without pause.
            topics = [*((it, None) for it in _LIST_NOTICES), *((RESOURCE_UPDATED, it) for it in connection.watches)]
            for method, uri in topics:
                self._runtime.after(self._limits.upstream_time, partial(self._announce, connection, method, uri))

    def remind(self, principal: str | None, method: str, failures: int) -> None:
        """A list lacked an upstream. Hosts keep a list until they are told of a change, so they are told in a while."""

        def send() -> None:
            self._reminders.remove((principal, method))
            self._audience.tell((method, None), None, only=lambda listener: listener.principal == principal)

        if (principal, method) not in self._reminders:
            self._reminders.add((principal, method))
            self._runtime.after(self._limits.upstream_time * 2 ** min(failures - 1, _MOST_DOUBLINGS), send)

    # An older session may subscribe on one replica and keep its event stream on another.

    def _tell_replicas(self, principal: str | None, method: str, uri: str | None) -> Steps[None]:
        shared = self._app.shared
        return shared.persist(partial(shared.publish, _CHANNEL, pack(_KIND, 1, [self._origin, principal, method, uri])))

    def _hear_replicas(self) -> Steps[None]:
        if self._app.replicas is not None:
            self._origin, shared = self._app.settings.random(16), self._app.shared
            yield from shared.persist(partial(shared.subscribe, _CHANNEL, self._heard))

    def _heard(self, message: bytes | None) -> None:
        if message is None:
            return
        origin, principal, method, uri = unpack(_KIND, 1, message)
        if origin != self._origin:
            params = None if uri is None else {"uri": uri}
            self._audience.tell((method, uri), params, only=lambda it: bool(it.session) and it.principal == principal)


def wants_lists(listen: Request) -> bool:
    wanted = listen.params.get("notifications")
    return isinstance(wanted, dict) and any(wanted.get(notice.filter) for notice in _LIST_NOTICES.values())


def _serves(connection: UpstreamConnection, listener: ServerConnection) -> bool:
    if listener.principal != connection.caller.principal:
        return False
    return bool(connection.stateless) or client_of(stream_of(listener), listener.session) is connection.caller.client


def _end(listener: ServerConnection, listen: Request, error: RpcError) -> None:
    if listen.phase is OPEN:
        listener.fail(listen, error)
