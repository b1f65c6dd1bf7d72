"""A client's pings on a WebSocket."""

import threading

import pytest
from wsproto.utilities import generate_accept_token

from sansio_mcp import ConnectionClosed, Limits
from sansio_mcp_adapters.threads import connect
from tests.client.mocks import Http


def test_a_server_that_answers_no_ping_is_dropped():
    over = threading.Event()

    def upgrade_and_fall_silent(it):
        accept = generate_accept_token(it.headers["sec-websocket-key"].encode()).decode()
        it.send_response(101)
        for name, value in {"upgrade": "websocket", "connection": "upgrade", "sec-websocket-accept": accept}.items():
            it.send_header(name, value)
        it.end_headers()
        it.hang_up()
        over.wait(60)

    limits = Limits(keep_alive_time=0.02, connection_idle_time=0.05)
    with Http({"GET": upgrade_and_fall_silent}) as server:
        with pytest.raises(ConnectionClosed, match=r"Limits\.connection_idle_time"):
            connect(server.url.replace("http", "ws"), limits=limits).open()
        over.set()
