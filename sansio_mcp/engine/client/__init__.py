"""The client's side of a connection.

It is one class, built up a subject at a time. Read calls; then greeting, questions and listens; and then connection.
"""

from .connection import LISTEN, ClientConnection
from .listens import ACKNOWLEDGED
from .questions import ANSWER

__all__ = ["ACKNOWLEDGED", "ANSWER", "LISTEN", "ClientConnection"]
