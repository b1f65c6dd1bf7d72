"""One seeded run of users who reach a server through one gateway or two, in any mixture of eras."""

from functools import partial
from unittest import mock

from sansio_mcp import App, ConnectionClosed, Limits, McpError
from sansio_mcp.app.channel import LineChannel
from sansio_mcp.app.http import endpoint_of
from sansio_mcp.client.calls import Driver
from sansio_mcp.client.http1 import Http1Pool
from sansio_mcp.client.lines import LineTransport
from sansio_mcp.client.requests import Remote
from sansio_mcp.client.session import Session
from sansio_mcp.client.streamable import HttpTransport
from sansio_mcp.engine import system
from sansio_mcp.engine.ledger import Ledger
from sansio_mcp.engine.seal import Sealer
from sansio_mcp.engine.transport import Identity
from sansio_mcp.extensions.gateway.forwarding import PureGateway
from sansio_mcp.extensions.gateway.upstreams import Upstream
from sansio_mcp.http.server.http1 import HttpChannel
from sansio_mcp.work.effects import INLINE
from sansio_mcp.work.scheduler import Inbox
from tests.schemas import NEWEST
from tests.simulation import upstream
from tests.simulation.client import PATIENCE, GivenUp, User
from tests.simulation.loop import APPROVAL, CALM, LIVENESS, OWN, PRIVACY, REST, Broken, OrderedSet
from tests.simulation.network import Wire
from tests.simulation.server import EPOCH, Bearer, Process, sleep
from tests.simulation.world import World

OLD = "2025-11-25"
SCOPES = "no tool runs for a caller who lacks its scopes"


class Server(Process):
    """Runs jobs as a replica does. `open_channel` says what each connection reaches."""

    def __init__(self, world, name, open_channel):
        self.world, self.loop, self.name, self.open_channel = world, world.loop, name, open_channel
        self.alive, self.wires = True, {}

    def accept(self, wire):
        self.wires[wire] = None
        return self.open_channel(wire)


class Untapped:
    """In place of a Tap. These runs judge what each user is given, and the others judge the bytes."""

    def __getattr__(self, name):
        return lambda *_: None


class Client(User):
    """The real client, as a user or a gateway has it."""

    def __init__(self, world, name, server, options, principal, http=False):
        self.world, self.loop, self.name, self.server = world, world.loop, name, server
        self.principal, self.http = principal, http
        self.rights = {name: options[name] for name in ("identity", "trusted") if name in options}
        scheduler = self._open_scheduler()
        self.transports = []
        transport = partial(LineTransport, self._dial)
        if http:
            pool = Http1Pool(scheduler, self, world.limits)
            transport = partial(
                HttpTransport, Remote(scheduler, pool, "http://localhost/mcp", {}, principal, world.limits)
            )
        self.driver = Driver(scheduler, partial(self._open_transport, transport), options)
        self.driver.running = OrderedSet()
        self.session = Session(self.driver)

    def _dial(self):
        yield from ()
        return Wire(self.world, self.server, self, self.http, Untapped())

    def run(self, job):
        def call():
            job.run()
            if job.error is not None and not isinstance(job.error, McpError):
                raise job.error
            job.finish()

        # A person takes a while, and now and then longer than another call will wait.
        call() if job.mode is INLINE else self.loop.after(self.loop.delay(0.3), call)


class Runtime:
    """What the asyncio adapter does for a gateway."""

    def __init__(self, world, name, server):
        self.world, self.name, self.server, self.after = world, name, server, world.loop.after

    def open(self, connection, options, begin, gone):
        self.world.counts["upstream connections"] += 1
        name = f"{self.name}.{self.world.counts['upstream connections']}"
        connection.runner = client = Client(self.world, name, self.server, options, connection.caller.principal)
        client.opened, client.gone = Inbox(client.scheduler), gone
        client.start(begin(client.session), lambda _, error: client.opened.close(error))

    def close(self, connection):
        if connection.runner.gone is not None:
            self.after(0, connection.runner.close)
            self.after(0, connection.runner.gone)
            connection.runner.gone = None

    def _start(self, connection, work, done):
        client = connection.runner

        def steps():
            yield client.opened
            if client.driver.ended:
                raise ConnectionClosed("The client is closed.")
            return (yield from work)

        return client, client.start(steps(), done)

    async def run(self, connection, operation):
        outcomes = []
        client, task = self._start(connection, operation, lambda value, error: outcomes.append(error or value))
        pause = 0.002
        try:
            while not outcomes:
                await sleep(pause := min(pause * 1.5, 0.1))
            return outcomes[0]
        finally:
            client.scheduler.cancel(task)
            client.driver.flush()

    def spawn(self, connection, work):
        self.after(0, self._start, connection, work, lambda *_: None)


