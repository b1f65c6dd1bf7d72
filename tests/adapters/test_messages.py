"""Awkward messages and handlers, on every adapter. After each, the next ordinary request is served."""

import json
from contextlib import ExitStack
from functools import cache

import pytest

from tests import raw
from tests.adapters.child import RUNTIMES, Child, Poster, command
from tests.http.bindings import commands
from tests.http.processes import serving

ADD = raw.call("add", a=1, b=2)
UNASKED = raw.line(method="nothing") + raw.line(method="notifications/cancelled", params=5) + raw.cancel([])
UNASKED += raw.line(id=77, result={}) + raw.line(id=77, result=None) + raw.line(id=None, error={"code": 1})
SITES = {f"{name}-http": it for name, it in commands("tests.adapters.faulty_site", "1").items()}


@pytest.fixture(scope="module")
def processes():
    with ExitStack() as stack:

        @cache
        def start(name):
            peer = Poster(stack.enter_context(serving(*SITES[name]))) if name in SITES else Child(command(name))
            return stack.enter_context(peer)

        yield start


@pytest.fixture(scope="module", params=[*RUNTIMES, *SITES])
def adapter(request):
    return request.param


on_stdio, over_http = (pytest.mark.parametrize("adapter", [*names], indirect=True) for names in (RUNTIMES, SITES))


@pytest.fixture
def child(processes, adapter):
    process = processes(adapter)
    if adapter in SITES:
        process.reconnect()  # its server may have closed an idle connection
    yield process
    reply = process.ask(raw.call("add", "next", a=20, b=22))
    assert (reply["id"], reply["result"]["structuredContent"]) == ("next", 42)


def test_a_message_may_come_a_byte_at_a_time_or_many_at_once(child):
    many = range(2, 3 if isinstance(child, Poster) else 300)  # test_bindings.py has pipelining
    child.send(ADD, step=1)
    child.send(b"".join(raw.call("add", n, a=n) for n in many))
    replies = [child.receive() for _ in range(len(many) + 1)]
    assert {it["id"]: it["result"]["structuredContent"] for it in replies} == {1: 3, **{n: n for n in many}}


def test_a_bom_crlf_and_blank_lines_are_accepted(child):
    assert child.ask(b"\xef\xbb\xbf" + ADD[:-1] + b"\r\n\r\n  \n\n")["result"]["structuredContent"] == 3


BAD_REQUESTS = [
    (b'{"a":\n', -32700),
    (raw.call("echo", text="??").replace(b"??", b"\xff\xfe"), -32700),
    (raw.call("add", a=1, ignored="??").replace(b"??", b"\xff\xfe"), -32700),
    (ADD[:-1] + ADD, -32700),
    (b"[" + ADD[:-1] + b"]\n", -32600),
    (b"[]\n", -32600),
    (b"5\n", -32600),
    (raw.line(id=1), -32600),
    (raw.line(id=1, method=5), -32600),
    *[(raw.call("add", id, a=1), -32600) for id in (None, True, 1.5, {})],
    (ADD.replace(b'"2.0"', b'"1.0"'), -32600),
    (raw.line(id=1, method="tools/call", params=[1]), -32602),
    (raw.call("nothing"), -32602),
    (raw.request("tools/call"), -32602),
    *[(raw.request("tools/call", name="add", arguments=it), -32602) for it in ([1], "{}", 5)],
    (raw.request("prompts/get", name="count", arguments={"n": "x"}), -32602),
    *[(raw.request("resources/read", uri=f"x://items/{it}"), -32602) for it in ("a?p=x", "..", "a%2Fb", "a%00")],
]


def test_a_bad_request_gets_its_error(child):
    for data, code in BAD_REQUESTS:
        assert child.ask(data)["error"]["code"] == code, data
        assert child.text("add", a=1) == "1"


def test_an_id_is_echoed_exactly(child):
    for id in 0, "", "1", -5, 9007199254740993, 2**70, 'é"\n':
        assert repr(child.ask(raw.call("add", id, a=1))["id"]) == repr(id)


@on_stdio
def test_notifications_and_stray_responses_get_no_reply(child):
    child.send(UNASKED)
    assert child.text("add", a=1) == "1"


@over_http
def test_notifications_and_stray_responses_get_a_status_and_answer_no_id(child):
    child.send(UNASKED)
    assert child.statuses[-6:] == [202, 400, 202, 400, 400, 400]
    assert [child.receive().get("id") for _ in range(4)] == [None] * 4


