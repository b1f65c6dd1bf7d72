"""What a target is, and how its inputs are varied and cut."""

import json
import random
import re
import zlib
from itertools import pairwise

# name -> (a function of bytes that raises if a rule is broken, its seeds)
TARGETS = {}

# As text, since some are what no encoder would write.
VALUES = [
    *b'null true false 0 1 2 3 -1 1.0 1.5 -0 1e999 -1e999 18446744073709551616 "" "1" "a" "call-2" "\\u0000"'.split(),
    *b'"\\ud800" "\\u2028" "\\r\\n" "\xc3\xa9" "url" "object" "array" "task" "input_required" "2026-07-28"'.split(),
    *b'"2025-06-18" "2024-11-05" [] [[]] [null] [1] ["a"] [{}] {} {"a":null} {"a":1} {"a":{}} {"a":[]}'.split(),
    *b'{"a":1e999} [1e999,NaN] "nan" {"type":[]} {"type":"text"} {"a":1,"a":2} {"code":-32022} {"$ref":"#"}'.split(),
    *(b"9" * digits for digits in (400, 5000)),
    b'"%b"' % (b"x" * 700),
    *(b"[" * depth + b"]" * depth for depth in (190, 300, 1500)),
    b'{"a":' * 190 + b"1" + b"}" * 190,
]
KEYS = """id method params result error _meta name arguments uri cursor requestState inputResponses inputRequests
resultType progressToken requestId type properties content data blob task ttlMs nextCursor x-mcp-header mode oneOf
io.modelcontextprotocol/subscriptionId io.modelcontextprotocol/logLevel io.modelcontextprotocol/clientInfo""".split()  # noqa: SIM905
BYTES = [
    *(bytes([it]) for it in b'\r\n\0\t "\\,;:=/?#&%@.-*{}[]0\x7f\x80\xff'),
    *(b"\r\n", b"\n\n", b"\xef\xbb\xbf", b"\xe2\x80\xa8", b"\xc2\xb2", b"..", b"%2e", b"%2F", b"%ff", b"9" * 30),
]
_HOLE = "\0hole"


def target(*seeds):
    def register(function):
        TARGETS[function.__name__] = function, seeds
        return function

    return register


def chance_of(data):
    """A target's own choices follow from its input, so that the input alone repeats a failure."""
    return random.Random(zlib.crc32(data))


def cut(data, rng):
    """In pieces, none of them empty. Seldom in many, since each one costs about as much as the whole."""
    count = min(rng.choices([1, 3, 10, 200], [25, 15, 9, 1])[0], len(data))
    places = sorted({0, len(data), *rng.sample(range(len(data)), count)})
    return [data[start:end] for start, end in pairwise(places)]


def mutate(data, seeds, rng):
    """One change: to a value inside a line of JSON, to the order of the lines, or to a few bytes."""
    lines, draw = data.split(b"\n"), rng.random()
    objects = [number for number, line in enumerate(lines) if b'{"' in line]
    if draw < 0.75 and objects:
        number = rng.choice(objects)
        lines[number] = _change_value(lines[number], rng)
    elif rng.random() < 0.4:
        number = rng.randrange(len(lines))
        lines[number : number + rng.randrange(2)] = rng.sample(rng.choice(seeds).split(b"\n"), rng.randrange(2))
    else:
        start = rng.randrange(len(data) + 1)
        return data[:start] + rng.choice([b"", rng.randbytes(1), *BYTES]) + data[start + rng.choice([0, 0, 1, 4]) :]
    return b"\n".join(lines)


def _change_value(line, rng):
    before, text, after = re.fullmatch(rb"(?s)([^{]*)(.*?)(\r?)", line).groups()
    try:
        containers = [value := json.loads(text)]
        places = []
        for it in containers:
            for key in it if isinstance(it, dict) else range(len(it)):
                places.append((it, key))
                containers += [it[key]] if isinstance(it[key], dict | list) and len(containers) < 60 else []
        (container, key), draw = rng.choice(places), rng.random()
        if draw < 0.1:
            del container[key]
        else:
            container[rng.choice(KEYS) if draw < 0.3 and isinstance(container, dict) else key] = _HOLE
        text = json.dumps(value).encode().replace(json.dumps(_HOLE).encode(), rng.choice(VALUES))
    except (ValueError, IndexError, RecursionError):
        return line
    return before + text.replace(b"Infinity", b"1e999") + after
