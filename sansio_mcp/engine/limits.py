"""Every bound on what a peer can make us hold or wait for. docs/limits.md describes each."""

from msgspec import Struct, structs

MIB = 1024 * 1024


# A Struct, since importing attrs and making a class of so many fields would be a seventh of a server's start.
class Limits(Struct, frozen=True, kw_only=True):
    """Every bound on what a peer can make this side hold or wait for. Sizes are in bytes and times in seconds.

    Give only those that you want changed, as in `App("shop", limits=Limits(threads=100))`. An error that a limit causes
    names its field. Left out, `result_size` is 10 MB, or `message_size` if that has been raised.
    """

    # One connection, on either side
    message_size: int = 16 * MIB
    nesting: int = 200
    open_requests: int = 10_000
    subscriptions: int = 10_000
    topic_size: int = 4096
    unsent_bytes: int = 32 * MIB

    # All of a server's clients together, and each principal
    held_bytes: int = 192 * MIB
    calls_per_minute: int = 60_000

    # A server's handlers, and their questions
    # The TypeScript SDK drops a stdio server that sends it over 10 MiB. Raising message_size raises this with it.
    result_size: int = None  # type: ignore[assignment]
    threads: int = 40
    rounds: int = 100
    answer_time: float = 900.0
    spent_approvals: int = 64_000_000

    # A client's calls
    idle_time: float = 60.0
    call_time: float = 3600.0
    probe_time: float = 3.0
    pages: int = 1000

    # What a client holds
    queued_bytes: int = 256 * MIB
    cached_bytes: int = 32 * MIB
    backlog: int = 10_000

    # A client's connections
    calls_in_flight: int = 100
    redirects: int = 5
    reuse_time: float = 1.5
    reconnect_time: float = 30.0
    close_time: float = 2.0

    # Signing in, as a client
    auth_attempts: int = 5
    auth_wait_time: float = 90.0
    sign_in_time: float = 600.0
    sign_ins: int = 16

    # Checking tokens, as a server
    issuer_time: float = 10.0
    verified_tokens: int = 10_000
    key_age: float = 600.0
    key_retry_time: float = 5.0
    key_wait_time: float = 5.0
    key_outage_time: float = 21_600.0

    # Signing users in, as a server
    form_size: int = 16 * 1024
    client_id_size: int = 2048
    client_fetches: int = 8
    client_documents: int = 256
    client_document_time: float = 600.0
    code_time: float = 60.0
    access_token_time: float = 900.0
    signed_in_time: float = 30 * 86_400.0
    user_sign_ins: int = 100

    # A server that listens
    connections: int = 16_384
    header_size: int = 64 * 1024
    header_time: float = 10.0
    connection_idle_time: float = 75.0
    keep_alive_time: float = 15.0
    stop_time: float = 25.0

    # Older clients' sessions over HTTP
    sessions: int = 10_000
    session_time: float = 30 * 86_400.0
    session_bytes: int = 4 * MIB
    session_wait_time: float = 0.05
    resume_bytes: int = 64 * MIB
    resume_time: float = 300.0

    # A shared store, and tasks
    unsent_notices: int = 100_000
    tasks: int = 10_000
    task_time: float = 3600.0
    running_tasks: int = 100
    task_lease_time: float = 10.0
    task_attempts: int = 10

    # A gateway
    upstream_connections: int = 128
    upstream_time: float = 10.0
    upstream_turn_time: float = 2.0

    # An existing API as tools
    api_schema_size: int = 64 * 1024

    def __post_init__(self) -> None:
        if self.result_size is None:
            size = self.message_size if self.message_size > 16 * MIB else 10_000_000
            structs.force_setattr(self, "result_size", size)

    def exceeded(self, name: str, what: str) -> str:
        """The text of the error for a limit, which always names it."""
        return f"{what} exceeds Limits.{name} ({getattr(self, name)})."
