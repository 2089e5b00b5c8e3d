"""A run's events, read from its journal as it grows, in any process."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator

from callsheet.errors import UsageError
from callsheet.events import (
    CallFinished,
    CallStarted,
    CallWaiting,
    Event,
    ProviderCalled,
    Replied,
    TextDelta,
)
from callsheet.journal.records import Deferred, Finished, Held, Proposed, Record, Settled, Started
from callsheet.journal.run import OutputReader, Run, snapshot
from callsheet.journal.state import RunState
from callsheet.journal.storage import Journal, Storage, no_such_run

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5

# Given the records just read and the state after them, whether there is no more to wait for.
IsAtRest = Callable[[Journal, RunState], Awaitable[bool]]


async def _is_not_running(journal: Journal, _: RunState) -> bool:
    return not journal.is_running


async def follow(
    store: Storage,
    run_id: str,
    output: OutputReader | None,
    after: int = 0,
    is_at_rest: IsAtRest = _is_not_running,
    read: Callable[[str, int], Awaitable[Journal | None]] | None = None,
) -> AsyncGenerator[Event | Run, None]:
    """Yield the run's recorded events but the first `after` and, once it is at rest, the `Run`.

    `read` takes the place of the store's own, for a caller that waits out its failures.
    """
    if not isinstance(after, int) or after < 0:
        raise UsageError(f"after is {after!r}. Give the number of events that you already have.")
    last: Record | None
    state, last, seen, count, pause = RunState(), None, 0, 0, _FIRST_PAUSE
    while True:
        # One record is read again, since a database that crashes can lose the last unsynced ones.
        journal = await (read or store.read)(run_id, max(seen - 1, 0))
        if last and not (journal and journal.records[0].at == last.at):
            state, last, seen, after, count = RunState(), None, 0, max(after, count), 0
            continue
        if journal is None:
            raise no_such_run(run_id)
        new = journal.records[1:] if last else journal.records
        for last in new:
            state.apply(last)
            for event in events_of(last, state):
                count += 1
                if count > after:
                    yield event
        seen += len(new)
        if await is_at_rest(Journal(new, journal.is_running), state):
            yield snapshot(run_id, state, store, output, is_running=False)
            return
        pause = _FIRST_PAUSE if new else min(2 * pause, _LONGEST_PAUSE)
        await asyncio.sleep(pause)


def events_of(record: Record, state: RunState) -> Iterator[Event]:
    """The events that a record stands for. `state` has just taken it in."""
    match record:
        case Proposed(reply=reply):
            if reply.text:
                yield TextDelta(reply.text)
            yield from map(ProviderCalled, reply.provider_calls)
            yield Replied(reply, record.duration)
        case Started():
            yield CallStarted(state.calls[record.call_id].snapshot())
        case Held() | Deferred():
            yield CallWaiting(state.calls[record.call_id].snapshot())
        case Finished():
            yield CallFinished(state.calls[record.call_id].snapshot())
        case Settled() if state.calls[record.call_id].was_settled_late:
            yield CallFinished(state.calls[record.call_id].snapshot())
