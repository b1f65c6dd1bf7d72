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


def pytest_collection_modifyitems(items):
    """The first test of test_everywhere.py has every combination. Each of the others has a third of them."""
    tests = {}

    def wanted(item):
        if item.path.name != "test_everywhere.py":
            return True
        number, chosen = tests.setdefault(item.originalname, len(tests)), item.callspec.params
        place = list(ADAPTERS).index(chosen["adapter"]) + list(TRANSPORTS).index(chosen["connect"])
        return number == 0 or (place + number) % 3 == 0

    items[:] = filter(wanted, items)
