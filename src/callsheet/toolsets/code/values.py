"""A script's limits, and the size checks on its output and its calls' arguments."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from callsheet.errors import ToolError, UsageError
from callsheet.tools.results import as_text, simplify

OUTPUT_CHARS = 100_000

_BYTES_PER_ITEM = 64


class ScriptFailed(ToolError):
    """The script ended early, or never began."""


@dataclass(frozen=True, slots=True)
class Budget:
    """What one script may use. `Code` documents each limit."""

    seconds: float
    memory: int
    calls: int

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            kinds, wanted = ((int, float), "number") if name == "seconds" else ((int,), "integer")
            if type(value) not in kinds or not 0 < value < math.inf:
                raise UsageError(f"Code: {name}= must be a positive {wanted}, not {value!r}.")


class Output:
    """The start of what a script prints, then its last expression."""

    def __init__(self) -> None:
        self._text = ""
        self._dropped = 0

    def write(self, _stream: str, text: str) -> None:
        kept = text[: OUTPUT_CHARS - len(self._text)]
        self._text += kept
        self._dropped += len(text) - len(kept)

    def end_with(self, last: str) -> None:
        is_mid_line = self._text and not self._text.endswith("\n")
        self.write("stdout", f"\n{last}" if last and is_mid_line else last)

    def __str__(self) -> str:
        note = f"\n[{self._dropped} more characters were dropped.]" if self._dropped else ""
        return self._text.rstrip("\n") + note


def as_json(value: Any, budget: Budget, *, strict: bool = True) -> Any:
    """A value from a script as JSON data.

    Raises `ValueError` if it is too large, or if it, or with `strict` any part, has no JSON form.
    """
    _refuse_oversized(value, budget)
    return simplify(value, strict=strict)[0]


def shown(value: Any, budget: Budget) -> str:
    """The text of a script's last expression."""
    try:
        return "" if value is None else as_text(as_json(value, budget, strict=False))
    except ValueError as error:
        return f"[The script finished, but its last expression cannot be shown: {error}.]"


def _refuse_oversized(value: Any, budget: Budget) -> None:
    """A list that holds another many times over is small in the sandbox, but huge as JSON."""
    size, unseen = 0, [value]
    while unseen:
        item = unseen.pop()
        if isinstance(item, str | bytes):
            size += len(item)
        elif isinstance(item, int):
            size += item.bit_length() // 8
        elif hasattr(item, "__len__") and not isinstance(item, type):
            size += _BYTES_PER_ITEM * len(item)
            if size <= budget.memory:
                unseen += [*item, *item.values()] if isinstance(item, dict) else item
        if size > budget.memory:
            raise ValueError("the value is too large")
