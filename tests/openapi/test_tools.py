"""From a document to tools, and from a reply to a result."""

import sys

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sansio_mcp import Limits, Misuse
from sansio_mcp.extensions.openapi.parsing import parse
from sansio_mcp.http.values import HttpResponse
from sansio_mcp.validation import jsonschema_validator
from sansio_mcp_adapters.threads import connect
from tests.openapi.pure import BASE, TEXT, Api, document, one, operation, parameter, record, ref

PETS = document(
    {
        "/pets": {"get": operation(name="list"), "post": operation(name="add", tags=["write"])},
        "/pets/{id}": {"put": operation(name="pets/replace", tags=["write"]), "delete": {}},
    }
)


def test_without_include_only_reads_are_served_and_the_log_says_so(caplog):
    assert Api(PETS, include=None).names == ["list"]
    assert "Only GET operations are served: 1 of 4" in caplog.text


def test_include_picks_by_id_tag_or_function():
    assert Api(PETS, include=["list", "pets/replace"]).names == ["list", "pets_replace"]
    assert Api(PETS, include=["write"]).names == ["add", "pets_replace"]
    assert Api(PETS, include=lambda it: it.method == "DELETE").names == ["delete_pets_id"]
    assert Api(PETS, include=[]).names == []
    with pytest.raises(Misuse, match="did you mean 'write'"):
        Api(PETS, include=["wrote"])


def test_a_document_with_no_operations_says_so(caplog):
    assert Api(document({})).names == []
    assert "no operations" in caplog.text


def test_annotations_follow_the_method():
    api = Api(PETS)
    hints = [api.app.find_tool(name).annotations for name in api.names]
    assert [(it.read_only_hint, it.destructive_hint, it.idempotent_hint) for it in hints] == [
        (True, False, True), (False, True, False), (False, True, True), (False, True, True),
    ]  # fmt: skip


def test_names_are_unique_short_and_the_same_in_any_order():
    paths = {f"/{n}": {"get": operation(name=name)} for n, name in enumerate(["a_b", "a/b", "x", "x", "y" * 99])}
    names = Api(document(paths)).names
    assert len(set(names)) == 5 and max(map(len, names)) == 64 and names[0] == "a_b"
    assert Api(document(dict(reversed(paths.items())))).names == names[::-1]


@pytest.mark.parametrize(
    "broken",
    [
        operation(body={"$ref": "other.yaml#/Pet"}),
        operation(body=record(a=ref("Missing"))),
        operation(body=ref("Loop")),
        operation({"name": "a", "in": "body"}),
        operation(parameter("a", "query", style="wavy")),
        operation(parameter("a b", "header", required=True)),
        operation(servers=[{"url": "https://other.test"}]),
    ],
)
def test_an_operation_that_cannot_be_converted_is_logged_and_the_others_are_served(broken, caplog):
    api = Api(document({"/a": {"post": broken, "get": operation(name="fine")}}, schemas={"Loop": ref("Loop")}))
    assert api.names == ["fine"]
    assert "'op' (POST '/a') is not served" in caplog.text


def test_where_the_api_is():
    root = document({"/a": {"get": operation()}})
    root["servers"] = [{"url": "https://{region}.api.test/", "variables": {"region": {"default": "eu"}}}]
    assert Api(root).sent().url == "https://eu.api.test/a"
    with pytest.raises(Misuse, match="base_url="):
        Api({**root, "servers": [{"url": "/v1"}]})
    with pytest.raises(Misuse, match="Swagger 2"):
        Api({"swagger": "2.0"})


def test_a_recursive_schema_is_checked_at_every_depth():
    schemas = {"Node": record(["name"], name=TEXT, children={"type": "array", "items": ref("Node")})}
    api = one(operation(body=ref("Node")), components={"schemas": schemas})
    api.sent({"name": "a", "children": [{"name": "b", "children": [{"name": "c"}]}]})
    assert "children[0].children[0].name" in api.refusal(
        {"name": "a", "children": [{"name": "b", "children": [{"name": 1}]}]}
    )


