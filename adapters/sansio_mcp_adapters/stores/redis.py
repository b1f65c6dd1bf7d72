"""The store of many machines: Valkey, or Redis 7 and later."""

import math
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from sansio_mcp.wire.errors import MissingExtra, Misuse, logger
from sansio_mcp.work.memory import folder_of
from sansio_mcp.work.store import Claim

from .base import encode
from .pubsub import TIMEOUT, Feed, SharedStore

try:
    import redis
    from redis.backoff import NoBackoff
    from redis.connection import parse_url
    from redis.retry import Retry
except ImportError as error:
    raise MissingExtra("A Valkey or Redis store", "redis") from error

PREFIX = b"sansio-mcp:1:"  # The number is the version of the layout.
HEARTBEAT = 1.0
FOREVER = 10 * 365 * 86_400_000  # In milliseconds: no record or lease lasts longer.

NOW = "local time = redis.call('TIME'); local now = time[1] * 1000 + math.floor(time[2] / 1000)"

# A folder is a sorted set of keys, scored by expiry, that expires with the last of them.
SWAP = f"""
local record, folder, key, ttl, new, old = KEYS[1], KEYS[2], ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
if redis.call('GET', record) ~= (old or false) then return 0 end
{NOW}
if ttl > 0 then redis.call('SET', record, new, 'PXAT', now + ttl) else redis.call('DEL', record) end
if folder then
    redis.call('ZADD', folder, now + ttl, key)
    redis.call('ZREMRANGEBYSCORE', folder, 0, now)
    local last = redis.call('ZRANGE', folder, -1, -1, 'WITHSCORES')[2]
    if last then redis.call('PEXPIREAT', folder, tonumber(last)) end
end
return 1
"""
LIST = f"{NOW}; return redis.call('ZRANGE', KEYS[1], now + 1, '+inf', 'BYSCORE')"
# A replica, such as a demoted primary, takes PUBLISH but tells only its own clients. It refuses a script with flags.
PUBLISH = "#!lua flags=allow-oom\nredis.call('PUBLISH', ARGV[1], ARGV[2])"
PUSH = """
if redis.call('EXISTS', KEYS[1]) == 0 then redis.call('XGROUP', 'CREATE', KEYS[1], 'workers', 0, 'MKSTREAM') end
redis.call('XADD', KEYS[1], '*', 'item', ARGV[1])
"""
# A stream knows only how long an entry has been idle. So that each holder chooses its own lease, an entry is
# backdated to become FOREVER idle just as its lease runs out. Its delivery count tells one holder from the next.
CLAIM = f"""
if redis.call('EXISTS', KEYS[1]) == 0 then return false end
local lapsed = redis.call('XPENDING', KEYS[1], 'workers', 'IDLE', {FOREVER}, '-', '+', 1)[1]
local id, deliveries
if lapsed then
    id, deliveries = lapsed[1], lapsed[4] + 1
else
    local new = redis.call('XREADGROUP', 'GROUP', 'workers', 'any', 'COUNT', 1, 'STREAMS', KEYS[1], '>')
    if not new then return false end
    id, deliveries = new[1][2][1][1], 1
end
local entry = redis.call('XCLAIM', KEYS[1], 'workers', 'any', 0, id, 'IDLE', ARGV[1], 'RETRYCOUNT', deliveries)[1]
return entry and {{id, entry[2][2], deliveries}}
"""
HELD = """
if redis.call('EXISTS', KEYS[1]) == 0 then return 0 end
local held = redis.call('XPENDING', KEYS[1], 'workers', ARGV[1], ARGV[1], 1)[1]
if not held or held[4] ~= tonumber(ARGV[2]) then return 0 end
"""
RENEW = HELD + "redis.call('XCLAIM', KEYS[1], 'workers', 'any', 0, ARGV[1], 'IDLE', ARGV[3], 'JUSTID'); return 1"
ACK = HELD + "redis.call('XACK', KEYS[1], 'workers', ARGV[1]); redis.call('XDEL', KEYS[1], ARGV[1]); return 1"


