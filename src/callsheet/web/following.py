"""One request's hold on the latest state of a run, whichever process advances it."""

import asyncio
from contextlib import suppress

from callsheet.journal.records import Record
from callsheet.journal.state import RunState
from callsheet.web.hosts import Host, Labels

KEEP_ALIVE_SECONDS = 15.0

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5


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
        self._records: list[Record] = []
        self._pause = _FIRST_PAUSE

    async def load(self) -> None:
        """Read the journal, and wake the run if it has work that nobody is doing."""
        live = self.live
        self._changed, was_advancing = live.changed, live.is_advancing
        is_running = await self._read()
        self._use(self._recorded)
        self.is_active = is_running or was_advancing or live.is_advancing or self._changed.is_set()
        self.is_stuck = False
        if not self.is_active and self._host.is_due(self.state, self._records):
            self.is_stuck = live.failures > self._failures
            self.is_active = not self.is_stuck
            if self.is_active:
                self._host.wake(self.run_id, self.state.labels)

    async def refresh(self) -> None:
        """As `load`, but with no query while this process has the run."""
        if self.live.state is None:
            await self.load()
        if self.live.state is not None:
            self._use(self.live.state)
            self._changed, self.is_active, self.is_stuck = self.live.changed, True, False

    async def wait(self) -> None:
        """Return when the run may have changed. Only a poll shows what another process does."""
        seconds = KEEP_ALIVE_SECONDS if self.live.is_advancing else self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    def _use(self, state: RunState) -> None:
        if not self._caller.items() <= state.labels.items():
            raise NotFound
        self.state = state

    async def _read(self) -> bool:
        """Fold in the new records, and say whether some process holds the run."""
        # One record is read again, since a database that crashes can lose the last unsynced ones.
        known = self._records
        journal = await self._host.store.read(self.run_id, max(len(known) - 1, 0))
        if known and not (journal and journal.records[0].at == known[-1].at):
            self._recorded, self._records = RunState(), []
            return await self._read()
        if journal is None:
            raise NotFound
        for record in journal.records[1:] if known else journal.records:
            self._recorded.apply(record)
            self._records.append(record)
            self._pause = _FIRST_PAUSE
        return journal.is_running
