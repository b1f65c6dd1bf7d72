"""The store of one machine: a SQLite file that any number of processes share."""

import os
import random
import sqlite3
import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from sansio_mcp.wire.errors import Misuse
from sansio_mcp.work.memory import folder_of
from sansio_mcp.work.store import Claim

from .base import encode
from .pubsub import TIMEOUT, Feed, SharedStore

APPLICATION_ID = int.from_bytes(b"sMCP")
SCHEMA_VERSION = 1
POLL_INTERVAL = 0.01
MESSAGE_TTL = 30.0
SWEEP_INTERVAL = 1.0
BATCH = 256

# AUTOINCREMENT never reuses an id, so an old claim matches no new item, and a hole in the messages is a loss.
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS records (key BLOB PRIMARY KEY, folder BLOB, expires REAL, value BLOB);
CREATE INDEX IF NOT EXISTS records_by_folder ON records (folder) WHERE folder IS NOT NULL;
CREATE INDEX IF NOT EXISTS records_by_expiry ON records (expires);
CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY AUTOINCREMENT, channel BLOB, expires REAL, data BLOB);
CREATE INDEX IF NOT EXISTS messages_by_expiry ON messages (expires);
CREATE TABLE IF NOT EXISTS items (
    id INTEGER PRIMARY KEY AUTOINCREMENT, queue BLOB, due REAL, deliveries INTEGER, item BLOB
);
CREATE INDEX IF NOT EXISTS items_by_queue ON items (queue, id, due);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
IDENTITY = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
UNCHANGED = "key = :key AND value = :old AND expires > :now"
HELD = "id = :id AND deliveries = :deliveries"

# Closing any descriptor of a file drops all of this process's locks on it, so nobody connects while one is open.
_creating = threading.Lock()


def path_of(url: str) -> Path:
    rest = url.partition(":")[2]
    path = unquote(rest[3:])
    if not rest.startswith("///") or "?" in rest or path in ("", ":memory:") or path.endswith("/") or "\0" in path:
        raise Misuse("A SQLite store's URL names a file: sqlite:///absolute/path.db or sqlite:///./relative/path.db.")
    # Nobody keeps a database in the root folder, and other tools read sqlite:///name.db as relative.
    as_written = "/" not in path or path.startswith(("./", "../")) or os.path.isabs(path)
    return Path(os.path.realpath(path if as_written else "/" + path))


