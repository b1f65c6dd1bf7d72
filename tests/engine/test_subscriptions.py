from sansio_mcp import Limits, Notification, ServerConnection
from sansio_mcp.testing import Pair

TOOLS, UPDATED = "notifications/tools/list_changed", "notifications/resources/updated"


def notices(listen):
    return [(chunk.method, chunk.params.get("uri")) for chunk in listen.chunks[1:]]


def test_each_listen_gets_only_what_it_asked_for(version):
    pair = Pair(version=version)
    tools, file = pair.listen(toolsListChanged=True), pair.listen(resourceSubscriptions=["x://a"])
    pair.advance(10_000)
    pair.server.notify(TOOLS)
    pair.server.notify(UPDATED, {"uri": "x://a"})
    pair.server.notify(UPDATED, {"uri": "x://b"})
    pair.settle()
    assert file.chunks[0].params["notifications"] == {"resourceSubscriptions": ["x://a"]}
    assert (notices(tools), notices(file)) == ([(TOOLS, None)], [(UPDATED, "x://a")])


def test_a_resource_stays_subscribed_until_its_last_listen_ends(version):
    pair = Pair(version=version)
    first, second = (pair.listen(resourceSubscriptions=["x://a"]) for _ in range(2))
    first.cancel()
    pair.server.notify(UPDATED, {"uri": "x://a"})
    pair.settle()
    assert (notices(first), notices(second)) == ([], [(UPDATED, "x://a")])
    second.cancel()
    pair.server.notify(UPDATED, {"uri": "x://a"})
    assert pair.server.data_to_send() == b""


def test_a_listen_that_can_carry_nothing_ends_at_once(version):
    pair = Pair(ServerConnection(name="s", version="1", capabilities={"tools": {}}), version=version)
    listen = pair.listen(toolsListChanged=True, resourceSubscriptions=["x://a"])
    assert [chunk.params["notifications"] for chunk in listen.chunks] == [{}]
    assert listen.result is not None


def test_only_an_older_client_is_told_of_changes_unasked(version):
    pair = Pair(version=version)
    pair.call("a")
    pair.server.notify(TOOLS)
    pair.settle()
    assert pair.client_events == [Notification(TOOLS, {})] * (version == "2025-11-25")


def test_shutting_down_ends_a_listen_gracefully():
    pair = Pair()
    listen = pair.listen(toolsListChanged=True)
    pair.close()
    assert listen.result["_meta"]["io.modelcontextprotocol/subscriptionId"] == listen.call.id


def test_subscriptions_are_capped():
    pair = Pair(limits=Limits(subscriptions=2))
    assert pair.listen(resourceSubscriptions=["x://a", "x://b"]).error is None
    assert "Limits.subscriptions" in pair.listen(resourceSubscriptions=["x://a", "x://b", "x://c"]).error.message
    assert pair.listen(resourceSubscriptions=["x" * 4096]).error is None
    assert "Limits.topic_size" in pair.listen(resourceSubscriptions=["x" * 4097]).error.message
