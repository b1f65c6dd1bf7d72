"""The three things that a server may ask of a client, and who can be asked them."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from ..wire import types
from ..wire.errors import INVALID_REQUEST, MISSING_CAPABILITY, RpcError
from ..wire.types import Json
from .revisions import Revision, declares

ELICIT = "elicitation/create"
SAMPLE = "sampling/createMessage"
ROOTS = "roots/list"

# method -> the types of its parameters and of its answer
SHAPES: dict[str, tuple[type, type]] = {
    ELICIT: (types.ElicitParams, types.ElicitResult),
    SAMPLE: (types.CreateMessageParams, types.CreateMessageResult),
    ROOTS: (types.EmptyParams, types.ListRootsResult),
}


def check(question: Any) -> None:
    """Raises ValueError unless this is a well-formed question."""
    method = question.get("method") if isinstance(question, dict) else None
    if not isinstance(method, str) or method not in SHAPES:
        raise ValueError(f"a question has a method, which is one of {', '.join(SHAPES)}")
    params: Any = msgspec.convert(question.get("params") or {}, SHAPES[method][0])
    if method == ELICIT and (params.url if params.mode == "url" else params.requested_schema) is None:
        raise ValueError("an elicitation has a requestedSchema or, in url mode, a url")
    if _is_form(question) and not all(isinstance(field, dict) for field in _fields(question).values()):
        raise ValueError("each of a requestedSchema's properties is an object")
    if method == ELICIT and params.mode == "url" and not re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]*:\S+", params.url):
        raise ValueError("an elicitation's url starts with a scheme and has no white space")
    if method == SAMPLE:
        _check_tool_turns(params.messages)


def _check_tool_turns(messages: list[types.SamplingMessage]) -> None:
    awaited: set[str | None] = set()
    for message in messages:
        blocks = _blocks(message.content)
        results = {block.tool_use_id if isinstance(block, types.ToolResultContent) else None for block in blocks}
        if (awaited or results - {None}) and results != awaited:
            raise ValueError("each tool_use is followed by a message that holds its tool_result and nothing else")
        awaited = {block.id for block in blocks if isinstance(block, types.ToolUseContent)}
    if awaited:
        raise ValueError("the last message uses a tool whose tool_result is missing")


def check_answer(method: str, answer: Any) -> None:
    """Raises ValueError unless this has the shape of an answer to that kind of question."""
    msgspec.convert(answer, SHAPES[method][1])


def _blocks(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [content]


def _fields(question: Json) -> Json:
    properties = question["params"]["requestedSchema"].get("properties")
    return properties if isinstance(properties, dict) else {}


def _is_form(question: Json) -> bool:
    return bool(question["method"] == ELICIT and question["params"].get("mode") != "url")


def is_confirmation(question: Json) -> bool:
    """A form that asks nothing but yes or no."""
    return _is_form(question) and all(field.get("type") == "boolean" for field in _fields(question).values())


def capability_for(question: Json) -> str:
    params = question.get("params") or {}
    if question["method"] == ELICIT:
        return "elicitation.form" if _is_form(question) else "elicitation.url"
    if question["method"] == SAMPLE:
        return "sampling.tools" if params.get("tools") is not None or params.get("toolChoice") else "sampling"
    return "roots"


def can(capabilities: Mapping[str, Any], revision: Revision, capability: str) -> bool:
    """Whether a client can be asked for a capability such as "elicitation.url"."""
    elicitation = capabilities.get("elicitation")
    # From before there were modes: declaring none means forms.
    forms = capability == "elicitation.form" and isinstance(elicitation, dict) and "url" not in elicitation
    return capability in revision.features and (forms or declares(capabilities, capability.split(".")))


def require(questions: Mapping[str, Json], capabilities: Mapping[str, Any], revision: Revision) -> None:
    """Raises the RpcError to reply with if this client cannot be asked all of these."""
    lacking: list[str] = []
    required: Json = {}
    for question in questions.values():
        capability = capability_for(question)
        needs = _features_for(question) - revision.features
        if not can(capabilities, revision, capability):
            lacking.append(f"the {capability} capability")
        elif needs:
            lacking.append(f"{' and '.join(sorted(needs))}, which revision {revision.version} lacks")
        else:
            continue
        name, _, part = capability.partition(".")
        required.setdefault(name, {}).update({part: {}} if part else {})
    if lacking:
        message = f"This request must ask the client a question, and that needs {'; '.join(dict.fromkeys(lacking))}."
        raise RpcError(MISSING_CAPABILITY, message, {"requiredCapabilities": required})


def needs_session() -> RpcError:
    """The error for an older client of an endpoint that keeps no sessions, whatever its capabilities are."""
    return RpcError(
        INVALID_REQUEST,
        "This request must ask the client a question. Before revision 2026-07-28 that needs a session, and this server "
        "keeps no sessions. Use a client of 2026-07-28, or serve without sessions=False (--no-sessions).",
    )


def _features_for(question: Json) -> set[str]:
    if _is_form(question):
        return {"multi_select" for field in _fields(question).values() if field.get("type") == "array"}
    contents = (
        [message["content"] for message in question["params"]["messages"]] if question["method"] == SAMPLE else []
    )
    kinds = {block["type"] for content in contents for block in _blocks(content)}
    features = {"sampling.tools" if kind.startswith("tool_") else kind for kind in kinds}
    return features | {"content_list" for content in contents if isinstance(content, list)}


def project(question: Json, revision: Revision, id: str) -> Json:
    """A question's parameters as a request of the older era."""
    params = dict(question.get("params") or {})
    if params.get("mode") == "url":
        params.setdefault("elicitationId", id)
    elif _is_form(question) and "elicitation.url" not in revision.features:
        params.pop("mode", None)
        schema = params["requestedSchema"]
        fields = {name: _project_field(field) for name, field in _fields(question).items()}
        params["requestedSchema"] = {**schema, "properties": fields}
    return params


def _project_field(field: Json) -> Json:
    options = field.get("oneOf")
    if not isinstance(options, list) or not all(isinstance(it, dict) and "const" in it for it in options):
        return field
    rest = {key: value for key, value in field.items() if key != "oneOf"}
    names = [it.get("title", str(it["const"])) for it in options]
    return {**rest, "enum": [it["const"] for it in options], "enumNames": names}