def test_nulls_and_unknown_fields_are_read_as_absent(child):
    assert (
        child.ask(raw.request("tools/call", name="echo", arguments=None, novel=1))["result"]["content"][0]["text"]
        == "books"
    )
    listed = child.ask(raw.request("tools/list", cursor=None))["result"]
    assert "nextCursor" not in listed
    assert None not in listed["tools"][0].values()


def test_a_large_message_in_small_reads_is_served(child):
    child.send(raw.call("length", "large", text="x" * 8 * 2**20), step=4096)
    assert child.receive()["result"]["structuredContent"] == 8 * 2**20


@on_stdio
def test_a_line_past_the_limit_gets_one_error_that_names_it(child):
    start, end = raw.call("length", "huge", text="HERE").split(b"HERE")
    for part in start, *[b"x" * 2**20] * 100, end:
        child.send(part)
    assert "Limits.message_size" in child.receive()["error"]["message"]


def test_deep_nesting_gets_a_clean_error(child):
    reply = child.ask(raw.call("add", a="HERE").replace(b'"HERE"', b"[" * 100_000 + b"]" * 100_000))
    assert reply["id"] == 1
    assert "Limits.nesting" in reply["error"]["message"]


def test_line_separators_are_escaped_and_surrogates_do_no_harm(child):
    child.send(raw.call("echo", text="a\u2028b\u2029c\x85d"))
    line = child.line()
    assert len(line.decode().splitlines()) == 1
    assert json.loads(line)["result"]["content"][0]["text"] == "a\u2028b\u2029c\x85d"
    assert child.text("echo", text="a\ud800b") == child.text("surrogate") == "a\ufffdb"


def test_a_bad_argument_is_a_tool_error_that_names_it(child):
    for arguments in {"a": "x"}, {}, {"a": 1, "b": 101}, {"a": 2.5}, {"a": True}:
        result = child.result("add", **arguments)
        assert result["isError"]
        assert f": {max(arguments, default='a')}:" in result["content"][0]["text"]


def test_schemas_are_plain_and_have_a_ref_only_for_recursion(child):
    tools = {it["name"]: it for it in child.ask(raw.request("tools/list"))["result"]["tools"]}
    assert {it["inputSchema"]["type"] for it in tools.values()} == {"object"}
    assert list(tools["grow"]["inputSchema"]["properties"]) == ["tree"]
    assert list(tools["grow"]["inputSchema"]["$defs"]) == ["Tree"]
    assert child.text("grow", tree={"leaf": {"size": 1}, "branches": [{"leaf": {"size": 2}}]}) == "2"
    assert [it["type"] for it in tools["echo"]["inputSchema"]["properties"].values()] == ["string", "array"]
    assert '"null"' in json.dumps(tools["odd"]["outputSchema"])


def test_arguments_are_read_as_hosts_send_them(child):
    assert (child.text("add", a=2.0), child.text("add", a="5"), child.text("echo", text=None)) == ("2", "5", "None")
    assert (child.text("echo", numbers="[1, 2]"), child.text("echo", text="[1]")) == ("[1, 2]", "[1]")


def test_a_bad_result_is_an_error_and_a_null_one_is_not(child):
    assert all(child.result("odd", kind=kind)["isError"] for kind in ("nan", "object", "text"))
    assert child.result("odd", kind="none")["structuredContent"] is None


def test_exiting_in_a_handler_is_masked_and_logged(child):
    assert "s3cret" not in child.text("leave")
    assert "SystemExit: s3cret" in child.stderr


def test_an_approval_works_once(child):
    question = child.result("ask")
    answers = dict.fromkeys(question["inputRequests"], {"action": "accept"})  # noqa: RUF024
    retry = raw.request("tools/call", name="ask", inputResponses=answers, requestState=question["requestState"])
    assert child.ask(retry)["result"]["content"][0]["text"] == "True"
    assert child.ask(retry)["error"]["code"] == -32602


def test_resources_are_read(child):
    assert child.ask(raw.request("resources/read", uri="x://bytes"))["result"]["contents"][0]["blob"] == "//4="
    for query, text in (
        ("", "a 0 0"),
        ("?p=1", "a 1 0"),
        ("?q=2", "a 0 2"),
        ("?p=1&q=2", "a 1 2"),
        ("?q=2&p=1", "a 1 2"),
    ):
        assert (
            child.ask(raw.request("resources/read", uri=f"x://items/a{query}"))["result"]["contents"][0]["text"] == text
        )


@on_stdio
def test_nothing_but_the_protocol_reaches_stdout_or_reads_stdin(child):
    assert child.text("noisy") == "0"
    assert all(text in child.stderr for text in ("a banner", "from print", "from a descriptor", "from a child"))
