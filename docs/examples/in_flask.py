"""gunicorn -w 2 in_flask:site"""

import os

from flask import Flask

from sansio_mcp import App
from sansio_mcp_adapters.wsgi import wsgi

app = App("calc", secret=os.environ["SECRET_KEY"])


@app.tool
def add(a: int, b: int) -> int:
    return a + b


site = Flask(__name__)
mcp = wsgi(app)
site.add_url_rule("/mcp", "mcp", lambda: mcp, methods=["POST", "GET", "DELETE", "OPTIONS"], strict_slashes=False)
