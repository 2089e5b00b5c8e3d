"""Helpers for error messages. Each limits the length of what it quotes."""

import json
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import Any, TypeAlias

from callsheet.text import clean_text

Path: TypeAlias = Sequence[str | int]

_QUOTE_CHARS = 80
_LISTED = 30


def shorten(text: str, limit: int) -> str:
    """The text, cut to `limit` characters and an ellipsis if it is longer."""
    return clean_text(text if len(text) <= limit else f"{text[:limit]}…")


def quote(value: Any) -> str:
    """A value as JSON, shortened for a message."""
    text = json.dumps(value, ensure_ascii=False, default=lambda other: type(other).__name__)
    return shorten(text, _QUOTE_CHARS)


def listing(choices: Collection[Any]) -> str:
    """The first choices, quoted, and a count of the rest."""
    shown = ", ".join(map(quote, islice(choices, _LISTED)))
    return shown if len(choices) <= _LISTED else f"{shown} and {len(choices) - _LISTED} more"


def suggestion(given: Any, choices: Iterable[Any]) -> str:
    """A "Did you mean" sentence with the choices closest to `given`. Empty if none is close."""
    folded = {choice.casefold(): choice for choice in choices if isinstance(choice, str)}
    near = get_close_matches(str(given)[:_QUOTE_CHARS].casefold(), folded)
    return f" Did you mean {' or '.join(quote(folded[name]) for name in near)}?" if near else ""


def place(path: Path) -> str:
    """Where in the arguments a value is, as in `boxes[0].size`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return shorten("".join(steps).removeprefix("."), 2 * _QUOTE_CHARS) or "arguments"
