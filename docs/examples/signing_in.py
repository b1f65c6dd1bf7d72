import os

from sansio_mcp_adapters.oauth import CredentialsFile, OAuth
from sansio_mcp_adapters.threads import connect

auth = OAuth(client_name="Notes", storage=CredentialsFile("~/.config/notes/credentials.json"))
with connect(os.environ["MCP_URL"], auth=auth) as client:
    print(client.call_tool("add_note", {"text": "buy milk"}).content[0].text)
