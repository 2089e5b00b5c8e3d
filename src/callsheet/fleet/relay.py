"""Decisions, results and messages, from the store to the workflows of their runs.

The store lists a run until a resume has seen its news, so a signal that is lost is sent again.
"""

import asyncio
import logging
import time
from dataclasses import dataclass
from typing import NoReturn

from callsheet.errors import CallsheetError
from callsheet.fleet.queue import Queue
from callsheet.fleet.run_status import needs_worker
from callsheet.fleet.workflow import Order
from callsheet.journal.state import RunState

_POLL_SECONDS = 0.5
_BATCH = 100
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0


@dataclass(frozen=True, slots=True)
class _Sent:
    at: float
    pause: float


class Relay:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._sent: dict[str, _Sent] = {}

    async def run(self) -> NoReturn:
        failure = None
        while True:
            try:
                is_behind, failure = await self.step(), None
            except CallsheetError as error:
                if failure is None:
                    logging.getLogger("callsheet").warning("Some runs wake late. %s", error)
                is_behind, failure = False, error
            await asyncio.sleep(0 if is_behind else _POLL_SECONDS)

    async def step(self) -> bool:
        """Signal the runs that are due. True means that the store may have more."""
        # Runs of other queues, or of none, stay listed. The limit leaves room for them.
        limit = len(self._sent) + _BATCH
        listed = await self._queue.store.decided(limit, any_status=True)
        self._sent = {run_id: self._sent[run_id] for run_id in listed if run_id in self._sent}
        new = [run_id for run_id in listed if run_id not in self._sent]
        now = time.monotonic()
        again = [run_id for run_id, sent in self._sent.items() if sent.at + sent.pause < now]
        again.sort(key=lambda run_id: self._sent[run_id].pause)
        await asyncio.gather(*map(self._wake, new + again[:_BATCH]))
        return len(listed) == limit

    async def _wake(self, run_id: str) -> None:
        # Noted first, so that a server too busy to answer is asked ever less often too.
        last = self._sent.get(run_id)
        pause = min(2 * last.pause, _LONGEST_PAUSE) if last else _FIRST_PAUSE
        self._sent[run_id] = _Sent(time.monotonic(), pause)
        if not await self._queue.wake(run_id) and await self._is_ours_to_start(run_id):
            await self._queue.start(Order(run_id), "wake")

    async def _is_ours_to_start(self, run_id: str) -> bool:
        """A workflow closes when its run is over, and a message can come after that."""
        journal = await self._queue.store.load(run_id)
        state = journal.state if journal else RunState()
        is_ours = state.assigned is not None and state.assigned.queue == self._queue.name
        return is_ours and needs_worker(state)
