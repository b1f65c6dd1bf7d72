"""What waits its turn on a connection: posts from other threads, and work whose reply there is no room for."""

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
    __slots__ = ("congested", "held", "latest", "posted", "room", "wake")

    wake: Callable[[], object] | None
    congested: bool  # the transport sets this while it holds more than Limits.unsent_bytes
    room: int  # what is left of Limits.unsent_bytes by the large results that have not been taken
    # A channel that sets this to a list may put work in it while there is no room. It comes back among the events.
    held: list[Any] | None
    posted: deque[_Post]
    latest: dict[Hashable, _Post]

    def post(self, function: Callable[..., object], *args: Any, replaces: Hashable = None) -> None:
        """From any thread, have a function called by the one that uses this connection.

        While the peer is not keeping up, only the last post with the same `replaces` is kept.
        """
        if replaces is not None and (self.congested or len(self.posted) >= _BACKLOG):
            self.latest[replaces] = function, args
        else:
            self.posted.append((function, args))
        if self.wake is not None:
            self.wake()

    def run_posted(self) -> None:
        """Sending and `advance` do this by themselves."""
        if posted := self.posted:
            # Counted, so that a thread which never stops posting cannot keep us here.
            for _ in range(len(posted)):
                if posted:
                    function, args = posted.popleft()
                    function(*args)
        if self.latest and not self.congested:
            for key in self.latest.copy():
                function, args = self.latest.pop(key)
                function(*args)

    @property
    def full(self) -> bool:
        """Whether work should be put in `held`."""
        return self.held is not None and (self.congested or self.room < 0)

    def _release(self) -> None:
        if self.held:
            self._events += self.held
            self.held = []

    def _take_output(self) -> list[tuple[Parts, Request | None, int | None]]:
        if self.posted or self.latest:
            self.run_posted()
        self.room = self.limits.unsent_bytes
        return super()._take_output()
