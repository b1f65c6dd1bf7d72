"""What each store costs, and what an idle client does: scripts/run python -m tests.benchmarks.stores"""

import resource
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from statistics import median

from sansio_mcp_adapters.stores import open_store
from sansio_mcp_adapters.threads import connect
from tests.cluster.fleet import Replica
from tests.http.peer import Peer, message
from tests.stores.valkey import Valkey

CLIENTS = 9000  # under Limits.connections
NOTE = "notes://a"


def timed(function, count=300):
    """The median, in microseconds."""
    times = []
    for number in range(count):
        start = time.perf_counter()
        function(number)
        times.append(time.perf_counter() - start)
    return median(times) * 1e6


def operations(url):
    store, inbox = open_store(url), SimpleQueue()
    costs = {
        "swap": timed(lambda number: store.swap(f"key{number}", None, bytes(200), 60)),
        "get": timed(lambda number: store.get(f"key{number}")),
        "push": timed(lambda _: store.push("queue", bytes(100))),
        "claim": timed(lambda _: store.claim("queue", 60)),
    }
    store.subscribe("channel", inbox.put)
    costs["publish to callback"] = timed(lambda _: (store.publish("channel", b"x"), inbox.get()), 100)
    store.close()
    return costs


def requests(folder, url):
    """Whole round trips from our blocking client, over HTTP."""
    costs = {}
    with Replica(folder, url) as replica:
        for version in ("2026-07-28", "2025-11-25"):
            with connect(replica.url, versions=[version], on_elicit=lambda form: True) as client:
                costs[f"call, {version}"] = timed(lambda _: client.call_tool("who"))
        with connect(replica.url, on_elicit=lambda form: True) as client:
            costs["confirmed call"] = timed(lambda _: client.call_tool("remove"))
            costs["start a task"] = timed(lambda _: client.start_task("once", {"name": "a"}))
            task = client.start_task("once", {"name": "a"})
            costs["poll a task"] = timed(lambda _: client.get_task(task))
    return costs


def idle_clients(folder, url, older):
    """Bytes of the server's memory for each, and seconds for one change to reach them all."""

    def memory():
        return int(Path(f"/proc/{replica.process.pid}/statm").read_text().split()[1]) * resource.getpagesize()

    def until(stream, text):
        data = b""
        while text not in data:
            data += stream.recv(65536) or exit("The server closed a stream.")

    with Replica(folder, url, connections=CLIENTS * 2) as replica, Peer(replica.port) as peer:
        peer.call("who")
        before, streams = memory(), []
        for _ in range(CLIENTS):
            streams.append(peer.socket())
            if older:
                with Peer(replica.port) as client:
                    client.initialize().post(message("resources/subscribe", {"uri": NOTE}, older=True))
                head = f"GET /mcp HTTP/1.1\r\nhost: localhost\r\nmcp-session-id: {client.session}\r\n\r\n"
                streams[-1].sendall(head.encode())
            else:
                listen = message("subscriptions/listen", {"notifications": {"resourceSubscriptions": [NOTE]}})
                streams[-1].sendall(b"".join(peer.wire(listen)))
            until(streams[-1], b"retry:" if older else b"acknowledged")
        each, start = (memory() - before) / CLIENTS, time.perf_counter()
        peer.call("touch", uri=NOTE)
        for stream in streams:
            until(stream, b"resources/updated")
        return each, time.perf_counter() - start


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as stack:
        folder, other = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2))
        urls = {
            "memory": "memory:",
            "SQLite": f"sqlite:///{folder}/db",
            "Valkey": stack.enter_context(Valkey(folder, durable=False)).url,
            "Valkey, fsync always": stack.enter_context(Valkey(other)).url,
        }
        columns = [operations(url) | requests(folder, url) for url in urls.values()]
        print("| median µs |", " | ".join(urls), "|")
        for row in columns[0]:
            print(f"| {row} |", " | ".join(f"{column[row]:,.0f}" for column in columns), "|")
        for era, older in (("2026", False), ("2025", True)):
            each, seconds = idle_clients(folder, urls["Valkey"], older)
            print(f"{CLIENTS} idle {era} clients: {each / 1000:.1f} KB each; a change reached all in {seconds:.2f} s")


if __name__ == "__main__":
    main()
