"""Awkward messages and handlers, on every runtime. After each, the next ordinary request is served."""

import json

import pytest

from tests import raw
from tests.adapters.child import RUNTIMES, Child, command

ADD = raw.call("add", a=1, b=2)


@pytest.fixture(scope="module", params=RUNTIMES)
def process(request):
    with Child(command(request.param)) as child:
        yield child


@pytest.fixture
def child(process):
    yield process
    reply = process.ask(raw.call("add", "next", a=20, b=22))
    assert (reply["id"], reply["result"]["structuredContent"]) == ("next", 42)


def test_a_message_may_come_a_byte_at_a_time_or_many_at_once(child):
    for byte in ADD:
        child.send(bytes([byte]))
    child.send(b"".join(raw.call("add", n, a=n) for n in range(2, 300)))
    replies = [child.receive() for _ in range(299)]
    assert {it["id"]: it["result"]["structuredContent"] for it in replies} == {1: 3, **{n: n for n in range(2, 300)}}


def test_a_bom_crlf_and_blank_lines_are_accepted(child):
    assert child.ask(b"\xef\xbb\xbf" + ADD[:-1] + b"\r\n\r\n  \n\n")["result"]["structuredContent"] == 3


@pytest.mark.parametrize(
    ("data", "code"),
    [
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
    ],
)
def test_a_bad_request_gets_its_error(child, data, code):
    assert child.ask(data)["error"]["code"] == code


@pytest.mark.parametrize("id", [0, "", "1", -5, 9007199254740993, 2**70, 'é"\n'])
def test_an_id_is_echoed_exactly(child, id):
    echoed = child.ask(raw.call("add", id, a=1))["id"]
    assert (echoed, type(echoed)) == (id, type(id))


def test_notifications_and_stray_responses_get_no_reply(child):
    child.send(raw.line(method="nothing") + raw.line(method="notifications/cancelled", params=5) + raw.cancel([]))
    child.send(raw.line(id=77, result={}) + raw.line(id=77, result=None) + raw.line(id=None, error={"code": 1}))
    assert child.text("add", a=1) == "1"


def test_nulls_and_unknown_fields_are_read_as_absent(child):
    assert (
        child.ask(raw.request("tools/call", name="echo", arguments=None, novel=1))["result"]["content"][0]["text"]
        == "books"
    )
    listed = child.ask(raw.request("tools/list", cursor=None))["result"]
    assert "nextCursor" not in listed
    assert None not in listed["tools"][0].values()


def test_a_large_message_in_small_reads_is_served(child):
    data = raw.call("length", "large", text="x" * 8 * 2**20)
    for at in range(0, len(data), 4096):
        child.process.stdin.write(data[at : at + 4096])
    assert child.receive()["result"]["structuredContent"] == 8 * 2**20


def test_a_line_past_the_limit_gets_one_error_that_names_it(child):
    child.send(raw.call("length", "huge", text="x" * 100 * 2**20))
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


@pytest.mark.parametrize(
    ("arguments", "culprit"),
    [({"a": "x"}, "a"), ({}, "a"), ({"a": 1, "b": 101}, "b"), ({"a": 2.5}, "a"), ({"a": True}, "a")],
)
def test_a_bad_argument_is_a_tool_error_that_names_it(child, arguments, culprit):
    result = child.result("add", **arguments)
    assert result["isError"]
    assert f": {culprit}:" in result["content"][0]["text"]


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
    assert child.ask(raw.request("resources/read", uri="x://items/a?q=1"))["result"]["contents"][0]["text"] == "a 0 1"


def test_nothing_but_the_protocol_reaches_stdout_or_reads_stdin(child):
    assert child.text("noisy") == "0"
    assert all(text in child.stderr for text in ("a banner", "from print", "from a descriptor", "from a child"))
