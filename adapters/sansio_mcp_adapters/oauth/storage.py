"""Where a client keeps its credentials."""

import json
import os
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from sansio_mcp.auth import OAuthError
from sansio_mcp.auth.records import Lock

from ..machine import once_free, try_lock

VERSION = 1


class _Held:
    def __init__(self, lock: threading.Lock) -> None:
        self._release = weakref.finalize(self, lock.release)

    def close(self) -> None:
        self._release()


class Memory:
    """A `Storage` whose credentials last as long as this object."""

    def __init__(self) -> None:
        self._records: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()

    def load(self, key: str) -> dict[str, Any] | None:
        return self._records.get(key)

    def save(self, key: str, record: dict[str, Any]) -> None:
        self._records[key] = record

    def try_lock(self) -> Lock | None:
        return _Held(self._lock) if self._lock.acquire(blocking=False) else None


class CredentialsFile:
    """A `Storage` in a JSON file that only its owner can read. Any number of processes may share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()

    def __repr__(self) -> str:
        return f"CredentialsFile({str(self.path)!r})"

    def load(self, key: str) -> dict[str, Any] | None:
        return self._read().get(key)

    def save(self, key: str, record: dict[str, Any]) -> None:
        """The caller holds the lock. Readers need none, since the file is replaced in one step."""
        text = json.dumps({"version": VERSION, "records": {**self._read(), key: record}}, indent=2)
        try:
            descriptor, draft = tempfile.mkstemp(dir=self.path.parent, prefix=f"{self.path.name}.")
            try:
                with open(descriptor, "w") as file:
                    file.write(text)
                    file.flush()
                    os.fsync(descriptor)
                once_free(lambda: os.replace(draft, self.path))
            finally:
                Path(draft).unlink(missing_ok=True)
        except OSError as error:
            raise self._error(f"cannot be written: {error.strerror}") from None

    def try_lock(self) -> Lock | None:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = os.fdopen(os.open(f"{self.path}.lock", os.O_WRONLY | os.O_CREAT, 0o600), "wb")
            if try_lock(file):
                return file
        except OSError as error:
            raise self._error(f"cannot be locked: {error.strerror}") from None
        file.close()
        return None

    def _read(self) -> dict[str, dict[str, Any]]:
        try:
            data = once_free(self.path.read_bytes)
            if not data.strip():
                return {}
            content = json.loads(data)
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise self._error(f"cannot be read: {error.strerror}") from None
        except (ValueError, RecursionError):
            # Raised below, because this exception holds the text of the file.
            content = None
        match content:
            case {"version": 1, "records": dict(records)}:
                # A copy or a restore may have loosened it.
                with suppress(OSError):
                    if self.path.stat().st_mode & 0o077:
                        self.path.chmod(0o600)
                return records
            case {"version": int(version)} if version > VERSION:
                raise self._error(f"has version {version}; upgrade sansio-mcp, or use another file")
        raise self._error("is not a credentials file; move it away to sign in afresh")

    def _error(self, what: str) -> OAuthError:
        return OAuthError("storage_error", f"{self.path} {what}.")
