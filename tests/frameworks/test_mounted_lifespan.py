"""uvicorn ends by raising SIGTERM again, so nothing that waits for the process's exit is run."""

import signal
import subprocess
import sys

from sansio_mcp_adapters.threads import connect
from tests.needs import free_port, posix_only, python_module

SERVER = """
import asyncio
from contextlib import asynccontextmanager

from fastapi import FastAPI

from sansio_mcp import App
from sansio_mcp.extensions.tasks import Tasks
from sansio_mcp_adapters.asgi import asgi


@asynccontextmanager
async def lifespan(app):
    print("entered", flush=True)
    yield
    print("left", flush=True)


app = App("reports", lifespan=lifespan)
Tasks(app)


@app.tool(task="required")
async def report() -> None:
    print("begun", flush=True)
    await asyncio.sleep(1)
    print("finished", flush=True)


mcp = asgi(app)
api = FastAPI(lifespan=lambda _: mcp)
api.add_route("/mcp", mcp)
"""


@posix_only("SIGTERM")
def test_a_mounted_app_finishes_its_tasks_and_leaves_its_lifespan_on_sigterm(tmp_path):
    python_module("fastapi")
    python_module("uvicorn")
    (tmp_path / "reports.py").write_text(SERVER)
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "reports:api", "--port", str(port), "--no-access-log"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("running on" in line for line in server.stderr)
            with connect(f"http://127.0.0.1:{port}/mcp") as client:
                client.start_task("report", {})
            assert [server.stdout.readline() for _ in range(2)] == ["entered\n", "begun\n"]
            server.send_signal(signal.SIGTERM)
            assert server.stdout.read().split() == ["finished", "left"]
        finally:
            server.kill()
