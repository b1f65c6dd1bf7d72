"""Runs only the SQL that the user confirmed: DATABASE=notes.db sansio-mcp serve query.py"""

import os
import sqlite3
from contextlib import closing
from typing import Any

from sansio_mcp import App, Context, ToolError
from sansio_mcp_adapters import run

app = App("query", version="1.0")


@app.tool
def query(sql: str, ctx: Context) -> list[list[Any]]:
    """Run one SQL statement, once the user has confirmed it, and return its rows."""
    if not ctx.confirm(f"Run this statement?\n\n{sql}"):
        raise ToolError("The user did not confirm the statement.")
    try:
        with closing(sqlite3.connect(os.environ.get("DATABASE", "example.db"))) as database, database:
            return [list(row) for row in database.execute(sql)]
    except sqlite3.Error as error:
        raise ToolError(f"SQLite says: {error}") from None


if __name__ == "__main__":
    run(app)
