"""A skill's entry and its front matter, as both sides read them."""

import hashlib
import json
import re
from typing import Any, Literal

import msgspec

from sansio_mcp import LocalError
from sansio_mcp.extensions import MissingExtra

EXTENSION = "io.modelcontextprotocol/skills"
MANIFEST = "SKILL.md"
# The specification's own caps on one skill.
MOST_FILES, MOST_BYTES = 512, 16 * 1024 * 1024

_FENCE = re.compile(r"---[ \t]*")
_MOST_FRONT_MATTER = 65_536


class InvalidSkill(LocalError, ValueError):
    """A skill that is malformed, or whose content is not what its entry says."""

    code = "invalid_skill"


class SkillFile(msgspec.Struct, frozen=True):
    uri: str
    digest: str
    size: int


class Skill(msgspec.Struct, frozen=True):
    """`uri` is that of its SKILL.md. `resources` lists every file, unless they are generated."""

    uri: str
    frontmatter: dict[str, Any]
    resources: list[SkillFile] | Literal["dynamic"]

    @property
    def name(self) -> str:
        return str(self.frontmatter["name"])

    @property
    def description(self) -> str:
        return str(self.frontmatter["description"])


def describe(uri: str, content: bytes) -> SkillFile:
    return SkillFile(uri, f"sha256:{hashlib.sha256(content).hexdigest()}", len(content))


def front_matter(content: bytes, where: str) -> dict[str, Any]:
    """As JSON data. It is read as YAML 1.2, in which `no` and dates are text."""
    try:
        from ruamel.yaml import YAML, constructor, events
    except ImportError:
        raise MissingExtra("Reading a skill's front matter", "skills") from None

    class Constructor(constructor.SafeConstructor):
        pass

    Constructor.add_constructor("tag:yaml.org,2002:timestamp", Constructor.construct_yaml_str)
    reader = YAML(typ="safe", pure=True)
    reader.Constructor, reader.composer.warn_double_anchors = Constructor, False
    try:
        lines = re.split(r"\r\n?|\n", content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InvalidSkill(f"{where} is not UTF-8; save it in that encoding.") from None
    fences = [number for number, line in enumerate(lines) if _FENCE.fullmatch(line)]
    if len(fences) < 2 or fences[0]:
        raise InvalidSkill(f"{where} must start with front matter, between two lines of ---.")
    text = "\n".join(["", *lines[1 : fences[1]], ""])  # so that errors give the file's own line numbers
    try:
        if len(text) > _MOST_FRONT_MATTER:
            raise ValueError(f"it is longer than {_MOST_FRONT_MATTER} characters")
        # A few aliases can stand for gigabytes.
        if any(isinstance(event, events.AliasEvent) for event in reader.parse(text)):
            raise ValueError("it has an alias; write the value out")
        fields = json.loads(json.dumps(reader.load(text), allow_nan=False))
    except Exception as cause:  # ruamel lets built-in errors through, such as KeyError for `!!bool maybe`
        raise InvalidSkill(f"The front matter of {where} cannot be read: {cause}") from None
    check_fields(fields, where)
    return dict(fields)


def check_fields(fields: Any, where: str) -> None:
    for name in ("name", "description"):
        if not isinstance(fields, dict) or not isinstance(fields.get(name), str) or not fields[name].strip():
            raise InvalidSkill(f"The front matter of {where} needs a {name}, as text.")
