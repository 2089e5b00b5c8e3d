"""Escapes invisible characters, so that a reviewer sees everything that a call contains."""

import json
import re
from typing import Any

_NOT_PLAIN = re.compile(r"[^\n -~]")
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


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    if character.isprintable() and not _BLANK.match(character):
        return character
    return json.dumps(character)[1:-1]
