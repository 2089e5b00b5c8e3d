"""A run's events, read from its journal as it grows."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator

from callsheet.errors import CallsheetError
from callsheet.events import CallFinished, CallStarted, Event, ProviderCalled, Replied
from callsheet.fleet.queue import Queue
from callsheet.fleet.run_status import is_at_rest
from callsheet.journal.records import Finished, Proposed, Record, Started
from callsheet.journal.run import Run, snapshot
from callsheet.journal.state import RunState
from callsheet.journal.storage import no_such_run
from callsheet.runtime.builtins import Output

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_QUIET_SECONDS = 10.0  # far longer than a client takes between its two writes


async def follow(
    queue: Queue, run_id: str, output: Output | None
) -> AsyncGenerator[Event | Run, None]:
    """Yield the events from the first on and, once it is at rest, the `Run`."""
    store, seen, pause = queue.store, 0, _FIRST_PAUSE
    quiet_since, is_missing = time.monotonic(), False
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
        if journal.is_running or len(journal.records) > seen:
            quiet_since, is_missing = time.monotonic(), False
        elif is_missing:  # only after one more read, as a run that ends also leaves the queue
            raise _stranded(run_id, queue)
        elif time.monotonic() - quiet_since > _QUIET_SECONDS:
            is_missing, quiet_since = await queue.lacks(run_id), time.monotonic()
        pause = _FIRST_PAUSE if len(journal.records) > seen else min(2 * pause, _LONGEST_PAUSE)
        seen = len(journal.records)
        await asyncio.sleep(pause)
    raise no_such_run(run_id)


def _stranded(run_id: str, queue: Queue) -> CallsheetError:
    return CallsheetError(
        f"No worker will take run {run_id!r}, as it is not on queue {queue.name!r}. It was begun "
        "elsewhere, its submission failed midway, or a worker with another store dropped it. "
        "Check the queue and its workers, then call `Fleet.resume` with the run's deps."
    )


def _events(record: Record, state: RunState) -> Iterator[Event]:
    match record:
        case Proposed():
            yield from map(ProviderCalled, record.reply.provider_calls)
            yield Replied(record.reply, record.duration)
        case Started():
            yield CallStarted(state.calls[record.call_id].snapshot())
        case Finished():
            yield CallFinished(state.calls[record.call_id].snapshot())
