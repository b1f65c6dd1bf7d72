"""The conformance suite's fixtures for tasks and skills, which server.py adds to its own."""

import time
from pathlib import Path

from sansio_mcp import Context, RpcError, ToolError
from sansio_mcp.extensions.skills import Skills
from sansio_mcp.extensions.tasks import Tasks
from sansio_mcp_adapters.skills import read_skills


def field(name):
    return {"type": "object", "properties": {name: {"type": "string"}}}


def add_fixtures(app):
    Skills(app, read_skills(Path(__file__).with_name("skills")))
    tasks = Tasks(app)

    @app.tool
    def greet(name: str) -> str:
        """Is never a task."""
        return f"Hello, {name}!"

    @app.tool(task="optional")
    def slow_compute(ctx: Context, seconds: float = 0, label: str = "") -> str:
        """Takes its time."""
        end = time.monotonic() + seconds
        while time.monotonic() < end and not ctx.cancelled:
            time.sleep(0.02)
        return f"Computed {label}."

    @app.tool(task="required")
    def failing_job() -> str:
        """Fails as a tool."""
        raise ToolError("The job failed.")

    @app.tool(task="optional")
    def protocol_error_job() -> str:
        """Fails as a request."""
        raise RpcError(-32603, "The job broke.")

    @app.tool(task="optional")
    def confirm_delete(filename: str, ctx: Context) -> str:
        """Asks one question."""
        return f"Deleted {filename}." if ctx.confirm(f"Delete {filename}?") else "Kept."

    @app.tool(task="optional")
    def multi_input(ctx: Context) -> str:
        """Asks two at once."""
        return str(ctx.gather(lambda: ctx.elicit("Your name?", field("name")), lambda: ctx.confirm("Go on?")))

    @app.tool(task="required", task_marked=True)
    def test_tool_with_task(ctx: Context) -> str:
        """Asks, and then becomes a task."""
        answer = ctx.elicit("Your name?", field("name"), key="user_name")
        tasks.begin(ctx)
        return f"Hello, {answer['name']}!"
