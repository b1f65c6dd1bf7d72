"""Accepting sockets, each of which gets a thread to read it."""

import selectors
import socket
import threading
import time
from contextlib import suppress

from sansio_mcp import App

from .. import signals, stdio
from ..listening import Listener
from .runtime import Runtime


def serve_socket(app: App, runtime: Runtime, listener: Listener) -> None:
    """Until SIGINT or SIGTERM, and then until open calls have finished or a second signal comes."""
    alarm, alarmed = socket.socketpair()
    stopping = False
    emptied = threading.Event()

    def stop() -> None:
        nonlocal stopping
        if stopping:
            runtime.stop()
        else:
            alarm.close()
        stopping = True

    def attach(peer: socket.socket) -> None:
        open_channel = listener.admit()
        if open_channel is None:
            return peer.close()
        reading = threading.Lock()

        def read() -> bytes:
            with reading:
                return peer.recv(stdio.READ_SIZE)

        def closed() -> None:
            with suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)
            with reading:  # or the reader could be left with a descriptor that has become another peer's
                peer.close()
            listener.release()
            if listener.socket.fileno() < 0 and not runtime.links:
                emptied.set()

        peer.setblocking(True)
        runtime.attach(open_channel, read, peer.sendall, closed)

    def accept() -> None:
        try:
            with listener.socket, alarmed, selectors.DefaultSelector() as selector:
                selector.register(listener.socket, selectors.EVENT_READ)
                selector.register(alarmed, selectors.EVENT_READ)
                while all(key.fileobj is not alarmed for key, _ in selector.select()):
                    try:
                        attach(listener.socket.accept()[0])
                    except BlockingIOError:
                        pass  # another worker took it
                    except (OSError, RuntimeError):
                        time.sleep(0.1)  # out of descriptors or threads, until a connection closes
            listener.unlink()
            app.shared.stop()
            deadline = time.monotonic() + listener.limits.stop_time
            with runtime.lock:
                for link in list(runtime.links):
                    link.hand_over(link.channel.shut_down())
            if runtime.links:
                emptied.wait(listener.limits.stop_time)
            while app.shared.replays and time.monotonic() < deadline:
                time.sleep(0.02)
        finally:
            runtime.stop()

    with alarm, signals.on_stop(stop):
        listener.announce()
        threading.Thread(target=accept, name="sansio-mcp acceptor", daemon=True).start()
        runtime.keep()
