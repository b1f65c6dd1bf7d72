"""How a client reaches a server, on any runtime: sockets, TLS, proxies, child processes and httpx."""
