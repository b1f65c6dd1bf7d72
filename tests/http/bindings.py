"""Fixtures that run a test against each binding, as a real server."""

import inspect
import json
import os
from contextlib import ExitStack

import pytest
from joserfc import jwk

from tests.client.mocks import Http
from tests.http.peer import Peer
from tests.http.processes import gunicorn, serving, uvicorn

# sockets runs handlers in place, so it is spared the tests whose handlers wait.
OURS = ["asyncio", "threads", "anyio", "trio", "sockets"]


def commands(module, wsgi_workers):
    return {
        **{runtime: ("-m", module, "{port}", runtime, "1") for runtime in OURS},
        "asgi": uvicorn(f"{module}:on_asgi"),
        "wsgi": gunicorn(f"{module}:on_wsgi", "-w", wsgi_workers),
        "wsgi-streams": gunicorn(f"{module}:on_wsgi_with_streams", "--threads", "16"),
    }


COMMANDS = commands("tests.http.served", "2")
KEY = jwk.ECKey.generate_key("P-256", {"kid": "one"})


def environment(**limits):
    return {**os.environ, "LIMITS": json.dumps(limits)}


@pytest.fixture(scope="module")
def start():
    started = {}
    with ExitStack() as stack:
        keys = stack.enter_context(Http({"GET": lambda it: it.reply(200, {"keys": [KEY.as_dict(private=False)]})}))

        def start(binding):
            if binding not in started:
                env = {**environment(keep_alive_time=0.2), "SECRET": "shared by the workers", "KEYS": keys.url}
                started[binding] = stack.enter_context(serving(*COMMANDS[binding], env=env))
            return started[binding]

        yield start
        assert [server.output() for server in started.values() if "Traceback" in server.output()] == []


@pytest.fixture(params=COMMANDS)
def binding(request):
    return request.param


@pytest.fixture
def peer(start, binding, request):
    if binding == "sockets" and '"wait"' in inspect.getsource(request.function):
        pytest.skip("A handler that waits holds up all others on sockets.")
    with Peer(start(binding).port, "alice") as peer:
        yield peer
