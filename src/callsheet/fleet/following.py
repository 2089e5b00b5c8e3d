"""Following a run that may be waiting for a worker."""

import time
from collections.abc import AsyncGenerator

from callsheet.errors import CallsheetError
from callsheet.events import Event
from callsheet.fleet.outages import retry_outages
from callsheet.fleet.queue import Queue
from callsheet.fleet.run_status import is_at_rest
from callsheet.journal.run import OutputReader, Run
from callsheet.journal.state import RunState
from callsheet.journal.storage import Journal
from callsheet.runtime import following

_QUIET_SECONDS = 10.0  # far longer than a client takes between its two writes


def follow(
    queue: Queue, run_id: str, output: OutputReader | None, after: int
) -> AsyncGenerator[Event | Run, None]:
    """Yield the events but the first `after` and, once the run needs no worker, the `Run`."""
    quiet_since, is_missing = time.monotonic(), False

    async def has_come_to_rest(journal: Journal, state: RunState) -> bool:
        nonlocal quiet_since, is_missing
        if is_at_rest(journal, state):
            return True
        if journal.is_running or journal.records:
            quiet_since, is_missing = time.monotonic(), False
        elif is_missing:  # only after one more read, as a run that ends also leaves the queue
            raise _not_on_queue(run_id, queue)
        elif time.monotonic() - quiet_since > _QUIET_SECONDS:
            is_missing, quiet_since = await queue.lacks(run_id), time.monotonic()
        return False

    return following.follow(queue.store, run_id, output, after, has_come_to_rest, retry_outages)


def _not_on_queue(run_id: str, queue: Queue) -> CallsheetError:
    return CallsheetError(
        f"No worker will take run {run_id!r}, as it is not on queue {queue.name!r}. It was begun "
        "elsewhere, its submission failed midway, or a worker with another store dropped it. "
        "Check the queue and its workers, then call `Fleet.resume` with the run's deps."
    )
