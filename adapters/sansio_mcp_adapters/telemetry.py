"""OpenTelemetry spans for servers and clients, by the semantic conventions for MCP."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from contextvars import Context as Variables
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

import msgspec

from sansio_mcp import App, Context, McpError, RpcError
from sansio_mcp.client import AsyncClient, Client, InputNeeded
from sansio_mcp.client.driver import Driver
from sansio_mcp.engine.events import Response
from sansio_mcp.engine.revisions import CUSTOM, METHODS
from sansio_mcp.engine.scheduler import Operation
from sansio_mcp.extensions.gateway import FORWARDED_META
from sansio_mcp.wire.errors import MissingExtra, Misuse

try:
    from opentelemetry import context, propagate, trace
except ImportError:
    raise MissingExtra("OpenTelemetry", "otel") from None

__all__ = ["instrument"]

T = TypeVar("T", bound=App | Client | AsyncClient)


class _Outcome(msgspec.Struct, rename="camel"):
    is_error: Any = None


def instrument(subject: T, tracer_provider: trace.TracerProvider | None = None) -> T:
    """Trace an App, before its other middleware is added, or a client, before it is opened. Returns it."""
    tracer = trace.get_tracer("sansio_mcp", tracer_provider=tracer_provider)
    if isinstance(subject, App):
        subject.middleware(partial(_serve, tracer))
    elif subject._session is not None:
        raise Misuse("Instrument a client before opening it: `with instrument(connect(...)) as client`.")
    else:
        subject._start = partial(_traced_driver, tracer, subject._start)  # type: ignore[method-assign]
    return subject


@contextmanager
def _span(tracer: trace.Tracer, kind: trace.SpanKind, method: str, params: Mapping[str, Any]) -> Iterator[trace.Span]:
    name, attributes = method, {"mcp.method.name": method}
    key = METHODS.get(method, CUSTOM).target
    if key == "name" and isinstance(target := params.get(key), str):
        name = f"{method} {target}"
        tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": target}
        attributes |= tool if method == "tools/call" else {"gen_ai.prompt.name": target}
    elif key == "uri" and isinstance(target := params.get(key), str):
        attributes["mcp.resource.uri"] = target
    with tracer.start_as_current_span(
        name, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as span:
        try:
            yield span
        except InputNeeded:
            raise
        except Exception as error:
            if isinstance(error, RpcError):
                span.set_attribute("rpc.response.status_code", str(error.code))
            known = isinstance(error, McpError)
            _fail(
                span, str(getattr(error, "code", "")) if known else type(error).__name__, str(error) if known else None
            )
            raise


def _fail(span: trace.Span, kind: str, description: str | None = None) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR, description)


def _serve(tracer: trace.Tracer, ctx: Context) -> Generator[None, Any, None]:
    carrier = {key: it for key, it in ctx.meta.items() if isinstance(it, str)}
    token = context.attach(propagate.extract(carrier, context.get_current()))
    try:
        with _span(tracer, trace.SpanKind.SERVER, ctx.method, ctx.params) as span:
            span.set_attributes({"jsonrpc.request.id": str(ctx.event.id), "mcp.protocol.version": ctx.version})
            propagate.inject(ctx.locals.setdefault(FORWARDED_META, {}))
            if (yield).get("isError") is True:
                _fail(span, "tool_error")
    finally:
        context.detach(token)


def _traced_driver(tracer: trace.Tracer, start_driver: Callable[[], Driver]) -> Driver:
    driver = start_driver()
    start, request = driver.start, driver.request

    def traced(method: str, params: Mapping[str, Any] | None, options: Any, retry: bool = True) -> Operation[Response]:
        if not method or not retry:
            return (yield from request(method, params, options, retry))
        with _span(tracer, trace.SpanKind.CLIENT, method, params or {}) as span:
            propagate.inject(meta := dict(options.get("meta") or {}))
            if driver.transport is not None and (server := driver.transport.connection.server) is not None:
                span.set_attribute("mcp.protocol.version", server.version)
            response = yield from request(method, params, options | {"meta": meta})
            span.set_attribute("jsonrpc.request.id", str(response.call.id))
            if response.result_as(_Outcome).is_error is True:
                _fail(span, "tool_error")
            return response

    vars(driver).update(request=traced, start=lambda steps, done: start(_within(copy_context(), steps), done))
    return driver


def _within(variables: Variables, steps: Operation[Any]) -> Operation[Any]:
    """An operation is resumed by whichever thread or task reads its reply, and must keep its caller's span."""
    resume: Callable[[Any], Any] = steps.send
    value: Any = None
    while True:
        try:
            effect = variables.run(resume, value)
        except StopIteration as stop:
            return stop.value
        try:
            resume, value = steps.send, (yield effect)
        except BaseException as error:
            resume, value = steps.throw, error
