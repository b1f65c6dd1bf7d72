"""The pure client and guard, with what they need from the world as defaults."""

import socket
import time
from collections.abc import Callable

import attrs

from sansio_mcp.auth import PureOAuth, PureResourceServer, Storage, issuer_of
from sansio_mcp.auth.grants import Grant
from sansio_mcp.auth.urls import Resolve

from .blocking import run_flow
from .signin import Browser
from .storage import Memory


def addresses(host: str) -> list[str]:
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []


@attrs.define(eq=False)
class OAuth(PureOAuth):
    """One user's credentials, for `connect(url, auth=...)`. Any number of clients and servers may share it."""

    grant: Grant = attrs.field(factory=Browser)
    storage: Storage = attrs.field(factory=Memory, kw_only=True, repr=False)
    resolve: Resolve = attrs.field(default=addresses, kw_only=True, repr=False)
    pause: Callable[[float], object] = attrs.field(default=time.sleep, kw_only=True, repr=False)

    def finish(self, redirect: str) -> None:
        """Finish a WebRedirect sign-in, given the address that the browser came back to. It blocks."""
        run_flow(self.finishing(str(redirect)), self.limits)


@attrs.define(eq=False)
class ResourceServer(PureResourceServer):
    """Admits the holders of `issuer`'s tokens for `resource`, which is the URL that clients connect to."""

    pause: Callable[[float], object] = attrs.field(default=time.sleep, kw_only=True, repr=False)


def discover_issuer(url: str) -> str:
    """The issuer that the MCP server at `url` names. Passing it as `issuer` trusts that server's word. It blocks."""
    return run_flow(issuer_of(url, addresses))
