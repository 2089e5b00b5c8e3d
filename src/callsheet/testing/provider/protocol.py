"""The server's side of a wire protocol, and the rules that all protocols share."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from callsheet.messages import ToolCall
from callsheet.text import JsonObject

THOUGHT = "A tool can help with this."

_PIECE = 8  # characters in a streamed delta


class Rejected(Exception):
    """A request that a real provider would answer with HTTP 400, and the reason."""


@dataclass(frozen=True, slots=True)
class Turn:
    """A script's step, ready to be sent. Its calls have ids, and `number` is unique."""

    number: int
    model: str
    text: str
    calls: tuple[ToolCall, ...]
    input_tokens: int
    output_tokens: int


class WireProtocol(Protocol):
    """The server's side of one protocol. It remembers the signatures that it issued."""

    default_model: str
    base_path: str
    route: str
    """A pattern for the path. It captures `model` and `stream` if the body does not hold them."""

    def check(self, request: JsonObject) -> None:
        """Raise `Rejected`, or whatever Python raises on JSON of the wrong shape."""
        ...

    def reply(self, request: JsonObject, turn: Turn) -> JsonObject:
        """The body of the response that carries `turn`."""
        ...

    def stream(self, reply: JsonObject) -> Iterator[str]:
        """The same reply as server-sent events."""
        ...

    def error(self, message: str) -> JsonObject:
        """The body of a 400 response."""
        ...


def require(condition: object, message: str) -> None:
    if not condition:
        raise Rejected(message)


def check_unique(values: Iterable[str], kind: str) -> None:
    for value, times in Counter(values).items():
        require(times == 1, f"Duplicate {kind} {value!r}.")


def check_pattern(values: Iterable[str], pattern: str, kind: str) -> None:
    for value in values:
        require(re.fullmatch(pattern, value), f"Illegal {kind} {value!r}: must match {pattern}.")


def check_declared(chosen: Iterable[str], declared: Sequence[str]) -> None:
    for name in chosen:
        require(name in declared, f"The tool choice names {name!r}, which is not declared.")


def check_paired(calls: Sequence[str], results: Sequence[str]) -> None:
    """Require exactly one result for each call id, and no other results."""
    check_unique(results, "result for call")
    for call in calls:
        require(call in results, f"Call {call!r} has no result where one must follow it.")
    for result in results:
        require(result in calls, f"Result {result!r} answers no call before it.")


def check_results_first(are_results: Sequence[bool]) -> None:
    in_order = list(are_results) == sorted(are_results, reverse=True)
    require(in_order, "Results must come before any other content of their message.")


def pieces(text: str) -> list[str]:
    """Split text into the small deltas of a stream."""
    return [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]


def named_event(kind: str, **fields: object) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"
