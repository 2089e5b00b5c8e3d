"""Reads JSON and JSON Lines files, and reports their mistakes by line number."""

import json
import re
from pathlib import Path
from typing import Any

from callsheet.errors import UsageError
from callsheet.text import JsonObject

_STRING = r'("(?:[^"\\\n]|\\.)*+")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_TOKEN = re.compile(rf"{_STRING}(\s*:)?|[{{}}]")
_VISIBLE = re.compile(r"[^\s\ufeff]")  # files joined end to end keep each one's byte order mark


class JsonFile:
    """A parsed file. `values` holds its one document, or one for each line of JSON Lines."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.values: list[Any] = []
        self._text = _read_text(path)
        self._objects: list[JsonObject] = []  # in the order of their closing braces
        decoder, end = json.JSONDecoder(object_pairs_hook=self._remember), 0
        while start := _VISIBLE.search(self._text, end):
            try:
                value, end = decoder.raw_decode(self._text, start.start())
            except json.JSONDecodeError as error:
                cause = f"not valid JSON: {error.msg.removesuffix(' at')}."
                raise self._error_at(
                    self._error_position(start.start(), error.pos), cause
                ) from None
            except (RecursionError, ValueError):
                cause = "a value is nested too deeply, or a number is too long."
                raise self._error_at(start.start(), cause) from None
            if not isinstance(value, dict | list):
                raise self._error_at(start.start(), "a record must be an object or a list.")
            self.values.append(value)

    def fault(self, near: object, cause: str, key: str | None = None) -> UsageError:
        """An error that gives the line of the object `near`, or of its `key`.

        The JSON parser keeps no positions, so the text is scanned again: the nth closing brace
        belongs to the nth object parsed. If `near` is not from this file, the line is 1.
        """
        opened: list[int] = []
        closing = iter(self._objects)
        for token in _TOKEN.finditer(self._text):
            if token[0] == "{":
                opened.append(token.start())
            elif token[2] and json.loads(token[1]) == key:
                opened[-1] = token.start()
            elif token[0] == "}":
                position = opened.pop()
                if next(closing, None) is near:
                    return self._error_at(position, cause)
        return self._error_at(0, cause)

    def _remember(self, pairs: list[tuple[str, Any]]) -> JsonObject:
        made: JsonObject = {}
        self._objects.append(made)
        for key, value in pairs:
            if key in made:
                raise self.fault(made, f"{key!r} is given twice. Remove or rename one.", key)
            made[key] = value
        return made

    def _error_position(self, start: int, stop: int) -> int:
        """Where to report a syntax error found at `stop`, in the record that begins at `start`.

        The parser notices a truncated record only on the next line, but the record is what to fix.
        """
        read = self._text[start:stop]
        is_whole_line = "\n" not in read.rstrip() and read.endswith("\n")
        return start if is_whole_line and self._text[stop : stop + 1] in ("{", "") else stop

    def _error_at(self, position: int, cause: str) -> UsageError:
        line = self._text.count("\n", 0, position) + 1
        return UsageError(f"{self.path}, line {line}: {cause}")


def read_unicode(path: Path) -> str:
    """A file's text, in UTF-8 or in the UTF-16 that PowerShell writes."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None


def _read_text(path: Path) -> str:
    """The text, with the comments and trailing commas that editors allow blanked out."""
    text = read_unicode(path)
    for extra in (_COMMENT, _TRAILING_COMMA):
        text = extra.sub(lambda match: match[1] or re.sub(r".", " ", match[0]), text)
    return text
