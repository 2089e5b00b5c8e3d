"""What every rule shares: it finds spans of a text, and the spans are masked together."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

MASK = "[REDACTED]"

Span: TypeAlias = tuple[int, int]


@functools.cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Compile on first use, so that importing costs nothing."""
    return re.compile(pattern, re.ASCII)


def occurrences(values: Iterable[str], text: str) -> Iterator[Span]:
    for value in values:
        start = text.find(value)
        while start >= 0:
            end = start + len(value)
            yield start, end
            start = text.find(value, end)


def masked(text: str, spans: list[Span]) -> str:
    """Replace each group of touching spans by one mask. Masks already there stay whole."""
    pieces: list[str] = []
    done = 0
    for start, end in sorted([*spans, *occurrences([MASK], text)]):
        if start > done or not pieces:
            pieces += text[done:start], MASK
        done = max(done, end)
    return "".join(pieces) + text[done:]
