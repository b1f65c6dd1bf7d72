"""A host for weather.py. A tool's `content` is for a model to read; its structured content is for code to use."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from sansio_mcp import types
from sansio_mcp_adapters.threads import connect

SERVER = [sys.executable, Path(__file__).with_name("weather.py")]


def briefing(state: str, model: Callable[[str, Sequence[types.Content]], str]) -> tuple[str, list[str]]:
    """What `model` says of a state's alerts, and the areas where they are severe."""
    with connect(SERVER) as client:
        result = client.call_tool("alerts", {"state": state})
    summary = model(f"Summarize the weather alerts for {state}.", result.content)
    alerts = [] if result.is_error else result.structured_content
    return summary, [alert["area"] for alert in alerts if alert["severity"] == "severe"]


def quote(prompt: str, content: Sequence[types.Content]) -> str:
    """Put a call to your own model here."""
    return "\n".join([prompt, *(block.text for block in content if isinstance(block, types.TextContent))])


if __name__ == "__main__":
    summary, severe = briefing(sys.argv[1] if sys.argv[1:] else "CA", quote)
    print(summary)
    print("Severe in:", ", ".join(severe) or "nowhere")
