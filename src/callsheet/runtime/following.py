"""A run's events, read from its journal as it grows, in any process."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from functools import partial
from itertools import islice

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


Attempt = Callable[[Callable[[], Awaitable[Journal | None]]], Awaitable[Journal | None]]


def _once(read: Callable[[], Awaitable[Journal | None]]) -> Awaitable[Journal | None]:
    return read()


async def _is_not_running(journal: Journal, _: RunState) -> bool:
    return not journal.is_running


async def follow(
    store: Storage,
    run_id: str,
    output: OutputReader | None,
    after: int = 0,
    is_at_rest: IsAtRest = _is_not_running,
    attempt: Attempt = _once,
) -> AsyncGenerator[Event | Run, None]:
    """Yield the run's recorded events but the first `after` and, once it is at rest, the `Run`.

    Each read goes through `attempt`, for a caller that waits out the store's failures.
    """
    if not isinstance(after, int) or after < 0:
        raise UsageError(f"after is {after!r}. Give the number of events that you already have.")
    journal = await attempt(partial(store.load, run_id))
    if journal and journal.checkpoint and journal.checkpoint.events > after:
        journal = await attempt(partial(store.read, run_id))
    if journal is None:
        raise no_such_run(run_id)
    state, new, pause = journal.checkpoint or RunState(), journal.records, _FIRST_PAUSE
    last: Record | None = None
    while True:
        for last in new:
            count = state.events
            state.apply(last)
            for event in islice(events_of(last, state), max(after - count, 0), None):
                yield event
        if await is_at_rest(Journal(new, journal.is_running), state):
            yield snapshot(run_id, state, store, output, is_running=False)
            return
        pause = _FIRST_PAUSE if new else min(2 * pause, _LONGEST_PAUSE)
        await asyncio.sleep(pause)
        # One record is read again, since a database that crashes can lose the last unsynced ones.
        journal = await attempt(partial(store.read, run_id, journal.end - 1))
        if journal and (last is None or journal.records[0].at == last.at):
            new = journal.records[1:]
        elif journal := await attempt(partial(store.read, run_id)):
            state, new, after = RunState(), journal.records, max(after, state.events)
        else:
            raise no_such_run(run_id)


def events_of(record: Record, state: RunState) -> Iterator[Event]:
    """The events that a record stands for. `state` has just taken it in, and counted them."""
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