class Call:
    ended = given_up = False

    def __init__(self, user, tag):
        loop, kinds = user.loop, ["wait", "remove", "remove", "where", *([] if user.world.older else ["wipe"])]
        self.user, self.tag, self.kind = user, tag, loop.random.choice(kinds)
        self.approves, self.pause = loop.chance() < 0.5, loop.delay(0.2)
        self.task = None

    def expected(self):
        removal = f"{'removed' if self.approves else 'kept'} {self.tag}"
        if self.kind == "wipe":
            return self.tag if self.user.is_admin else None
        return {"wait": self.tag, "remove": removal, "where": f"file:///{self.user.name}"}[self.kind]


class Person(Client):
    def __init__(self, world, name):
        random = world.loop.random
        http, self.version = random.random() < 0.6, random.choice([NEWEST, NEWEST, OLD])
        principal = random.choice(["ann", "bob"]) if world.auth else None
        options = {"versions": [self.version], "timeout": PATIENCE, "limits": world.limits}
        options |= {"on_elicit": partial(self._asked, None), "on_roots": lambda: [f"file:///{name}"]}
        self.is_admin = not http and random.random() < 0.5
        if principal is not None and not http:
            options["identity"] = Identity(principal, frozenset(["admin"] if self.is_admin else []))
        elif not http:
            options["trusted"] = self.is_admin
        super().__init__(world, name, world.front, options | {"on_log": self._logged}, principal, http)
        self.listening = None
        self.heard = 0
        self.gave_up = False

    def call(self):
        world, loop = self.world, self.loop
        tag = f"{self.name}-{len(world.calls)}"
        call = world.calls[tag] = Call(self, tag)
        loop.note(self.name, f"calls {call.kind} {tag}")
        options = {"on_progress": partial(self._progressed, call)}
        if self.http or self.version == NEWEST:  # then a question comes as part of one call
            options["on_elicit"] = partial(self._asked, call)
        call.task = self.start(self.session.call_tool(call.kind, {"tag": tag}, **options), partial(self._ended, call))
        if world.cancels and loop.chance() < 0.1:
            loop.after(loop.chance() * 0.5, self._give_up, call)

    def _give_up(self, call):
        if not call.ended:
            call.given_up = self.gave_up = True
            self.scheduler.cancel(call.task, GivenUp())
            self.scheduler.settle()

    def _asked(self, call, question):
        about = self.world.calls[question.message]
        self.world.counts["questions"] += 1
        # On a client's own connection, a server that ignores cancellation may still ask about a call that was given up.
        if about.user is not self or not (call in (None, about) or about.given_up):
            self.loop.fail(OWN, f"{call.tag if call else self.name} was asked about {about.tag}")
        return about.approves if about.user is self else True

    def _logged(self, line):
        owner = self.world.calls[line.data].user
        self.world.counts["log lines"] += 1
        if owner is not self and (self.principal is None or owner.principal != self.principal):
            self.loop.fail(PRIVACY, f"{self.name} was shown the log line of {line.data}")

    def _progressed(self, call, progress):
        if progress.message != call.tag:
            self.loop.fail(OWN, f"{call.tag} was told of the progress of {progress.message}")
        if self.world.cancels and self.loop.chance() < 0.15:  # now the server is sure to be at work on it
            self.loop.after(0, self._give_up, call)

    def _ended(self, call, result, error):
        world, call.ended = self.world, True
        text = None if error or result.is_error else result.content[0].text
        self.loop.note(self.name, f"{call.tag} ends: {error or text!r}")
        world.counts["conversations"] += 1
        world.counts["cancelled" if call.given_up else "failed" if text is None else "answered"] += 1
        if error is not None and not isinstance(error, McpError | GivenUp):
            self.loop.fail(CALM, f"{call.tag} raised {error!r}")
        elif text is not None and text != call.expected():
            self.loop.fail(OWN, f"{call.tag} was given {text!r}")
        elif text != call.expected() and not self.gave_up and not world.cramped:
            self.loop.fail(LIVENESS, f"{call.tag} ended with {error or result!r}")

    def listen(self):
        def changed(notice):
            self.heard += 1

        def begun(listening, error):
            self.listening = listening

        self.start(self.session.listen(uris=[upstream.INBOX], on_change=changed), begun)


