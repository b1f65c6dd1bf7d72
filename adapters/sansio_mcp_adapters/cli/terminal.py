"""All that a server says reaches the terminal through here, where it can only be text."""

import errno
import getpass
import json
import logging
import re
import shutil
import sys
import threading
from collections.abc import Iterable
from typing import Any

from sansio_mcp import types

from ..config import Input
from . import values

# Controls, line separators, and the invisible characters that reorder or hide text.
_HARMFUL = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff\U000e0000-\U000e007f]"
)
_SECRET = re.compile(
    r"(?<!progress)token(?!s)|secret|passw|authorization|api.?key|private.?key|cookie|credential", re.I
)
_SHORTEST_SECRET = 4
_MOST_SECRETS = 1000
_HIDDEN = "[hidden]"


def harmless(text: str) -> str:
    """The escapes are JSON's, so JSON keeps its meaning."""
    return _HARMFUL.sub(lambda found: json.dumps(found[0])[1:-1].replace("\x7f", "\\u007f"), text.replace("\r\n", "\n"))


def one_line(text: object) -> str:
    return " ".join(harmless(str(text)).split())


def show(text: str) -> None:
    try:
        print(harmless(text), end="" if text.endswith("\n") else "\n", flush=True)
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL:  # its word for a pipe that nobody reads
            raise BrokenPipeError from None
        raise


def show_server(info: types.Json | None, revisions: str) -> None:
    info = info or {}
    show(one_line(f"{info.get('name', 'Server')} {info.get('version', '')} (MCP {revisions})"))


class Terminal(logging.Handler):
    """Standard error: notes, a progress bar and questions."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.interactive = bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())
        self._bar_width = 0
        self._asking = threading.Lock()
        self._secrets: set[str] = set()

    def write(self, text: str = "") -> None:
        # Spaces rub the bar out, since Windows' older console shows an escape sequence as text.
        sys.stderr.write((f"\r{' ' * self._bar_width}\r" if self._bar_width else "") + harmless(text))
        sys.stderr.flush()
        self._bar_width = 0

    def emit(self, record: logging.LogRecord) -> None:
        cause = f" {record.exc_info[1]!r}" if record.exc_info else ""
        self.write(f"sansio-mcp: {one_line(record.getMessage() + cause)}\n")

    def log(self, line: types.LogMessage) -> None:
        self.write(f"[{line.level}] {one_line(line.data if isinstance(line.data, str) else json.dumps(line.data))}\n")

    def progress(self, it: types.Progress) -> None:
        if sys.stderr.isatty():
            share = min(max(it.progress / it.total, 0), 1) if it.total else None
            bar = f"{it.progress:g}" if share is None else f"[{'#' * round(share * 24):24}] {share:.0%}"
            width = shutil.get_terminal_size().columns - 1
            self.write(f"{bar} {one_line(it.message or '')}"[:width])
            self._bar_width = width

    # Questions

    def _read(self, prompt: str) -> str:
        self.write(prompt)
        # Unbuffered, because a thread that waits inside the buffer's lock would abort the interpreter's exit.
        # Unlike os.read, this file gives a Windows console's text in the encoding that sys.stdin names.
        if not (line := sys.stdin.buffer.raw.read(65536)):  # type: ignore[union-attr]
            raise EOFError
        return str(line, sys.stdin.encoding, "replace").rstrip("\r\n")

    def ask(self, question: types.ElicitParams) -> types.ElicitResult:
        schema = question.requested_schema or {}
        fields = values.properties(schema)
        content: dict[str, Any] = {}
        with self._asking:
            try:
                self.write(f"The server asks: {question.message}\n")
                if question.mode == "url":
                    self.write(f"To go on, open this address yourself: {one_line(question.url)}\n")
                for name, field in fields.items():
                    content |= self._fill(name, field, name in values.required(schema))
                agreed = self._read("Send this? [y/N] " if fields else "Accept? [y/N] ").strip().lower() in ("y", "yes")
            except EOFError:
                self.write("\n")
                return types.ElicitResult("cancel")
        if not agreed:
            return types.ElicitResult("decline")
        return types.ElicitResult("accept", None if question.mode == "url" else content)

    def _fill(self, name: str, field: Any, required: bool) -> dict[str, Any]:
        optional = "" if required else " (optional)"
        default = f" [{field['default']}]" if "default" in field else optional
        about = f", {field['description']}" if "description" in field else ""
        label = one_line(f"{field.get('title', name)} ({values.kind(field)}{about}){default}")
        while True:
            if text := self._read(f"  {label}: "):
                try:
                    return {name: values.convert(text, field, strict=True)}
                except ValueError as error:
                    self.write(f"  {one_line(error)}\n")
            elif "default" in field or not required:
                return {}

    def ask_input(self, wanted: Input) -> str | None:
        """None if nobody is there to ask, or if they take the default."""
        if not self.interactive:
            return None
        choices = f" ({', '.join(wanted.options)})" if wanted.options else ""
        default = f" [{wanted.default}]" if wanted.default and not wanted.password else ""
        prompt = one_line(f"{wanted.description or wanted.id}{choices}{default}") + ": "
        try:
            while True:
                text = getpass.getpass(prompt) if wanted.password else self._read(prompt)
                if not text and wanted.default is not None:
                    return None
                if not wanted.options or text in wanted.options:
                    return text
        except EOFError:
            self.write("\n")
            return None

    # Tracing

    def keep_secret(self, secrets: Iterable[str]) -> None:
        self._secrets.update(secret for secret in secrets if len(secret) >= _SHORTEST_SECRET)

    def trace(self, direction: str, data: bytes) -> None:
        try:
            text = json.dumps(self._masked(json.loads(data), False), ensure_ascii=False)
        except (ValueError, RecursionError):
            text = f"({len(data)} bytes that are not JSON)"
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(json.dumps(secret, ensure_ascii=False)[1:-1], _HIDDEN)
        self.write(f"{'->' if direction == 'sent' else '<-'} {text}\n")

    def _masked(self, value: Any, secret: bool) -> Any:
        if isinstance(value, list):
            return [self._masked(item, secret) for item in value]
        if isinstance(value, dict):
            # Sealed state stands for an approval, and what the user typed into a form may be anything.
            also = ("requestState", "content") if value.get("action") == "accept" else ("requestState",)
            return {
                key: it if key.endswith("Schema") else self._masked(it, secret or key in also or is_secret(key))
                for key, it in value.items()
            }
        if secret and isinstance(value, str) and len(self._secrets) < _MOST_SECRETS:
            self.keep_secret([value])  # it may come back inside other text
        return _HIDDEN if secret else value


def is_secret(name: str) -> bool:
    return bool(_SECRET.search(name))