class SqliteStore(SharedStore):
    def __init__(self, url: str) -> None:
        self._path = path_of(url)
        self._connection: sqlite3.Connection | None = None
        self._connection_lock = threading.Lock()
        self._durable = False  # whether the connection waits for the disk at each write
        self._next_sweep = 0.0
        super().__init__(str(self._path))

    def _connect(self) -> sqlite3.Connection:
        with _creating:
            try:
                self._path.touch(0o600, exist_ok=False)  # SQLite gives its other two files the same mode.
            except FileExistsError:
                pass
        connection = sqlite3.connect(self._path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            application, version, tables = connection.execute(IDENTITY).fetchall()[0]
            if tables and application != APPLICATION_ID:
                raise self._unavailable("it is another program's database; give the store a file of its own")
            if version > SCHEMA_VERSION:
                raise self._unavailable(f"its schema is version {version}, not {SCHEMA_VERSION}; upgrade sansio-mcp")
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            if not tables:
                connection.executescript(SCHEMA)
        except BaseException:
            connection.close()
            raise
        return connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection, self._durable = None, False

    def _run(self, statement: str, *, durable: bool = False, **values: object) -> list[Any]:
        """Each operation is one statement, so it is atomic, and safe to try again when it found the file busy."""
        deadline = time.monotonic() + TIMEOUT
        while True:
            with self._connection_lock:
                self._check_open()
                try:
                    self._connection = self._connection or self._connect()
                    if durable != self._durable:
                        self._connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                        self._durable = durable
                    return self._connection.execute(statement, {"now": time.time(), **values}).fetchall()
                except (sqlite3.Error, OSError) as error:
                    busy = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                    if not busy:
                        self._disconnect()
                    if not busy or time.monotonic() > deadline:
                        raise self._unavailable(error) from error
            # SQLite's own waiting would hold up this process's reads, and backs off until a busy writer starves it.
            time.sleep(random.uniform(0.0002, 0.004))

    def _write(self, statement: str, *, durable: bool = False, **values: object) -> bool:
        # Sweeping comes first, so that its failure is never reported for a write that was applied.
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + SWEEP_INTERVAL
            for table in ("records", "messages"):
                expired = f"SELECT rowid FROM {table} WHERE expires <= :now LIMIT {BATCH}"
                if len(self._run(f"DELETE FROM {table} WHERE rowid IN ({expired}) RETURNING 1")) == BATCH:
                    self._next_sweep = 0.0
        return bool(self._run(f"{statement} RETURNING 1", durable=durable, **values))

    def get(self, key: str) -> bytes | None:
        rows = self._run("SELECT value FROM records WHERE key = :key AND expires > :now", key=encode(key))
        return rows[0][0] if rows else None

    def swap(self, key: str, old: bytes | None, new: bytes | None, ttl: float) -> bool:
        if old is None and new is None:
            return self.get(key) is None
        if old is None:
            statement = """INSERT INTO records VALUES (:key, :folder, :now + :ttl, :new)
                ON CONFLICT (key) DO UPDATE SET expires = :now + :ttl, value = :new WHERE expires <= :now"""
        elif new is None:
            # Deleting is how an approval is spent, so a power cut must not undo it.
            return self._write(f"DELETE FROM records WHERE {UNCHANGED}", durable=True, key=encode(key), old=old)
        else:
            statement = f"UPDATE records SET expires = :now + :ttl, value = :new WHERE {UNCHANGED}"
        return self._write(statement, key=encode(key), folder=encode(folder_of(key)) or None, old=old, new=new, ttl=ttl)

    def keys(self, folder: str) -> list[str]:
        rows = self._run("SELECT key FROM records WHERE folder = :folder AND expires > :now", folder=encode(folder))
        return sorted(key.decode("utf-8", "surrogatepass") for (key,) in rows)

    def publish(self, channel: str, data: bytes) -> None:
        statement = "INSERT INTO messages VALUES (NULL, :channel, :now + :ttl, :data)"
        self._write(statement, channel=encode(channel), ttl=MESSAGE_TTL, data=data)

    def push(self, queue: str, item: bytes) -> None:
        self._write("INSERT INTO items VALUES (NULL, :queue, 0, 0, :item)", queue=encode(queue), item=item)

    def claim(self, queue: str, lease: float) -> Claim | None:
        oldest = "SELECT id FROM items WHERE queue = :queue AND due <= :now ORDER BY id LIMIT 1"
        statement = f"""UPDATE items SET due = :now + :lease, deliveries = deliveries + 1 WHERE id = ({oldest})
            RETURNING CAST(id AS TEXT), item, deliveries"""
        rows = self._run(statement, queue=encode(queue), lease=lease)
        return Claim(queue, *rows[0]) if rows else None

    def renew(self, claim: Claim, lease: float) -> bool:
        statement = f"UPDATE items SET due = :now + :lease WHERE {HELD}"
        return self._write(statement, id=claim.id, deliveries=claim.deliveries, lease=lease)

    def ack(self, claim: Claim) -> bool:
        return self._write(f"DELETE FROM items WHERE {HELD}", id=claim.id, deliveries=claim.deliveries)

    def close(self) -> None:
        super().close()
        with self._connection_lock:
            self._disconnect()

    def _last_message(self) -> int:
        rows = self._run("SELECT seq FROM sqlite_sequence WHERE name = 'messages'")
        return rows[0][0] if rows else 0

    def _open_feed(self) -> Feed:
        return _Poller(self)

    def _wake(self) -> None:
        self._last_message()  # which raises if the file cannot be read
        with self._lock:
            self._changed.notify_all()

    def _before_fork(self) -> None:
        # A child inherits SQLite's record of its file locks but not the locks, which can corrupt the file.
        self._connection_lock.acquire()
        self._disconnect()
        super()._before_fork()

    def _after_fork(self, child: bool) -> None:
        super()._after_fork(child)
        self._connection_lock.release()


class _Poller:
    def __init__(self, store: SqliteStore) -> None:
        self._store = store
        self._seen = store._last_message()

    def tune(self, add: set[bytes], drop: set[bytes]) -> None:
        """Every channel's messages are in one table, so there is nothing to change. It only catches up."""
        last = self._store._last_message()
        while self._seen != last:
            end = min(last, self._seen + BATCH)
            statement = "SELECT channel, data FROM messages WHERE id > :seen AND id <= :end ORDER BY id"
            rows = self._store._run(statement, seen=self._seen, end=end)
            if len(rows) != end - self._seen:
                raise self._store._unavailable("messages expired before they were read")
            self._seen = end
            for channel, data in rows:
                self._store._receive(channel, data)

    def wait(self) -> None:
        with self._store._lock:
            if not self._store._untuned:
                self._store._changed.wait(POLL_INTERVAL)

    def close(self) -> None:
        pass
