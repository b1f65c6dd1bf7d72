"""faulty_server over HTTP."""

import sys

from sansio_mcp_adapters import run
from sansio_mcp_adapters.asgi import asgi
from sansio_mcp_adapters.wsgi import wsgi
from tests.adapters.faulty_server import app

on_asgi, on_wsgi, on_wsgi_with_streams = asgi(app), wsgi(app), wsgi(app, streams=True)

if __name__ == "__main__":
    run(app, sys.argv[1], runtime=sys.argv[2])
