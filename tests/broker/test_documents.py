"""Clients' metadata documents are cached, and strangers cannot hold up a client that users have signed in with."""

import attrs
import pytest

from sansio_mcp import Limits
from sansio_mcp.http.values import HttpResponse
from tests.broker.provider import reply
from tests.broker.world import REDIRECT, Client, World

DATE = "Sat, 02 Jan 2027 10:00:00 GMT"


def published(world, name="host", headers=()):
    url = f"https://{name}.example/client.json"
    document = reply({"client_id": url, "client_name": name, "redirect_uris": [REDIRECT]})
    world.sites[url] = attrs.evolve(document, headers={**document.headers, **dict(headers)})
    return Client(world, url)


def while_fetching(client, meanwhile):
    """What `meanwhile` gives in the midst of a fetch of this client's document."""
    sites, seen = client.world.sites, []
    document = sites[client.id]

    def slow(request):
        sites[client.id] = document
        seen.append(meanwhile())
        return document

    sites[client.id] = slow
    assert client.page().status == 200
    return seen[0]


@pytest.mark.parametrize(
    ("headers", "lifetime"),
    [
        ({}, 600),
        ({"cache-control": "public, Max-Age=120"}, 120),
        ({"cache-control": 'max-age="120"', "age": "100"}, 20),
        ({"cache-control": "max-age=31536000"}, 600),
        ({"date": DATE, "expires": DATE.replace("10:00", "10:01")}, 60),
        ({"cache-control": "max-age=30", "expires": "0"}, 30),
        ({"cache-control": "max-age=120, no-cache"}, 0),
        ({"cache-control": "no-store"}, 0),
        ({"cache-control": "max-age=nan"}, 0),
        ({"cache-control": "max-age=" + "9" * 400}, 0),
        ({"expires": "0"}, 0),
    ],
)
def test_a_document_is_kept_for_as_long_as_its_headers_say(world, headers, lifetime):
    client, start = published(world, headers=headers), world.now
    client.page()
    if lifetime:
        world.now = start + lifetime - 1
        assert client.page().status == 200
    assert world.fetched.count(client.id) == 1
    world.now = start + lifetime
    assert client.page().status == 200
    assert world.fetched.count(client.id) == 2


@pytest.mark.parametrize("response", [HttpResponse(500), reply({"redirect_uris": [REDIRECT]})])
def test_a_failure_is_not_kept(world, response):
    world.sites["https://host.example/client.json"] = response
    assert Client(world, "https://host.example/client.json").page().status == 400
    assert published(world).page().status == 200


def test_a_document_that_was_withdrawn_is_not_used_again(world):
    client = published(world, headers={"cache-control": "max-age=0"})
    client.tokens()
    seen = []

    def gone(request):
        world.sites[client.id] = HttpResponse(404)
        seen.append(client.page().status)
        return HttpResponse(404)

    world.sites[client.id] = HttpResponse(404)
    assert client.page().status == 400
    world.sites[client.id] = gone
    assert (client.page().status, seen) == (400, [400])


@pytest.mark.parametrize("headers", [{}, {"cache-control": "no-store"}])
def test_a_known_client_does_not_wait_behind_strangers(headers):
    world = World(limits=Limits(client_fetches=1))
    known, new = published(world, "known", headers), published(world, "new")
    known.tokens()
    world.now += 3600
    assert while_fetching(published(world, "stranger"), lambda: (known.page().status, new.page().status)) == (200, 503)


def test_after_a_restart_a_refresh_makes_a_client_known_again():
    world = World(limits=Limits(client_fetches=1))
    client = published(world)
    tokens = client.tokens()
    world.restart()
    assert client.refresh({"refresh_token": "made.up"})["error"] == "invalid_grant"
    assert while_fetching(published(world, "stranger"), lambda: client.page().status) == 503
    client.refresh(tokens)
    assert while_fetching(published(world, "another"), lambda: client.page().status) == 200


def test_a_crowd_that_names_a_known_client_takes_one_fetch():
    world = World(limits=Limits(client_fetches=1))
    client = published(world, headers={"cache-control": "max-age=0"})
    client.tokens()
    assert while_fetching(client, lambda: [client.page().status for _ in range(3)]) == [200] * 3
    assert world.fetched.count(client.id) == 2


def test_strangers_evict_only_strangers():
    world = World(limits=Limits(client_documents=2))
    known, strangers = published(world), [published(world, f"stranger{number}") for number in range(3)]
    known.tokens()
    for client in [*strangers, known, strangers[2], strangers[0]]:
        assert client.page().status == 200
    assert [world.fetched.count(client.id) for client in [known, *strangers]] == [1, 2, 1, 1]
