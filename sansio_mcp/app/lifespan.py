"""What `App(lifespan=)` may be, and what becomes of the value that it yields."""

import inspect
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from typing import Any, get_origin, is_typeddict

from ..wire.errors import Misuse, logger
from .app import App
from .providing import UNPROVIDED, enter


def manager_of(app: App) -> tuple[Any, bool]:
    """A fresh context manager for the lifespans of an app and of those that it includes, and whether it is async."""
    managers = {each: _own_manager(each) for each in app.lifespans}
    is_async = any(hasattr(manager, "__aenter__") for manager in managers.values())
    return (_nested_async if is_async else _nested)(managers), is_async


def _own_manager(app: App) -> Any:
    assert app.lifespan is not None
    manager = app.lifespan(app)
    if hasattr(manager, "__aenter__") or hasattr(manager, "__enter__"):
        return manager
    fix = "decorate it with @contextmanager or @asynccontextmanager"
    raise Misuse(f"lifespan= takes the app and gives a context manager, not a {type(manager).__name__}; {fix}.")


@contextmanager
def _nested(managers: dict[App, Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for app, manager in managers.items():
            _provide(app, stack.enter_context(manager))
        yield


@asynccontextmanager
async def _nested_async(managers: dict[App, Any]) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for app, manager in managers.items():
            _provide(app, await enter(stack, manager))
        yield


def _provide(app: App, value: Any) -> None:
    """Give a lifespan's value to the declared type that waits for it, or else warn that nothing can get it."""
    provided = app._environment.provided
    if value is None or any(it is value for it in provided.values()):
        return
    waiting = [kind for kind, it in provided.items() if it is UNPROVIDED or it is app._yielded]
    if fitting := [kind for kind in waiting if _is_instance(value, kind)]:
        app.provide(next((kind for kind in type(value).__mro__ if kind in fitting), fitting[0]), value)
        app._yielded = value
    elif _is_generator(app.lifespan) and not any(_is_instance(value, kind) for kind in provided):
        logger().warning("%s", _unclaimed(app, value))


def _is_instance(value: Any, kind: Any) -> bool:
    try:
        return isinstance(value, dict if is_typeddict(kind) else get_origin(kind) or kind)
    except TypeError:  # as for a NewType, or a Protocol that cannot be checked
        return kind in type(value).__mro__


def _is_generator(lifespan: Any) -> bool:
    """Other managers, such as a lock or a pool, give a value whether or not their user wants one."""
    function = inspect.unwrap(lifespan)
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _unclaimed(app: App, value: Any) -> str:
    name, first = type(value).__name__, ""
    if type(value).__module__ == "builtins":  # Providing such a type would take it away from clients' arguments.
        name, first = "State", "give it a type, such as a dataclass or a TypedDict called State, "
    return (
        f"The lifespan of {app.name!r} yields a value of type {type(value).__name__}, which no handler can get. To "
        f"hand it over, {first}call app.provide({name}) before registering the handlers, and give them a parameter "
        f"annotated {name}. Or else yield nothing."
    )
