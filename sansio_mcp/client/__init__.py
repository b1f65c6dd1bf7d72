"""Each client operation, written once. `connect` in an adapter gives a Client or an AsyncClient."""

from ..driving.scheduler import Operation
from ..http.client.values import HttpError
from .callbacks import InputNeeded
from .fronts import AsyncClient, AsyncSubscription, Client, Subscription
from .session import Session
from .tasks import Task, TaskCancelled

__all__ = [
    "AsyncClient", "AsyncSubscription", "Client", "HttpError", "InputNeeded", "Operation", "Session", "Subscription",
    "Task", "TaskCancelled",
]  # fmt: skip
