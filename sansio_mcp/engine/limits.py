"""Every bound on what a peer can make us hold or wait for. docs/limits.md describes each."""

import attrs

MIB = 1024 * 1024


@attrs.frozen(kw_only=True)
class Limits:
    """Sizes are in bytes and times in seconds."""

    message_size: int = 16 * MIB
    nesting: int = 200
    open_requests: int = 10_000
    subscriptions: int = 10_000
    unsent_bytes: int = 32 * MIB
    threads: int = 40
    rounds: int = 32
    answer_time: float = 900.0
    spent_approvals: int = 100_000
    idle_time: float = 60.0
    call_time: float = 3600.0
    probe_time: float = 3.0
    pages: int = 1000

    def exceeded(self, name: str, what: str) -> str:
        """The text of the error for a limit, which always names it."""
        return f"{what} exceeds Limits.{name} ({getattr(self, name)})."
