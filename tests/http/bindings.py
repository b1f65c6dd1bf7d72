"""Fixtures that run a test against each binding, as a real server."""

import inspect
import json
import os
from contextlib import ExitStack

import pytest

from tests.http.peer import Peer
from tests.http.processes import gunicorn, serving, uvicorn

# anyio is the same code as trio. sockets runs handlers in place, so it is spared the tests whose handlers wait.
OURS = ["asyncio", "threads", "trio", "sockets"]
COMMANDS = {
    **{runtime: ("-m", "tests.http.served", "{port}", runtime, "1") for runtime in OURS},
    "asgi": uvicorn("tests.http.served:on_asgi"),
    "wsgi": gunicorn("tests.http.served:on_wsgi"),
    "wsgi-streams": gunicorn("tests.http.served:on_wsgi_with_streams", "--threads", "16"),
}


def environment(**limits):
    return {**os.environ, "LIMITS": json.dumps(limits)}


@pytest.fixture(scope="module")
def start():
    started = {}
    with ExitStack() as stack:

        def start(binding):
            if binding not in started:
                env = {**environment(keep_alive_time=0.2), "SECRET": "shared by the workers"}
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
