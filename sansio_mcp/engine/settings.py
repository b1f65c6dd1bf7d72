"""What all the connections of one server share."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ..wire import json
from ..wire.envelope import SERVER_INFO
from ..wire.types import Json
from . import system
from .budget import Budget
from .limits import Limits
from .projection import plain
from .rates import Rates
from .revisions import NOTICES, spoken
from .seal import Sealer, Secret
from .subscriptions import Audience, topic_of

if TYPE_CHECKING:
    from .ledger import ApprovalStore, Ledger


def _process_ledger() -> "Ledger":
    from .ledger import PROCESS_LEDGER  # on first use, since most servers never ask a question

    return PROCESS_LEDGER


class ServerSettings:
    """A server's name, capabilities, limits and secret. Connections that share one also share its notices.

    `info` adds to the server's description: `title`, `description`, `icons`, `websiteUrl`.
    """

    def __init__(
        self,
        *,
        name: str,
        version: str,
        capabilities: Mapping[str, Any] | None = None,
        instructions: str | None = None,
        info: Mapping[str, Any] | None = None,
        versions: Iterable[str] | None = None,
        secret: Secret | None = None,
        reusable_approvals: bool = False,
        limits: Limits | None = None,
        clock: Callable[[], float] = system.clock,
        random: Callable[[int], bytes] = system.random,
        ledger: "Ledger | None" = None,
    ) -> None:
        self.info: Json = plain({"name": name, "version": version, **(info or {})})
        self.capabilities: Json = plain(capabilities or {})
        self.instructions = instructions
        self.revisions = spoken(versions)
        self.stateless = {version: revision for version, revision in self.revisions.items() if revision.stateless}
        self.older = [revision for revision in self.revisions.values() if not revision.stateless]
        self.limits = limits or Limits()
        self.clock = clock
        self.random = random
        self.budget = Budget(self.limits, lambda: self.clock())
        self.rates = Rates(self.limits)
        self.sealer = Sealer(secret, random)
        self.reusable_approvals = reusable_approvals
        self._ledger = ledger
        self.default_ledger: Callable[[], Ledger] = _process_ledger  # an adapter gives the machine's instead
        self.approval_store: ApprovalStore | None = None
        self.notices = dict(NOTICES)
        # The App's guard, which every HTTP endpoint takes from here. The engine itself does not use it.
        self.auth: Any = None
        self.discovery_hints: Json = {}
        self.extensions: dict[str, Any] = {}  # for an extension to find itself on the app that is being served
        # The members that end each complete 2026 result, for callers that encode their own.
        self.stamp = b',"resultType":"complete","_meta":%b' % json.encode({SERVER_INFO: self.info})
        # When set, requests that the engine would answer itself come out as events, to be passed to `serve`.
        self.intercept = False
        self.audience = Audience()
        # Given each exception of a handler that is kept from the client, for a test to raise.
        self.on_failure: Callable[[BaseException], object] | None = None

    @property
    def ledger(self) -> "Ledger":
        return self._ledger or self.default_ledger()

    @ledger.setter
    def ledger(self, ledger: "Ledger") -> None:
        self._ledger = ledger

    def broadcast(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        """Send a change notice to every connection that listens for it. Safe from any thread."""
        self.audience.tell(topic_of(self.notices, method, params), params)
