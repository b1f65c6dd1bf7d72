"""The protocol's rules, as two state machines: `server.py` and `client.py`."""
