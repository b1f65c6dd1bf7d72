"""Ctrl-C in a blocking client's program that catches it and goes on, as a shell or a notebook does."""

import gc
import itertools
import os
import signal
import sys
import threading

import pytest

from sansio_mcp import App, Context
from sansio_mcp_adapters import sockets, threads

if sys.platform != "linux":
    pytest.skip("These send signals.", allow_module_level=True)
from tests.stress.client import PARROT
from tests.stress.interrupts import Presser

pytestmark = pytest.mark.parametrize("adapter", [threads, sockets], ids=["threads", "sockets"])
WAYS = {"call": lambda client: client.call_tool("add"), "future": lambda client: client.submit_tool("add").result()}


@pytest.fixture(autouse=True)
def pythons_own_handler():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.disable()
    yield
    gc.enable()
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


def press():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("way", WAYS)
def test_at_every_place_in_a_call_it_is_raised_once_and_the_connection_lives_on(adapter, way, caplog):
    with adapter.connect(PARROT) as client:
        client.call_tool("add")
        transport = client._driver.transport
        for place in itertools.count(1):
            try:
                with Presser(place) as presser:
                    WAYS[way](client)
            except KeyboardInterrupt:
                assert client.call_tool("add").structured_content == 3
            else:
                break
        assert place > 50 and not presser.pressed
        assert client._driver.transport is transport and not client._driver.running
    assert not caplog.records


def test_it_ends_a_wait_and_tells_the_server_even_if_another_thread_gets_the_signal(adapter):
    app, cancelled = App("slow"), threading.Event()

    @app.tool
    def add(ctx: Context) -> None:
        press()
        while not ctx.cancelled:
            cancelled.wait(0.005)
        cancelled.set()

    with adapter.connect(app) as client:
        with pytest.raises(KeyboardInterrupt):
            client.call_tool("add")
        while not cancelled.is_set():
            client.request("tools/list")


def test_a_second_press_is_not_held_back(adapter):
    reached = []

    def stuck(session):
        for count in range(3):
            reached.append(count)
            press()
        yield from ()

    with adapter.connect(PARROT) as client, pytest.raises(KeyboardInterrupt):
        client.run(stuck)
    assert reached == [0, 1]


def test_the_programs_own_handler_is_left_alone(adapter):
    heard = []

    def pressing(session):
        press()
        return (yield from session.call_tool("add")), len(heard)

    with adapter.connect(PARROT) as client:
        signal.signal(signal.SIGINT, lambda *_: heard.append(True))
        try:
            assert client.run(pressing)[1] == 1
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_during_a_call_gets_pythons_own_handler(adapter):
    def forking(session):
        yield from ()
        return os.fork() or os._exit(signal.getsignal(signal.SIGINT) is not signal.default_int_handler)

    with adapter.connect(PARROT) as client:
        assert os.waitpid(client.run(forking), 0)[1] == 0
