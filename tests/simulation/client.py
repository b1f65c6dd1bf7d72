"""A user with the real client: its driver, its session, and its transports for lines and for HTTP."""

from functools import partial

from sansio_mcp import McpError, RequestTimeout
from sansio_mcp.client.callbacks import InputNeeded
from sansio_mcp.client.calls import Driver
from sansio_mcp.client.http1 import Http1Pool
from sansio_mcp.client.http_values import Unreachable
from sansio_mcp.client.lines import LineTransport
from sansio_mcp.client.requests import Remote
from sansio_mcp.client.session import Session
from sansio_mcp.client.streamable import HttpTransport
from sansio_mcp.work.effects import INLINE
from tests.schemas import NEWEST, VERSIONS
from tests.simulation.loop import CALM, LIVENESS, ONCE, OWN, SILENCE, OrderedSet
from tests.simulation.network import Wire
from tests.simulation.server import text_for
from tests.support.driven import Driven

PATIENCE = 5000.0
KINDS = {"quick": 25, "echo": 25, "crash": 2, "count": 8, "remove": 12, "consult": 3, "read": 5, "ping": 3}
TASKS = {"build": 2, "demolish": 2}


class GivenUp(Exception):
    pass


class Call:
    """One conversation: an operation of the client, with all of its rounds."""

    sent = task = None
    ended = False
    runs = 0

    def __init__(self, user, tag, kind):
        world, chance = user.world, user.loop.chance
        self.user, self.tag, self.kind = user, tag, kind
        self.approves = chance() < 0.75
        self.think = chance() * (0.2 if chance() < 0.95 else 5)
        if kind in ("remove", "demolish") and world.strikes("absence", 0.05):
            self.think = world.limits.answer_time + 20
        self.pause = chance() * (0.05 if chance() < 0.95 else 8)
        self.timeout = 0.001 + chance() ** 3 if world.strikes("timeout", 0.1) else PATIENCE
        # Only what no fault can have touched is sure to succeed.
        self.sure = world.calm and not world.cramped and self.timeout == PATIENCE and self.think < 10
        self.progress = []

    def expected(self):
        text = text_for(self.tag, self.user.principal)
        if self.kind in ("remove", "demolish"):
            return f"{'removed' if self.approves else 'kept'} {text}"
        if self.kind == "consult":
            return " ".join([*(f"{it}? {self.tag}" for it in ("First", "Second", "Third")), text])
        return {"crash": None, "ping": ""}.get(self.kind, text)


