"""Calling an app's tools with made-up arguments, to find the smallest call that goes wrong."""

from collections.abc import Callable, Iterable
from typing import Any

from ..app.app import App
from ..engine import questions
from ..validation import jsonschema_validator
from ..wire import types
from ..wire.errors import INTERNAL_ERROR, MissingExtra, Misuse, logger
from ..wire.types import Json
from .exchange import Exchange
from .pair import Pair

_NEVER, _AT_START, _AT_QUESTION, _MIDWAY = "never", "before it ran", "at a question", "as it reported progress"
# When a call is cancelled. Most are left to finish, and a failure shrinks towards the first choice.
_CANCELLATIONS = [*[_NEVER] * 6, _AT_START, _AT_QUESTION, _MIDWAY]


def explore(app: App, tools: Iterable[str], *, examples: int = 100, seed: int = 0, **options: Any) -> None:
    """Really call each of these tools, up to `examples` times in each era. `options` are those of Pair.

    Raises AssertionError for the smallest call that gives an internal error, or a result that breaks its schema.
    """
    try:
        import hypothesis  # noqa: F401
    except ImportError:
        raise MissingExtra("explore", "testing") from None
    if options.get("loop") is not None:
        raise Misuse("explore runs in a plain test; for async handlers that wait, pass run=asyncio.run.")
    names = [tools] if isinstance(tools, str) else list(tools)
    if not names:
        raise Misuse("explore runs only the tools that you name, and none is named.")
    for name in names:
        if app.find_tool(name) is None:
            raise Misuse(f"{app.name} has no tool {name!r}.")
    newest = {it.stateless: it.version for it in reversed(app.settings.revisions.values())}
    versions = [options.pop("version")] if options.get("version") else sorted(newest.values(), reverse=True)

    def silence(record: object) -> bool:
        return False  # or each step of shrinking would log a traceback

    logger().addFilter(silence)
    try:
        with Pair(app, **options):  # which keeps the lifespan entered from one call to the next
            for name in names:
                for version in versions:
                    _Explorer(app, name, {**options, "version": version}).run(examples, seed)
    finally:
        logger().removeFilter(silence)


class _Found(AssertionError):
    pass


class _Explorer:
    """One tool in one era."""

    def __init__(self, app: App, name: str, options: dict[str, Any]) -> None:
        self._app, self._name, self._options = app, name, options
        with Pair(app, **options) as pair, pair.connect() as client:
            tool = next((it for it in client.list_tools() if it.name == name), None)
        if tool is None:
            raise Misuse(f"The tool {name!r} is not listed for this caller; pass an identity= that may call it.")
        self._arguments = _valid_values(tool.input_schema)
        self._check = jsonschema_validator(tool.output_schema) if tool.output_schema else None
        self._reached = False  # whether any call got past the checking of its arguments

    def run(self, examples: int, seed: int) -> None:
        import hypothesis
        from hypothesis import HealthCheck, Phase, Verbosity, errors, strategies

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=examples,
            database=None,
            deadline=None,
            phases=[Phase.generate, Phase.shrink],
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )
        @hypothesis.given(strategies.data())
        def attempt(data: Any) -> None:
            try:
                self._attempt(data.draw)
            except _Found as error:
                found.append(error)
                raise

        found: list[_Found] = []
        try:
            attempt()
        except errors.Unsatisfiable:
            pass
        except (_Found, errors.Flaky) as error:
            # The last is the smallest. A tool that keeps state may not fail the same way twice.
            if not found:
                raise
            note = "" if isinstance(error, _Found) else "\nIt did not fail each time, so earlier calls may matter."
            raise AssertionError(f"{found[-1]}{note}") from found[-1].__cause__
        if not self._reached:
            raise Misuse(f"No arguments that the tool {self._name!r} accepts could be made from its schema.")

    def _attempt(self, draw: Callable[[Any], Any]) -> None:
        from hypothesis import strategies

        arguments, cancel = draw(self._arguments), draw(strategies.sampled_from(_CANCELLATIONS))
        story = [f"arguments: {arguments!r}"]
        pair = Pair(self._app, **self._options)

        def give_up() -> None:
            story.append(f"cancelled {cancel}")
            call.cancel()

        try:
            pair.hold()
            call = pair._begin_call(self._name, arguments, {})
            pair.settle()
            if cancel == _AT_START:
                give_up()
            elif cancel == _MIDWAY:
                pair.meanwhile(give_up)
            pair.release()
            while call.questions and cancel != _AT_QUESTION:
                answers = [draw(_answers_to(it)) for it in call.questions.values()]
                story += [f"answered: {it!r}" for it in answers]
                call.answer(*answers)
            if call.questions:
                give_up()
        finally:
            pair.close()
        if problem := self._problem(pair, call):
            told = "\n  ".join([f"version: {self._options['version']}", *story])
            raise _Found(f"The tool {self._name!r} {problem}\n  {told}") from next(iter(pair.failures), None)

    def _problem(self, pair: Pair, call: Exchange) -> str | None:
        if call.result is not None or call.asked:
            self._reached |= call.result is None or not call.text.startswith("Invalid arguments for ")
        elif call.error is not None:
            self._reached = True
        if pair.failures:
            return f"gave an internal error: {pair.failures[0]!r}"
        if call.error is not None and call.error.code == INTERNAL_ERROR:
            return f"gave an internal error: {call.error.message}"
        if call.result is None or call.is_error or self._check is None:
            return None
        problem = self._check(call.structured) if "structuredContent" in call.result else "it has no structured content"
        return problem and f"gave a result that breaks its schema: {problem}"


def _valid_values(schema: Json) -> Any:
    from .values import values_of

    check = jsonschema_validator(schema)
    return values_of(schema, schema).filter(lambda value: check(value) is None)


def _answers_to(question: Json) -> Any:
    from hypothesis import strategies

    if question["method"] == questions.SAMPLE:
        return strategies.text()
    if question["method"] == questions.ROOTS:
        return strategies.sampled_from([["file:///explored"], []])
    form = question["params"].get("requestedSchema")
    accepted = _valid_values(form) if form else strategies.just(True)
    return accepted | strategies.sampled_from([False, types.ElicitResult("cancel")])
