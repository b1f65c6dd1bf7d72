"""Real servers, and an authorization server that we did not write: oidc-provider."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from joserfc import jwk

from tests.needs import node_module, program

HERE = Path(__file__).parent
KEY = jwk.ECKey.generate_key("P-256")


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def await_listener(process, url):
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0:
                return
        time.sleep(0.02)
    pytest.fail("The server exited.")


@pytest.fixture(scope="module")
def issuer():
    node_module("oidc-provider")
    keys = json.dumps({"keys": [KEY.as_dict(private=False)]})
    with running(program("node"), HERE / "issuer.mjs", keys, stdout=subprocess.PIPE) as process:
        yield next(line for line in process.stdout if line.startswith("issuer ")).split()[1]
