"""A selector for any number of sockets. Python's own calls select(), which takes 512 at most on Windows."""

import ctypes
import math
import selectors
import struct
import sys
from ctypes.wintypes import ULONG
from typing import Any

assert sys.platform == "win32"

_winsock = ctypes.WinDLL("ws2_32", use_last_error=True)
# WSAPOLLFD: the socket, the events that are wanted, and those that have happened.
_ENTRY = struct.Struct("Phh0P")
_READABLE, _WRITABLE = 0x100, 0x10  # POLLRDNORM and POLLWRNORM
_WANTED = {
    selectors.EVENT_READ: _READABLE,
    selectors.EVENT_WRITE: _WRITABLE,
    selectors.EVENT_READ | selectors.EVENT_WRITE: _READABLE | _WRITABLE,
}


class PollSelector(selectors.SelectSelector):
    """On WSAPoll. One thread may register and unregister while another waits."""

    def __init__(self) -> None:
        super().__init__()
        self._keys: dict[int, selectors.SelectorKey] = {}

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        key = super().register(fileobj, events, data)
        self._keys[key.fd] = key
        return key

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        key = super().unregister(fileobj)
        self._keys.pop(key.fd, None)
        return key

    def modify(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        self.unregister(fileobj)
        return self.register(fileobj, events, data)

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        keys = list(self._keys.values())
        entries = bytearray().join([_ENTRY.pack(key.fd, _WANTED[key.events], 0) for key in keys])
        milliseconds = -1 if timeout is None else math.ceil(max(timeout, 0) * 1000)
        if _winsock.WSAPoll((ctypes.c_char * len(entries)).from_buffer(entries), ULONG(len(keys)), milliseconds) < 0:
            raise ctypes.WinError(ctypes.get_last_error())
        results = zip(keys, _ENTRY.iter_unpack(entries), strict=True)
        return [(key, _events(happened) & key.events) for key, (_, _, happened) in results if happened]


def _events(happened: int) -> int:
    """An error or a hang-up counts as both, so that the next read or write meets it."""
    read = selectors.EVENT_READ if happened & ~_WRITABLE else 0
    write = selectors.EVENT_WRITE if happened & ~_READABLE else 0
    return read | write
