"""A request saved as plain data, and run again later with no client attached, perhaps by another process."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from ..engine import questions, request_log, rounds
from ..engine.events import Error, OlderSession, Request, Round
from ..engine.lifecycle import CANCELLED
from ..engine.revisions import REVISIONS
from ..engine.server import ServerConnection
from ..engine.transport import Identity, Transport
from ..wire import json
from ..wire.errors import INTERNAL_ERROR, RpcError
from ..wire.types import Json
from ..work.effects import Sleep, Steps, interrupts
from ..work.jobs import Routine
from .context import Asking, Context
from .handler import Handler, Outcome, failure, within_size

if TYPE_CHECKING:
    from .app import App

_OF_ONE_ROUND = ("requestState", "inputResponses", "task")


class _Saved(Transport):
    """A caller who has gone. Their guard cannot be asked again, so the scopes that it granted this call still hold."""

    metered = False  # the call was counted when it was made
    granted: frozenset[str] = frozenset()

    def holds(self, scopes: frozenset[str]) -> bool:
        return scopes <= self.granted or super().holds(scopes)


class Replay:
    """A request that was saved, to run again later with no client attached, perhaps in another process.

    It keeps its caller's standing, its answers and its remembered values. Its context's `request` and `http` are None.
    `wake` is called, from any thread, when there may be more `notifications`.
    """

    @staticmethod
    def save(ctx: Context) -> Json:
        """A request as plain data, which `pack` can encode."""
        request, identity = ctx.event, ctx.identity
        params = {key: value for key, value in request.params.items() if key not in _OF_ONE_ROUND}
        params["_meta"] = {**ctx.meta, "progressToken": 0}
        if "arguments" in params:
            params["arguments"] = Raw(request.routing.arguments)
        return {
            "message": json.encode({"jsonrpc": "2.0", "id": 0, "method": ctx.method, "params": params}),
            "principal": ctx.principal,
            "identity": identity and [identity.principal, sorted(identity.scopes), dict(identity.claims)],
            "trusted": ctx.connection.transport.trusted,
            "granted": sorted(ctx.granted),
            "session": request.session and [ctx.version, ctx.capabilities, ctx.client_info],
            "round": request.round.number,
            "answers": dict(request.round.answers),
            "asked": dict(request.round.asked),
            "unsealed": request.round.unsealed,
            "remembered": ctx.remembered,
        }

    @staticmethod
    def answer(saved: Json, key: str, question: Json, answer: Any) -> None:
        """Add an answer to a saved request. Raises the RpcError to reply with if it is malformed."""
        rounds.check_answer(key, question["method"], answer)
        saved["asked"][key], saved["answers"][key] = rounds.identity(question), answer

    @staticmethod
    def log_end(saved: Json, task_id: str, outcome: bytes | RpcError | None, seconds: float) -> None:
        """Write the request log's line for how a saved request has ended. `outcome` is None if it was cancelled."""
        if not request_log.is_on():
            return
        message = json.decode(saved["message"])
        subject = {"method": message["method"], "name": message["params"].get("name"), "principal": saved["principal"]}
        if isinstance(outcome, RpcError):
            request_log.write_end(subject, "error", outcome.code, task_id, seconds)
        else:
            word = "cancelled" if outcome is None else request_log.outcome_of(outcome)
            request_log.write_end(subject, word, None, task_id, seconds)

    def __init__(self, app: "App", saved: Json, wake: Callable[[], object] | None = None) -> None:
        """Raises RpcError if this app no longer takes such a request."""
        self._app = app
        self._routine: Routine | None = None
        self._alarm: Routine | None = None
        self._overdue = False
        session = saved["session"] and OlderSession(REVISIONS[saved["session"][0]], *saved["session"][1:])
        transport = _Saved(trusted=saved.get("trusted", False), granted=frozenset(saved.get("granted", ())))
        if saved["identity"]:
            principal, scopes, claims = saved["identity"]
            transport.identity = Identity(principal, frozenset(scopes), claims)
        self._connection = ServerConnection(app.settings, saved["principal"], None, wake, session, transport)
        (request,) = self._connection.receive_message(saved["message"])
        if not isinstance(request, Request):
            cause = request.error if isinstance(request, Error) else request
            raise RpcError(INTERNAL_ERROR, f"The saved request is no longer served: {cause}")
        # Release 0.1 saved a call once it had been admitted, and kept no word of why.
        if "granted" not in saved and (tool := app.router.tool_of(request)):
            transport.granted = tool.scopes
        number = saved["round"] + 1
        request.round = Round(number, saved["answers"], saved["asked"], saved["remembered"], saved["unsealed"])
        self.ctx = Context(self._connection, request, app.validator)

    def start(self, done: Callable[[Outcome | None], Steps[None]]) -> None:
        """Run the middleware and the handler in the background, and then `done`.

        That is given the encoded result, the error or the questions; or None if the run was interrupted.
        """
        self._routine = self._app.shared.spawn(self._run(done))
        if (tool := self._app.router.tool_of(self.ctx.event)) and tool.timeout is not None:
            self._alarm = self._app.shared.spawn(self._stop_after(tool, tool.timeout, done))

    def _stop_after(self, tool: Handler, seconds: float, done: Callable[[Outcome | None], Steps[None]]) -> Steps[None]:
        yield Sleep(seconds)
        self._alarm, self._overdue, self.ctx.due = None, True, None
        try:
            yield from done(tool.too_slow(self._connection, self.ctx.event))
        finally:
            self.cancel()

    def _run(self, done: Callable[[Outcome | None], Steps[None]]) -> Steps[None]:
        self._app.shared.replays += 1
        try:
            outcome = yield from self._outcome()
            if self._alarm is not None and (scheduler := self._app.shared.scheduler) is not None:
                scheduler.cancel(self._alarm)
            if not self._overdue:
                yield from done(outcome)
        finally:
            self._app.shared.replays -= 1

    def _outcome(self) -> Steps[Outcome | None]:
        ctx, request, limits = self.ctx, self.ctx.event, self._connection.limits
        try:
            outcome: Outcome | None = yield from self._app.perform(ctx)
        except GeneratorExit:
            raise
        except BaseException as error:
            outcome = None if interrupts(error) else failure(ctx.method, error, self._connection, request, ctx)
        if isinstance(outcome, bytes):
            return within_size(self._connection, request, outcome)
        if isinstance(outcome, Asking):
            try:
                questions.require(outcome.questions, ctx.capabilities, request.revision)
            except RpcError as error:
                outcome = error
            if request.round.number > limits.rounds:
                outcome = RpcError(INTERNAL_ERROR, limits.exceeded("rounds", "The number of rounds of questions"))
        return outcome

    def notifications(self) -> list[Json]:
        """The progress and the log lines since the last call."""
        return [json.decode(message) for message in self._connection.messages_to_send()]

    def cancel(self) -> None:
        """Cancel the run, as its client's cancellation would."""
        request = self.ctx.event
        if request.phase is not CANCELLED:
            self._connection.cancel(request)
            if self._routine is not None:
                self._routine.interrupt()
