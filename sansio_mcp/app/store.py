"""What an app has beyond any one request: its store, and work that runs in the background."""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeVar

from ..engine.seal import digest
from ..wire.errors import Misuse
from ..work.effects import Run, Sleep, Steps, nothing
from ..work.jobs import Routine
from ..work.store import Claim, Store, StoreUnavailable, Subscriber

if TYPE_CHECKING:
    from ..work.scheduler import Scheduler

T = TypeVar("T")

RETRY_TIME = 0.5
_ADAPTER = "serve the app with an adapter, or first call sansio_mcp_adapters.background.start(app)"


class Shared:
    """Each method of the store, as steps: `record = yield from app.shared.get(key)`.

    Keys, channels and queues are the app's own, so servers with different names can use one store.
    """

    def __init__(self, name: str) -> None:
        self.store: Store | str | None = None
        self.is_temporary = False  # whether the store is one that an adapter made, and removes when it stops
        self.scheduler: Scheduler | None = None
        self.serving = False
        self.begun = False  # whether it has ever been serving, in this process
        # An adapter that runs the background on a thread sets this to a short pause, for a Pair that waits on it.
        self.give_time: Callable[[], object] = nothing
        # The saved requests that are being run, which a server that is stopping waits for.
        self.replays = 0
        self._name = name
        self._prefix = ""
        self._starters: list[Callable[[], Steps[None]]] = []

    def _call(self, method: str, name: str | Claim, *args: Any) -> Generator[Run, T, T]:
        store = self.store
        if store is None or isinstance(store, str):
            raise Misuse(f"This app's store has not been opened; give App store=open_store(url), or {_ADAPTER}.")
        # A digest, since a name may hold the "/" that makes folders.
        self._prefix = self._prefix or f"{digest(self._name).hex()[:16]}:"
        target = self._prefix + name if isinstance(name, str) else name
        return (yield Run(getattr(store, method), (target, *args), store.mode, lane="store"))

    def get(self, key: str) -> Steps[bytes | None]:
        return self._call("get", key)

    def swap(self, key: str, old: bytes | None, new: bytes | None, ttl: float) -> Steps[bool]:
        return self._call("swap", key, old, new, ttl)

    def keys(self, folder: str) -> Steps[list[str]]:
        found: list[str] = yield from self._call("keys", folder)
        return [key.removeprefix(self._prefix) for key in found]

    def publish(self, channel: str, data: bytes) -> Steps[None]:
        return self._call("publish", channel, data)

    def subscribe(self, channel: str, callback: Subscriber) -> Steps[Callable[[], None]]:
        return self._call("subscribe", channel, callback)

    def push(self, queue: str, item: bytes) -> Steps[None]:
        return self._call("push", queue, item)

    def claim(self, queue: str, lease: float) -> Steps[Claim | None]:
        return self._call("claim", queue, lease)

    def renew(self, claim: Claim, lease: float) -> Steps[bool]:
        return self._call("renew", claim, lease)

    def ack(self, claim: Claim) -> Steps[bool]:
        return self._call("ack", claim)

    # The background

    @property
    def needed(self) -> bool:
        return self.store is not None or bool(self._starters)

    def spawn(self, steps: Steps[None]) -> Routine:
        """Run steps apart from any request, from any thread. One step is taken at a time, so they need no locks."""
        if self.scheduler is None:
            raise Misuse(f"Nothing runs this app's background work; {_ADAPTER}.")
        routine = self.scheduler.spawn(steps)
        self.scheduler.wake()
        return routine

    def sleep(self, seconds: float) -> Steps[None]:
        yield Sleep(seconds)

    def persist(self, attempt: Callable[[], Steps[T]]) -> Steps[T]:
        """In the background, repeat something that is safe to repeat until the store takes it."""
        while True:
            try:
                return (yield from attempt())
            except StoreUnavailable:
                yield from self.sleep(RETRY_TIME)

    def on_start(self, starter: Callable[[], Steps[None]]) -> None:
        """Spawn `starter()` in each process that serves the app, after any fork."""
        self._starters.append(starter)
        if self.serving:
            self.spawn(starter())

    def start(self) -> None:
        """For adapters, once they run the scheduler of `Service.background`."""
        work = [starter() for starter in self._starters]
        self.serving = self.begun = True
        for steps in work:
            self.spawn(steps)

    def stop(self) -> None:
        """Take up nothing new. What is running goes on for as long as the process does."""
        self.serving = False
