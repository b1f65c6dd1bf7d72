import json
import socket

import pytest

from sansio_mcp.wire.validation import jsonschema_validator


def test_a_message_names_the_path_and_does_not_repeat_the_value():
    check = jsonschema_validator({"properties": {"rows": {"items": {"properties": {"n": {"type": "integer"}}}}}})
    assert check({"rows": [{"n": 1}, {"n": 2.0}]}) is None
    message = check({"rows": [{"n": 1}, {"n": "secret"}]})
    assert message.startswith("rows[1].n: ") and "integer" in message and "secret" not in message


def test_the_dialect_is_2020_12_unless_the_schema_names_another():
    schema = {"prefixItems": [{"type": "integer"}]}
    assert jsonschema_validator(schema)(["a"])
    assert jsonschema_validator(schema | {"$schema": "http://json-schema.org/draft-07/schema#"})(["a"]) is None


@pytest.mark.parametrize(
    "schema",
    [{"type": "text"}, {"pattern": "("}, {"$ref": "#/$defs/gone"}, {"$schema": "urn:dialect"}, {"a": object()}],
)
def test_a_bad_schema_or_unknown_dialect_is_a_value_error(schema):
    with pytest.raises(ValueError, match="JSON Schema"):
        jsonschema_validator(schema)


def test_a_file_is_never_read(tmp_path):
    (file := tmp_path / "other.json").write_text(json.dumps({"type": "integer"}))
    with pytest.raises(ValueError, match="never fetched"):
        jsonschema_validator({"$ref": file.as_uri()})


@pytest.mark.parametrize("keyword", ["$ref", "$schema"])
def test_a_url_is_never_fetched(keyword):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        with pytest.raises(ValueError):
            jsonschema_validator({keyword: f"http://127.0.0.1:{listener.getsockname()[1]}/schema"})
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("pattern", ["^(a+)+$", r"^(a|aa)+\1$", "^((?=a)a+)+$"])
def test_no_pattern_takes_exponential_time(pattern):
    assert jsonschema_validator({"pattern": pattern})("a" * 200 + "!")


def test_lookaround_works():
    check = jsonschema_validator({"pattern": r"^(?!\.)[a-z.]+$"})
    assert check("a.b") is None and check(".a")


def test_a_schema_that_refers_only_to_itself_does_not_crash():
    check = jsonschema_validator({"$defs": {"a": {"$ref": "#/$defs/a"}}, "$ref": "#/$defs/a", "type": "string"})
    assert check(1)


@pytest.mark.parametrize("spell", ["#/$defs/d{}", "#a{}"])
@pytest.mark.parametrize("wrap", [lambda ref: ref, lambda ref: {"properties": {"a": ref}}])
def test_a_schema_whose_cost_doubles_at_each_step_is_refused(spell, wrap):
    def chain(length):
        steps = [{"allOf": [wrap({"$ref": spell.format(n + 1)}) for _ in range(2)]} for n in range(length)]
        named = {f"d{n}": {**step, "$anchor": f"a{n}"} for n, step in enumerate([*steps, {"type": "object"}])}
        return {"$ref": spell.format(0), "$defs": named}

    assert jsonschema_validator(chain(8))({}) is None
    with pytest.raises(ValueError, match="subschemas"):
        jsonschema_validator(chain(40))
