"""What each provider's API takes of a tool, as data. The sources are the providers' manuals and SDKs."""

import math
from collections.abc import Mapping

import attrs

_STRUCTURE = frozenset({"type", "title", "description", "properties", "required", "items", "enum", "anyOf", "$ref"})
_FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
_BOUNDS = frozenset({"minimum", "maximum", "minItems", "maxItems"})


@attrs.frozen(kw_only=True)
class Dialect:
    """One provider's rules, in or out of its strict mode. A field that is None sets no rule."""

    provider: str
    strict: bool = False
    tool_name: str = r"[A-Za-z0-9_-]{1,64}"
    argument_name: str | None = None
    keywords: frozenset[str] | None = None
    formats: frozenset[str] | None = None
    most_min_items: float = math.inf
    all_required: bool = False  # so an optional property becomes one that may be null
    recursion: bool = True
    required_recursion: bool = True  # whether a circle of references may go through required properties alone
    # Bounds on the fields of `Size`, for one tool and for all the strict tools of a request.
    each_tool: Mapping[str, int] = attrs.field(factory=dict, hash=False)
    each_request: Mapping[str, int] = attrs.field(factory=dict, hash=False)


OPENAI = Dialect(provider="OpenAI")
OPENAI_STRICT = attrs.evolve(
    OPENAI,
    strict=True,
    keywords=_STRUCTURE | _BOUNDS | {"pattern", "format", "multipleOf", "exclusiveMinimum", "exclusiveMaximum"},
    formats=_FORMATS,
    all_required=True,
    each_tool={
        "properties": 5000,
        "levels": 10,
        "characters": 120_000,
        "choices": 1000,
        "long_enum_characters": 15_000,
    },
)
ANTHROPIC = Dialect(provider="Anthropic", argument_name=r"[A-Za-z0-9_.-]{1,64}")
# Anthropic takes some patterns too, but does not say exactly which, and one that it refuses fails the whole request.
ANTHROPIC_STRICT = attrs.evolve(
    ANTHROPIC,
    strict=True,
    keywords=_STRUCTURE | {"default", "format", "minItems"},
    formats=_FORMATS | {"uri"},
    most_min_items=1,
    recursion=False,
    each_request={"tools": 20, "optional": 24, "unions": 16},
)
GEMINI = Dialect(
    provider="Gemini",
    tool_name=r"[A-Za-z_][A-Za-z0-9_.:-]{0,63}",
    keywords=_STRUCTURE | _BOUNDS | {"format", "prefixItems", "additionalProperties"},
    required_recursion=False,
)
DIALECTS = OPENAI, OPENAI_STRICT, ANTHROPIC, ANTHROPIC_STRICT, GEMINI


@attrs.frozen
class Finding:
    """Something in a tool that a provider does not take. `path` is a JSON Pointer into the input schema."""

    rule: str
    path: str
    cause: str
    fix: str
