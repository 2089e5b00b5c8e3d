"""A docstring, split into what describes the tool and what describes each parameter.

The entries of the function's own parameters are taken out, and all other text stays as it was
written. Parsing the whole docstring and writing it again would lose what the parser does not know.
"""

import inspect
import re
from collections.abc import Collection
from typing import NamedTuple

_TITLE = r"(?i:(?:(?:keyword|other|optional|required) )?(?:arg(?:ument)?|param(?:eter)?|kwarg)s)"
_NAMES = r"`?(?P<names>\*{0,2}\w+(?:, *\*{0,2}\w+)*)`?"
_GOOGLE_HEADING = re.compile(rf"{_TITLE}:")
_GOOGLE_ENTRY = re.compile(rf"(?:[-*] +)?{_NAMES} *(?:\((?P<type>.*?)\))? *[:：](?P<text>.*)")  # noqa: RUF001
_NUMPY_HEADING = re.compile(_TITLE)
_NUMPY_ENTRY = re.compile(rf"{_NAMES}(?: *:(?P<type>.*))?(?P<text>)")
_UNDERLINE = re.compile("-{3,}")
_SPHINX_ENTRY = re.compile(
    rf"[:@](?:param|parameter|arg|argument|key|keyword) +(?:(?P<type>[^:]+?) +)?{_NAMES} *:"
    r"(?P<text>.*)"
)
_SPHINX_TYPE = re.compile(rf"[:@]type +{_NAMES} *:(?P<type>.*)(?P<text>)")
# A section's heading and its only line. Joining them saves tokens.
_SHORT_SECTION = re.compile(r"(?m)^(\w[\w ]*:)\n +(\S.*)$(?!\n+ )")


class Documentation(NamedTuple):
    """A tool's description, and what is said of each parameter, by name."""

    description: str
    parameters: dict[str, str]
    types: dict[str, str]


def read_docstring(docstring: str, names: Collection[str]) -> Documentation:
    """Read the entries of these parameters, in Google, NumPy or Sphinx style."""
    return _Reader(inspect.cleandoc(docstring).splitlines(), names).read()


class _Reader:
    """Goes through the lines once. Each is either part of an entry, or is kept."""

    def __init__(self, lines: list[str], names: Collection[str]) -> None:
        self._lines = lines
        self._names = names
        self._at = 0
        self._kept: list[str] = []
        self._texts: dict[str, str] = {}
        self._types: dict[str, str] = {}

    def read(self) -> Documentation:
        while self._at < len(self._lines):
            line = self._lines[self._at].strip()
            if _GOOGLE_HEADING.fullmatch(line):
                self._section(is_numpy=False)
            elif _NUMPY_HEADING.fullmatch(line) and self._is_underlined():
                self._section(is_numpy=True)
            elif not (self._take(_SPHINX_ENTRY) or self._take(_SPHINX_TYPE)):
                self._keep(1)
        text = "\n".join(self._kept).strip()
        if self._texts:
            text = _SHORT_SECTION.sub(r"\1 \2", re.sub(r"\n{3,}", "\n\n", text))
        return Documentation(text, self._texts, self._types)

    def _section(self, *, is_numpy: bool) -> None:
        """Read a list of parameters. Its heading is kept only if something is left under it."""
        start, margin = len(self._kept), _indent(self._lines[self._at])
        self._keep(2 if is_numpy else 1)
        body = len(self._kept)
        while self._at < len(self._lines) and not self._is_underlined():
            if self._take(_NUMPY_ENTRY if is_numpy else _GOOGLE_ENTRY):
                continue
            line = self._lines[self._at]
            if line.strip() and _indent(line) <= margin and not (is_numpy and " : " in line):
                break
            self._keep(self._block_length() if line.strip() else 1)
        if not any(line.strip() for line in self._kept[body:]):
            self._kept[start:] = [""]

    def _take(self, pattern: re.Pattern[str]) -> bool:
        """Read the entry that starts on this line, if it is one and is about a parameter."""
        entry = pattern.fullmatch(self._lines[self._at].strip())
        names = [name.strip(" *") for name in entry["names"].split(",")] if entry else []
        if not entry or not all(name in self._names for name in names):
            return False
        end = self._at + self._block_length()
        rest = self._lines[self._at + 1 : end]
        for name in names:
            words = " ".join([self._texts.get(name, ""), entry["text"], *rest]).split()
            self._texts[name] = " ".join(words)
            if entry["type"]:
                self._types[name] = entry["type"].strip()
        self._at = end
        return True

    def _block_length(self) -> int:
        """How many lines this one and those indented under it make."""
        margin, length = _indent(self._lines[self._at]), 1
        for number, line in enumerate(self._lines[self._at + 1 :], 2):
            if line.strip():
                if _indent(line) <= margin:
                    break
                length = number
        return length

    def _is_underlined(self) -> bool:
        below = self._lines[self._at + 1 : self._at + 2]
        return any(_UNDERLINE.fullmatch(line.strip()) for line in below)

    def _keep(self, count: int) -> None:
        self._kept += self._lines[self._at : self._at + count]
        self._at += count


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
