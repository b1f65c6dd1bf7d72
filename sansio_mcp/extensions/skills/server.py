"""Serving skills."""

import mimetypes
import re
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

from sansio_mcp import App, Cache, Context, RpcError, types
from sansio_mcp.extensions import INVALID_PARAMS

from .manifest import EXTENSION, MANIFEST, MOST_BYTES, MOST_FILES, InvalidSkill, Skill, describe, front_matter

_DIRECTORY = "inode/directory"
_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_PAGE_SIZE = 100


class Skills:
    """Serves each folder in `files` that has a SKILL.md. Its keys are paths such as "refunds/SKILL.md"."""

    def __init__(self, app: App, files: Mapping[str, bytes], *, cache: Cache | None = None) -> None:
        self._cache = cache or Cache()
        self._skills: dict[str, Skill] = {}
        self._listings: dict[str, types.Resource] = {}
        self._children: dict[str, dict[str, None]] = {}
        contents: dict[str, bytes] = {}
        members: dict[str, list[str]] = {}
        for path in sorted(files):
            parts = path.split("/")
            if {"", ".", ".."} & set(parts) or path == MANIFEST:
                raise InvalidSkill(f'A skill\'s file has a path such as "refunds/{MANIFEST}", unlike {path!r}.')
            for depth in range(1, len(parts)):
                if (manifest := "/".join([*parts[:depth], MANIFEST])) in files:
                    members.setdefault(manifest, []).append(path)
                    contents[path] = files[path]
        for manifest, paths in members.items():
            self._skills[_uri(manifest)] = _entry(manifest, {path: contents[path] for path in paths})
        for path, content in contents.items():
            self._add_file(app, path, content)
        app.declare({"resources": {}, "extensions": {EXTENSION: {"directoryRead": True}}})
        app.intercept("skills/list", self._list)
        app.intercept("skills/get", self._get)
        app.intercept("resources/directory/read", self._read_directory)

    def _add_file(self, app: App, path: str, content: bytes) -> None:
        uri, name = _uri(path), path.rpartition("/")[2]
        kind = "text/markdown" if name.endswith(".md") else mimetypes.guess_type(name)[0]
        try:
            # Decoding keeps a BOM and line ends, so the client gets the bytes that the digest is of.
            contents = types.ResourceContents(uri, content.decode(), mime_type=kind or "text/plain")
        except UnicodeDecodeError:
            contents = types.ResourceContents(uri, blob=content, mime_type=kind or "application/octet-stream")
        options: dict[str, Any] = {"name": name, "mime_type": contents.mime_type, "size": len(content)}
        if skill := self._skills.get(uri):
            options |= {"name": skill.name, "description": skill.description}
        app.resource(uri, lambda: contents, inline=True, cache=self._cache, **options)
        self._listings[uri] = types.Resource(uri, **options)
        while "/" in path:
            child, path = _uri(path), path.rpartition("/")[0]
            self._children.setdefault(_uri(path), {})[child] = None
            self._listings[_uri(path)] = types.Resource(_uri(path), path.rpartition("/")[2], _DIRECTORY)

    def _shows(self, ctx: Context, uri: str) -> bool:
        """What middleware hides is absent here too, as is a directory with nothing left in it."""
        if uri in self._children:
            return any(self._shows(ctx, child) for child in self._children[uri])
        return not ctx.hides(self._listings[uri])

    def _hints(self, ctx: Context) -> dict[str, Any]:
        return (Cache(self._cache.ttl) if ctx.hides_any else self._cache).hints()

    def _list(self, ctx: Context) -> dict[str, Any]:
        return self._page(ctx, "skills", list(self._skills), self._skills) | self._hints(ctx)

    def _get(self, ctx: Context) -> dict[str, Any]:
        return {"skill": self._skills[self._named(ctx, self._skills, "skill")], **self._hints(ctx)}

    def _read_directory(self, ctx: Context) -> dict[str, Any]:
        children = self._children[self._named(ctx, self._children, "directory")]
        return self._page(ctx, "resources", list(children), self._listings)

    def _named(self, ctx: Context, among: Mapping[str, Any], kind: str) -> str:
        uri = ctx.params.get("uri")
        if not isinstance(uri, str) or uri not in among or not self._shows(ctx, uri):
            raise RpcError(INVALID_PARAMS, f"There is no {kind} at {repr(uri)[:200]}.")
        return uri

    def _page(self, ctx: Context, field: str, uris: list[str], items: Mapping[str, Any]) -> dict[str, Any]:
        uris = list(filter(partial(self._shows, ctx), uris))
        cursor = ctx.params.get("cursor")
        if cursor and cursor not in uris:
            raise RpcError(INVALID_PARAMS, "The cursor is not one that this list gave; start again without one.")
        rest = uris[uris.index(cursor) if cursor else 0 :]
        more = {"nextCursor": rest[_PAGE_SIZE]} if len(rest) > _PAGE_SIZE else {}
        return {field: [items[uri] for uri in rest[:_PAGE_SIZE]], **more}


def _uri(path: str) -> str:
    return f"skill://{quote(path, errors='surrogateescape')}"


def _entry(manifest: str, files: Mapping[str, bytes]) -> Skill:
    fields = front_matter(files[manifest], manifest)
    name, folder = fields["name"], manifest.split("/")[-2]
    if not _NAME.fullmatch(name) or len(name) > 64:
        raise InvalidSkill(f"The name {name!r} in {manifest} must be up to 64 of a-z, 0-9 and single inner hyphens.")
    if name != folder:
        raise InvalidSkill(f"The name {name!r} in {manifest} must be that of its folder, {folder!r}.")
    if len(files) > MOST_FILES or sum(map(len, files.values())) > MOST_BYTES:
        raise InvalidSkill(f"The skill {name!r} has over {MOST_FILES} files or 16 MiB, which is all that hosts take.")
    return Skill(_uri(manifest), fields, [describe(_uri(path), content) for path, content in files.items()])
