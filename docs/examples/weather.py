"""A weather server on bundled sample data: sansio-mcp serve weather.py"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sansio_mcp import App, ToolError
from sansio_mcp_adapters import run

DATA = json.loads(Path(__file__).with_name("weather.json").read_text())

app = App("weather", version="1.0")


@dataclass
class Alert:
    event: str
    area: str
    severity: Literal["minor", "moderate", "severe"]


@dataclass
class Forecast:
    summary: str
    high_c: float
    low_c: float


@app.tool
def alerts(state: str) -> list[Alert]:
    """List the weather alerts for a US state.

    Args:
        state: A two-letter code, such as CA.
    """
    return [Alert(it["event"], it["area"], it["severity"]) for it in DATA["alerts"] if it["state"] == state.upper()]


@app.tool
def forecast(city: str) -> Forecast:
    """Give today's forecast for a city."""
    if city not in DATA["forecasts"]:
        raise ToolError(f"No forecast for {city!r}. Try {', '.join(DATA['forecasts'])}.")
    return Forecast(**DATA["forecasts"][city])


if __name__ == "__main__":
    run(app)
