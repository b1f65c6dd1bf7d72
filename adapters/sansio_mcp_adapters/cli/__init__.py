"""The `sansio-mcp` command."""

import argparse
import sys
from collections.abc import Sequence

from sansio_mcp import McpError

from . import serve


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="sansio-mcp", description="Serve and use the Model Context Protocol.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    serve.describe(commands.add_parser("serve", help="serve an App from a Python file"))
    options = parser.parse_args(arguments)
    try:
        options.command(options)
    except McpError as error:
        print(f"sansio-mcp: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
