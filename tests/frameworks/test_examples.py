"""Each example of docs/embedding.md, in its real framework, against the official client."""

import asyncio
import base64
import os
import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing

import httpx2
import pytest
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from tests.http.peer import Peer
from tests.http.processes import gunicorn, serving, uvicorn
from tests.needs import ROOT

EXAMPLES = ROOT / "docs" / "examples"
SECRET = "a secret for these tests only"
ENVIRONMENT = {**os.environ, "SECRET_KEY": SECRET, "PYTHONPATH": f"{EXAMPLES}{os.pathsep}{ROOT}"}
MODES = ("auto", "legacy")


def call(url, tool, arguments, mode="auto", agree=True, **http):
    async def answer(context, params):
        return types.ElicitResult(action="accept", content={}) if agree else types.ElicitResult(action="decline")

    async def main():
        async with httpx2.AsyncClient(trust_env=False, **http) as carrier:
            transport = streamable_http_client(url, http_client=carrier)
            async with Client(transport, mode=mode, elicitation_callback=answer) as client:
                assert [listed.name for listed in (await client.list_tools()).tools] == [tool]
                return (await client.call_tool(tool, arguments)).content[0].text

    return asyncio.run(main())


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(uvicorn("in_fastapi:api"), id="fastapi"),
        pytest.param(gunicorn("in_flask:site"), id="flask"),
        pytest.param(gunicorn("in_aiohttp:site", "-k", "aiohttp.GunicornWebWorker"), id="aiohttp"),
    ],
)
def test_both_eras_are_served(command):
    with serving(*command, env=ENVIRONMENT) as server:
        assert [call(server.url, "add", {"a": 1, "b": 2}, mode) for mode in MODES] == ["3", "3"]
        with Peer(server.port) as peer:
            assert peer.post(peer.calling("add", a=1, b=2), path="/mcp/").status == 200
        assert "Traceback" not in server.output()


def test_open_gets_do_not_starve_two_workers():
    with serving(*gunicorn("in_flask:site"), env=ENVIRONMENT) as server, Peer(server.port) as peer:
        peer.initialize()
        assert [peer.get().status for _ in range(4)] == [405] * 4
        assert peer.call("add", a=1, b=2).text == "3"


@pytest.mark.parametrize("mode", MODES)
def test_lambda_serves_function_url_events(mode, monkeypatch):
    monkeypatch.setenv("SECRET_KEY", SECRET)
    handler = runpy.run_path(str(EXAMPLES / "in_lambda.py"))["handler"]

    def invoke(request):
        event = {
            "version": "2.0",
            "rawPath": request.url.path,
            "headers": dict(request.headers),
            "requestContext": {"domainName": request.url.host, "http": {"method": request.method}},
            "isBase64Encoded": mode == "legacy",
        }
        if request.content:
            event["body"] = (base64.b64encode(request.content) if mode == "legacy" else request.content).decode()
        reply = handler(event, None)
        return httpx2.Response(reply["statusCode"], headers=reply["headers"], content=reply["body"])

    url = "https://abc.lambda-url.eu-west-1.on.aws/"
    assert call(url, "add", {"a": 1, "b": 2}, mode, transport=httpx2.MockTransport(invoke)) == "3"


def test_django_checks_the_user_confirms_and_rolls_back(tmp_path):
    environment = {**ENVIRONMENT, "DATABASE": str(tmp_path / "site.db")}
    cookie = subprocess.check_output([sys.executable, "-m", "tests.frameworks.django_site"], env=environment, text=True)
    admin = {"cookies": {"sessionid": cookie.strip()}}

    def groups():
        with closing(sqlite3.connect(tmp_path / "site.db")) as database:
            return {name for (name,) in database.execute("select name from auth_group")}

    with serving(*gunicorn("tests.frameworks.django_site:application"), env=environment) as server:

        def delete(*names, **options):
            return call(server.url, "delete_groups", {"names": names}, **options)

        assert delete("red") == delete("red", mode="legacy") == "You may not delete groups."
        assert delete("red", agree=False, **admin) == "Not confirmed."
        assert delete("red", "pink", **admin) == "There is no group pink."
        assert groups() == {"red", "green", "blue"}
        assert delete("red", "green", **admin) == "Deleted by admin."
        assert groups() == {"blue"}
