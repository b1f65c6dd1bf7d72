"""Web pages, in headless Chromium."""

import json
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from sansio_mcp import App
from tests.adapters.hosted import served
from tests.needs import node_module, program


def test_an_allowed_page_calls_a_tool_by_websocket_and_by_fetch_and_a_foreign_page_cannot(tmp_path):
    node_module("playwright-core")
    script = [program("node"), Path(__file__).with_name("page.mjs"), program("chromium", "chromium-browser")]
    app, callers = App("notes"), []
    app.tool(lambda page: callers.append(page) or "noted", name="note")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, args=[0.05], daemon=True).start()
        pages = [f"http://{name}.test:{site.server_port}" for name in ("allowed", "foreign")]
        with served("asyncio", app, allowed_origins=pages[:1]) as url:
            outcomes = json.loads(subprocess.check_output([*script, url, *pages], timeout=90))
        site.shutdown()
    assert outcomes == [["noted", "noted"], ["refused", "refused"]]
    assert callers == ["allowed.test"] * 2
