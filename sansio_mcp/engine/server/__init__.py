"""The server's side of a connection.

It is one class, built up a subject at a time. Read outbox, replies, listens, asking, and then connection.
"""

from .connection import ServerConnection as ServerConnection
