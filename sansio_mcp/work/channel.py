"""One peer's stream as a runtime sees it: bytes and the time in; bytes, jobs and a deadline out."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from .jobs import Job


class Channel(Protocol):
    """After any call here, and after finishing a job, a runtime sends `data_to_send` and reads `deadline`.

    A channel is made with a `wake` function that any thread may call. The runtime then calls `advance` soon.

    A server's channel may also have a `share` of the budget, and say how much input it has `buffered`. The runtime
    keeps the share at that plus its own unsent output, and closes the stream if there is no room.
    """

    def receive_data(self, data: bytes, now: float) -> list[Job]:
        """Take bytes from the peer, cut anywhere. `now` is in monotonic seconds."""

    def receive_eof(self) -> list[Job]:
        """The peer will send no more, but may still be reading."""

    def advance(self, now: float) -> list[Job]:
        """Call this when woken, and at `deadline`."""

    def data_to_send(self) -> bytes:
        """Everything that is ready for the peer, which may be nothing."""

    def congest(self, congested: bool) -> None:
        """The runtime holds more than Limits.unsent_bytes and has stopped reading, or it no longer does."""

    def shut_down(self) -> list[Job]:
        """Take nothing new, and finish what is open."""

    def close(self) -> list[Job]:
        """The stream is gone."""

    @property
    def deadline(self) -> float | None:
        """When `advance` is next needed, or None."""

    @property
    def finished(self) -> bool:
        """The stream can be closed once what has been taken from `data_to_send` is written."""


OpenChannel: TypeAlias = Callable[[Callable[[], object]], Channel]