def test_a_parent_that_lists_the_children_which_extend_it():
    schemas = {"Pet": {**record(["kind"], kind=TEXT), "oneOf": [ref("Cat"), ref("Dog")]}}
    schemas |= {name: {"allOf": [ref("Pet"), record(**{name: TEXT})]} for name in ("Cat", "Dog")}
    api = one(operation(body=record(pet=ref("Pet"))), components={"schemas": schemas})
    api.sent({"pet": {"kind": "cat", "Cat": "Tom"}})
    api.refusal({"pet": {"Cat": "Tom"}})
    jsonschema.validate({"pet": {"kind": "cat"}}, api.schema())


def test_a_closed_schema_can_be_extended():
    closed = {"additionalProperties": False}
    schemas = {"Base": record(id=TEXT, next={"allOf": [ref("Base"), record(n=TEXT)]}) | closed}
    schemas["Sub"] = {"allOf": [ref("Base")], **record(["name"], name=TEXT), **closed}
    body = record(base=ref("Base"), sub=ref("Sub"), odd=record(["unlisted"]) | closed)
    api = one(operation(body=body), components={"schemas": schemas})
    api.sent({"sub": {"id": "1", "name": "a", "next": {"id": "2", "n": "b"}}, "odd": {"unlisted": 1}})
    api.refusal({"sub": {"id": 1, "name": "a"}})
    api.refusal({"base": {"name": "a"}})


def test_read_only_fields_are_not_asked_for():
    schemas = {"Id": {**TEXT, "readOnly": True}, "Owner": record(["id", "name"], id=ref("Id"), name=TEXT)}
    body = record(["id", "owner"], id=ref("Id"), owner={"allOf": [ref("Owner"), {"required": ["id"]}]})
    api = one(operation(body=body), components={"schemas": schemas})
    assert list(api.schema()["properties"]) == ["owner"]
    api.sent({"owner": {"name": "Ann"}})


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({**TEXT, "nullable": True}, None, 1),
        ({**TEXT, "nullable": True, "enum": ["a"]}, None, "b"),
        ({"allOf": [TEXT], "nullable": True}, None, 1),
        ({"type": ["string", "null"]}, None, 1),
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"exclusiveMinimum": 0}, 1, 0),
        ({"maximum": "10"}, 10, 11),
        ({**TEXT, "enum": [1, True]}, "true", "2"),
        ({"type": "integer", "enum": ["1"]}, 1, 2),
        ({"type": "array", "items": TEXT, "enum": ["a"]}, ["a"], ["b"]),
        ({"oneOf": [TEXT, {**TEXT, "maxLength": 3}]}, "a", 1),
        ({**TEXT, "pattern": "(?<bad", "required": True, "minLength": "one"}, "", 1),
        (record(nullable=TEXT, example=TEXT), {"nullable": "a"}, {"example": 1}),
    ],
)
def test_schemas_mean_what_the_document_meant(schema, good, bad):
    api = one(operation(body=record(field=schema)))
    api.sent({"field": good})
    api.refusal({"field": bad})


