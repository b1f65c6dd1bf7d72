"""A Pair's own client: the engine with no more around it than a record of each call."""

from collections import deque
from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING, Any, Self

import attrs

from ..engine import questions
from ..engine.client import LISTEN, ClientConnection
from ..engine.events import Call, Cancelled, Error, Event, InputRequired, Response, StreamChunk
from ..engine.lifecycle import CANCELLED, DONE, OPEN
from ..engine.negotiation import TASKS
from ..engine.projection import plain
from ..wire.errors import McpError, PeerError
from ..wire.types import Json

if TYPE_CHECKING:
    from .link import Link
    from .pair import Pair

CANCEL: Any = object()
"""In a script of answers: cancel the call instead of answering."""

_RELATED = "io.modelcontextprotocol/related-task"


@attrs.define(repr=False, eq=False)
class Exchange:
    """One call on a Pair, as far as it has got. It is kept up to date as the conversation goes on.

    It ends with a `result`, which is decoded JSON, or an `error`. `chunks` holds its progress, log lines and notices,
    `asked` every round of its questions, and `task` its id if it has become a task.
    """

    pair: "Pair"
    call: Call  # once it is a task, the request that waits for that
    result: Json | None = None
    error: McpError | None = None
    chunks: list[StreamChunk] = attrs.Factory(list)
    asked: list[InputRequired] = attrs.Factory(list)
    task: str | None = None
    _follows_task: bool = False

    @property
    def questions(self) -> dict[str, Json]:
        """The questions that wait for an answer, by key."""
        asked = () if self.ended else self.asked
        return {key: it for event in asked if _waits(event) for key, it in event.questions.items()}

    @property
    def ended(self) -> bool:
        """Whether it has a result or an error, or was cancelled."""
        return self.call.phase in (DONE, CANCELLED)

    @property
    def text(self) -> str:
        """The text of a tool's result."""
        return "".join(block.get("text", "") for block in self._finished()["content"])

    @property
    def structured(self) -> Any:
        """The structured content of a tool's result."""
        return self._finished()["structuredContent"]

    @property
    def is_error(self) -> bool:
        """Whether the tool's result says that it failed. An error of the protocol is in `error` instead."""
        return bool(self._finished().get("isError"))

    def _finished(self) -> Json:
        if self.result is None:
            raise AssertionError(f"There is no result: {self!r}\n{self.pair.transcript}")
        return self.result

    def answer(self, *answers: Any) -> Self:
        """Answer the waiting questions in order, as `Pair.script` describes."""
        if not self.questions:
            raise AssertionError(f"No question is waiting: {self!r}\n{self.pair.transcript}")
        self.pair._caller.prefer(self)
        self.pair.script(*answers)
        self.pair.settle()
        return self

    def cancel(self) -> Self:
        """Tell the server that the call, or its task, is no longer wanted."""
        self.pair._caller.cancel(self)
        self.pair.settle()
        return self

    def __await__(self) -> Generator[Any, Any, Self]:
        """Let handlers run on the test's loop until this call ends or asks, and any that were cancelled have ended."""
        yield from self.pair._stage.let_handlers_run(lambda: self.ended or bool(self.questions)).__await__()
        return self

    def __repr__(self) -> str:
        outcome = self.error or self.result or self.questions or self.call.phase
        return f"<{self.call.method}: {outcome!r}>"


