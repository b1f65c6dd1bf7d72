"""How other threads reach a connection, which only one thread may use."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from ...wire.envelope import Parts
from ..connection import Connection
from ..events import Request

# With this many posts waiting, those that replace one another are no longer all kept.
_BACKLOG = 100_000

_Post = tuple[Callable[..., object], tuple[Any, ...]]


class Outbox(Connection[Request]):
    __slots__ = ("_latest", "_outbox", "congested", "wake")

    wake: Callable[[], object] | None
    congested: bool  # the transport sets this while it holds more than Limits.unsent_bytes
    _outbox: deque[_Post]
    _latest: dict[Hashable, _Post]

    def post(self, function: Callable[..., object], *args: Any, replaces: Hashable = None) -> None:
        """From any thread, have a function called by the one that uses this connection.

        While the peer is not keeping up, only the last post with the same `replaces` is kept.
        """
        if replaces is not None and (self.congested or len(self._outbox) >= _BACKLOG):
            self._latest[replaces] = function, args
        else:
            self._outbox.append((function, args))
        if self.wake is not None:
            self.wake()

    def run_posted(self) -> None:
        """Sending and `advance` do this by themselves."""
        if outbox := self._outbox:
            # Counted, so that a thread which never stops posting cannot keep us here.
            for _ in range(len(outbox)):
                if outbox:
                    function, args = outbox.popleft()
                    function(*args)
        if self._latest and not self.congested:
            for key in self._latest.copy():
                function, args = self._latest.pop(key)
                function(*args)

    def _take_output(self) -> list[tuple[Parts, Request | None, int | None]]:
        if self._outbox or self._latest:
            self.run_posted()
        return super()._take_output()
