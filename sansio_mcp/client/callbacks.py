"""Calling the user's functions, and turning what they return into answers."""

from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable, iscoroutinefunction
from typing import Any, cast

import msgspec

from ..engine.projection import plain
from ..engine.questions import ELICIT, SAMPLE, SHAPES, can, capability_for
from ..engine.revisions import Revision
from ..wire import types
from ..wire.errors import LocalError, MissingCapability, Misuse
from ..wire.types import Json
from ..work.effects import ASYNC, THREAD, Mode, Run
from ..work.scheduler import Operation
from .options import Answerers, ClientOptions
from .transport import log

_ACTIONS = {True: "accept", False: "decline", None: "cancel"}
_DECLARES: dict[str, tuple[str, Json]] = {
    "on_elicit": ("elicitation", {"form": {}}),
    "on_url": ("elicitation", {"url": {}}),
    "on_sample": ("sampling", {}),
    "on_roots": ("roots", {"listChanged": True}),
}


class InputNeeded(LocalError):
    """The server has `questions`, by key. Make the same call again with `state=` and `answers=`."""

    code = "input_needed"

    def __init__(self, message: str, questions: Mapping[str, Json] | None = None, state: str | None = None) -> None:
        super().__init__(message)
        self.questions = dict(questions or {})
        self.state = state


class UndeclaredCallback(MissingCapability):
    """A call has a callback that an older server was never told of. It is the host's mistake, and nothing was sent."""


def answerers_in(*options: Mapping[str, Any]) -> Answerers:
    """The answering callbacks among these options. Later ones take the place of earlier ones."""
    return cast(Answerers, {name: given[name] for given in options for name in _DECLARES if given.get(name)})


def capabilities_of(options: ClientOptions) -> Json:
    return with_capabilities_for(options, options.get("capabilities") or {})


def with_capabilities_for(answerers: Answerers, declared: Mapping[str, Any]) -> Json:
    capabilities: Json = plain(declared)
    for option, (name, parts) in _DECLARES.items():
        if answerers.get(option):
            capabilities = {**capabilities, name: {**parts, **capabilities.get(name, {})}}
    return capabilities


def require_declared(answerers: Answerers, declared: Json, revision: Revision) -> None:
    """An older server hears of capabilities once, and would act as if a later callback were not there."""
    for option in answerers:
        name, parts = _DECLARES[option]
        capability = f"{name}.{next(iter(parts))}" if name == "elicitation" else name
        if capability in revision.features and not can(declared, revision, capability):
            raise UndeclaredCallback(
                f"A {revision.version} server learns what a client can answer only when it connects. "
                f"To give a call {option}=, give connect() an {option}= too, or capabilities={ {name: parts} }."
            )


async def _wait_for(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def call(function: Callable[..., Any], args: tuple[Any, ...], mode: Mode = THREAD) -> Operation[Any]:
    value = yield Run(function, args, ASYNC if iscoroutinefunction(function) else mode)
    return (yield Run(_wait_for, (value,), ASYNC)) if isawaitable(value) else value


def tell(function: Callable[[Any], Any], value: Any, mode: Mode) -> Operation[None]:
    """Nothing depends on the outcome, so a failure is only logged."""
    try:
        yield from call(function, (value,), mode)
    except GeneratorExit:
        raise
    except BaseException:
        log.exception("The callback %r failed.", function)


class Pure:
    """An answerer that gives an operation, so that it can wait under any runtime."""

    def __init__(self, start: Callable[..., Operation[Any]]) -> None:
        self._start = start

    def __call__(self, *arguments: Any) -> Operation[Any]:
        return self._start(*arguments)


def answerer(options: Answerers, question: Json) -> Callable[..., Any] | None:
    if capability_for(question) == "elicitation.url":
        return options.get("on_url") or options.get("on_elicit")
    if question["method"] == ELICIT:
        return options.get("on_elicit")
    return options.get("on_sample") if question["method"] == SAMPLE else options.get("on_roots")


def answer(options: Answerers, question: Json) -> Operation[Any]:
    method, function = question["method"], answerer(options, question)
    if function is None:
        raise MissingCapability(f"The server asks {method}, and no callback was given for that.")
    params: Any = msgspec.convert(question.get("params") or {}, SHAPES[method][0])
    arguments = (params,) if method in (ELICIT, SAMPLE) else ()
    value = yield from (function(*arguments) if isinstance(function, Pure) else call(function, arguments))
    if method == ELICIT:
        return _elicited(params, plain(value), isinstance(value, types.ElicitResult))
    if method == SAMPLE:
        text = isinstance(value, str)
        return types.CreateMessageResult("assistant", types.TextContent(value), "unknown") if text else value
    if not isinstance(value, Mapping | types.ListRootsResult):
        uris = [root.absolute().as_uri() if hasattr(root, "as_uri") else root for root in value]
        value = {"roots": [{"uri": root} if isinstance(root, str) else root for root in uris]}
    if not all(root.uri.startswith("file://") for root in msgspec.convert(plain(value), types.ListRootsResult).roots):
        raise Misuse("on_roots returns Path objects, or URIs that start with file://.")
    return value


def _is_result(value: Json) -> bool:
    return value.get("action") in _ACTIONS.values() and value.keys() <= {"action", "content", "_meta"}


def _elicited(params: types.ElicitParams, value: Any, whole: bool) -> Any:
    fields = (params.requested_schema or {}).get("properties")
    fields = fields if isinstance(fields, dict) else {}
    if value is None or isinstance(value, bool):
        value = {"action": _ACTIONS[value]}
    elif not isinstance(value, dict):
        raise TypeError("on_elicit returns the form's values, True, False, None or an ElicitResult.")
    elif not whole and ("action" in fields or not _is_result(value)):
        value = {"action": "accept", "content": value}
    if value["action"] != "accept" or params.mode == "url":
        return value
    defaults = {name: it["default"] for name, it in fields.items() if isinstance(it, dict) and "default" in it}
    content = {**defaults, **(value.get("content") or {})}
    return {**value, "content": {name: given for name, given in content.items() if given is not None}}