class GatewayWorld(World):
    def __init__(self, seed, calls=40):
        super().__init__(seed, calls)
        random = self.loop.random
        self.faults = []
        self.auth, self.cancels = random.random() < 0.5, random.random() < 0.5
        self.cramped = {"upstream_connections": 2} if random.random() < 0.25 else {}
        self.limits = Limits(answer_time=120, reconnect_time=5, **self.cramped)
        self.changers, self.gateways = {}, []
        self.older = random.random() < 0.7
        self.front = Server(self, "server", self._open_upstream)
        for depth in range(random.randint(1, 2), 0, -1):
            versions = None if depth == 1 else [random.choice([NEWEST, OLD])]
            self.front = self._gateway(f"g{depth}", versions, self.front)
            self.counts[f"gateways {depth} deep"] += 1

    def seed_app(self, app):
        app.settings.clock, app.settings.random = lambda: EPOCH + self.loop.now, self.loop.random.randbytes
        app.settings.sealer = Sealer(self.keys, app.settings.random)
        app.settings.ledger = Ledger(self.sheets, app.settings.clock, app.settings.random)

    def _open_upstream(self, wire):
        if self.older:
            channel = upstream.Older(self, wire)
            self.changers[wire] = channel.change
        else:
            channel, self.changers[wire] = upstream.newer(self, wire)
        return channel

    def _gateway(self, name, versions, behind):
        self.seed_app(app := App(name, versions=versions, limits=self.limits))
        target = None if self.older else App("stands for what is behind")  # only an App is told the caller's rights
        PureGateway(app, Runtime(self, name, behind))._add(mounted := Upstream("", target, {}, None))
        self.gateways.append((app, mounted))
        endpoint = endpoint_of(app, auth=Bearer() if self.auth else None)

        def open_channel(wire):
            if wire.http:
                return HttpChannel(endpoint, "http", wire.wake)
            return LineChannel(app, wire.wake, wire.user.principal, **wire.user.rights)

        return Server(self, name, open_channel)

    def removed(self, tag):
        if not self.calls[tag].approves:
            self.loop.fail(APPROVAL, f"{tag} ran, and its caller had declined")
        return f"removed {tag}"

    def wiped(self, tag):
        self.counts["scoped calls"] += 1
        if not self.calls[tag].user.is_admin:
            self.loop.fail(SCOPES, f"{tag} ran")
        return tag

    def _storm(self):
        loop = self.loop
        self.users = [Person(self, f"u{number}") for number in range(loop.random.randint(2, 5))]
        loop.note("world", f"older: {self.older}, {self.cramped}, {[(it.version, it.http) for it in self.users]}")
        for _ in range(self.size):
            loop.at(loop.chance() * 10, loop.random.choice(self.users).call)
        for user in self.users:
            loop.at(loop.chance() * 10, user.listen)
        loop.run(10)
        loop.run(300, lambda: all(call.ended for call in self.calls.values()))
        if still_open := [call.tag for call in self.calls.values() if not call.ended]:
            raise Broken(LIVENESS, f"{still_open} are still open")

    def _heal(self):
        """Each principal's resource changes in turn, in every process that is theirs."""
        loop = self.loop
        loop.run(loop.now + 30)
        for principal in dict.fromkeys(user.principal for user in self.users):
            for user in self.users:
                user.heard = 0
            since = len(loop.transcript)
            for wire, change in self.changers.items():
                if wire.user.principal == principal and not wire.closed:
                    change()
            loop.run(loop.now + 30)
            # A listen that is refused for want of room has had its error, and its client keeps trying.
            refused = any("Limits.upstream_connections" in str(what) for _, _, what in loop.transcript[since:])
            for user in self.users:
                self.counts["notices"] += user.heard
                listens = user.listening and user.listening.agreed and not user.listening.changes.closed
                # With too few connections, listens are made again and again, and each time report everything.
                if user.principal != principal and user.heard and not self.cramped:
                    raise Broken(PRIVACY, f"{user.name} was told of a change for {principal}")
                if user.principal == principal and listens and not user.heard and not refused:
                    raise Broken(LIVENESS, f"{user.name} listens, and was not told of a change")

    def _rest(self):
        for user in self.users:
            user.close()
        self.loop.run(self.loop.now + self.limits.answer_time + 30)
        for app, mounted in self.gateways:
            busy = [it for it in mounted.connections if it.users or it.carrying or it.turns.held or it.turns._line]
            if busy or app.interrupters:
                raise Broken(REST, f"{app.name} holds {busy or app.interrupters}")

    def run(self):
        # A client names each call that an older server holds open with random bytes.
        with mock.patch.object(system, "random", self.loop.random.randbytes):
            return super().run()

    def report(self, broken, last=None):
        return super().report(broken, last) + " --gateways"
