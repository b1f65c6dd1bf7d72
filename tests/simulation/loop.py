"""Virtual time, the one source of randomness, and the transcript."""

import itertools
import random
from heapq import heappop, heappush

# The invariants, by the names that a failure gives.
ONCE = "every request ends exactly once"
OWN = "a reply goes to its own caller"
SILENCE = "nothing follows a cancellation"
APPROVAL = "no confirmed action runs without its approval"
PRIVACY = "no principal sees another's data"
SCHEMA = "all that is sent fits the schema"
REST = "at rest no state is left"
LIVENESS = "on a healed network every call ends well, with no need of its timeout"
CALM = "nothing raises"


class Broken(Exception):
    def __init__(self, invariant, detail):
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


class Loop:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.chance = self.random.random
        self.now = 0.0
        self.steps = 0
        self.transcript = []
        self.broken = None
        self.pending = []
        self._order = itertools.count()

    def at(self, time, function, *args):
        heappush(self.pending, (time, next(self._order), function, args))

    def after(self, seconds, function, *args):
        heappush(self.pending, (self.now + seconds, next(self._order), function, args))

    def delay(self, usual):
        """Mostly below `usual`, and now and then twenty times that, so that anything can be overtaken."""
        draw = self.chance()
        return draw * usual if draw > 0.05 else draw * usual * 400

    def note(self, who, what):
        self.transcript.append((self.now, who, what))

    def fail(self, invariant, detail):
        """Raised once the step is over, since the product masks whatever a handler or a callback raises."""
        self.broken = self.broken or Broken(invariant, detail)

    def run(self, until, done=lambda: False):
        pending = self.pending
        while pending and pending[0][0] <= until:
            time, _, function, args = heappop(pending)
            self.now = max(self.now, time)
            self.steps += 1
            function(*args)
            if self.steps > 1_000_000:
                self.fail(LIVENESS, "something spins")
            if self.broken:
                raise self.broken
            if done():
                return
        self.now = max(self.now, until)

    def lines(self):
        for time, who, what in self.transcript:
            yield f"{time:10.4f} {who:<22} {what if isinstance(what, str) else repr(what)[2:-1]}"


class OrderedSet(dict):
    """Stands in for the product's sets of objects, whose order would follow their addresses."""

    def add(self, item):
        self[item] = None

    def discard(self, item):
        self.pop(item, None)
