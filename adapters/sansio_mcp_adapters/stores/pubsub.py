"""The listener thread of a store that processes share. It runs only while there are subscribers."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from sansio_mcp.wire.errors import Misuse
from sansio_mcp.work.effects import THREAD, Mode
from sansio_mcp.work.store import StoreUnavailable, Subscriber

from .base import BaseStore, encode

TIMEOUT = 2.0
RECONNECT_DELAY = 0.25


class Feed(Protocol):
    """One unbroken stream of messages. It raises `StoreUnavailable` when it may have missed any."""

    def tune(self, add: set[bytes], drop: set[bytes]) -> None:
        """Change channels, and return once the backend has confirmed it."""

    def wait(self) -> None:
        """Pass on messages for a short while, or until the store's `_wake`."""

    def close(self) -> None: ...


class SharedStore(BaseStore, ABC):
    mode: Mode = THREAD

    def __init__(self, name: str) -> None:
        self._name = name
        super().__init__()
        self._reset_listener()

    @abstractmethod
    def _open_feed(self) -> Feed: ...

    @abstractmethod
    def _wake(self) -> None:
        """Interrupt `Feed.wait`, or raise if the backend is down."""

    def _unavailable(self, cause: object) -> StoreUnavailable:
        return StoreUnavailable(f"The store at {self._name} is unavailable: {str(cause).rstrip('.')}.")

    def _reset_listener(self) -> None:
        self._changed = threading.Condition(self._lock)
        self._listener: threading.Thread | None = None
        self._live: set[bytes] = set()  # the channels that the backend has confirmed
        self._untuned: set[bytes] = set()  # those whose subscribers have changed since the listener last looked
        self._failure: StoreUnavailable | None = None

    def _channel_changed(self, channel: bytes) -> None:
        if self._listener or channel in self._subscribers:
            self._untuned.add(channel)
        else:
            self._untuned.discard(channel)

    def subscribe(self, channel: str, callback: Subscriber) -> Callable[[], None]:
        if threading.current_thread() is self._listener:
            raise Misuse("A store's callback cannot subscribe, as it would wait for itself; use another thread.")
        name = encode(channel)
        with self._lock:
            unsubscribe = self._add_subscriber(name, callback)
            if name in self._live:
                return unsubscribe
        try:
            self._wake()
            with self._lock:
                if self._listener is None:
                    listener = threading.Thread(target=self._listen, name="sansio-mcp store", daemon=True)
                    listener.start()
                    self._listener = listener
                self._changed.notify_all()
                if not self._changed.wait_for(lambda: name in self._live or self._closed, TIMEOUT):
                    raise self._failure or self._unavailable("a subscription was not confirmed in time")
                self._check_open()
        except BaseException:
            unsubscribe()
            raise
        return unsubscribe

    def _receive(self, channel: bytes, data: bytes) -> None:
        if channel in self._live:
            self._deliver(channel, data)

    def _listen(self) -> None:
        feed = None
        interrupted: set[bytes] = set()  # the channels whose subscribers have yet to hear of a gap
        while True:
            with self._lock:
                if not self._subscribers:
                    self._live, self._untuned, self._listener = set(), set(), None
                    break
                add = {name for name in self._untuned if name in self._subscribers} - self._live
                drop = {name for name in self._untuned if name not in self._subscribers} & self._live
                self._live -= drop
                self._untuned = set()
            try:
                feed = feed or self._open_feed()
                feed.tune(add, drop)
                with self._lock:
                    self._live |= add
                    self._failure = None
                    self._changed.notify_all()
                # A gap is told once the feed is back, so that what a subscriber reads to catch up leaves no second one.
                while interrupted:
                    self._deliver(interrupted.pop(), None)
                if self._subscribers and not self._untuned:
                    feed.wait()
            except StoreUnavailable as failure:
                if feed:
                    feed.close()
                    feed = None
                with self._lock:
                    interrupted |= self._live
                    self._live, self._untuned, self._failure = set(), set(self._subscribers), failure
                    if self._subscribers:
                        self._changed.wait(RECONNECT_DELAY)
        if feed:
            feed.close()

    def close(self) -> None:
        with self._lock:
            self._subscribers.clear()
            listener = self._listener
        try:
            if listener:
                self._wake()
        except StoreUnavailable:
            pass  # The listener is finding that out too.
        with self._lock:
            self._closed = True
            self._subscribers.clear()
            self._changed.notify_all()
        if listener and listener is not threading.current_thread():
            listener.join(TIMEOUT)

    def _after_fork(self, child: bool) -> None:
        if child:
            # The parent's callbacks write to the parent's clients, who would get every message twice.
            self._subscribers = {}
            self._reset_listener()
        super()._after_fork(child)
