import contextlib
import logging
import tempfile

import pytest

from tests.client.harness import ADAPTERS, TRANSPORTS, Servers


@pytest.fixture(params=ADAPTERS)
def adapter(request, caplog):
    adapter = ADAPTERS[request.param](request.param)
    yield adapter
    adapter.stop()
    failures = [it for it in caplog.get_records("call") if it.levelno >= logging.ERROR and "background" in it.message]
    assert not failures


@pytest.fixture(scope="session")
def servers():
    with tempfile.TemporaryDirectory() as folder, Servers(folder) as servers:
        yield servers


@pytest.fixture(params=TRANSPORTS)
def connect(request, adapter, servers, version):
    """Opens a client to server.py, for each adapter, transport and era."""
    with contextlib.ExitStack() as stack:

        def connect(**options):
            target, own = TRANSPORTS[request.param](servers, adapter, stack)
            return stack.enter_context(adapter.connect(target, versions=[version], **own, **options))

        connect.transport = request.param
        yield connect
