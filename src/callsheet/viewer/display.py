"""Values as the page shows them: secrets masked, and invisible characters escaped.

As at the command line, only the arguments of a call that waits for approval are left unmasked: a
reviewer must see exactly what would run.
"""

import json
import re
from typing import Any, cast

from callsheet.policy.scrub import Scrubber
from callsheet.text import JsonObject
from callsheet.tools.wording import shorten

SCRUBBER = Scrubber()

_LINE_CHARS = 120
_TEXT_CHARS = 50_000
_NOT_PLAIN = re.compile(r"[^\n\t -~]")
# Python calls these printable, yet they draw nothing: joiners, fillers and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def escape_invisible(text: str) -> str:
    """Replace control, bidirectional and blank characters with JSON escapes."""
    return _NOT_PLAIN.sub(_escape, text)


def escaped_json(value: Any) -> str:
    """Format a value as indented JSON, with invisible characters escaped.

    The page gets arguments as text because JavaScript would round a large integer on parsing it.
    """
    return escape_invisible(json.dumps(value, ensure_ascii=False, indent=2))


def masked_arguments(arguments: JsonObject) -> list[tuple[str, str]]:
    """Each argument's name and value. A string of several lines, like a script, keeps its lines."""
    return [
        (escape_invisible(name), truncated(_as_text(value)))
        for name, value in _masked(arguments).items()
    ]


def arguments_line(arguments: JsonObject) -> str:
    """The start of the arguments, on one line."""
    pairs = (
        f"{name}={value if _has_lines(value) else json.dumps(value, ensure_ascii=False)}"
        for name, value in _masked(arguments).items()
    )
    return escape_invisible(one_line(" ".join(pairs)))


def one_line(text: str) -> str:
    """The start of a text, on one line."""
    return " ".join(shorten(text, _LINE_CHARS).split())


def truncated(text: str, limit: int = _TEXT_CHARS) -> str:
    """The start of a long text, and how much of it is left out."""
    more = len(text) - limit
    return text if more <= 0 else f"{text[:limit]}\n… and {more:,} more characters"


def _masked(arguments: JsonObject) -> JsonObject:
    return cast(JsonObject, SCRUBBER.data(arguments))


def _has_lines(value: Any) -> bool:
    return isinstance(value, str) and "\n" in value


def _as_text(value: Any) -> str:
    return escape_invisible(value) if _has_lines(value) else escaped_json(value)


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    if character.isprintable() and not _BLANK.match(character):
        return character
    return json.dumps(character)[1:-1]
