"""JSON and JSON Lines files whose faults can be reported by line."""

import json
import re
from pathlib import Path
from typing import Any

from callsheet.errors import UsageError
from callsheet.mcp.config import read_text
from callsheet.text import JsonObject

_BRACE = re.compile(r'"(?:[^"\\\n]|\\.)*+"|[{}]')
_VISIBLE = re.compile(r"[^\s\ufeff]")  # files joined end to end keep each one's byte order mark


class JsonFile:
    """`values` holds the file's one document, or one for each line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.values: list[Any] = []
        self._text = read_text(path)
        self._objects: list[JsonObject] = []  # in the order of their closing braces
        decoder, end = json.JSONDecoder(object_pairs_hook=self._remember), 0
        while start := _VISIBLE.search(self._text, end):
            try:
                value, end = decoder.raw_decode(self._text, start.start())
            except json.JSONDecodeError as error:
                cause = f"not valid JSON: {error.msg.removesuffix(' at')}."
                raise self._refusal(self._blamed(start.start(), error.pos), cause) from None
            except (RecursionError, ValueError):
                cause = "a value is nested too deeply, or a number is too long."
                raise self._refusal(start.start(), cause) from None
            if not isinstance(value, dict | list):
                raise self._refusal(start.start(), "a record must be an object or a list.")
            self.values.append(value)

    def fault(self, near: object, cause: str) -> UsageError:
        """An error at the line where `near` begins, if it is one of the file's objects."""
        opened: list[int] = []
        closing = iter(self._objects)
        for brace in _BRACE.finditer(self._text):
            if brace[0] == "{":
                opened.append(brace.start())
            elif brace[0] == "}" and opened:
                position = opened.pop()
                if next(closing, None) is near:
                    return self._refusal(position, cause)
        return self._refusal(0, cause)

    def _remember(self, pairs: list[tuple[str, Any]]) -> JsonObject:
        made: JsonObject = {}
        self._objects.append(made)
        for key, value in pairs:
            if key in made:
                raise self.fault(made, f"{key!r} is given twice. Remove or rename one.")
            made[key] = value
        return made

    def _blamed(self, start: int, stop: int) -> int:
        """A record that is cut short is noticed only on the next line, but is itself at fault."""
        read = self._text[start:stop]
        is_whole_line = "\n" not in read.rstrip() and read.endswith("\n")
        return start if is_whole_line and self._text[stop : stop + 1] in ("{", "") else stop

    def _refusal(self, position: int, cause: str) -> UsageError:
        line = self._text.count("\n", 0, position) + 1
        return UsageError(f"{self.path}, line {line}: {cause}")
