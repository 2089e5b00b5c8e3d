"""Histories that every provider accepts: each call has a unique id and exactly one result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, TypeAlias

from callsheet.journal.imported import read_history
from callsheet.messages import (
    CLEAN,
    Message,
    Origins,
    Prompt,
    Reply,
    Results,
    Taint,
    ToolCall,
    ToolResult,
)

History: TypeAlias = Sequence[Message | Mapping[str, Any]]

_NO_RESULT = "This call was interrupted and its result is lost. It may have taken effect."


def with_free_id(call: ToolCall, taken: set[str]) -> ToolCall:
    """The call with an id that is not empty and was not `taken`, and now is."""
    if not call.id or call.id in taken:
        minted = (f"call_{n}" for n in count(len(taken) + 1))
        call = replace(call, id=next(call_id for call_id in minted if call_id not in taken))
    taken.add(call.id)
    return call


def repair_history(
    history: Iterable[object], taint_of: Callable[[str], Taint | None] = lambda _: None
) -> tuple[Message, ...]:
    """Repair messages that were cut, joined or left open. Their taint is kept in any case.

    Results in another format carry no taint, so they get `taint_of` their tool's name. That is
    `None` for an unknown tool, whose results are untrusted.
    """
    is_sequence = isinstance(history, Iterable) and not isinstance(history, Mapping)
    messages = read_history(history if is_sequence else [history], taint_of)
    repaired: list[Message] = []
    taken: set[str] = set()
    for position, message in enumerate(messages):
        if isinstance(message, Prompt) or (isinstance(message, Reply) and not message.calls):
            repaired.append(message)
        elif isinstance(message, Reply):
            following = messages[position + 1 : position + 2]
            repaired += _paired(message, following[0] if following else None, taken)
        elif message.taint != CLEAN and not _has_calls(messages[position - 1 : position]):
            text = "(Earlier tool results were left out.)"
            repaired.append(Prompt(text, taint=message.taint, origins=message.origins or Origins()))
    return tuple(repaired)


def _has_calls(messages: list[Message]) -> bool:
    return any(isinstance(message, Reply) and message.calls for message in messages)


def _paired(reply: Reply, following: Message | None, taken: set[str]) -> tuple[Reply, Results]:
    given = following if isinstance(following, Results) else Results(())
    by_id = {result.call_id: result for result in given.results}
    calls, results = [], []
    for original in reply.calls:
        call = with_free_id(original, taken)
        lost = ToolResult(call.id, call.name, _NO_RESULT, is_error=True)
        calls.append(call)
        results.append(replace(by_id.get(original.id, lost), call_id=call.id))
    return replace(reply, calls=tuple(calls)), replace(given, results=tuple(results))
