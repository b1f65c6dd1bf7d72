import re
import sys
import threading
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sansio_mcp.app.templates import TemplateIndex, UriTemplate


@pytest.mark.parametrize(
    ("template", "uri", "values"),
    [
        ("x://a", "x://a", {}),
        ("x://{a}/{b}", "x://caf%C3%A9/a%20b+c", {"a": "café", "b": "a b+c"}),
        ("x://{a}", "x://a/b", None),
        ("x://{a}", "x://", None),
        ("x://{a}", "x://a?q=1", None),
        ("x://{a}", "x://1..5", {"a": "1..5"}),
        ("x://{a}", "x://%252e%252e", {"a": "%2e%2e"}),
        ("x://{a,b}", "x://1,2", {"a": "1", "b": "2"}),
        ("x://{name}{.ext}", "x://a.tar.gz", {"name": "a.tar", "ext": "gz"}),
        ("x://{a}/{+path}/meta", "x://1/b/meta/c/meta", {"a": "1", "path": "b/meta/c"}),
        ("x://{+path}/{name}", "x://a/b/c", {"path": "a/b", "name": "c"}),
        ("x://host{+path}", "x://host/a/b", {"path": "/a/b"}),
        ("file://{+path}", "file:///a/b", {"path": "/a/b"}),
        ("x://a{/b,c}", "x://a/1/2", {"b": "1", "c": "2"}),
        ("x://{a}{/rest*}", "x://1/2/3", {"a": "1", "rest": ["2", "3"]}),
        ("x://{a}{/rest*}", "x://1", {"a": "1", "rest": []}),
        ("x://a{/rest*}", "x://ab", None),
        ("x://{ids*}", "x://1,2%2C3", {"ids": ["1", "2,3"]}),
        ("x://{a}{#part}", "x://1#b/c", {"a": "1", "part": "b/c"}),
        ("x://{id}{?p,q}", "x://a", {"id": "a"}),
        ("x://{id}{?p,q}", "x://a?q=1", {"id": "a", "q": "1"}),
        ("x://{id}{?p,q}", "x://a?q=..%2F&other=1&p=", {"id": "a", "p": "", "q": "../"}),
        ("x://{+path}{?p}{&q}", "x://a/b?q=1&p=2", {"path": "a/b", "p": "2", "q": "1"}),
        ("x://a{?tag*}", "x://a?tag=1&tag=b%26c", {"tag": ["1", "b&c"]}),
        ("x://a?v=1&q={q}{&n}", "x://a?n=2&q=b&v=1", {"q": "b", "n": "2"}),
        ("x://a?v=1{&n}", "x://a?v=2", None),
        ("x://a?q={q}", "x://a", None),
        ("x://a{?q}{#part}", "x://a?q=1#2", {"q": "1", "part": "2"}),
        ("x://a&b/{c}", "x://a&b/1", {"c": "1"}),
    ],
)
def test_matching(template, uri, values):
    assert UriTemplate(template).match(uri) == values


def test_only_query_variables_are_optional():
    template = UriTemplate("x://{a}{/b}?c={c}{&d,e}")
    assert (template.variables, template.optional) == (("a", "b", "c", "d", "e"), {"d", "e"})


@pytest.mark.parametrize(
    ("template", "fault"),
    [
        ("x://{a", "no partner"),
        ("x://a}", "no partner"),
        ("x://{}", "not supported"),
        ("x://{a:0}", "not supported"),
        ("x://{=a}", "not supported"),
        ("x://{a}/{a}", "twice"),
        ("x://{a}{b}", "nothing separates"),
        ("x://{+a}/{+b}", "both span"),
        ("x://a{?q}/b", "follows the query"),
        ("x://a{&q}", "outside the query"),
    ],
)
def test_a_bad_template_is_refused_with_its_fault(template, fault):
    with pytest.raises(ValueError, match=fault):
        UriTemplate(template)


ESCAPES = [
    "..",
    "%2e%2E",
    ".%2e",
    "..%5Ca",
    "a\\..\\b",
    "..%20",
    "a%2Fb",
    "a%2fb",
    "a%00",
    "a\0",
    "%5Ca",
    "C:%5Ca",
    "%ff",
]


@pytest.mark.parametrize("template", ["x://d/{v}", "x://d/{+v}", "x://d{/v}", "x://d{/v*}", "x://d/{v*}{?q}"])
@pytest.mark.parametrize("value", ESCAPES)
def test_a_path_variable_cannot_leave_its_directory(template, value):
    with pytest.raises(ValueError, match=r"^v: "):
        UriTemplate(template).match("x://d/" + value)


@pytest.mark.parametrize("template", ["x://d/{+v}", "x://d{/v*}"])
@pytest.mark.parametrize("value", ["a/../b", "a/..", "/etc/passwd"])
def test_nor_can_one_that_spans_segments(template, value):
    with pytest.raises(ValueError, match=r"^v: "):
        UriTemplate(template).match("x://d/" + value)


