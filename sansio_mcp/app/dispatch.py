"""From events to jobs. A request goes through the middleware, to the router, to a handler, and back."""

from collections.abc import Callable, Generator
from contextvars import copy_context
from functools import partial
from typing import Any

from ..engine.effects import Run, Steps
from ..engine.events import Cancelled, Event, Notification, Request
from ..engine.server import ServerConnection
from ..wire import json
from ..wire.errors import Misuse, RpcError
from .context import Context, Unwind
from .handler import Environment, Handler, failure, interrupts, log_failure
from .jobs import Job, advance, reply
from .router import Router

Middleware = Callable[[Context], Any]


class Dispatcher:
    def __init__(self, router: Router, environment: Environment) -> None:
        self.middleware: list[Middleware] = []
        self.notifications: dict[str, Handler] = {}
        self._router = router
        self._environment = environment

    def start(self, connection: ServerConnection, event: Event) -> Job | None:
        """Deal with an event as far as that takes no user's function."""
        if type(event) is not Request:
            return self._start_other(connection, event)
        if self.middleware:
            return advance(self._serve(connection, event), None, connection, event)
        try:
            route = self._router.route(connection, event, None)
        except RpcError as error:
            connection.fail(event, error)
            return None
        if type(route) is tuple:
            handler, values = route
            return Job(handler.mode, handler.call, (connection, event, values, None), copy_context(), connection, event)
        if type(route) is bytes:
            connection.respond_encoded(event, route)
        return None

    def _start_other(self, connection: ServerConnection, event: Event) -> Job | None:
        if isinstance(event, Cancelled) and isinstance(event.request, Request) and event.request.interrupt:
            event.request.interrupt()
        elif isinstance(event, Notification) and event.method in self.notifications:
            return advance(self._notice(self.notifications[event.method], event), None, connection)
        return None

    def _notice(self, handler: Handler, event: Notification) -> Steps[None]:
        try:
            arguments = handler.signature.convert(event.params)
            arguments |= {name: self._environment.provided[kind] for name, kind in handler.signature.injected.items()}
            yield Run(partial(handler.function, **arguments), (), handler.mode)
        except GeneratorExit:
            raise
        except BaseException as error:
            if not interrupts(error):
                log_failure(handler.label, error)

    def _serve(self, connection: ServerConnection, request: Request) -> Steps[None]:
        ctx = Context(connection, request, self._environment.validator)
        try:
            outcome = yield from self._through(tuple(self.middleware), ctx)
            ctx.unwind_if_latched()
        except GeneratorExit:
            raise
        except BaseException as error:
            return reply(connection, request, failure(request.method, error, connection, request, ctx))
        if outcome is not None:
            reply(connection, request, outcome)

    def _through(self, layers: tuple[Middleware, ...], ctx: Context) -> Steps[bytes | None]:
        """The encoded result, or None for a listen. Raises the error, or Unwind for a question."""
        if not layers:
            return (yield from self._handle(ctx))
        returned = layers[0](ctx)
        if isinstance(returned, Generator):
            return (yield from self._around(returned, layers[1:], ctx))
        if returned is not None:
            return ctx.connection.encode_result(ctx.event, returned)
        ctx.unwind_if_latched()
        return (yield from self._through(layers[1:], ctx))

    def _around(
        self, layer: Generator[Any, Any, Any], inner: tuple[Middleware, ...], ctx: Context
    ) -> Steps[bytes | None]:
        """A bare `yield` runs the rest and gives its result as a dict, which may be changed or replaced."""
        resume: Callable[[Any], Any] = layer.send
        value = result = error = encoded = None
        entered = False
        while True:
            try:
                effect = resume(value)
            except StopIteration as stop:
                result = result if stop.value is None else stop.value
                break
            try:
                if effect is not None:
                    value = yield effect
                elif entered:
                    raise Misuse("Middleware has one bare yield, since a request is handled once.")
                else:
                    entered = True
                    ctx.unwind_if_latched()
                    encoded = yield from self._through(inner, ctx)
                    if encoded is None:
                        layer.close()
                        return None
                    value = result = json.decode(encoded)
                resume = layer.send
            except GeneratorExit:
                raise
            except BaseException as caught:
                resume, value, error = layer.throw, caught, caught
        if result is not None:
            if isinstance(result, dict) and result.get("cacheScope") == "public" and encoded:
                # What middleware has changed may depend on who asked.
                result["cacheScope"] = "public" if result == json.decode(encoded) else "private"
            return ctx.connection.encode_result(ctx.event, result)
        if entered and error is not None:
            raise error
        return (yield from self._through(inner, ctx))

    def _handle(self, ctx: Context) -> Steps[bytes | None]:
        route = self._router.route(ctx.connection, ctx.event, ctx)
        if not isinstance(route, tuple):
            return route
        handler, values = route
        outcome = yield Run(handler.call, (ctx.connection, ctx.event, values, ctx), handler.mode)
        if isinstance(outcome, bytes):
            return outcome
        raise outcome if isinstance(outcome, RpcError) else Unwind
