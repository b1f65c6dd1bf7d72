"""OAuth for clients and servers: the flows of `sansio_mcp.auth`, with a browser, a disk and a resolver."""

from sansio_mcp.auth import (
    ClientCredentials,
    CrossAppAccess,
    Headless,
    Identity,
    Introspection,
    OAuthError,
    SignInRequired,
    WebRedirect,
    WorkloadIdentity,
)

from .bound import OAuth, ResourceServer, discover_issuer
from .signin import Browser, Console
from .storage import CredentialsFile, Memory

__all__ = [
    "Browser",
    "ClientCredentials",
    "Console",
    "CredentialsFile",
    "CrossAppAccess",
    "Headless",
    "Identity",
    "Introspection",
    "Memory",
    "OAuth",
    "OAuthError",
    "ResourceServer",
    "SignInRequired",
    "WebRedirect",
    "WorkloadIdentity",
    "discover_issuer",
]