def _milliseconds(seconds: float) -> int:
    return math.ceil(min(max(seconds * 1000, 0), FOREVER))


def _name(kind: bytes, name: str) -> bytes:
    return PREFIX + kind + b":" + encode(name)


def _pool(url: str) -> redis.ConnectionPool:
    parts = urlsplit(url)
    # An unescaped "/", "?" or "#" in a password would make its start the host or port, which errors show.
    if not re.fullmatch(r"/?\d*/?", parts.path) or parts.fragment or ("@" in parts.query and "@" not in parts.netloc):
        raise ValueError
    options: dict[str, Any] = {"socket_timeout": TIMEOUT, "socket_connect_timeout": TIMEOUT, "max_connections": 2**31}
    if parts.scheme == "rediss":
        options["ssl_check_hostname"] = True
    options |= parse_url(url)  # type: ignore[no-untyped-call]
    # A swap that is sent again after its reply was lost would find its own write, and report failure.
    options |= {"retry": Retry(NoBackoff(), 0), "protocol": 2, "decode_responses": False, "health_check_interval": 0}
    pool = redis.ConnectionPool(**options)
    pool.connection_class(**pool.connection_kwargs)  # Refuses an unknown option now, without connecting.
    return pool


class RedisStore(SharedStore):
    def __init__(self, url: str) -> None:
        try:
            self._pool = _pool(url)
        except (ValueError, TypeError, redis.RedisError):
            raise Misuse(
                "A Valkey or Redis store's URL is redis://user:password@host:port/number, with the password "
                "percent-encoded and only redis-py's connection options after a '?'."
            ) from None
        self._client = redis.Redis(connection_pool=self._pool)
        options = self._pool.connection_kwargs
        self._vetted = False
        self._password = options.get("password")
        # Unlike keys, channels are common to all of a server's databases.
        self._channels = PREFIX + b"%d:" % options.get("db", 0)
        super().__init__(f"{options.get('host', 'localhost')}:{options.get('port', 6379)}")

    def _guard(self, function: Callable[..., Any], *args: object) -> Any:
        """Call redis-py. Its errors become StoreUnavailable, with no password in their text or their cause."""
        self._check_open()
        try:
            return function(*args)
        except (redis.RedisError, OSError, ValueError) as error:  # ValueError: `close` took the socket from a read.
            if isinstance(error, redis.ReadOnlyError | redis.TimeoutError):
                # After a failover, the idle connections lead to the old primary too.
                self._pool.disconnect(inuse_connections=False)
            # A server that does not know a command quotes its arguments.
            cause = str(error).partition(", with args")[0]
        raise self._unavailable(cause.replace(self._password, "***") if self._password else cause)

    def _vet(self) -> None:
        """On first use, refuse a server that cannot keep our promises, and warn of one that may not."""
        server: dict[str, Any] = {}
        with suppress(redis.ResponseError):  # This user may not ask.
            server = self._client.execute_command("INFO", "cluster", "memory")  # type: ignore[no-untyped-call]
        if server.get("cluster_enabled"):
            raise self._unavailable("it is in cluster mode; use a server with one primary")
        if server.get("maxmemory") and server.get("maxmemory_policy") != "noeviction":
            message = "When full, the store at %s drops tasks, sessions and approvals; set maxmemory-policy noeviction."
            logger().warning(message, self._name)
        self._vetted = True

    def _command(self, *args: object) -> Any:
        if not self._vetted:
            self._guard(self._vet)
        return self._guard(self._client.execute_command, *args)

    def _on_queue(self, script: str, queue: str, *args: object) -> Any:
        return self._command("EVAL", script, 1, _name(b"queue", queue), *args)

    def get(self, key: str) -> bytes | None:
        value: bytes | None = self._command("GET", _name(b"record", key))
        return value

    def swap(self, key: str, old: bytes | None, new: bytes | None, ttl: float) -> bool:
        keys = [_name(b"record", key)]
        if folder := folder_of(key):
            keys.append(_name(b"folder", folder))
        # To the script, a life of 0 means deletion, and no last argument means that there must be no record.
        arguments = [encode(key), 0 if new is None else _milliseconds(ttl), new or b""]
        if old is not None:
            arguments.append(old)
        return bool(self._command("EVAL", SWAP, len(keys), *keys, *arguments))

    def epoch(self) -> bytes:
        if not self._vetted:
            self._guard(self._vet)
        epoch: bytes = self._guard(self._epoch)
        return epoch

    def _epoch(self) -> bytes:
        run: Callable[..., dict[str, Any]] = self._client.execute_command
        try:
            server = run("INFO", "server", "replication", "persistence")
        except redis.exceptions.NoPermissionError:
            return b""
        # master_replid2 is all zeros until a replica is promoted, which may have missed the last writes.
        promotion = str(server.get("master_replid2", "")).strip("0")
        with suppress(redis.ResponseError):  # Hosted servers often have no CONFIG.
            if server.get("aof_enabled") and not promotion and "always" in run("CONFIG GET", "appendfsync").values():
                return b"durable"
        return f"{server.get('run_id')} {promotion}".encode()

    def keys(self, folder: str) -> list[str]:
        found = self._command("EVAL", LIST, 1, _name(b"folder", folder))
        return sorted(key.decode("utf-8", "surrogatepass") for key in found)

    def publish(self, channel: str, data: bytes) -> None:
        self._command("EVAL", PUBLISH, 0, self._channels + encode(channel), data)

    def push(self, queue: str, item: bytes) -> None:
        self._on_queue(PUSH, queue, item)

    def claim(self, queue: str, lease: float) -> Claim | None:
        found = self._on_queue(CLAIM, queue, FOREVER - _milliseconds(lease))
        return Claim(queue, found[0].decode(), found[1], found[2]) if found else None

    def renew(self, claim: Claim, lease: float) -> bool:
        return bool(self._on_queue(RENEW, claim.queue, claim.id, claim.deliveries, FOREVER - _milliseconds(lease)))

    def ack(self, claim: Claim) -> bool:
        return bool(self._on_queue(ACK, claim.queue, claim.id, claim.deliveries))

    def close(self) -> None:
        super().close()
        self._pool.disconnect()

    def _reset_listener(self) -> None:
        super()._reset_listener()
        # A connection is not safe to share, so other threads reach the listener through a channel of its own.
        self._doorbell = _name(b"doorbell", os.urandom(16).hex())

    def _open_feed(self) -> Feed:
        return _Subscription(self)

    def _wake(self) -> None:
        self._command("PUBLISH", self._doorbell, b"")


class _Subscription:
    def __init__(self, store: RedisStore) -> None:
        self._store = store
        self._connection: Any = store._pool.connection_class(**store._pool.connection_kwargs)

    def _read(self) -> bytes:
        """Take one reply, and say what kind it was."""
        kind, channel, *rest = self._store._guard(self._connection.read_response)
        if kind == b"message":
            if channel == self._store._doorbell:
                return b"doorbell"
            self._store._receive(channel.removeprefix(self._store._channels), rest[0])
        return bytes(kind)

    def tune(self, add: set[bytes], drop: set[bytes]) -> None:
        store, send = self._store, self._connection.send_command
        store._guard(send, "SUBSCRIBE", store._doorbell, *(store._channels + name for name in add))
        if drop:
            store._guard(send, "UNSUBSCRIBE", *(store._channels + name for name in drop))
        # The pong confirms both commands, and its absence shows a connection that died without a word.
        store._guard(send, "PING")
        while self._read() != b"pong":
            pass

    def wait(self) -> None:
        deadline = time.monotonic() + HEARTBEAT
        while (left := deadline - time.monotonic()) > 0 and self._store._guard(self._connection.can_read, left):
            if self._read() == b"doorbell":
                return

    def close(self) -> None:
        self._connection.disconnect()
