"""What every store needs: a lock that is safe across `fork`, and a table of subscribers."""

import os
import threading
import weakref
from collections.abc import Callable

from sansio_mcp.wire.errors import log_failure
from sansio_mcp.work.store import StoreUnavailable, Subscriber


def encode(name: str) -> bytes:
    """A key, channel or queue as bytes. Peers can choose names, so even a lone surrogate must do."""
    return name.encode("utf-8", "surrogatepass")


class BaseStore:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._closed = False
        self._subscribers: dict[bytes, dict[object, Subscriber]] = {}
        with _registry_lock:
            _registry.add(self)

    def epoch(self) -> bytes:
        return b""  # a deleted record never comes back

    def _check_open(self) -> None:
        if self._closed:
            raise StoreUnavailable("The store has been closed.")

    def _add_subscriber(self, channel: bytes, callback: Subscriber) -> Callable[[], None]:
        token = object()

        def unsubscribe() -> None:
            with self._lock:
                callbacks = self._subscribers.get(channel, {})
                if callbacks.pop(token, None) is not None and not callbacks:
                    del self._subscribers[channel]
                    self._channel_changed(channel)

        with self._lock:
            self._check_open()
            self._subscribers.setdefault(channel, {})[token] = callback
            self._channel_changed(channel)
        return unsubscribe

    def _channel_changed(self, channel: bytes) -> None:
        """Called with the lock held, when a channel has gained a subscriber or lost its last."""

    def _deliver(self, channel: bytes, data: bytes | None) -> None:
        with self._lock:
            callbacks = self._subscribers.get(channel, {})
            tokens = list(callbacks)
        for token in tokens:  # by token, since one callback may unsubscribe another
            try:
                if (callback := callbacks.get(token)) is not None:
                    callback(data)
            except (Exception, SystemExit) as error:
                log_failure("a subscriber to the store", error)

    def _before_fork(self) -> None:
        self._lock.acquire()

    def _after_fork(self, child: bool) -> None:
        self._lock.release()


_registry: weakref.WeakSet[BaseStore] = weakref.WeakSet()
_registry_lock = threading.Lock()
_forking: list[BaseStore] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    for store in _registry:
        store._before_fork()
        _forking.append(store)


def _after_fork(child: bool) -> None:
    while _forking:
        _forking.pop()._after_fork(child)
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
    )
