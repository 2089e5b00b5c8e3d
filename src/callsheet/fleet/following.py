"""A run's events, read from its journal as it grows."""

import asyncio
from collections.abc import AsyncGenerator, Iterator

from callsheet.events import CallFinished, CallStarted, Event, ProviderCalled, Replied
from callsheet.fleet.standing import is_at_rest
from callsheet.journal.records import Finished, Proposed, Record, Started
from callsheet.journal.state import RunState
from callsheet.journal.storage import Storage, no_such_run
from callsheet.runtime.output import Output
from callsheet.runtime.run import Run, snapshot

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


async def follow(
    store: Storage, run_id: str, output: Output | None
) -> AsyncGenerator[Event | Run, None]:
    """Yield the events from the first on and, once it is at rest, the `Run`."""
    seen, pause = 0, _FIRST_PAUSE
    while journal := await store.read(run_id):
        # Folded anew each time, as a database that crashes can lose its last unsynced records.
        state = RunState(journal.records[:seen])
        for record in journal.records[seen:]:
            state.apply(record)
            for event in _events(record, state):
                yield event
        if is_at_rest(journal, state):
            yield snapshot(run_id, state, store, output, is_running=False)
            return
        pause = _FIRST_PAUSE if len(journal.records) > seen else min(2 * pause, _LONGEST_PAUSE)
        seen = len(journal.records)
        await asyncio.sleep(pause)
    raise no_such_run(run_id)


def _events(record: Record, state: RunState) -> Iterator[Event]:
    match record:
        case Proposed():
            yield from map(ProviderCalled, record.reply.provider_calls)
            yield Replied(record.reply, record.duration)
        case Started():
            yield CallStarted(state.calls[record.call_id].snapshot())
        case Finished():
            yield CallFinished(state.calls[record.call_id].snapshot())
