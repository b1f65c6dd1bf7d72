"""One message a line."""

from collections.abc import Sequence
from io import BytesIO

from .envelope import EDGE, Malformed, oversized


class LineReader:
    """Cuts a byte stream into lines, never holding more than `limit` bytes of one."""

    __slots__ = ("_edges", "_limit", "_partial", "_reported")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._edges: bytes | None = None  # both ends of a line that is being discarded
        self._reported = False

    def feed(self, data: bytes) -> Sequence[bytes | Malformed]:
        if self._edges is not None or len(self._partial) + len(data) > self._limit:
            return self._feed_near_limit(data)
        if data.find(b"\n") < 0:
            self._partial += data
            return ()
        # readlines finds line ends at memchr speed, and split does not. The ends that it keeps are JSON white space.
        lines = BytesIO(data).readlines()
        rest = b"" if lines[-1].endswith(b"\n") else lines.pop()
        if self._partial:
            lines[0] = b"".join((self._partial, lines[0]))
            self._partial.clear()
        self._partial += rest
        return lines

    def _feed_near_limit(self, data: bytes) -> list[bytes | Malformed]:
        lines: list[bytes | Malformed] = []
        pieces = data.split(b"\n")
        for number, piece in enumerate(pieces, 1):
            ended = number < len(pieces)
            if self._edges is None:
                self._partial += piece
                if len(self._partial) <= self._limit:
                    if ended:
                        lines.append(bytes(self._partial))
                        self._partial.clear()
                    continue
                self._edges, self._reported = bytes(self._partial[:EDGE].ljust(EDGE)), False
                piece = bytes(self._partial[-EDGE:])
                self._partial.clear()
            self._edges = self._edges[:EDGE] + (self._edges[EDGE:] + piece[-EDGE:])[-EDGE:]
            if not self._reported:
                refusal = oversized(self._edges if ended else self._edges[:EDGE] + b"...", self._limit)
                # Some SDKs write the id last. Waiting for it lets the refusal reach the right call.
                self._reported = ended or refusal.id is not None or refusal.kind == "unknown"
                if self._reported:
                    lines.append(refusal)
            if ended:
                self._edges = None
        return lines
