"""One request's hold on the latest state of a run, whichever process advances it."""

import asyncio
from contextlib import ExitStack, suppress

from callsheet.journal.records import Record
from callsheet.journal.state import RunState
from callsheet.journal.storage import Extent
from callsheet.web.hosts import Host, Labels

KEEP_ALIVE_SECONDS = 15.0


class NotFound(Exception):
    """There is no such run, or it is someone else's. A client is never told which."""


class Follower:
    """Reads a run for a caller, who must have no label that the run lacks.

    Attributes:
        is_active: Some process is advancing the run, or is about to.
        is_stuck: The run has work to do, and this process has failed to take it up.
    """

    def __init__(self, host: Host, run_id: str, caller: Labels) -> None:
        self.run_id = run_id
        self.live = host.live(run_id)
        self.state = self._recorded = RunState()
        self.is_active = self.is_stuck = False
        self._host = host
        self._caller = caller
        self._failures = self.live.failures
        self._changed = self.live.changed
        self._extent = Extent(0, is_running=False)  # as it was read
        self._last: Record | None = None

    async def load(self) -> None:
        """Read the journal, and wake the run if it has work that nobody is doing."""
        live = self.live
        self._changed, was_advancing = live.changed, live.is_advancing
        await self._read()
        self._use(self._recorded)
        is_advancing = was_advancing or live.is_advancing or self._changed.is_set()
        self.is_active = self._extent.is_running or is_advancing
        self.is_stuck = False
        if not self.is_active and self._host.is_due(self.state):
            self.is_stuck = live.failures > self._failures
            self.is_active = not self.is_stuck
            if self.is_active:
                self._host.wake_idle(self.run_id, self.state)

    async def refresh(self) -> None:
        """As `load`, but with no query while this process has the run."""
        if self.live.state is None:
            await self.load()
        if self.live.state is not None:
            self._use(self.live.state)
            self._changed, self.is_active, self.is_stuck = self.live.changed, True, False

    async def wait(self) -> None:
        """Return when the run may have changed. Only a poll shows what another process does."""
        with suppress(TimeoutError), ExitStack() as stack:
            if not self.live.is_advancing:
                poller = self._host.poller
                stack.enter_context(poller.watching(self.run_id, self._extent, self.live.notify))
            async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                await self._changed.wait()

    def _use(self, state: RunState) -> None:
        if not self._caller.items() <= state.labels.items():
            raise NotFound
        self.state = state

    async def _read(self) -> None:
        """Fold in the new records. The first read begins at the run's checkpoint."""
        store, last = self._host.store, self._last
        # One record is read again: a database that crashes can lose the last unsynced ones, and
        # a deleted run's id can become someone else's.
        journal = await store.read(self.run_id, self._extent.length - 1) if last else None
        if last and journal and journal.records[0].at == last.at:
            for record in journal.records[1:]:
                self._recorded.apply(record)
        elif journal := await store.load(self.run_id):
            self._recorded = journal.state
        else:
            raise NotFound
        self._extent = Extent(journal.end, journal.is_running)
        self._last = journal.records[-1] if journal.records else None
