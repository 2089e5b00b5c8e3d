"""The host for a `Fleet`: its workers advance the runs, and the server only tells them to."""

import time
from collections.abc import Callable
from typing import Any

from callsheet.fleet.client import Fleet, agent_of, wake
from callsheet.fleet.run_status import is_at_rest
from callsheet.journal.state import RunState
from callsheet.journal.storage import Journal
from callsheet.web.hosts import Host, Labels
from callsheet.web.live import LiveRun

REMINDER_SECONDS = 10.0


class OnFleet(Host):
    """Hands runs to Temporal, which also takes up those whose worker died."""

    def __init__(self, fleet: Fleet, labels: Labels, deps: Callable[[Labels], Any] | None) -> None:
        super().__init__(agent_of(fleet), labels, deps)
        self._fleet = fleet
        self._handed_over: dict[str, float] = {}  # the runs that were lately, and when

    async def retry(self, run_id: str, labels: Labels) -> None:
        await self._fleet.aresume(run_id, deps=await self._deps_for(labels))

    async def stop(self, run_id: str) -> None:
        await self._fleet.astop(run_id)

    def is_due(self, state: RunState) -> bool:
        return not is_at_rest(Journal((), is_running=False), state)

    def wake_idle(self, run_id: str, state: RunState) -> None:
        # A run stays due for as long as no worker is free, and once is enough to tell Temporal.
        if not self.is_due(state):
            self._skip(run_id)
        elif run_id not in self._handed_over:
            self.wake(run_id, state.labels)

    async def _advance(self, run_id: str, labels: Labels, live: LiveRun) -> None:
        await wake(self._fleet, run_id, await self._deps_for(labels))
        self._handed_over[run_id] = time.monotonic()

    async def _sweep(self) -> None:
        since = time.monotonic() - REMINDER_SECONDS
        self._handed_over = {run: at for run, at in self._handed_over.items() if at > since}
        await super()._sweep()
