"""Usage: python_peers.py mcp|fastmcp|zeromcp [PORT]"""

import sys

name, port = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else None

if name == "mcp":
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("bench", log_level="WARNING")
elif name == "fastmcp":
    from fastmcp import FastMCP

    server = FastMCP("bench")
else:
    from zeromcp import McpServer

    server = McpServer("bench")

from tools import add, echo, rows  # noqa: E402

if name == "mcp":
    server.tool()(add), server.tool()(rows), server.tool(structured_output=False)(echo)
    server.run("streamable-http", port=port, json_response=True) if port else server.run()
elif name == "fastmcp":
    server.tool(add), server.tool(rows), server.tool(echo, output_schema=None)
    http = {"transport": "http", "port": port, "json_response": True} if port else {}
    server.run(show_banner=False, log_level="WARNING", **http)
else:
    server.tool(add), server.tool(rows), server.tool(echo)
    server.serve("127.0.0.1", port, background=False) if port else server.stdio()
