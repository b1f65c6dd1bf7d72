"""Arguments that come from files, and results that go to them."""

import base64
import sys
from pathlib import Path
from typing import Any

from sansio_mcp import Misuse, types

from .values import is_base64


def argument(name: str, text: str, field: Any) -> str:
    """`@file` stands for the file's text, or its base64 if the schema says so. `@-` is stdin, and `@@` is `@`."""
    if text.startswith("@@") or not text.startswith("@"):
        return text.removeprefix("@")
    try:
        data = sys.stdin.buffer.read() if text == "@-" else Path(text[1:]).expanduser().read_bytes()
        return base64.b64encode(data).decode() if is_base64(field) else data.decode("utf-8-sig")
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        raise Misuse(f"{name}: cannot read {text[1:]!r}: {cause}. Write @@ for text that starts with @.") from None
    except UnicodeDecodeError:
        raise Misuse(f"{name}: {text[1:]!r} is not UTF-8, and the schema asks for text, not base64.") from None


def check_output(path: Path) -> None:
    """Before the call, which may not be safe to repeat."""
    if path.is_dir() or not path.parent.is_dir():
        raise Misuse(f"--output is a file in a folder that exists, which {str(path)!r} is not.")


def binary(block: types.Content) -> bytes | None:
    inner = getattr(block, "resource", block)
    data: bytes | None = getattr(inner, "data", getattr(inner, "blob", None))
    return data


def save(parts: list[bytes], path: Path) -> list[Path]:
    """Several parts are numbered, as chart-1.png. No name comes from the server."""
    numbered = [path.with_stem(f"{path.stem}-{number}") for number in range(1, len(parts) + 1)]
    paths = [path] if len(parts) == 1 else numbered
    for each, data in zip(paths, parts, strict=True):
        each.write_bytes(data)
    return paths
