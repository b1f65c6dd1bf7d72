"""httptools, and the pattern for a known layout, may leave a request to h11, but must never read one differently."""

import random

import pytest

from sansio_mcp.http.server.parsers import H11Parser, UsualParser

pytestmark = pytest.mark.usefixtures("either_parser")

LINES = [b"POST /mcp HTTP/1.1", b"Host: a", b"Content-Length: 2", b"Accept: */*"]
ODD_LINES = [
    b"host: b", b"Host: a", b"Content-Length: 2", b"content-length: 3", b"Transfer-Encoding: chunked", b"X: y ", b"X:",
    b"X:\ty", b" folded", b"X : y", b"X: \xe9", b"Expect: 100-continue", b"Connection: close", b"Connection: upgrade",
    b"Upgrade: h2c", b"Cookie: a=1", b"Cookie: b=2", b"X: a\nY: b", b"X: a\rb", b"X:  two  words", b"X: \x7f",
]  # fmt: skip
ODD_BYTES = [b"", b" ", b"\n", b"\0", b"+", b"0", b"#", b"\x80", b":"]


def read(parser, unread):
    if (opening := parser.read_head(unread)) is None:
        return None
    body = b""
    while not parser.ended and (data := parser.read_body(unread)):
        body += data
    return opening, body, parser.ended, bytes(unread)


def variant(chance):
    lines = LINES + chance.sample(ODD_LINES, chance.choice([0, 1, 1, 2]))
    data = bytearray(b"\r\n".join(lines) + b"\r\n\r\n{}" + chance.choice([b"", b"POST"]))
    if chance.random() < 0.5:
        at = chance.randrange(len(data))
        data[at : at + chance.randrange(2)] = chance.choice(ODD_BYTES)
    return bytes(data)


def test_a_usual_request_is_read_as_h11_reads_it():
    chance, quick, taken = random.Random(1), UsualParser(8192), 0
    for _ in range(5000):
        data = variant(chance)
        found = read(quick, unread := bytearray(data))
        if found is None:
            assert unread == data
            continue
        taken += 1
        assert found == read(H11Parser(8192), bytearray(data)), data
        if not quick.ended:
            quick = UsualParser(8192)
    assert 500 < taken < 4500


def test_a_head_with_a_known_layout_is_read_as_h11_reads_it():
    usual = b"\r\n".join([*LINES, b"X-Id: 12 34", b"Connection: keep-alive"]) + b"\r\n\r\n{}"
    chance, quick, by_pattern = random.Random(2), UsualParser(8192), 0
    for _ in range(150):
        read(quick, bytearray(usual))
    pattern = quick._layout.pattern
    for _ in range(5000):
        data = bytearray(usual)
        for _ in range(chance.choice([1, 1, 2])):
            at = chance.randrange(len(data))
            data[at : at + chance.randrange(3)] = chance.choice([*ODD_BYTES, b"\r\n", b"\r\nY: 1", b"close", b"\t"])
        assert read(quick, bytearray(usual))[1] == b"{}"
        if found := read(quick, bytearray(data)):
            by_pattern += bool(pattern.match(data))
            assert found == read(H11Parser(8192), bytearray(data)), data
    assert 500 < by_pattern < 4500


def test_a_known_layout_is_held_to_the_limit():
    usual, quick = b"\r\n".join(LINES) + b"\r\n\r\n{}", UsualParser(100)
    assert all(read(quick, bytearray(usual)) for _ in range(150))
    assert read(quick, bytearray(usual.replace(b"*/*", b"x" * 100))) is None


def test_one_parser_reads_request_after_request():
    quick, unread = UsualParser(8192), bytearray((b"\r\n".join(LINES) + b"\r\n\r\n{}") * 3)
    assert [read(quick, unread)[1] for _ in range(3)] == [b"{}"] * 3


def test_a_head_over_the_limit_is_left_to_h11():
    assert UsualParser(40).read_head(bytearray(b"\r\n".join(LINES) + b"\r\n\r\n{}")) is None


def test_a_length_padded_with_thousands_of_zeros_is_left_to_h11():
    head = b"POST /mcp HTTP/1.1\r\nHost: a\r\nContent-Length: %b2\r\n\r\n{}" % (b"0" * 5000)
    assert UsualParser(8192).read_head(unread := bytearray(head)) is None
    assert unread == head
