"""A request's line and headers, and the rules that compare them with its body."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from ...engine.events import Request
from ...engine.revisions import CUSTOM, METHODS
from ...engine.transport import Demands, Transport
from ...wire import json
from ...wire.envelope import VERSION, Envelope, Params
from ...wire.errors import HEADER_MISMATCH, INVALID_PARAMS, RpcError, log_failure
from .. import mirror
from ..values import Guard, HttpRequest, HttpResponse
from .replies import Fields, refusal

Headers: TypeAlias = dict[bytes, bytes]
AnyHeaders: TypeAlias = (
    Mapping[bytes, bytes] | Mapping[str, str] | Iterable[tuple[bytes, bytes]] | Iterable[tuple[str, str]]
)

_DECODED = frozenset(Params.__struct_fields__)
_plain = re.compile(r"[A-Za-z0-9_./:-]+").fullmatch


class Head(Transport, eq=False):
    """This is a connection's `transport`. Headers stay bytes, since most requests need only a few compared."""

    method: str
    scheme: str
    path: str
    query: bytes
    headers: Headers
    guard: Guard | None
    mount: str = ""
    takes_json: bool = True
    takes_events: bool = True
    cors: Fields = ()  # the headers that let an allowed page read the response
    refusal: HttpResponse | None = None  # the response, in place of the engine's, to a call that was not admitted
    letting_go: bool = False

    def text(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else value.decode("latin-1").strip(" \t")

    @property
    def single(self) -> bool:
        return self.method == "POST"

    @property
    def http(self) -> HttpRequest:
        from urllib.parse import quote

        path = quote(self.path, safe="/%:@!$&'()*+,;=", errors="replace")
        query = f"?{self.query.decode('latin-1')}" if self.query else ""
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in self.headers.items()}
        url = f"{self.scheme}://{headers.get('host', '')}{path}{query}"
        return HttpRequest(self.method, url, headers, mount=self.mount)

    def close_stream(self, request: Request) -> None:
        self.letting_go = "primed_streams" in request.revision.features

    def mismatch(self, message: Envelope, data: bytes, version: str | None, stated: str) -> RpcError | None:
        """The error for a 2026 request whose standard headers do not repeat its body. `stated` is their version."""
        headers, method = self.headers, message.method
        if version is None:
            # Proxies trust the other headers under this version, so it must not lead into the older era.
            return None if method == "initialize" else RpcError(INVALID_PARAMS, f"_meta lacks {VERSION}.")
        if stated != version:
            return _mismatch("MCP-Protocol-Version")
        if headers.get(b"mcp-method", b"").strip() != method.encode():
            return _mismatch("Mcp-Method")
        key = METHODS.get(method, CUSTOM).target
        if key is None:
            return None
        target = getattr(message.params, key) if key in _DECODED else json.decode(data)["params"].get(key)
        # A target that is no string is refused further on, as an invalid parameter.
        if type(target) is not str or (headers.get(b"mcp-name") == target.encode() and _plain(target)):
            return None
        return None if mirror.matches(self.text(b"mcp-name"), target) else _mismatch("Mcp-Name")

    def holds(self, scopes: frozenset[str]) -> bool:
        if self.guard is None or self.identity is None or not scopes:
            return super().holds(scopes)
        return self._challenge(scopes) is None

    def admits(self, request: Request, tool: Demands) -> bool:
        return self.holds(tool.scopes) and self._unmirrored(request, tool) is None

    def refuse(self, request: Request, tool: Demands) -> RpcError:
        if self.holds(tool.scopes) and (header := self._unmirrored(request, tool)) is not None:
            error = _mismatch(header.title())
            self.refusal = refusal(400, error, request.id)
            return error
        error = self._lacking(tool.scopes, "The server cannot check them; give it auth=.")
        challenge = self._challenge(tool.scopes)
        self.refusal = challenge if isinstance(challenge, HttpResponse) else refusal(403, error, request.id)
        return error

    def _challenge(self, scopes: frozenset[str]) -> object:
        """The guard's objection to the caller's scopes. Only None is consent, so a guard that fails refuses."""
        if self.guard is None or self.identity is None:
            return None
        try:
            return self.guard.permit(self.identity, scopes)
        except Exception as error:
            log_failure("auth=", error)
            return error

    def _unmirrored(self, request: Request, tool: Demands) -> str | None:
        """The first header that should repeat an argument and does not."""
        # The headers of a WebSocket's upgrade, a GET, speak for none of its messages.
        if tool.mirrors and request.revision.stateless and self.method == "POST":
            arguments: Any = request.params.get("arguments")
            for header, path in tool.mirrors.items():
                if not mirror.matches(self.text(header.encode()), mirror.value_at(arguments, path)):
                    return header
        return None


def _mismatch(header: str) -> RpcError:
    return RpcError(HEADER_MISMATCH, f"The {header} header is missing, or does not match the body.")


def lowered(headers: Any) -> Headers:
    """`AnyHeaders` as a dict of bytes with lower-case names. Most hosts give that, and pay only for the check."""
    if type(headers) is dict and b"host" in headers and b"".join(headers).islower():
        return headers
    pairs = headers
    if type(pairs) is not list:
        pairs = [*(headers.items() if hasattr(headers, "items") else headers)]
    if pairs and isinstance(pairs[0][0], str):
        pairs = [(name.encode("latin-1", "replace"), value.encode("latin-1", "replace")) for name, value in pairs]
    fields = dict(pairs)
    return fields if len(fields) == len(pairs) and b"".join(fields).islower() else _joined(pairs)


def _joined(pairs: Iterable[tuple[bytes, bytes]]) -> Headers:
    """A repeated header becomes a list, as HTTP defines it, and so never passes for just one of its values."""
    values: dict[bytes, list[bytes]] = {}
    for name, value in pairs:
        values.setdefault(name.lower(), []).append(value)
    return {name: (b"; " if name == b"cookie" else b", ").join(each) for name, each in values.items()}


def acceptable(accept: bytes) -> tuple[bool, bool]:
    """Whether an Accept header takes JSON, and whether it takes an event stream."""
    wanted = {}
    for item in (accept or b"*/*").lower().replace(b" ", b"").replace(b"\t", b"").split(b","):
        kind, *parameters = item.split(b";")
        wanted[kind] = not any(it.startswith(b"q=0") and not it[2:].strip(b"0.") for it in parameters)
    anything = wanted.get(b"*/*", False)
    return (
        wanted.get(b"application/json", wanted.get(b"application/*", anything)),
        wanted.get(b"text/event-stream", wanted.get(b"text/*", anything)),
    )
