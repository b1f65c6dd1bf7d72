"""Asking and being answered, on the server. Both eras seal the same state; the older one just never sends it."""

from collections.abc import Mapping
from typing import Any

from ..wire.errors import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from ..wire.types import Json
from . import questions
from .events import Request, Round
from .seal import digest
from .settings import ServerSettings

_NOT_BOUND = frozenset({"_meta", "requestState", "inputResponses"})


class Readable(dict[str, Any]):
    """State with nothing to hide, such as another server's token. It is signed, and needs no cipher."""


def identity(question: Json) -> bytes:
    """Two questions are the same if their text is, and so is their `about`, which is never sent."""
    return digest([question["method"], question.get("params") or {}, question.get("about")])


def _binding(settings: ServerSettings, request: Request, principal: str | None) -> list[Any]:
    params = {key: value for key, value in request.params.items() if key not in _NOT_BOUND and value not in (None, {})}
    return ["requestState", settings.info["name"], principal, request.method, params]


def seal(
    settings: ServerSettings, request: Request, principal: str | None, asked: Mapping[str, Json], state: Any
) -> str:
    """The state for the next round. Raises the RpcError to reply with if there can be none."""
    last = request.round
    questions.require(asked, request.capabilities, request.revision)
    if not last.unsealed.keys().isdisjoint(asked):
        raise RpcError(INVALID_PARAMS, "An answer came without requestState; send back the one from its question.")
    if last.number >= settings.limits.rounds:
        raise RpcError(INTERNAL_ERROR, settings.limits.exceeded("rounds", "The number of rounds of questions"))
    signed = {
        "round": last.number + 1,
        "issued": settings.clock(),
        "id": settings.random(16),
        "once": last.approval is not None or any(map(questions.is_confirmation, asked.values())),
        "asked": {key: [question["method"], identity(question)] for key, question in asked.items()},
        "answered": {key: [last.asked[key], answer] for key, answer in last.answers.items() if key not in asked},
    }
    if type(state) is Readable:
        signed["state"], state = dict(state), None
    return settings.sealer.seal(_binding(settings, request, principal), signed, state)


def resume(settings: ServerSettings, request: Request, principal: str | None, token: Any, answers: Any) -> Round:
    """What a retry may rely on. Raises the RpcError to reply with if it is not to be trusted."""
    answers = {} if answers is None else answers
    if not isinstance(answers, dict) or not isinstance(token, str | None):
        raise RpcError(INVALID_PARAMS, "inputResponses must be an object and requestState a string.")
    if token is None:
        return Round(unsealed=answers)
    opened = settings.sealer.open(_binding(settings, request, principal), token)
    if opened is None:
        message = "requestState was altered, or belongs to another server, release, user or request."
        if not settings.sealer.configured:
            message += " This server's key is random per process; set secret= or SANSIO_MCP_SECRET to share one."
        raise RpcError(INVALID_PARAMS, message)
    signed, state = opened
    state = signed.get("state", state)
    left = signed["issued"] + settings.limits.answer_time - settings.clock()
    if left <= 0:
        raise expired(settings)
    round = Round(signed["round"], state=state, approval=(signed["id"], left) if signed["once"] else None)
    for key, (asked, answer) in signed["answered"].items():
        round.asked[key], round.answers[key] = asked, answer
    for key, (method, asked) in signed["asked"].items():
        if answers.get(key) is not None:
            check_answer(key, method, answers[key])
            round.asked[key], round.answers[key] = asked, answers[key]
    if signed["once"] and not settings.ledger.spend(signed["id"], signed["issued"], settings.limits.spent_approvals):
        raise spent()
    return round


def check_answer(key: str, method: str, answer: Any) -> None:
    try:
        questions.check_answer(method, answer)
    except ValueError as error:
        raise RpcError(INVALID_PARAMS, f"The answer to {key!r} is malformed: {error}.") from None


def expired(settings: ServerSettings) -> RpcError:
    reason = settings.limits.exceeded("answer_time", "the time taken to answer")
    return RpcError(INVALID_PARAMS, f"The question has expired: {reason} Make the request again.")


def spent() -> RpcError:
    return RpcError(INVALID_PARAMS, "This approval has been used already. Make the request again to be asked afresh.")