class User:
    """Also the runtime of its scheduler and the Network of its pool."""

    rogue = False

    def __init__(self, world, name):
        self.world, self.loop, self.name = world, world.loop, name
        random = self.loop.random
        self.http = random.random() < 0.4
        self.principal = random.choice(["ann", "bob"]) if world.auth or not self.http else None
        self.versions = random.choice([None, None, [NEWEST], ["2025-11-25"], ["2025-11-25"], [random.choice(VERSIONS)]])
        self.home = random.randrange(len(world.processes))
        kinds = KINDS | (TASKS if world.tasks else {})
        self.kinds = [kind for kind, weight in kinds.items() for _ in range(weight)]
        self.listens = {}
        scheduler = self._open_scheduler()
        self.wires, self.transports = [], []
        limits = self.world.limits
        if self.http:
            pool = Http1Pool(scheduler, self, limits)
            endpoint = Remote(scheduler, pool, "http://localhost/mcp", {}, self.principal, limits)
            transport = partial(HttpTransport, endpoint)
        else:
            transport = partial(LineTransport, self._dial)
        options = {"versions": self.versions, "limits": limits, "timeout": PATIENCE}
        options |= {"on_elicit": self._confirm, "on_sample": self._sample}
        self.driver = Driver(scheduler, partial(self._open_transport, transport), options)
        self.driver.running = OrderedSet()
        self.session = Session(self.driver)

    def _open_transport(self, make, listener, connection):
        self.transports.append(transport := make(listener, connection))
        transport._told = OrderedSet()
        return transport

    # The runtime

    def _open_scheduler(self):
        self.scheduler = Driven(self.loop, self.run).scheduler
        self.scheduler._background = OrderedSet()
        return self.scheduler

    def run(self, job):
        if job.mode is INLINE:
            job.run()
            return job.finish()
        function, params = job.call
        text = params.message if function == self._confirm else params.messages[0].content.text
        call = self.world.calls[text.split()[-1]]
        if call.user is not self:
            self.loop.fail(OWN, f"{self.name} was asked {text!r}")

        def answer():
            if job.routine.steps is not None:
                job.value = function(call, text)
                job.finish()

        self.loop.after(call.think, answer)

    def _confirm(self, call, text):
        self.loop.note(self.name, f"{'approves' if call.approves else 'declines'} {call.tag}")
        self.world.approvals[self.principal, call.tag] += call.approves
        return call.approves

    def _sample(self, call, text):
        return text

    def _dial(self):
        world = self.world
        # Without a store, an older session must stay with one replica.
        anywhere = not self.http or world.store is not None or self.versions == [NEWEST]
        choices = [it for it in (world.processes if anywhere else [world.processes[self.home]]) if it.accepting]
        if not choices:
            yield from self.scheduler.sleep(0.01)
            raise Unreachable("The connection was refused.")
        self.wires.append(wire := Wire(world, self.loop.random.choice(choices), self, self.http))
        return wire

    def open(self, origin):
        return (yield from self._dial()), None

    # What the user does

    def start(self, steps, done):
        task = self.driver.start(steps, done)
        self.driver.flush()
        return task

    def call(self):
        world = self.world
        tag = f"{self.name}-{len(world.calls)}"
        call = world.calls[tag] = Call(self, tag, self.loop.random.choice(self.kinds))
        world.open[call] = None
        self.loop.note(self.name, f"calls {call.kind} {tag}")
        call.due = max(self.loop.now, world.heals) + 3 * (call.think + call.pause) + world.PROMPTLY
        call.task = self.start(self._steps(call), partial(self._ended, call))
        if world.strikes("cancel", 0.1):
            call.sure = False
            self.loop.after(self.loop.delay(0.05), self.cancel, call)

    def cancel(self, call):
        if not call.ended:
            self.loop.note(self.name, f"cancels {call.tag}")
            self.scheduler.cancel(call.task, GivenUp())
            self.scheduler.settle()

    def _steps(self, call):
        session, options = self.session, {"timeout": call.timeout}
        if call.kind == "ping":
            yield from session.ping(**options)
            return ""
        if call.kind == "read":
            return (yield from session.read_resource(f"notes://{call.tag}", **options)).contents[0].text
        arguments = {"tag": call.tag}
        if call.kind in ("count", "build"):
            arguments["pause"] = call.pause
        if call.kind == "count":
            options["on_progress"] = partial(self._progressed, call)
        if call.kind == "remove" and self.loop.chance() < 0.2:
            result = yield from self._by_hand(call, arguments, options | {"by_hand": True})
        elif call.kind in TASKS and self.loop.chance() < 0.7:
            task = yield from session.start_task(call.kind, arguments, **options)
            result = yield from session.wait_task(task, **options)
        else:
            result = yield from session.call_tool(call.kind, arguments, **options)
        return None if result.is_error else result.content[0].text

    def _by_hand(self, call, arguments, options):
        while True:
            try:
                return (yield from self.session.call_tool(call.kind, arguments, **options))
            except InputNeeded as needed:
                state, ((key, question),) = needed.state, needed.questions.items()
            # On an older stream of lines a question names no call, so the one open call may get a cancelled one's.
            about = self.world.calls[question["params"]["message"].split()[-1]]
            if about is not call and (self.http or about.user is not self or not about.ended or state[:6] != "parked"):
                self.loop.fail(OWN, f"{call.tag} was asked {question}")
            yield from self.session.sleep(call.think if about is call else 0)
            answers = {key: {"action": "accept" if self._confirm(about, "") else "decline"}}
            options = options | {"state": state, "answers": answers}

    def _progressed(self, call, progress):
        if call.ended:
            self.loop.fail(SILENCE, f"{call.tag} was told of progress after its end")
        if progress.message != text_for(call.tag, self.principal):
            self.loop.fail(OWN, f"{call.tag} was told {progress}")
        if call.progress and progress.progress <= call.progress[-1]:
            self.loop.fail(ONCE, f"{call.tag} was told of step {progress.progress} after {call.progress}")
        call.progress.append(progress.progress)

    def _ended(self, call, value, error):
        world, fail = self.world, self.loop.fail
        self.loop.note(self.name, f"{call.tag} ends: {error or value!r}")
        if call.ended:
            return fail(ONCE, f"{call.tag} ended again")
        call.ended = True
        del world.open[call]
        world.counts["conversations"] += 1
        world.counts["cancelled" if isinstance(error, GivenUp) else "failed" if error else "answered"] += 1
        if error is not None and not isinstance(error, McpError | GivenUp):
            return fail(CALM, f"{call.tag} raised {error!r}")
        if isinstance(error, RequestTimeout) and call.timeout == PATIENCE:
            return fail(LIVENESS, f"{call.tag} timed out")
        if value is not None and value != call.expected():
            return fail(OWN, f"{call.tag} was given {value!r}")
        cannot_confirm = call.kind in ("remove", "demolish") and self.versions and self.versions[0] < "2025-06-18"
        if call.sure and not cannot_confirm:
            if error is not None or value != call.expected():
                fail(LIVENESS, f"{call.tag} ended with {error or value!r}")
            elif call.kind == "count" and call.progress != [1, 2, 3]:
                fail(LIVENESS, f"{call.tag} was told only of {call.progress}")

    def listen(self):
        """All of a user's listens are to one resource, so each that stops must leave the others subscribed."""
        notices = []

        def begun(listening, error):
            if error is not None and not isinstance(error, McpError | GivenUp):
                self.loop.fail(CALM, f"listening raised {error!r}")
            elif listening is not None and self.loop.chance() < 0.4:
                self.loop.after(self.loop.delay(0.1), self.stop_listening, listening)
            elif listening is not None:
                self.listens[listening] = notices

        self.loop.note(self.name, "listens")
        self.start(self.session.listen(uris=[f"notes://{self.name}"], on_change=partial(self._changed, notices)), begun)

    def stop_listening(self, listening):
        self.loop.note(self.name, "stops listening")
        self.start(listening.stop(), lambda *_: None)

    def _changed(self, notices, notice):
        notices.append(notice)
        if notice.params.get("uri") != f"notes://{self.name}":
            self.loop.fail(OWN, f"{self.name} was told {notice}")

    def crash(self):
        self.loop.note(self.name, "is gone")
        for wire in self.wires:
            wire.hung_up = True
            wire.drop()
        for task in self.driver.running:
            self.scheduler.cancel(task, GivenUp())
        self.scheduler.settle()
        self.scheduler.settling = True  # so it never runs again

    def close(self):
        self.loop.note(self.name, "closes")
        self.scheduler.spawn(self.driver.close())
        self.scheduler.settle()

    def leftovers(self):
        """Everything that should be empty once no call is open."""
        yield "operations", self.driver.running
        yield "listens", self.driver.listens
        yield "questions being answered", self.driver.answering.under_way or self.driver.answering.parked
        for transport in self.transports:
            for name in ("_calls", "_sent", "_tokens", "_listens", "_subscribed", "_asked"):
                yield name, getattr(transport.connection, name)
            yield "exchanges", getattr(transport, "_exchanges", None)
            yield "messages on their way", transport._told