class Caller:
    """Keeps exchanges up to date, answers their questions from a script, and follows those that become tasks."""

    link: "Link"

    def __init__(self, pair: "Pair", client: ClientConnection) -> None:
        self._pair, self.client = pair, client
        self.events: list[Event] = []
        self.script: deque[Any] = deque()
        self._asked: list[InputRequired] = []
        self._exchanges: dict[Call, Exchange] = {}

    def request(self, method: str, params: Mapping[str, Any] | None, **options: Any) -> Exchange:
        call = self.client.request(method, params, now=self._pair.now, **options)
        exchange = self._exchanges[call] = Exchange(self._pair, call)
        return exchange

    def cancel(self, exchange: Exchange) -> None:
        if exchange.task is not None and not exchange.ended:
            self._about_task("tasks/cancel", {"taskId": exchange.task})
        self.client.cancel(exchange.call)

    def prefer(self, exchange: Exchange) -> None:
        """The next answers go to this call's questions, though others have waited longer."""
        self._asked.sort(key=lambda event: event not in exchange.asked)

    def saw(self, events: list[Event]) -> None:
        self.events += events
        for event in events:
            if isinstance(event, InputRequired):
                self._asked.append(event)
            exchange = self._exchange_of(event)
            if exchange is None or isinstance(event, Cancelled):
                continue
            if isinstance(event, Response):
                self._replied(exchange, event)
            elif isinstance(event, Error):
                exchange.error = event.error
            elif isinstance(event, StreamChunk):
                exchange.chunks.append(event)
                if exchange.task is not None and event.method == "notifications/tasks":
                    self._task_changed(exchange, event.params)
            elif isinstance(event, InputRequired):
                exchange.asked.append(event)

    def _exchange_of(self, event: Event) -> Exchange | None:
        """An older server's question names no call, but does name its task."""
        for question in event.questions.values() if isinstance(event, InputRequired) else ():
            if task := question.get("params", {}).get("_meta", {}).get(_RELATED, {}).get("taskId"):
                return next((it for it in self._exchanges.values() if it.task == task), None) or self._by_call(event)
        return self._by_call(event)

    def _by_call(self, event: Event) -> Exchange | None:
        return self._exchanges.get(getattr(event, "call", None))  # type: ignore[arg-type]

    def advance(self, now: float) -> None:
        self.saw(self.client.advance(now))
        self._follow_script()
        self.link.write(self.client.data_to_send())

    def _follow_script(self) -> None:
        self._asked = [event for event in self._asked if _waits(event)]
        for event in self._asked:
            if not self.script or not _waits(event):
                continue
            exchange = self._exchange_of(event)
            if self.script[0] is CANCEL and (call := event.call if exchange is None else exchange.call):
                self.script.popleft()
                if exchange:
                    self.cancel(exchange)
                else:
                    self.client.cancel(call)
            elif len(self.script) >= len(event.questions):
                answers = {key: answer_to(it, self.script.popleft()) for key, it in event.questions.items()}
                if exchange is not None and exchange.task is not None and event.id is None:
                    event.phase = DONE
                    self._about_task("tasks/update", {"taskId": exchange.task, "inputResponses": answers})
                else:
                    self.client.provide_input(event, answers)

    # Tasks. A 2026 server tells a listener of each change; an older one holds `tasks/result` open.

    @property
    def with_tasks(self) -> Json:
        capabilities = self.client.capabilities
        return {**capabilities, "extensions": {**capabilities.get("extensions", {}), TASKS: {}}}

    def _about_task(self, method: str, params: Json) -> Call:
        timeout = self.client.limits.call_time
        return self.client.request(method, params, now=self._pair.now, capabilities=self.with_tasks, timeout=timeout)

    def _replied(self, exchange: Exchange, response: Response) -> None:
        result = response.result
        if exchange._follows_task and response.kind == "task":
            exchange.task = result["taskId"]
            exchange.call = self._about_task(LISTEN, {"notifications": {"taskIds": [exchange.task]}})
        elif exchange._follows_task and "task" in exchange.call.params and "task" in result:
            exchange.task = result["task"]["taskId"]
            exchange.call = self._about_task("tasks/result", {"taskId": exchange.task})
        else:
            exchange.result = result
        self._exchanges[exchange.call] = exchange

    def _task_changed(self, exchange: Exchange, task: Json) -> None:
        known = {key for event in exchange.asked for key in event.questions}
        if asked := {key: it for key, it in task.get("inputRequests", {}).items() if key not in known}:
            exchange.asked.append(event := InputRequired(exchange.call, asked))
            self._asked.append(event)
        if task["status"] not in ("working", "input_required"):
            exchange.result = task.get("result")
            exchange.error = PeerError.from_wire(task["error"]) if "error" in task else None
            self.client.cancel(exchange.call)


def _waits(event: InputRequired) -> bool:
    return event.phase is OPEN and (event.call is None or event.call.phase not in (DONE, CANCELLED))


def answer_to(question: Json | None, answer: Any) -> Any:
    """One of a script's answers as it goes on the wire. With no `question`, it answers a form that has no fields."""
    method = question["method"] if question else questions.ELICIT
    _, result_type = questions.SHAPES[method]
    if isinstance(answer, result_type):
        return answer
    if method == questions.SAMPLE:
        return {"role": "assistant", "content": {"type": "text", "text": answer}, "model": "scripted"}
    if method == questions.ROOTS:
        return {"roots": [{"uri": uri} for uri in answer]}
    fields = question["params"].get("requestedSchema", {}).get("properties", {}) if question else {}
    if answer is False or answer is None:
        return {"action": "decline"}
    answer = plain(answer)  # which makes a dict of a dataclass or a model
    return {"action": "accept", "content": answer if isinstance(answer, dict) else dict.fromkeys(fields, answer)}
