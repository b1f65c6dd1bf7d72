"""A conversation with a real server, kept in a file."""

from collections.abc import Iterable
from typing import Literal, Self

import msgspec

from ..wire import json
from ..wire.errors import Misuse
from ..wire.types import Json
from .hiding import hide

_FORMAT, _VERSION = "sansio-mcp recording", 1


class Entry(msgspec.Struct, forbid_unknown_fields=True):
    sender: Literal["client", "server"]
    message: Json


class _Header(msgspec.Struct):
    format: Literal["sansio-mcp recording"]
    version: int


class _File(_Header):
    messages: list[Entry]


class Recording:
    """A conversation with a real server, which a Pair can play back in place of that server.

    To record, pass `trace=recording.trace` to one client's `connect`, and save what `dump` gives. To play it back,
    use `Pair(Recording.load(data))`. `secrets` are hidden, besides those that their name or shape gives away.
    """

    def __init__(self, *, secrets: Iterable[str] = ()) -> None:
        self._secrets = [secrets] if isinstance(secrets, str) else list(secrets)
        if not all(isinstance(it, str) and it for it in self._secrets):
            raise Misuse("secrets= lists the values to hide, as text; one is empty or is something else.")
        self.entries: list[Entry] = []

    def trace(self, direction: Literal["sent", "received"], message: bytes) -> None:
        """Note one message. What is not JSON-RPC, such as a banner, is left out."""
        try:
            value = json.decode(message)
        except ValueError:
            return
        for it in value if isinstance(value, list) else [value]:
            if isinstance(it, dict) and not it.keys().isdisjoint(("method", "result", "error")):
                self.entries.append(Entry("client" if direction == "sent" else "server", it))

    def dump(self) -> bytes:
        """The file's contents, with secrets hidden. It is JSON, indented so that a change can be reviewed."""
        hidden = hide([it.message for it in self.entries], self._secrets)
        entries = [Entry(it.sender, message) for it, message in zip(self.entries, hidden, strict=True)]
        document = {"format": _FORMAT, "version": _VERSION, "messages": entries}
        return msgspec.json.format(json.encode(document), indent=1) + b"\n"

    @classmethod
    def load(cls, data: bytes | str) -> Self:
        """Read back what `dump` gave."""
        if not isinstance(data, bytes | str):
            raise Misuse(f"Recording.load takes a file's contents, as from read_bytes(), not a {type(data).__name__}.")
        recording = cls()
        try:
            version = msgspec.json.decode(data, type=_Header).version
            if version == _VERSION:
                recording.entries = msgspec.json.decode(data, type=_File).messages
        except (ValueError, RecursionError) as error:
            raise Misuse(f"This is not the contents of a recording, or it is damaged: {error}.") from None
        if version != _VERSION:
            raise Misuse(f"The recording has version {version}, and this release reads {_VERSION}; upgrade sansio-mcp.")
        return recording
