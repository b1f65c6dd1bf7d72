import pytest

from sansio_mcp import ClientConnection, Error, Misuse, Request, ServerConnection
from sansio_mcp.testing import Pair
from tests import raw
from tests.schemas import NEWEST, VERSIONS

VERSION = "io.modelcontextprotocol/protocolVersion"
DISCOVERED = {"resultType": "complete", "supportedVersions": [NEWEST], "capabilities": {"tools": {}}}


def server(**options):
    return ServerConnection(name="s", version="1", capabilities={"tools": {}}, **options)


def probing(**options):
    client = ClientConnection(name="c", version="1", **options)
    call = client.request("tools/list", timeout=30, now=0)
    assert [message["method"] for message in raw.sent(client)] == ["server/discover"]
    return client, call


def reply_to(connection, data):
    connection.receive_data(data)
    return raw.sent(connection)[-1]


@pytest.mark.parametrize("spoken", VERSIONS)
def test_a_client_finds_the_one_revision_that_a_server_speaks(spoken):
    pair = Pair(server(versions=[spoken], instructions="Be kind."))
    pair.call("a")
    assert pair.requests[0].version == pair.client.server.version == spoken
    assert (pair.client.server.info["name"], pair.client.server.instructions) == ("s", "Be kind.")
    assert pair.requests[0].client_info["name"] == "client"


@pytest.mark.parametrize(("ours", "theirs"), [(NEWEST, "2025-11-25"), ("2025-11-25", NEWEST), VERSIONS[2:4]])
def test_no_common_revision_is_an_error_that_names_the_servers(ours, theirs):
    assert theirs in Pair(server(versions=[theirs]), version=ours).call("a").error.message


@pytest.mark.parametrize(
    "reply",
    [
        {"id": 1, "error": {"code": -32601, "message": "no"}},
        {"id": 1, "error": {"code": -32000, "message": "not initialized"}},
        {"id": None, "error": {"code": -32600, "message": "no"}},
        {"id": 1, "result": {}},
        {"id": 1, "result": None},
    ],
)
def test_an_older_reply_to_the_probe_falls_back_to_initialize(reply):
    client, _ = probing()
    assert client.receive_data(raw.line(**reply)) == []
    assert [message["method"] for message in raw.sent(client)] == ["initialize"]


def test_silence_falls_back_but_a_late_answer_still_counts():
    client, _ = probing()
    client.advance(client.deadline)
    assert [message["method"] for message in raw.sent(client)] == ["initialize"]
    client.receive_data(raw.line(id=1, result=DISCOVERED) + raw.line(id=2, error={"code": -32601, "message": "no"}))
    assert [message["params"]["_meta"][VERSION] for message in raw.sent(client)] == [NEWEST]


def test_an_unsupported_version_is_retried_once_and_never_falls_back():
    client, call = probing()
    refusal = {"code": -32022, "message": "no", "data": {"supported": [NEWEST], "requested": NEWEST}}
    assert reply_to(client, raw.line(id=1, error=refusal))["method"] == "server/discover"
    [event] = client.receive_data(raw.line(id=2, error=refusal))
    assert (event.call, event.error.code, raw.sent(client)) == (call, -32022, [])


@pytest.mark.parametrize("code", [-32020, -32021])
def test_another_2026_error_ends_the_call(code):
    client, call = probing()
    [event] = client.receive_data(raw.line(id=1, error={"code": code, "message": "no"}))
    assert (event.call, event.error.code, raw.sent(client)) == (call, code, [])


def test_the_era_is_taken_from_each_request():
    connection = server()
    stream = raw.request("server/discover") + raw.initialize() + raw.call("a", 2)
    events = connection.receive_data(stream + raw.line(id=3, method="tools/list") + raw.call("a", 4))
    assert [event.version for event in events] == [NEWEST, "2025-11-25", NEWEST]


@pytest.mark.parametrize("method", ["ping", "initialize", "logging/setLevel", "resources/subscribe"])
def test_older_methods_are_unknown_in_2026(method):
    assert reply_to(server(), raw.request(method))["error"]["code"] == -32601


@pytest.mark.parametrize("method", ["server/discover", "subscriptions/listen"])
def test_2026_methods_are_unknown_in_a_session(method):
    assert reply_to(server(), raw.initialize() + raw.line(id=1, method=method))["error"]["code"] == -32601


def test_ping_needs_no_session():
    assert reply_to(server(), raw.line(id=1, method="ping"))["result"] == {}


@pytest.mark.parametrize("missing", list(raw.META))
def test_a_2026_request_needs_its_version_and_capabilities(missing):
    meta = {key: value for key, value in raw.META.items() if key != missing}
    error = reply_to(server(), raw.line(id=1, method="tools/list", params={"_meta": meta}))["error"]
    assert error["code"] == -32602
    assert missing in error["message"]


def test_an_unknown_version_is_told_what_is_supported():
    error = reply_to(server(), raw.request("tools/list", meta={VERSION: "1900-01-01"}))["error"]
    assert (error["code"], error["data"]) == (-32022, {"supported": VERSIONS, "requested": "1900-01-01"})


def test_initialize_with_an_unknown_version_is_offered_the_newest_of_its_era():
    assert reply_to(server(), raw.initialize("2099-01-01"))["result"]["protocolVersion"] == "2025-11-25"


def test_each_side_refuses_what_the_server_has_not_declared(version):
    assert Pair(server(), version=version).request("prompts/list").error.code == "missing_capability"
    events = server().receive_data(raw.request("prompts/list"))
    assert [(type(event), event.error.code) for event in events] == [(Error, -32601)]


def test_capabilities_can_differ_from_call_to_call():
    pair = Pair(capabilities={})
    pair.request("tools/list", capabilities={"roots": {}})
    pair.request("tools/list")
    assert [it.capabilities for it in pair.server_events if isinstance(it, Request)] == [{"roots": {}}, {}]


def test_an_unknown_revision_in_the_setting_is_refused():
    with pytest.raises(Misuse, match="2026-07-28"):
        server(versions=["2030-01-01"])
