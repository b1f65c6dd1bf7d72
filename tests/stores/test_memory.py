import tracemalloc

from sansio_mcp_adapters.stores.memory import MemoryStore


def test_records_and_leases_follow_the_given_clock():
    now = 0
    store = MemoryStore(clock=lambda: now)
    store.swap("k", None, b"v", 10)
    store.push("q", b"job")
    store.claim("q", 10)
    now = 9.9
    assert (store.get("k"), store.claim("q", 10)) == (b"v", None)
    now = 10
    assert (store.get("k"), store.claim("q", 10).deliveries) == (None, 2)


def test_expired_rewritten_and_finished_things_take_no_memory():
    now = 0
    store = MemoryStore(clock=lambda: now)
    store.swap("busy", None, b"", 1e9)
    tracemalloc.start()
    try:
        for now in range(5000):
            store.swap(f"{now}/brief", None, b"", 1)
            store.swap("busy", b"", b"", 1e9)
            store.subscribe(str(now), print)()
            store.push(str(now), b"")
            store.ack(store.claim(str(now), 1))
        assert tracemalloc.get_traced_memory()[0] < 200_000
    finally:
        tracemalloc.stop()
