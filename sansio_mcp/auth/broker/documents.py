"""What a broker remembers of clients' metadata documents, and who may fetch one now.

Anyone can name any URL as a client's id. A client is *known* once a user has signed in with it. Known clients have
their own room in the cache and their own fetches, so strangers can neither evict them nor hold them up.
"""

import math
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Generic, NamedTuple, TypeVar

import attrs

from ...http.values import Flow
from ..errors import OAuthError
from .setting import Setting

T = TypeVar("T")


class _Copy(NamedTuple, Generic[T]):
    value: T
    fetched_at: float
    lifetime: float


@attrs.define
class _Group(Generic[T]):
    """Known clients, or strangers. Several threads use it with no lock, so each change to a table is one step."""

    copies: dict[str, _Copy[T] | None] = attrs.Factory(dict)  # by URL, the longest untouched first
    fetching: dict[object, str] = attrs.Factory(dict)  # the URL of each fetch that is under way

    def keep(self, url: str, copy: _Copy[T] | None, room: int) -> None:
        self.copies.pop(url, None)
        self.copies[url] = copy
        for oldest in list(self.copies)[: max(len(self.copies) - room, 0)]:
            self.copies.pop(oldest, None)


class Documents(Generic[T]):
    """`fetch(url)` gives what a valid document says and the response's headers, or raises OAuthError."""

    def __init__(self, setting: Setting, fetch: Callable[[str], Flow[tuple[T, Mapping[str, str]]]]) -> None:
        self._setting, self._fetch = setting, fetch
        self._known: _Group[T] = _Group()
        self._strangers: _Group[T] = _Group()

    def know(self, url: str) -> None:
        copy = self._strangers.copies.pop(url, None) or self._known.copies.get(url)
        self._known.keep(url, copy, self._setting.limits.client_documents)

    def get(self, url: str) -> Flow[T]:
        limits, now, me = self._setting.limits, self._setting.now(), object()
        group = self._known if url in self._known.copies else self._strangers
        copy = group.copies.get(url)
        if copy is not None:
            # The last copy also serves during the next fetch, or a crowd that names one client would take every fetch.
            lifetime = math.inf if url in group.fetching.copy().values() else copy.lifetime
            if 0 <= now - copy.fetched_at < min(lifetime, limits.client_document_time):
                return copy.value
        # Each fetch holds a thread that signed-in users need too.
        group.fetching[me] = url
        try:
            if len(group.fetching) > limits.client_fetches:
                why = limits.exceeded("client_fetches", "The number of applications being looked up")
                raise OAuthError("temporarily_unavailable", why)
            return (yield from self._renew(group, url))
        finally:
            del group.fetching[me]

    def _renew(self, group: _Group[T], url: str) -> Flow[T]:
        limits, now = self._setting.limits, self._setting.now()
        try:
            value, headers = yield from self._fetch(url)
        except OAuthError:
            if url in group.copies:  # Its publisher may have withdrawn it.
                group.keep(url, None, limits.client_documents)
            raise
        lifetime = _lifetime(headers, now, limits.client_document_time)
        group.keep(url, _Copy(value, now, lifetime), limits.client_documents)
        return value


def _lifetime(headers: Mapping[str, str], now: float, default: float) -> float:
    """For how long a response stays fresh (RFC 9111, section 4.2). One whose headers are malformed is stale."""
    pairs = (item.partition("=") for item in headers.get("cache-control", "").lower().split(","))
    directives = {name.strip(): value.strip(' "') for name, _, value in pairs}
    if "no-store" in directives or "no-cache" in directives:
        return 0
    try:
        if "max-age" in directives:
            lifetime = float(int(directives["max-age"]))
        elif "expires" in headers:
            sent = parsedate_to_datetime(headers["date"]).timestamp() if "date" in headers else now
            lifetime = parsedate_to_datetime(headers["expires"]).timestamp() - sent
        else:
            return default
        return lifetime - int(headers.get("age", 0))
    except (ValueError, OverflowError):
        return 0
