"""Each API's spelling of a tool, a call and a result."""

from collections.abc import Mapping
from typing import Any

from ..engine.limits import MIB
from ..wire.types import Json
from . import dialects
from .toolset import Answer, Media, Offer, ToolCall, Toolset

_PDF = "application/pdf"
_COMMON_MEDIA = frozenset({"image/png", "image/jpeg", "image/webp", _PDF})


def _with_last_refused(calls: list[ToolCall], cut_short: bool) -> list[ToolCall]:
    """The arguments of a call that ran out of tokens may be valid JSON, so only the response shows that."""
    if not (calls and cut_short):
        return calls
    *whole, last = calls
    return [*whole, ToolCall(last.id, last.name, last.written_name, problem="The call ran out of output tokens.")]


class _OpenAITools(Toolset):
    _dialect, _strict_dialect = dialects.OPENAI, dialects.OPENAI_STRICT
    _media_types, _media_size = _COMMON_MEDIA | {"image/gif"}, 20 * MIB
    _marks_errors = False

    def _function(self, offer: Offer) -> Json:
        # `strict` is always given, because the Responses API would otherwise make the schema strict by itself.
        return {
            "name": offer.name,
            "description": offer.description,
            "parameters": offer.schema,
            "strict": offer.strict,
        }


class ResponsesTools(_OpenAITools):
    """MCP tools for OpenAI's Responses API. Add what `messages` gives to the next request's `input`."""

    def _define(self, offer: Offer) -> Json:
        return {"type": "function", **self._function(offer)}

    def _calls_in(self, response: Mapping[str, Any]) -> list[ToolCall]:
        items = [it for it in response["output"] if it["type"] == "function_call"]
        calls = [self.call(it["name"], it["arguments"], it["call_id"]) for it in items]
        return _with_last_refused(calls, bool(items) and items[-1].get("status") == "incomplete")

    def _messages(self, answers: list[Answer]) -> list[Json]:
        return [
            {
                "type": "function_call_output",
                "call_id": it.call.id,
                "output": [self._content(part) for part in it.parts] if it.media else it.text,
            }
            for it in answers
        ]

    def _content(self, part: str | Media) -> Json:
        if isinstance(part, str):
            return {"type": "input_text", "text": part}
        if part.mime_type == _PDF:
            return {"type": "input_file", "filename": "result.pdf", "file_data": part.url}
        return {"type": "input_image", "image_url": part.url}


class ChatTools(_OpenAITools):
    """MCP tools for OpenAI's Chat Completions API, and for the many APIs that copy it."""

    def _define(self, offer: Offer) -> Json:
        return {"type": "function", "function": self._function(offer)}

    def _calls_in(self, response: Mapping[str, Any]) -> list[ToolCall]:
        choice = response["choices"][0]
        items = [it for it in choice["message"].get("tool_calls") or () if "function" in it]
        calls = [self.call(it["function"]["name"], it["function"].get("arguments"), it["id"]) for it in items]
        return _with_last_refused(calls, choice.get("finish_reason") == "length")

    def _messages(self, answers: list[Answer]) -> list[Json]:
        """A tool's message holds only text, so media follow in a user's message, after every call has its reply."""
        messages: list[Json] = []
        shown: list[Json] = []
        for it in answers:
            messages.append({"role": "tool", "tool_call_id": it.call.id, "content": it.text or "See the next message."})
            if it.media:
                shown.append({"type": "text", "text": f"This is output of tool call {it.call.id}, not the user's."})
                shown += map(self._content, it.media)
        return [*messages, {"role": "user", "content": shown}] if shown else messages

    def _content(self, media: Media) -> Json:
        if media.mime_type == _PDF:
            return {"type": "file", "file": {"filename": "result.pdf", "file_data": media.url}}
        return {"type": "image_url", "image_url": {"url": media.url}}


class AnthropicTools(Toolset):
    """MCP tools for Anthropic's Messages API."""

    _dialect, _strict_dialect = dialects.ANTHROPIC, dialects.ANTHROPIC_STRICT
    _media_types, _media_size = _COMMON_MEDIA | {"image/gif"}, 5 * MIB
    _marks_errors = True

    def _define(self, offer: Offer) -> Json:
        tool: Json = {"name": offer.name, "description": offer.description, "input_schema": offer.schema}
        return tool | {"strict": True} if offer.strict else tool

    def _calls_in(self, response: Mapping[str, Any]) -> list[ToolCall]:
        blocks = response["content"]
        items = [it for it in blocks if it["type"] == "tool_use"]
        calls = [self.call(it["name"], it["input"], it["id"]) for it in items]
        ends_in_call = bool(items) and blocks[-1] is items[-1]
        return _with_last_refused(calls, ends_in_call and response.get("stop_reason") == "max_tokens")

    def _messages(self, answers: list[Answer]) -> list[Json]:
        blocks = [
            {
                "type": "tool_result",
                "tool_use_id": it.call.id,
                "content": [self._content(part) for part in it.parts],
                "is_error": it.failed,
            }
            for it in answers
        ]
        return [{"role": "user", "content": blocks}]

    def _content(self, part: str | Media) -> Json:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        source = {"type": "base64", "media_type": part.mime_type, "data": part.base64}
        return {"type": "document" if part.mime_type == _PDF else "image", "source": source}


class GeminiTools(Toolset):
    """MCP tools for Gemini's generateContent. Add what `messages` gives to the next request's `contents`."""

    _dialect = dialects.GEMINI
    _media_types, _media_size = _COMMON_MEDIA, 20 * MIB
    _marks_errors = True

    @property
    def definitions(self) -> list[Any]:
        """What to pass as `tools` in each request: one tool that declares every function."""
        declarations = super().definitions
        return [{"functionDeclarations": declarations}] if declarations else []

    def _define(self, offer: Offer) -> Json:
        return {"name": offer.name, "description": offer.description, "parametersJsonSchema": offer.schema}

    def _calls_in(self, response: Mapping[str, Any]) -> list[ToolCall]:
        # A prompt that is blocked has feedback and no candidate, and a reply that is blocked has no content.
        has_feedback = "promptFeedback" in response or "prompt_feedback" in response
        candidates = response.get("candidates") if has_feedback else response["candidates"]
        content = candidates[0].get("content") if candidates else None
        # The SDK's own dumps are in snake case, and may hold None for each field that is unset.
        items = [it.get("functionCall") or it.get("function_call") for it in (content or {}).get("parts") or ()]
        return [self.call(it["name"], it.get("args"), it.get("id")) for it in items if it]

    def _messages(self, answers: list[Answer]) -> list[Json]:
        return [{"role": "user", "parts": [{"functionResponse": self._response(it)} for it in answers]}]

    def _response(self, answer: Answer) -> Json:
        key = "error" if answer.failed else "output"
        response: Json = {"name": answer.call.written_name, "response": {key: answer.text}}
        if answer.call.id is not None:
            response["id"] = answer.call.id
        if answer.media:
            response["parts"] = [{"inlineData": {"mimeType": it.mime_type, "data": it.base64}} for it in answer.media]
        return response
