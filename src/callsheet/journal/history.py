"""Histories that every provider accepts: each call has a unique id and exactly one result."""

from collections.abc import Iterable, Set
from dataclasses import replace
from itertools import count

from callsheet.errors import UsageError
from callsheet.messages import CLEAN, Message, Prompt, Reply, Results, ToolCall, ToolResult

_NO_RESULT = "This call was interrupted and its result is lost. It may have taken effect."


class CallIds:
    """Gives the calls of one reply ids that no other call has."""

    def __init__(self, taken: Set[str]) -> None:
        self._taken = taken
        self._given: set[str] = set()

    def mend(self, call: ToolCall) -> ToolCall:
        if not self._is_free(call.id):
            minted = (f"call_{n}" for n in count(len(self._taken) + len(self._given) + 1))
            call = replace(call, id=next(filter(self._is_free, minted)))
        self._given.add(call.id)
        return call

    def _is_free(self, call_id: str) -> bool:
        return bool(call_id) and call_id not in self._taken and call_id not in self._given


def mend_history(history: Iterable[Message]) -> tuple[Message, ...]:
    """Repair messages that were cut, joined or left open. Their taint is kept in any case."""
    messages = _checked(history)
    mended: list[Message] = []
    taken: set[str] = set()
    for position, message in enumerate(messages):
        if isinstance(message, Prompt) or (isinstance(message, Reply) and not message.calls):
            mended.append(message)
        elif isinstance(message, Reply):
            following = messages[position + 1 : position + 2]
            mended += _paired(message, following[0] if following else None, taken)
        elif message.taint != CLEAN and not _has_calls(messages[position - 1 : position]):
            mended.append(Prompt("(Earlier tool results were left out.)", taint=message.taint))
    return tuple(mended)


def _checked(history: Iterable[Message]) -> list[Message]:
    messages = list(history) if isinstance(history, Iterable) else [history]
    for message in messages:
        if not isinstance(message, Message):
            raise UsageError(
                f"history holds a {type(message).__name__}. Pass another run's `messages`."
            )
    return messages


def _has_calls(messages: list[Message]) -> bool:
    return any(isinstance(message, Reply) and message.calls for message in messages)


def _paired(reply: Reply, following: Message | None, taken: set[str]) -> tuple[Reply, Results]:
    given = following if isinstance(following, Results) else Results(())
    by_id = {result.call_id: result for result in given.results}
    ids = CallIds(taken)
    calls, results = [], []
    for original in reply.calls:
        call = ids.mend(original)
        lost = ToolResult(call.id, call.name, _NO_RESULT, is_error=True)
        calls.append(call)
        results.append(replace(by_id.get(original.id, lost), call_id=call.id))
    taken.update(call.id for call in calls)
    return replace(reply, calls=tuple(calls)), Results(tuple(results), given.taint)
