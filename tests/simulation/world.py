"""One seeded run: a storm of faults, a healed network, and rest."""

import gc
import logging
from collections import Counter, defaultdict

from sansio_mcp import Limits
from sansio_mcp.engine.ledger import MemorySheets
from sansio_mcp.work.store import StoreUnavailable
from sansio_mcp_adapters.stores.memory import MemoryStore
from tests.simulation.client import PATIENCE, User
from tests.simulation.loop import APPROVAL, CALM, LIVENESS, ONCE, OWN, REST, SILENCE, Broken, Loop
from tests.simulation.rogue import Rogue
from tests.simulation.server import Planned, Process

# Each run has some of these, since with all at once few calls would get far.
FAULTS = ["stall", "drop", "junk", "store", "absence", "timeout", "cancel"]
EVENTS = ["cut", "congestion", "outage", "restart", "client restart", "rotation", "rogue"]
_CRAMPED = {"open_requests": 4, "sessions": 1, "resume_bytes": 1000, "spent_approvals": 2, "tasks": 3, "rounds": 1}
_USERS_OWN = ("absence", "timeout", "cancel")


class World(logging.Handler):
    # A call must end this soon after the network heals: far less than its timeout, or than the time to answer.
    PROMPTLY = 75.0

    def __init__(self, seed, calls=200):
        super().__init__(logging.ERROR)
        self.seed, self.size = seed, calls
        self.loop = loop = Loop(seed)
        random = loop.random
        # Limits that are reached may fail calls at any time, but must break nothing else.
        self.cramped = dict(random.sample(sorted(_CRAMPED.items()), 2)) if random.random() < 0.15 else {}
        self.limits = Limits(answer_time=120, task_time=600, task_lease_time=30, reconnect_time=5, **self.cramped)
        self.faults = [it for it in FAULTS + EVENTS if random.random() < 0.5] if random.random() < 0.9 else []
        self.store = MemoryStore(lambda: loop.now) if random.random() < 0.5 else None
        self.sheets = MemorySheets()  # replicas with no store are the processes of one machine
        self.tasks = self.store is not None and random.random() < 0.6
        self.auth, self.middleware = random.random() < 0.7, random.random() < 0.3
        self.heals = random.uniform(2, 12)
        self.calm = all(it in _USERS_OWN for it in self.faults)
        self.keys = [random.randbytes(16)]
        self.counts, self.approvals, self.acts = Counter(), Counter(), Counter()
        self.calls, self.open, self.scopes, self.states = {}, {}, {}, {}
        self.loot = defaultdict(list)
        self.processes, self.users = [], []

    def strikes(self, fault, chance):
        return self.loop.now < self.heals and fault in self.faults and self.loop.chance() < chance

    def emit(self, record):
        """An error in the product's log is an exception that it did not expect."""
        error = record.exc_info and record.exc_info[1]
        if not isinstance(error, Planned | StoreUnavailable):
            self.loop.fail(CALM, self.format(record))

    # What handlers report

    def ran(self, process, tag, ctx):
        self.loop.note(process.name, f"runs {tag}")
        if ctx.principal == "eve":
            return
        call = self.calls[tag]
        call.runs += 1
        if ctx.principal != call.user.principal:
            self.loop.fail(OWN, f"{tag} ran as {ctx.principal}")
        if call.runs > 1:
            self.loop.fail(ONCE, f"{tag} ran twice")
        if call.sent.cancelled and call.kind != "build":
            self.loop.fail(SILENCE, f"{tag} began after its cancellation had arrived")

    def acted(self, process, tag, ctx):
        self.loop.note(process.name, f"acts on {tag} for {ctx.principal}")
        self.counts["approved actions"] += 1
        spent = ctx.principal, tag
        self.acts[spent] += 1
        if self.acts[spent] > self.approvals[ctx.principal, tag]:
            self.loop.fail(APPROVAL, f"{ctx.principal} approved {tag} {self.approvals[ctx.principal, tag]} times")
        if state := ctx.params.get("requestState"):
            issued, key = self.states.get(state, (None, None))
            if issued is None or self.loop.now > issued + self.limits.answer_time + 10:
                self.loop.fail(APPROVAL, f"the state for {tag} was never issued, or has expired")
            elif key not in process.keys and self.loop.now > process.rekeyed + 10:
                self.loop.fail(APPROVAL, f"the state for {tag} was sealed with a key that has been retired")

    # Faults that are not tied to a message

    def _disturb(self, event):
        loop, random = self.loop, self.loop.random
        slot = random.randrange(len(self.processes))
        process = self.processes[slot]
        wire = random.choice(list(process.wires)) if process.wires and process.alive else None
        if event == "cut" and wire:
            wire.drop()
        elif event == "congestion" and wire:
            wire.congest(True)
            loop.after(loop.chance() * 2, wire.congest, False)
        elif event == "outage" and self.store is not None:
            for it in self.processes if loop.chance() < 0.5 else [process]:
                it.reach.go_down(loop.chance() ** 2 * 8)
        elif event == "restart" and process.accepting:
            self.counts["restarts"] += 1
            random.choice([process.stop, process.crash])()
            loop.after(loop.chance(), self._boot, slot)
        elif event == "client restart":
            slot = random.randrange(len(self.users))
            random.choice([self.users[slot].crash, self.users[slot].close])()
            self._arrive(slot)
        elif event == "rotation":
            # A new key is first accepted, then used, and then the old one is retired.
            self.counts["rotations"] += 1
            steps = [[*self.keys, random.randbytes(16)], self.keys[::-1], self.keys[:1]]
            self.keys = steps[(self.counts["rotations"] - 1) % 3]
            loop.note("operator", f"keys are now {[key.hex()[:4] for key in self.keys]}")
            for it in self.processes:
                loop.after(loop.chance(), it.take_keys)
        elif event == "rogue":
            for _ in range(5):
                loop.after(loop.chance() * (self.heals - loop.now), Rogue, self)

    def _boot(self, slot):
        self.counts["processes"] += 1
        self.processes[slot] = Process(self, f"p{self.counts['processes']}")

    def _arrive(self, slot):
        self.counts["clients"] += 1
        self.users[slot] = User(self, f"u{self.counts['clients']}")

    def _as_user(self, slot, action):
        action(self.users[slot])

    def _change(self, user):
        for process in self.processes if self.store is None else [self.loop.random.choice(self.processes)]:
            if process.alive:
                process.app.resource_changed(f"notes://{user.name}")

    # The run

    def _plan(self, count, start, length):
        loop = self.loop
        while count > 0:
            slot, time = loop.random.randrange(len(self.users)), start + loop.chance() * length
            for _ in range(burst := min(count, loop.random.choice([1, 1, 2, 4, 8]))):
                loop.at(time + loop.chance() * 0.01, self._as_user, slot, User.call)
            count -= burst

    def _finish_calls(self):
        while self.open:
            first = min(self.open, key=lambda call: call.due)
            self.loop.run(first.due, lambda: first.ended)  # noqa: B023
            if not first.ended:
                raise Broken(LIVENESS, f"{first.tag} ({first.kind}) is still open")

    def _storm(self):
        loop, random = self.loop, self.loop.random
        self.processes = [None] * random.randint(1, 3)
        for slot in range(len(self.processes)):
            self._boot(slot)
        self.users = [None] * random.randint(2, 4)
        for slot in range(len(self.users)):
            self._arrive(slot)
        loop.note("world", f"{self.faults}, {self.cramped}, store: {self.store is not None}, heals at {self.heals:.3f}")
        self._plan(self.size * 4 // 5, 0, self.heals)
        for event in EVENTS:
            for _ in range(random.randint(1, 2 if "restart" in event else 6) if event in self.faults else 0):
                loop.at(loop.chance() * self.heals, self._disturb, event)
        for slot in range(len(self.users)):
            for _ in range(random.choice([0, 0, 1, 3])):
                loop.at(loop.chance() * self.heals, self._as_user, slot, User.listen)
                loop.at(loop.chance() * self.heals, self._as_user, slot, self._change)
        loop.run(self.heals + 25)  # by when the longest stall is over

    def _heal(self):
        loop = self.loop
        loop.run(loop.now + 10)
        self.calm = True
        for user in self.users:
            for notices in user.listens.values():
                notices.clear()
            self._change(user)
        self._plan(self.size - self.size * 4 // 5, loop.now + 1, 1)
        loop.run(loop.now + 5)
        for user in self.users:
            for listening, notices in user.listens.items():
                if not notices and not self.cramped:
                    raise Broken(LIVENESS, f"{user.name} listens, and was not told of a change")
                user.stop_listening(listening)
            user.listens.clear()
        self._finish_calls()
        for user in self.users:
            for listening in user.listens:  # agreed to only now, over a link that had stalled
                user.stop_listening(listening)

    def _rest(self):
        loop = self.loop
        loop.run(loop.now + 15)
        self._finish_thinking()
        self._empty(self.users)
        for user in self.users:
            user.close()
        loop.run(loop.now + 10)
        if any(process.tasks and process.tasks._watchers._by_key for process in self.processes):
            loop.run(loop.now + self.limits.task_time + 60)  # an abandoned task is watched until it expires
        for process in self.processes:
            process.app.shared.stop()
        # Some things are cleared only as the next request passes, so one passes now and then.
        for _ in range(4):
            loop.run(loop.now + PATIENCE / 2)
            for process in self.processes:
                process.endpoint.sessions.streams.find("", None)
        loop.run(loop.now + 10)
        self._empty(self.processes)
        if loop.pending:
            raise Broken(REST, f"something still runs: {loop.pending[0]}")
        if self.store is not None:
            loop.now += self.limits.session_time
            self.store.get("")
            if self.store._records:
                raise Broken(REST, f"the store holds {list(self.store._records)}")

    def _finish_thinking(self):
        """A question may outlive its call, if its withdrawal was lost. It ends when the user's answer has been sent."""
        sending = any(getattr(it, "_told", None) for user in self.users for it in user.transports)
        if sending or any(user.driver.answering.under_way or user.driver.answering.parked for user in self.users):
            self.loop.run(self.loop.now + self.limits.answer_time + 30)

    def _empty(self, owners):
        for owner in owners:
            for name, left in owner.leftovers():
                if left:
                    raise Broken(REST, f"{owner.name} holds {name}: {left}")

    def run(self):
        """Raises Broken at the first step after which an invariant does not hold."""
        logger = logging.getLogger("sansio_mcp")
        before, collecting = (logger.handlers, logger.propagate, logger.level), gc.isenabled()
        logger.handlers, logger.propagate = [self], False
        logger.setLevel(logging.ERROR)
        # The collector would end weak references and abandoned generators at moments that no seed decides.
        gc.disable()
        try:
            self._storm()
            self._heal()
            self._rest()
        except Broken:
            raise
        except Exception as error:
            raise Broken(CALM, repr(error)) from error
        finally:
            logger.handlers, logger.propagate = before[:2]
            logger.setLevel(before[2])
            if collecting:
                gc.enable()
        self.counts["steps"] = self.loop.steps
        return self

    def report(self, broken, last=None):
        lines = list(self.loop.lines())
        again = f"python -m tests.simulation --seeds {self.seed} --transcript"
        return "\n".join(
            [*lines[-last if last else 0 :], f"Seed {self.seed} breaks: {broken}", f"To repeat it: {again}"]
        )