def test_a_query_variable_given_twice_is_refused():
    with pytest.raises(ValueError, match=r"^q: "):
        UriTemplate("x://a{?q}").match("x://a?q=1&q=2")


def test_input_that_would_make_a_regex_backtrack_is_settled():
    assert UriTemplate("x://{a}-{b}-{c}-{d}-{e}!").match("x://" + "-" * 1_000_000 + "/!") is None


@settings(derandomize=True, deadline=None, max_examples=400)
@given(
    st.lists(st.sampled_from(["-", "/", "-/", "/a", "a-"]), max_size=3), st.integers(0, 4), st.text("a-/", max_size=9)
)
def test_a_uri_matches_exactly_when_a_regex_would(separators, wide, text):
    parts = [(f"{{+v{i}}}", ".+") if i == wide else (f"{{v{i}}}", "[^/]+") for i in range(len(separators) + 1)]
    template, pattern = ("".join(p[k] + s for p, s in zip(parts, [*separators, ""], strict=True)) for k in (0, 1))
    try:
        matched = UriTemplate(template).match(text) is not None
    except ValueError as error:
        matched = "absolute" in str(error)
    assert matched == bool(re.fullmatch(pattern, text))


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1).map(lambda text: "id" + re.sub(r"[/\\\0]", "", text)), st.text())
def test_matching_undoes_expansion(name, query):
    uri = f"x://{quote(name, safe='')}?q={quote(query, safe='')}"
    assert UriTemplate("x://{name}{?q}").match(uri) == {"name": name, "q": query}


def test_the_index_prefers_the_most_specific_template_whatever_the_order():
    texts = ["x://{+all}", "x://{a}/{b}", "x://{a}/profile", "x://users/{b}", "x://{one}"]
    for order in (texts, texts[::-1]):
        index = TemplateIndex()
        for text in order:
            index.add(UriTemplate(text), text)
        uris = ["x://1/2/3", "x://1/2", "x://1/profile", "x://users/2", "x://1"]
        assert [index.match(uri)[0] for uri in uris] == texts
        index.remove("x://users/{b}")
        assert index.match("x://users/2") == ("x://{a}/{b}", {"a": "users", "b": "2"})
        assert index.match("y://1") is None


@pytest.mark.parametrize(
    ("best", "other", "uri", "values"),
    [
        ("x://docs/intro{/page}", "x://docs/{name}{/page}", "x://docs/intro", {}),
        ("x://docs/intro{/page}", "x://docs/{name}", "x://docs/intro", {}),
        ("x://docs/intro{/page}", "x://docs/{name}{/page}", "X://docs/%69ntro", {}),
        ("x://docs/{name}{/page}", "x://docs/{+path}", "x://docs/intro", {"name": "intro"}),
        ("x://docs/{name}", "x://docs/{title}{/page}", "x://docs/intro", {"name": "intro"}),
        ("x://docs/intro{/page}", "x://docs/{name}{;page}{;part}", "x://docs/intro", {}),
        ("x://docs/{name}{/page*}", "x://{+path}", "x://docs/intro", {"name": "intro", "page": []}),
    ],
)
def test_a_template_with_variables_left_out_is_ranked_by_what_is_left(best, other, uri, values):
    for order in ([best, other], [other, best]):
        index = TemplateIndex()
        for text in order:
            index.add(UriTemplate(text, omissible=["page", "part"]), text)
        assert index.match(uri) == (best, values)
        index.remove(best)
        assert index.match(uri)[0] == other
        index.remove(other)
        assert index.match(uri) is None


@pytest.mark.parametrize("form", ["x://k%d/{a}", "x://{a}/k%d", "x://{a}/all/k%d/{b}{?q}"])
def test_the_index_tries_few_of_many_templates(form, monkeypatch):
    index, tried, match = TemplateIndex(), [], UriTemplate._match_escaped
    for n in range(1000):
        index.add(UriTemplate(form % n), n)
    monkeypatch.setattr(UriTemplate, "_match_escaped", lambda self, uri: tried.append(self) or match(self, uri))
    assert index.match((form % 7).replace("{?q}", "").format(a=1, b=2))[0] == 7
    assert 1 <= len(tried) <= 3


def test_templates_added_and_removed_by_many_threads_are_all_found():
    index, interval = TemplateIndex(), sys.getswitchinterval()

    def register(first):
        for number in range(first, 1600, 8):
            index.add(passing := UriTemplate(f"data://p{number // 8}/{{name}}.passing{first}"), None)
            index.remove(passing.text)
            index.add(UriTemplate(f"data://p{number // 8}/{{name}}.t{number:04}"), number)

    threads = [threading.Thread(target=register, args=(it,)) for it in range(8)]
    sys.setswitchinterval(1e-6)
    try:
        [it.start() for it in threads], [it.join() for it in threads]
    finally:
        sys.setswitchinterval(interval)
    assert [index.match(f"data://p{it // 8}/x.t{it:04}")[0] for it in range(1600)] == list(range(1600))
