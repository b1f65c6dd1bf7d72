"""Requests to one MCP server: the user's headers, credentials and redirects."""

from collections.abc import Mapping
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from ..engine.limits import Limits
from ..http.values import Credentials, Flow, HttpRequest, HttpResponse
from ..wire import json
from ..wire.errors import LimitExceeded, LocalError, Misuse, RequestTimeout
from ..work.effects import Run, Sleep, translate
from ..work.scheduler import Inbox, Operation, Scheduler
from .cookies import Cookies
from .http_values import Carrier, HttpError, Reply, Unreachable, checked_headers, read_body, same_origin, split
from .transport import Transport

T = TypeVar("T")


def rpc_error_in(body: bytes) -> Any:
    try:
        error = json.decode(body)["error"]
        return error if type(error["code"]) is int else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


class Remote:
    """A server's URL, and the headers and credentials for it. It outlives any one session."""

    def __init__(
        self,
        scheduler: Scheduler,
        carrier: Carrier,
        url: str,
        headers: Mapping[str, str],
        auth: str | Credentials | None,
        limits: Limits,
    ) -> None:
        self.url, self.origin = url, split(url)[0]
        self.carrier, self._scheduler, self._limits = carrier, scheduler, limits
        self._headers = checked_headers(headers)
        self._credentials = None if isinstance(auth, str) else auth
        if isinstance(auth, str):
            self._headers |= checked_headers({"authorization": f"Bearer {auth}"})
        elif auth is not None and not hasattr(auth, "authorize"):
            raise Misuse("auth= takes a bearer token, or credentials such as OAuth().")
        self._authorization: str | None = None
        self._cookies = Cookies(scheduler.clock, limits.header_size)
        self._turn = Inbox(scheduler)
        self._turn.put()

    def send(self, transport: Transport, request: HttpRequest) -> Operation[Reply]:
        headers = {**self._headers, **request.headers} if self._headers else request.headers
        if self._credentials is None or "authorization" in request.headers:
            return self._follow(request, headers)
        return self._authorize(transport, request, headers, self._credentials)

    def _authorize(
        self, transport: Transport, request: HttpRequest, headers: Mapping[str, str], credentials: Credentials
    ) -> Operation[Reply]:
        attempt = 0
        while True:
            # Credentials belong to the URL that the user gave, wherever in its origin the server sends us.
            bare = HttpRequest(request.method, self.url, headers, request.body)
            added = checked_headers((yield from self._run(transport, credentials.authorize(bare))))
            if added.get("authorization") != self._authorization:
                self._authorization = added.get("authorization")
                self._cookies.held.clear()  # they may be another user's
                transport.receiver.forget()
            sent = HttpRequest(request.method, self.url, {**headers, **added}, request.body)
            reply = yield from self._follow(request, sent.headers)
            # Saying goodbye is not worth a sign-in.
            if reply.status not in (401, 403) or request.method == "DELETE":
                return reply
            refusal = yield from self.whole(reply)
            if not (yield from self._run(transport, credentials.recover(sent, refusal, attempt))):
                raise self.error_for(refusal)
            if (attempt := attempt + 1) > self._limits.auth_attempts:
                raise LimitExceeded(self._limits.exceeded("auth_attempts", "The number of refusals"))

    def _follow(self, request: HttpRequest, headers: Mapping[str, str]) -> Operation[Reply]:
        """Send it with these headers, which add the client's to its own. It never leaves the origin."""
        method, url, authorization = request.method, request.url, self._authorization
        for _ in range(self._limits.redirects + 1):
            sent = self._with_cookies(request, url, headers) if self._cookies.held else headers
            reply = yield from self.carrier.send(HttpRequest(method, url, sent, request.body))
            if "set-cookie" in reply.headers and authorization == self._authorization:
                self._cookies.take(request.headers, reply.headers["set-cookie"])
            if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
                return reply
            status, location = reply.status, reply.headers["location"]
            reply.close()
            url = same_origin(url, location, "The server redirects to", status)
            if status == 303 and method != "GET":
                raise HttpError(f"The server redirects to {location[:300]!r} with 303, so it may have acted.", status)
        raise LimitExceeded(self._limits.exceeded("redirects", "The number of redirects"))

    def _with_cookies(self, request: HttpRequest, url: str, headers: Mapping[str, str]) -> Mapping[str, str]:
        cookies = self._cookies.header(request.headers, split(url)[1].partition("?")[0])
        return {**headers, "cookie": "; ".join(filter(None, (headers.get("cookie"), cookies)))} if cookies else headers

    def _run(self, transport: Transport, flow: Flow[T]) -> Operation[T]:
        # In a task of its own: a refresh that its caller abandoned halfway would lose a rotating token.
        outcome = Inbox(self._scheduler)
        yield self._turn
        self._scheduler.spawn(self._carry_out(transport, flow, outcome), copy_context())
        result: T = yield outcome
        return result

    def _carry_out(self, transport: Transport, flow: Flow[Any], outcome: Inbox) -> Operation[None]:
        try:
            outcome.close((yield from translate(flow, partial(self._perform, transport))))
        except Exception as raised:
            outcome.close(raised)
        except SystemExit as raised:
            # The user's own sign-in code called sys.exit. A transport fails its call only for an Exception.
            failure = Unreachable(f"Signing in ended with SystemExit: {raised}")
            failure.__cause__ = raised
            outcome.close(failure)
        finally:
            self._turn.put()

    def _perform(self, transport: Transport, step: HttpRequest | Run | Sleep) -> Operation[Any]:
        if isinstance(step, HttpRequest):
            late = RequestTimeout(self._limits.exceeded("idle_time", f"The wait for {split(step.url)[0]}"))
            return (yield from self._scheduler.within(self._limits.idle_time, self._fetch(step), late))
        with transport.holding_time():
            return (yield step)

    def _fetch(self, request: HttpRequest) -> Operation[HttpResponse]:
        return (yield from self.whole((yield from self.carrier.send(request))))

    def whole(self, reply: Reply) -> Operation[HttpResponse]:
        try:
            return HttpResponse(reply.status, reply.headers, (yield from read_body(reply, self._limits)))
        finally:
            reply.close()

    def error_for(self, response: HttpResponse) -> LocalError:
        error = rpc_error_in(response.body)
        said = str(error.get("message")) if error else response.body[:300].decode(errors="replace").strip()
        message = f"{self.origin} replied with HTTP {response.status}" + (f": {said[:300]!r}." if said else ".")
        if response.status == 401:
            message += " Pass credentials that it accepts as auth=."
        return HttpError(message, response.status, response.headers)
