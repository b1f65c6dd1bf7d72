"""Kinds of fault from advisories that lie outside the broker. specification/sign_in.tsv lists them all."""

import json
import subprocess
import sys
import threading
from contextlib import suppress

from sansio_mcp.http.values import HttpRequest
from sansio_mcp_adapters.oauth import Browser, OAuthError
from sansio_mcp_adapters.oauth.fetch import fetch
from tests.auth.world import World

# Any attempt to start a program or open a link ends the command.
WATCHED = """
import sys
from sansio_mcp_adapters.cli import main
starts = {"subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.startfile", "webbrowser.open"}
sys.addaudithook(lambda event, args: event in starts and sys.exit(f"{event} {args}"))
sys.exit(main())
"""


def test_a_clients_callback_page_repeats_nothing_from_its_address():
    world, pages, browsed = World(), [], threading.Event()

    def browse(url):
        redirect = world.visit(url) + "&error=marker&error_description=marker"
        pages.extend(fetch(HttpRequest("GET", it)) for it in (redirect.replace("state=", "state=marker"), redirect))
        browsed.set()

    with suppress(OAuthError):
        world.call(world.client(Browser(open=browse)))
    assert browsed.wait(10)  # The sign-in can end before the browser has read its last page.
    assert [(page.headers["content-type"][:10], b"marker" in page.body) for page in pages] == [
        ("text/plain", False)
    ] * 2


def test_an_installed_servers_name_is_only_ever_data(tmp_path):
    name = 'a & b | "c" $(d)'
    (tmp_path / "shop.py").write_text(f"from sansio_mcp import App\napp = App({name!r})\n")
    command = [sys.executable, "-c", WATCHED, "install", "shop.py", "--config", "mcp.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [*json.loads((tmp_path / "mcp.json").read_text())["mcpServers"]] == [name]