KEYWORDS = "type properties required items enum allOf oneOf not if pattern minimum exclusiveMinimum nullable a $id"
KEYWORDS += (
    " additionalProperties patternProperties multipleOf maxLength examples dependentRequired x-mcp-header $schema"
)
ANYTHING = st.recursive(
    st.sampled_from([None, True, False, 0, -1, 1.5, "string", "array", "object", "(", "a"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS.split()), inner, max_size=4),
    max_leaves=15,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(ANYTHING)
def test_whatever_the_document_has_for_a_schema_the_tools_is_valid(schema):
    api = one(
        operation(body=record(a=ref("A"), b={"items": schema})), components={"schemas": {"A": {"allOf": [schema]}}}
    )
    jsonschema.Draft202012Validator.check_schema(api.schema())
    jsonschema_validator(api.schema())


def test_a_long_chain_of_references_is_cut_where_a_schema_is_full():
    schemas = {f"S{n}": record(next=ref(f"S{(n + 1) % 3000}")) for n in range(3000)}
    api = one(operation(body=ref("S0")), components={"schemas": schemas})
    assert len(api.schema()["$defs"]) < 100
    api.refusal({"next": {"next": 1}})


def test_a_page_of_tools_fits_in_a_message():
    paths = {f"/{n}": {"get": operation(name=f"op{n}", summary="x" * 1000)} for n in range(50)}
    limits = Limits(message_size=20_000)
    with connect(Api(document(paths), app_options={"limits": limits}).app, limits=limits) as client:
        assert len(client.list_tools()) == 50


def reply(status, body=b"", **headers):
    promised = {"200": {"content": {"application/json": {"schema": record(["id"], id={"type": "integer"})}}}}
    response = HttpResponse(status, {name.replace("_", "-"): it for name, it in headers.items()}, body)
    return one(operation(responses=promised), reply=response).call()


def test_a_reply_that_differs_from_the_document_is_delivered():
    assert reply(200, b'{"id":"x"}', content_type="application/json").structured == {"id": "x"}
    for body in b"<html>", b"1e999", b"[" * 300 + b"]" * 300:
        result = reply(200, body, content_type="application/json")
        assert (result.text, bool(result.is_error)) == (body.decode(), False)
    assert reply(200, b"\xe9", content_type="text/plain; charset=latin-1").text == "é"


def test_binary_replies():
    def block(**headers):
        return reply(200, b"\xff", **headers).result["content"][0]

    assert block(content_type="image/png") == {"type": "image", "data": "/w==", "mimeType": "image/png"}
    assert block(content_type="audio/wav") == {"type": "audio", "data": "/w==", "mimeType": "audio/wav"}
    assert block(content_type="application/pdf")["resource"]["blob"] == block()["resource"]["blob"] == "/w=="


def test_an_error_reaches_the_model():
    result = reply(429, b"slow down", retry_after="3")
    assert result.is_error and result.text == "The API replied with HTTP 429.\nretry-after: 3\nslow down"
    assert reply(302, location="/b").is_error and not reply(303, location="/b").is_error


def test_a_key_in_the_query_is_not_repeated_to_the_model():
    response = HttpResponse(200, {"link": f"<{BASE}/a?page=2&api_key=s3cret>"}, b"ok")
    result = one(operation(parameter("api_key", "query")), headers={"api_key": "s3cret"}, reply=response).call()
    assert "page=2" in result.text and "s3cret" not in result.text


def test_yaml_is_read_as_version_1_2():
    text = "a: &a {200: [no, on, 2024-01-01, 12:30, 010, 1e3, '1', !!str 2, ~, true]}\nb: {<<: *a, c: 1}\n"
    values = ["no", "on", "2024-01-01", "12:30", 10, 1000.0, "1", "2", None, True]
    assert parse(text.encode(), "api.yaml") == {"a": {"200": values}, "b": {"200": values, "c": 1}}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("api.json", '{\n"a": }', "line 2"),
        ("api.yaml", "a: 1\n b: 2", "line 2"),
        ("api.yaml", "a: &a [*a]", "inside or before its anchor"),
        ("api.yaml", "a: 1\n---\nb: 2", "several"),
        ("api.yaml", "0: &0 [a]\n" + "".join(f"{n + 1}: &{n + 1} [*{n}, *{n}]\n" for n in range(40)), "too many"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(name, text, cause):
    with pytest.raises(Misuse, match=f"{name}.*{cause}"):
        parse(text.encode(), name)


def test_yaml_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    with pytest.raises(ImportError, match=r"\[yaml\]"):
        parse(b"a: 1", "api.yaml")


def test_a_key_is_hidden_before_a_long_error_is_cut_short():
    key = "k" * 100
    response = HttpResponse(400, {}, f"{'.' * 7950}api_key={key}".encode())
    result = one(operation(parameter("api_key", "query")), headers={"api_key": key}, reply=response).call()
    assert "kk" not in result.text


@pytest.mark.parametrize("url", ["mqtt://api.test", "https://ada:secret@api.test/v1", "https://api.test:port"])
def test_one_operations_unusable_server_does_not_stop_the_others(url, caplog):
    api = Api(document({"/a": {"get": operation(name="a", servers=[{"url": url}]), "put": operation(name="b")}}))
    assert api.names == ["b"]
    assert "'a' (GET '/a') is not served" in caplog.text and "secret" not in caplog.text
