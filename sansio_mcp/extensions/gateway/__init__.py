"""The rules of a gateway, which offers several servers as one. An adapter supplies its `Runtime`.

Read callers, upstreams, turns, notices, pool, listings, relaying, and then forwarding.
"""
