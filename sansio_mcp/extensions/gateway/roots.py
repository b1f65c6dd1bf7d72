"""The roots that an older upstream asks for outside any call, as the reference filesystem server does when it starts.

A client can be asked only as part of a call. So the question waits for the next one, which is held back until the
upstream has its answer.
"""

from contextlib import suppress
from typing import Any

from ...client import Session
from ...wire.errors import INTERNAL_ERROR, McpError, RpcError
from ...work.scheduler import Inbox, Operation

ROOTS_CHANGED = "notifications/roots/list_changed"
# Nothing on the wire says when a server has acted on a notification or an answer, so it is given this long.
_SETTLING_TIME = 0.1


class Roots:
    def __init__(self) -> None:
        self.asked = False  # whether the upstream has ever asked outside a call
        self.given: Any = None  # the client's answer, until it says that its roots have changed
        self._waiting: list[Inbox] = []
        self._settled = False

    def wait(self, session: Session) -> Operation[Any]:
        """The answer to the upstream's question."""
        self.asked = True
        if self.given is not None:
            return self.given
        self._waiting.append(answer := Inbox(session.scheduler))
        try:
            return (yield answer)
        finally:
            self._waiting.remove(answer)

    def refuse(self) -> None:
        """A request that cannot carry the question is taking long, perhaps because the upstream awaits the answer."""
        for answer in self._waiting:
            answer.put(RpcError(INTERNAL_ERROR, "A gateway can pass on a question only as part of a call."))

    def are_wanted(self, session: Session, patience: float) -> Operation[bool]:
        if not self._settled and not self.asked:
            yield from _settle(session, patience)  # a server that has just started may be about to ask
        self._settled = True
        return self.asked and self.given is None

    def give(self, session: Session, roots: Any, patience: float) -> Operation[None]:
        self.given = roots
        if not self._waiting:  # Its question was refused or has timed out, so it is made to ask again.
            yield from session.notify(ROOTS_CHANGED)
        for answer in self._waiting:
            answer.put(roots)
        yield from _settle(session, patience)


def _settle(session: Session, patience: float) -> Operation[None]:
    with suppress(McpError):
        yield from session.scheduler.within(patience, session.ping())
    yield from session.sleep(_SETTLING_TIME)
