"""Reading a server's skills. Each function is an operation: `client.run(list_skills)`."""

import logging
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from sansio_mcp import InvalidMessage, LimitExceeded, MissingCapability
from sansio_mcp.client import Operation, Session

from .manifest import EXTENSION, MANIFEST, InvalidSkill, Skill, check_fields, describe, front_matter


def _offered(session: Session) -> Operation[bool]:
    extensions = (yield from session.negotiate()).capabilities.get("extensions")
    return isinstance(extensions, Mapping) and EXTENSION in extensions


def list_skills(session: Session) -> Operation[list[Skill]]:
    """Every page of entries, less any that are malformed. No file is fetched."""
    skills: list[Skill] = []
    cursors: list[str] = []
    while (yield from _offered(session)):
        page = yield from session.request("skills/list", {"cursor": cursors[-1]} if cursors else None)
        cursor = page.get("nextCursor")
        if not isinstance(page.get("skills"), list) or not isinstance(cursor, str | None) or cursor in cursors:
            raise InvalidMessage("The result of skills/list needs a list of skills, and a new string as any cursor.")
        for entry in page["skills"]:
            try:
                skills.append(_checked(entry))
            except InvalidSkill as error:
                logging.getLogger("sansio_mcp").warning("A skill is left out: %s", error)
        if cursor is None:
            break
        cursors.append(cursor)
        if len(cursors) >= session.limits.pages:
            raise LimitExceeded(session.limits.exceeded("pages", "The result of skills/list"))
    return skills


def get_skill(session: Session, uri: str) -> Operation[Skill]:
    """The current entry of the skill whose SKILL.md is at `uri`, listed or not."""
    if not (yield from _offered(session)):
        raise MissingCapability(f"The server does not declare the extension {EXTENSION}.")
    skill = _checked((yield from session.request("skills/get", {"uri": uri})).get("skill"))
    if skill.uri != uri:
        raise InvalidSkill(f"The server was asked for {uri!r}, and described {skill.uri!r}.")
    return skill


def read_skill(session: Session, skill: Skill, path: str = MANIFEST, *, dynamic: bool = False) -> Operation[bytes]:
    """One file, by its path in the skill, once it is seen to be what the entry describes.

    A generated skill has no digests, so it is read only with `dynamic=True`.
    """
    root, expected = skill.uri.removesuffix(MANIFEST), None
    if isinstance(skill.resources, list):
        expected = next((it for it in skill.resources if it.uri in (path, root + path, root + quote(path))), None)
        if expected is None:
            raise InvalidSkill(f"The entry of {skill.uri!r} lists no {path!r}; get_skill fetches the current one.")
    elif not dynamic:
        raise InvalidSkill(f"{skill.uri!r} is generated and cannot be verified; pass dynamic=True to read it anyway.")
    uri = expected.uri if expected else root + quote(path)
    _check_inside(root, uri)
    found = [it for it in (yield from session.read_resource(uri, fresh=True)).contents if it.uri == uri]
    if len(found) != 1:
        raise InvalidSkill(f"Reading {uri!r} gave {len(found)} contents with that URI, not one.")
    content = found[0].blob or b"" if found[0].text is None else found[0].text.encode()
    if expected is not None and (actual := describe(uri, content)) != expected:
        what = "size" if actual.size != expected.size else "digest"
        raise InvalidSkill(f"The {what} of {uri!r} is not the one in its entry; get_skill fetches the current one.")
    if uri == skill.uri and not _same(front_matter(content, repr(uri)), skill.frontmatter):
        raise InvalidSkill(f"The front matter of {uri!r} is not that of its entry.")
    return content


def _checked(entry: Any) -> Skill:
    try:
        skill = msgspec.convert(entry, Skill)
    except msgspec.ValidationError as error:
        raise InvalidSkill(f"A skill's entry is malformed: {error}.") from None
    check_fields(skill.frontmatter, repr(skill.uri))
    if not skill.uri.endswith(f"/{skill.name}/{MANIFEST}"):
        raise InvalidSkill(f"The URI {skill.uri!r} does not end in its skill's name and {MANIFEST}.")
    if isinstance(skill.resources, list):
        uris = {file.uri for file in skill.resources}
        if skill.uri not in uris or len(uris) < len(skill.resources):
            raise InvalidSkill(f"The entry of {skill.uri!r} must list each file once, {MANIFEST} among them.")
        for uri in uris:
            _check_inside(skill.uri.removesuffix(MANIFEST), uri)
    return skill


def _check_inside(root: str, uri: str) -> None:
    # Hosts make paths of these.
    parts = unquote(uri.removeprefix(root)).replace("\\", "/").split("/")
    if not uri.startswith(root) or {"", ".", ".."} & set(parts):
        raise InvalidSkill(f"{uri!r} is not a file inside {root!r}.")


def _same(one: Any, other: Any) -> bool:
    """As JSON has it: 1 is 1.0, but is not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
