"""Results that the server said may be used again."""

from collections.abc import Hashable
from typing import Any

from msgspec import Struct

from ..engine.events import Response
from ..engine.revisions import RESOURCE_UPDATED


class _Hint(Struct, rename="camel"):
    ttl_ms: Any = None


class ResultCache:
    """Replies are kept encoded, so no caller can change what another is given."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._size = capacity, 0
        self._entries: dict[Hashable, tuple[float, Response]] = {}
        # Counts invalidations, so that a reply which one has overtaken is not kept.
        self.epoch = 0

    def get(self, key: Hashable, now: float) -> Response | None:
        until, kept = self._entries.get(key, (now, None))
        return Response(kept.call, kept.message) if kept is not None and now < until else None

    def put(self, key: Hashable, response: Response, now: float, epoch: int) -> None:
        self._remove(key)
        ttl = response.result_as(_Hint).ttl_ms
        if type(ttl) in (int, float) and ttl > 0 and epoch == self.epoch and response.kind == "complete":
            self._entries[key] = now + min(ttl, 2**53) / 1000, Response(response.call, response.message)
            self._size += len(response.message)
            while self._size > self._capacity:
                self._remove(next(iter(self._entries)))

    def _remove(self, key: Hashable) -> None:
        if key in self._entries:
            self._size -= len(self._entries.pop(key)[1].message)

    def invalidate(self, notice: str | None = None) -> None:
        """Drop what a change notice is about, or everything."""
        self.epoch += 1
        # A notice may be for a part of a resource that was read, so no read outlives it.
        prefix = "resources/read" if notice == RESOURCE_UPDATED else notice.split("/")[1] if notice else ""
        for key in [key for key, (_, kept) in self._entries.items() if kept.call.method.startswith(prefix)]:
            self._remove(key)
