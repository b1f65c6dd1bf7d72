"""The protocol's values as Python types. One set serves all five revisions: a field that one lacks is None.

Capabilities and JSON Schemas are open-ended, so they stay dicts.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from msgspec import UNSET, Struct, field

from . import json as _json

Json = dict[str, Any]
Role = Literal["user", "assistant"]
LogLevel = Literal["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]


class _Value(Struct, rename="camel", omit_defaults=True, repr_omit_defaults=True):
    def to_dict(self) -> Json:
        """As on the wire: camelCase keys, base64 for bytes, and no field that is unset."""
        plain: Json = _json.decode(_json.encode(self))
        return plain

    @classmethod
    def from_dict(cls, value: Mapping[str, Any]) -> Self:
        """The reverse, which also takes the fields' Python names. Raises ValueError, naming the place."""
        from .lenient import from_plain

        return from_plain(_json.decode(_json.encode(dict(value))), cls)


class _WithMeta(_Value, kw_only=True):
    meta: Json | None = field(default=None, name="_meta")


class Icon(_Value):
    """An image that a host may show for a server, tool, resource or prompt. `src` is an https or data URL."""

    src: str
    mime_type: str | None = None
    sizes: list[str] | None = None
    theme: Literal["light", "dark"] | None = None


class Annotations(_Value):
    audience: list[Role] | None = None
    priority: float | None = None
    last_modified: str | None = None


class _Described(_WithMeta, kw_only=True):
    title: str | None = None
    description: str | None = None
    icons: list[Icon] | None = None


# What a server lists


class ToolAnnotations(_Value):
    """What a server says of a tool's effects, so that a host can decide whether to ask its user first.

    They are hints, and only as trustworthy as the server. One that is None has the specification's default: the tool
    may change things, destructively, again each time, and in the outside world.
    """

    title: str | None = None
    read_only_hint: bool | None = None
    destructive_hint: bool | None = None
    idempotent_hint: bool | None = None
    open_world_hint: bool | None = None


class Tool(_Described):
    """A tool as its server lists it. `input_schema` is the JSON Schema of its arguments.

    With an `output_schema`, its results have `structured_content` that fits it. `execution` says whether it can run as
    a task.
    """

    name: str
    input_schema: Json
    output_schema: Json | None = None
    annotations: ToolAnnotations | None = None
    execution: Json | None = None


class Resource(_Described):
    """Something that a server offers to be read, by its `uri`. `size` is in bytes."""

    uri: str
    name: str
    mime_type: str | None = None
    size: int | None = None
    annotations: Annotations | None = None


class ResourceTemplate(_Described):
    """A family of resources. Fill in the variables of `uri_template`, as in `notes://{id}`, and read that URI."""

    uri_template: str
    name: str
    mime_type: str | None = None
    annotations: Annotations | None = None


class PromptArgument(_Value):
    name: str
    title: str | None = None
    description: str | None = None
    required: bool | None = None


class Prompt(_Described):
    """A template of messages that a user can choose, as its server lists it. `get_prompt` fills it in."""

    name: str
    arguments: list[PromptArgument] | None = None


# Content. Binary data is bytes here and base64 on the wire.


class ResourceContents(_WithMeta):
    """What a resource holds: `text` or the bytes of `blob`, never both."""

    uri: str
    text: str | None = None
    blob: bytes | None = None
    mime_type: str | None = None


class _Block(_WithMeta, kw_only=True, tag_field="type"):
    annotations: Annotations | None = None

    @property
    def type(self) -> str:
        """The kind of block as the wire names it, such as "text"."""
        return str(self.__struct_config__.tag)


class TextContent(_Block, tag="text"):
    """A block of text in a result or a message."""

    text: str


class ImageContent(_Block, tag="image"):
    """An image in a result or a message. `data` is the file's bytes, which only the wire has in base64."""

    data: bytes
    mime_type: str


class AudioContent(_Block, tag="audio"):
    """A sound in a result or a message. `data` is the file's bytes, which only the wire has in base64."""

    data: bytes
    mime_type: str


class ResourceLink(_Block, tag="resource_link"):
    """Names a resource in a result, in place of its contents. The client may read it by its `uri`."""

    uri: str
    name: str
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None
    size: int | None = None
    icons: list[Icon] | None = None


class EmbeddedResource(_Block, tag="resource"):
    """A resource's contents in a result or a message, so that the client need not read it."""

    resource: ResourceContents


Content = TextContent | ImageContent | AudioContent | ResourceLink | EmbeddedResource


def _text_of(blocks: Iterable[Content | ResourceContents]) -> str:
    held = (it.resource if isinstance(it, EmbeddedResource) else it for it in blocks)
    return "\n".join(it.text for it in held if isinstance(it, TextContent | ResourceContents) and it.text is not None)


class ToolUseContent(_Block, tag="tool_use"):
    id: str
    name: str
    input: Json


class ToolResultContent(_Block, tag="tool_result"):
    tool_use_id: str
    content: list[Content]
    structured_content: Any = UNSET
    is_error: bool | None = None


SamplingContent = TextContent | ImageContent | AudioContent | ToolUseContent | ToolResultContent


class PromptMessage(_Value):
    """One of a prompt's messages: a single block, from the user or the assistant."""

    role: Role
    content: Content


class SamplingMessage(_WithMeta):
    """One turn of the conversation that a server asks the client's model to continue."""

    role: Role
    content: SamplingContent | list[SamplingContent]


# Questions to the client, and its answers


class ModelPreferences(_Value):
    hints: list[Json] | None = None
    cost_priority: float | None = None
    speed_priority: float | None = None
    intelligence_priority: float | None = None


