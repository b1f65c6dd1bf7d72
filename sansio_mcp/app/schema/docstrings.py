"""Parameter descriptions from docstrings in the Google, Sphinx and NumPy styles."""

import inspect
import re

_TITLE = r"(?:Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Other Parameters|Attributes)"
_GOOGLE = rf"(?m)^( *){_TITLE}: *\n((?:\n*\1 +\S.*\n)+)"
# Runs to the next underlined title.
_NUMPY = rf"(?m)^{_TITLE} *\n-{{3,}} *\n((?:(?!.+\n-{{3,}} *\n).*\n)*)"
_SPHINX = r"(?m)^:(param|parameter|arg|argument|key|keyword|ivar|type) +(?:[^:\n]* )?\**(\w+):(.*\n(?:\n* +\S.*\n)*)"


def read_docstring(doc: str | None) -> tuple[str | None, dict[str, str]]:
    """The text without its parameter sections, and what those say of each name."""
    text = inspect.cleandoc(doc or "") + "\n"
    notes: dict[str, str] = {}

    def google(section: re.Match[str]) -> str:
        for entry in _entries(section[2]):
            if match := re.match(r"(?s)\**(\w+) *(?:\(.*?\))? *:(.*)", entry):
                notes[match[1]] = match[2]
        return ""

    def numpy(section: re.Match[str]) -> str:
        for entry in _entries(section[1]):
            head, _, body = entry.partition("\n")
            notes.update(dict.fromkeys(re.findall(r"\w+", head.partition(":")[0]), body))
        return ""

    def sphinx(entry: re.Match[str]) -> str:
        if entry[1] != "type":
            notes[entry[2]] = entry[3]
        return ""

    if ":" in text or "---" in text:
        # Cleaning takes the indent from a section that starts on the first line.
        if re.match(rf"{_TITLE}: *\n\S", text):
            text = text.replace("\n", "\n ").rstrip(" ")
        text = re.sub(_SPHINX, sphinx, re.sub(_NUMPY, numpy, re.sub(_GOOGLE, google, text)))
        text = re.sub(r"\n{3,}", "\n\n", text)
    return text.strip() or None, {name: " ".join(note.split()) for name, note in notes.items()}


def _entries(section: str) -> list[str]:
    """Split at the lines that are indented no more than the first."""
    section = section.lstrip("\n")
    indent = len(section) - len(section.lstrip(" "))
    return re.split(rf"(?m)^ {{0,{indent}}}(?=\S)", section)[1:]
