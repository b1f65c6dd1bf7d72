import os

from sansio_mcp import App, Context
from sansio_mcp_adapters.oauth import ResourceServer
from sansio_mcp_adapters.threads import serve

app = App("notes")


@app.tool(scopes=["notes:write"])
def add_note(text: str, ctx: Context) -> str:
    return f"{ctx.principal} noted: {text}"


url = os.environ["MCP_URL"]
serve(app, listen=url, auth=ResourceServer(url, issuer=os.environ["ISSUER"], scopes=["notes:read"]))