class CreateMessageParams(_WithMeta):
    """A server's request to the client's model, as `on_sample` is given it. `ctx.sample` makes one."""

    messages: list[SamplingMessage]
    max_tokens: int
    system_prompt: str | None = None
    model_preferences: ModelPreferences | None = None
    include_context: Literal["none", "thisServer", "allServers"] | None = None
    temperature: float | None = None
    stop_sequences: list[str] | None = None
    metadata: Json | None = None
    tools: list[Tool] | None = None
    tool_choice: Json | None = None


class CreateMessageResult(SamplingMessage):
    """The reply of the client's model, and the name of the `model` that wrote it."""

    model: str
    stop_reason: str | None = None

    @property
    def text(self) -> str:
        """Its text blocks, joined."""
        blocks = self.content if isinstance(self.content, list) else [self.content]
        return "".join(block.text for block in blocks if isinstance(block, TextContent))


class ElicitParams(_WithMeta):
    """A server's question to the user: a form to fill in (`requested_schema`), or a `url` to visit."""

    message: str
    mode: Literal["form", "url"] | None = None
    requested_schema: Json | None = None
    url: str | None = None
    elicitation_id: str | None = None


class ElicitResult(_WithMeta):
    """The user's answer. "decline" is a no, and "cancel" is no choice at all. An accepted form has `content`."""

    action: Literal["accept", "decline", "cancel"]
    content: Json | None = None


class Root(_WithMeta):
    """A folder or file that the client asks a server to work within. `uri` starts with `file://`."""

    uri: str
    name: str | None = None


class ListRootsResult(_WithMeta):
    roots: list[Root]


# Parameters of requests and notifications


class EmptyParams(_WithMeta):
    pass


class InitializeParams(_WithMeta):
    protocol_version: str
    capabilities: Json | None = None
    client_info: Json | None = None


class _Resumable(_WithMeta, kw_only=True):
    input_responses: Json | None = None
    request_state: str | None = None


class NamedParams(_Resumable):
    """Of `tools/call` and `prompts/get`."""

    name: str
    arguments: Json | None = None
    task: Json | None = None


class UriParams(_Resumable):
    uri: str


class Reference(_Value):
    type: Literal["ref/prompt", "ref/resource"]
    name: str | None = None
    title: str | None = None
    uri: str | None = None


class Argument(_Value):
    name: str
    value: str


class CompletionContext(_Value):
    arguments: dict[str, str] | None = None


class CompleteParams(_WithMeta):
    ref: Reference
    argument: Argument
    context: CompletionContext | None = None


class ListenParams(_WithMeta):
    notifications: Json


class SetLevelParams(_WithMeta):
    level: LogLevel


class CancelledParams(_WithMeta):
    request_id: int | str
    reason: str | None = None


class Progress(_WithMeta):
    """How far a call has got, as `on_progress` is given it. `progress` only grows, and `total` may be unknown."""

    progress_token: int | str
    progress: float
    total: float | None = None
    message: str | None = None


class LogMessage(_WithMeta):
    """One of a server's log lines, as `on_log` is given it. `data` is any JSON value, and often a string."""

    level: LogLevel
    data: Any
    logger: str | None = None


# Results


class Result(_WithMeta, kw_only=True):
    result_type: str | None = None


class _Cacheable(Result, kw_only=True):
    ttl_ms: int | None = None
    cache_scope: Literal["public", "private"] | None = None


class _Page(_Cacheable, kw_only=True):
    next_cursor: str | None = None


class InitializeResult(Result):
    protocol_version: str
    capabilities: Json | None = None
    server_info: Json | None = None
    instructions: str | None = None


class DiscoverResult(_Cacheable):
    supported_versions: list[str]
    capabilities: Json
    instructions: str | None = None


class ListToolsResult(_Page):
    tools: list[Tool]


class ListPromptsResult(_Page):
    prompts: list[Prompt]


class ListResourcesResult(_Page):
    resources: list[Resource]


class ListResourceTemplatesResult(_Page):
    resource_templates: list[ResourceTemplate]


class CallToolResult(Result):
    """What a tool gave: `content` for the model and, if it has any, `structured_content` for programs.

    A tool that fails gives a result too, with `is_error`, so that the model can read why and try again.
    """

    content: list[Content]
    # UNSET, since null is a value that a tool may return.
    structured_content: Any = UNSET
    is_error: bool | None = None

    @property
    def text(self) -> str:
        """The text of its blocks and embedded resources, a line apart. With none, any structured content as JSON."""
        text = _text_of(self.content)
        if text or self.structured_content in (UNSET, None):
            return text
        return _json.encode(self.structured_content).decode()


class GetPromptResult(Result):
    """A prompt with its arguments filled in, as messages to put before a model."""

    messages: list[PromptMessage]
    description: str | None = None

    @property
    def text(self) -> str:
        """The text of its messages, a line apart."""
        return _text_of(message.content for message in self.messages)


class ReadResourceResult(_Cacheable):
    """What reading a resource gave. There is usually one item in `contents`, but a folder may have several."""

    contents: list[ResourceContents]

    @property
    def text(self) -> str:
        """The text of its contents, a line apart. Blobs are left out."""
        return _text_of(self.contents)


class Completion(_Value):
    """Suggestions for an argument, at most 100. `total` and `has_more` say whether the server knows others."""

    values: list[str]
    total: int | None = None
    has_more: bool | None = None


class CompleteResult(Result):
    completion: Completion


class InputRequiredResult(Result):
    input_requests: dict[str, Json] | None = None
    request_state: str | None = None
