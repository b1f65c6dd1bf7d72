"""A listen that outlives its connection."""

from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from ..engine import subscriptions
from ..engine.client import ACKNOWLEDGED, LISTEN
from ..engine.events import Notification, Response
from ..engine.revisions import NOTICES
from ..wire.errors import UNAVAILABLE, McpError, RpcError
from ..wire.types import Json
from ..work.scheduler import Inbox, Operation
from . import callbacks
from .calls import Driver
from .options import CallOptions
from .transport import Unsent

_FIRST_DELAY = 0.05


class Listening:
    def __init__(self, driver: Driver, filter: Json, options: CallOptions) -> None:
        self._driver, self._filter, self._options = driver, filter, options
        self.agreed: Json = {}
        self.started = Inbox(driver.scheduler)
        self.changes = Inbox(driver.scheduler)  # gives None at its end
        self._task = driver.scheduler.spawn(self._keep_up(), copy_context())

    def stop(self) -> Operation[None]:
        self.cancel()
        yield from ()

    def cancel(self) -> None:
        self.changes.items.clear()
        self.changes.close()
        self._driver.scheduler.cancel(self._task)

    def feed(self, function: Callable[[Notification], Any]) -> Operation[None]:
        while (change := (yield self.changes)) is not None:
            yield from callbacks.tell(function, change, self._driver.notice_mode)

    def _keep_up(self) -> Operation[None]:
        driver, delay = self._driver, _FIRST_DELAY
        try:
            while driver.ended is None:
                began = driver.scheduler.clock()
                try:
                    yield from self._listen()
                    if not self.agreed:
                        return
                except Exception as error:
                    if not self.started.closed and not (isinstance(error, Unsent) and delay == _FIRST_DELAY):
                        return self.started.close(error)
                    if not isinstance(error, McpError) or (isinstance(error, RpcError) and error.code != UNAVAILABLE):
                        return self.changes.put(error)
                lasted = driver.scheduler.clock() - began > driver.limits.reconnect_time
                delay = _FIRST_DELAY if lasted else min(2 * delay, driver.limits.reconnect_time)
                yield from driver.scheduler.sleep(delay)
        finally:
            self.started.close()
            self.changes.close()

    def _listen(self) -> Operation[None]:
        driver = self._driver
        transport, call = driver.begin(LISTEN, {"notifications": self._filter}, self._options)
        driver.listens[call.owner] = transport
        try:
            while not isinstance(event := (yield call.owner), Response):
                if event.method != ACKNOWLEDGED:
                    self._report(event.method, event.params)
                    continue
                yield from transport.ready()
                agreed = event.params.get("notifications")
                self.agreed = agreed if isinstance(agreed, dict) else {}
                if self.started.closed:
                    self._report_everything(transport.connection.server.capabilities)  # type: ignore[union-attr]
                self.started.close()
        finally:
            del driver.listens[call.owner]
            driver.answering.give_up(transport, call)

    def _report_everything(self, capabilities: Json) -> None:
        """Anything may have changed while nobody was listening."""
        self._driver.forget()
        for method, subject in subscriptions.select(NOTICES, self.agreed, capabilities):
            self._report(method, {} if subject is None else {"uri": subject})

    def _report(self, method: str, params: Json) -> None:
        if len(self.changes.items) >= self._driver.limits.backlog:
            # Repeats say nothing new, so they go first.
            latest = {(it.method, str(it.params.get("uri"))): it for it in self.changes.items}
            self.changes.items[:] = list(latest.values())[-(self._driver.limits.backlog // 2 + 1) :]
        self.changes.put(Notification(method, params))
