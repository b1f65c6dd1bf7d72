"""OpenTelemetry spans and metrics for servers and clients, by the semantic conventions for MCP."""

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import attrs
import msgspec

from sansio_mcp import App, Context, McpError, RpcError
from sansio_mcp.client import AsyncClient, Client, InputNeeded
from sansio_mcp.client.options import Outgoing
from sansio_mcp.engine.events import Response
from sansio_mcp.engine.revisions import CUSTOM, METHODS
from sansio_mcp.extensions.gateway.relaying import FORWARDED_META
from sansio_mcp.wire import errors
from sansio_mcp.wire.envelope import VERSION
from sansio_mcp.work.scheduler import Operation

try:
    from opentelemetry import context, metrics, propagate, trace
except ImportError:
    raise errors.MissingExtra("OpenTelemetry", "otel") from None

__all__ = ["instrument"]

T = TypeVar("T", bound=App | Client | AsyncClient)

# The conventions say that these are the caller's mistakes, and no failure of a server's span.
_CALLERS_ERRORS = frozenset({errors.PARSE_ERROR, errors.INVALID_REQUEST, errors.METHOD_NOT_FOUND})
_CALLERS_ERRORS |= {errors.INVALID_PARAMS, errors.RESOURCE_NOT_FOUND}
_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)  # the conventions' own, in seconds
_METHOD, _TOOL, _PROMPT = "mcp.method.name", "gen_ai.tool.name", "gen_ai.prompt.name"
_OBSERVED_BY = "observed_by"  # in `ctx.locals`
_ID = "jsonrpc.request.id"


class _Outcome(msgspec.Struct, rename="camel"):
    is_error: Any = None


def instrument(
    subject: T, tracer_provider: trace.TracerProvider | None = None, meter_provider: metrics.MeterProvider | None = None
) -> T:
    """Trace and time an App, before its other middleware is added, or a client, before it is opened. Returns it."""
    tracer = trace.get_tracer("sansio_mcp", tracer_provider=tracer_provider)
    meter = metrics.get_meter("sansio_mcp", meter_provider=meter_provider)
    app = subject if isinstance(subject, App) else None
    durations = meter.create_histogram(
        f"mcp.{'server' if app else 'client'}.operation.duration",
        unit="s",
        description="How long each MCP request took.",
        explicit_bucket_boundaries_advisory=_BUCKETS,
    )
    if isinstance(subject, App):
        subject.middleware(partial(_serve, _Instruments(tracer, durations, app)))
    else:
        subject.middleware(partial(_call, _Instruments(tracer, durations, None)))
    return subject


@attrs.frozen
class _Observed:
    """A request that is under way."""

    span: trace.Span
    labels: dict[str, str]  # the attributes that its duration shares with its span

    def label(self, key: str, value: str) -> None:
        self.labels[key] = value
        self.span.set_attribute(key, value)

    def fail(self, kind: str, description: str | None = None) -> None:
        self.label("error.type", kind)
        self.span.set_status(trace.StatusCode.ERROR, description)


@attrs.frozen
class _Instruments:
    tracer: trace.Tracer
    durations: metrics.Histogram
    app: App | None  # None on a client

    @contextmanager
    def observe(
        self,
        method: str,
        params: Mapping[str, Any],
        version: str | None,
        id: str | None = None,
        links: Sequence[trace.Link] = (),
    ) -> Iterator[_Observed]:
        name, labels, span_only = method, {_METHOD: method}, {} if id is None else {_ID: id}
        if version is not None:
            labels["mcp.protocol.version"] = version
        key = METHODS.get(method, CUSTOM).target
        if key == "name" and isinstance(target := params.get(key), str):
            name = f"{method} {target}"
            tool = {"gen_ai.operation.name": "execute_tool", _TOOL: target}
            labels |= tool if method == "tools/call" else {_PROMPT: target}
        elif key == "uri" and isinstance(target := params.get(key), str):
            span_only["mcp.resource.uri"] = target
        kind = trace.SpanKind.SERVER if self.app else trace.SpanKind.CLIENT
        with self.tracer.start_as_current_span(
            name, None, kind, labels | span_only, links, record_exception=False, set_status_on_exception=False
        ) as span:
            observed, began = _Observed(span, labels), time.perf_counter()
            try:
                yield observed
            except BaseException as error:
                if isinstance(error, Exception) and not isinstance(error, InputNeeded):
                    self._note_error(observed, error)
                if self.app is not None:
                    _drop_unknown_names(labels, self.app)
                raise
            finally:
                self.durations.record(time.perf_counter() - began, labels)

    def _note_error(self, observed: _Observed, error: Exception) -> None:
        if isinstance(error, RpcError):
            observed.label("rpc.response.status_code", str(error.code))
            if self.app and error.code in _CALLERS_ERRORS and not isinstance(error, errors.PeerError):
                return
        if isinstance(error, McpError):
            observed.fail(str(error.code), str(error))
        else:
            observed.fail(type(error).__name__)


def _drop_unknown_names(labels: dict[str, str], app: App) -> None:
    """Each new value is a time series that is kept for good, so a client must not be able to make them up."""
    router = app.router
    if labels[_METHOD] not in METHODS and labels[_METHOD] not in router.methods:
        labels[_METHOD] = "_OTHER"
    if labels.get(_TOOL) not in router.tools.entries:
        labels.pop(_TOOL, None)
    if labels.get(_PROMPT) not in router.prompts.entries:
        labels.pop(_PROMPT, None)


def _serve(instruments: _Instruments, ctx: Context) -> Generator[None, Any, None]:
    if ctx.locals.setdefault(_OBSERVED_BY, instruments.app) is not instruments.app:
        return  # an app that includes this one has the request's span, and times it
    carrier = {key: it for key, it in ctx.meta.items() if isinstance(it, str) and key != VERSION}
    ambient = trace.get_current_span().get_span_context()
    token = context.attach(propagate.extract(carrier, context.get_current())) if carrier else None
    # The caller's span is the parent. The one that was current, such as the HTTP request's, is linked.
    is_displaced = ambient.is_valid and ambient.span_id != trace.get_current_span().get_span_context().span_id
    links = [trace.Link(ambient)] if is_displaced else []
    try:
        with instruments.observe(ctx.method, ctx.params, ctx.version, str(ctx.event.id), links) as observed:
            propagate.inject(ctx.locals.setdefault(FORWARDED_META, {}))
            yield
            if _is_tool_error(ctx.encoded_result or b""):
                observed.fail("tool_error")
    finally:
        if token is not None:
            context.detach(token)


def _is_tool_error(result: bytes) -> bool:
    # Decoding a large result takes longer than making it did. Searching for one byte is faster than for several.
    return b"E" in result and b'"isError"' in result and msgspec.json.decode(result, type=_Outcome).is_error is True


def _call(instruments: _Instruments, request: Outgoing, rest: Operation[Response]) -> Operation[Response]:
    version = None if request.server is None else request.server.version
    with instruments.observe(request.method, request.params, version) as observed:
        propagate.inject(request.meta)
        response = yield from rest
        observed.span.set_attribute(_ID, str(response.call.id))
        if response.result_as(_Outcome).is_error is True:
            observed.fail("tool_error")
        return response
