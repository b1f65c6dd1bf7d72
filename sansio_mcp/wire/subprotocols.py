"""What a WebSocket's messages hold."""

from .envelope import Malformed, oversized

JSON = "mcp"
CBOR = "sansio-mcp.cbor.v1"
# With this reason a server promises that it has run none of the requests that it left unanswered.
LAPSED = "The credentials are no longer accepted; unanswered requests were not run."

Frame = str | bytes


def pack(message: bytes, subprotocol: str | None) -> Frame:
    if subprotocol != CBOR:
        return message.decode()
    from . import cbor

    return cbor.from_json(message) or message.decode()


def unpack(frame: Frame | Malformed, subprotocol: str | None, size: int, nesting: int) -> Frame | Malformed:
    """A message as JSON. Text is JSON under either subprotocol."""
    if subprotocol != CBOR or not isinstance(frame, bytes):
        return frame
    from . import cbor

    return oversized(b"", size) if len(frame) > size else cbor.to_json(frame, nesting)
