"""An app served on any async runtime, beside the test."""

import importlib
import threading
from contextlib import ExitStack, contextmanager
from functools import partial

import uvicorn
from anyio.from_thread import start_blocking_portal

from sansio_mcp_adapters.asgi import asgi
from tests.client.harness import wait_until
from tests.needs import free_port


@contextmanager
def served(runtime, app, listen="ws://127.0.0.1:0/mcp", **options):
    """In this process. Gives the URL."""
    with ExitStack() as stack:
        if runtime == "asgi":
            config = uvicorn.Config(asgi(app, **options), port=free_port(), log_config=None)
            server = uvicorn.Server(config)
            (thread := threading.Thread(target=server.run)).start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            wait_until(lambda: server.started)
            yield f"ws://127.0.0.1:{config.port}/mcp"
        else:
            portal = stack.enter_context(start_blocking_portal("trio" if runtime == "trio" else "asyncio"))
            serve, urls = importlib.import_module(f"sansio_mcp_adapters.{runtime}").serve, []
            stack.callback(portal.start_task_soon(partial(serve, app, listen, ready=urls.append, **options)).cancel)
            yield wait_until(lambda: urls)[0]
