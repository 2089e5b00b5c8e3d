"""The rules that providers hold a conversation to."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from callsheet.messages import Message, Reply, Results


def faults(messages: Sequence[Message]) -> Iterator[str]:
    """Each reason for which a provider would refuse these messages."""
    if not messages:
        yield "there are no messages"
    yield from _bad_ids(messages)
    for before, after in pairwise([None, *messages, None]):
        calls = before.calls if isinstance(before, Reply) else ()
        results = after.results if isinstance(after, Results) else ()
        asked = [call.id for call in calls]
        answered = [result.call_id for result in results]
        if asked != answered:
            yield f"the calls {asked} are followed by results for {answered}"
        if isinstance(after, Results) and not results:
            yield "a message of results holds none"
        yield from (f"the result for {r.call_id!r} is empty" for r in results if not r.text.strip())


def _bad_ids(messages: Sequence[Message]) -> Iterator[str]:
    seen: set[str] = set()
    for call in (c for message in messages if isinstance(message, Reply) for c in message.calls):
        if not call.id:
            yield f"a call to {call.name!r} has no id"
        elif call.id in seen:
            yield f"the call id {call.id!r} is used twice"
        seen.add(call.id)
