"""The `Storage` itself: who may write what, and when."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from callsheet.journal.encoding import encode
from callsheet.journal.leases import BufferedLease, Entry, seen_through
from callsheet.journal.records import Decided, Record
from callsheet.journal.sqlite import tables
from callsheet.journal.sqlite.database import Database
from callsheet.journal.sqlite.failures import explained
from callsheet.journal.sqlite.file import transaction
from callsheet.journal.sqlite.locks import locks
from callsheet.journal.storage import (
    Claim,
    Journal,
    Lease,
    check_run_id,
    no_such_run,
    run_busy,
    run_exists,
    spent_calls,
    still_running,
    taken_over,
)
from callsheet.journal.summary import RunSummary, Status


class SQLiteStorage:
    """Each private method is the blocking half of a public one."""

    def __init__(self, path: Path) -> None:
        self._database = Database(path)
        self._lock_file = Path(f"{path}-locks")

    async def acquire(self, run_id: str, *, new: bool | None) -> Lease:
        check_run_id(run_id)
        taking = self._database.start(partial(self._acquire, run_id, new))
        try:
            return await seen_through(taking)
        except asyncio.CancelledError:
            if taking.exception() is None:
                await taking.result().release()
            raise

    async def read(self, run_id: str) -> Journal | None:
        check_run_id(run_id)
        return await self._database.run(self._read, run_id)

    async def decide(
        self, run_id: str, decide: Callable[[Sequence[Record]], Decided | None]
    ) -> None:
        check_run_id(run_id)
        await self._database.run(self._decide, run_id, decide)

    async def runs(
        self, status: Status | None, limit: int, before: str | None = None
    ) -> list[RunSummary]:
        return await self._database.run(self._runs, status, limit, before)

    async def delete(self, run_id: str) -> None:
        check_run_id(run_id)
        await self._database.run(self._delete, run_id)

    async def claimant(self, key: str) -> Claim | None:
        return await self._database.run(self._claimant, key)

    async def claim(self, key: str, claim: Claim, *, replacing: Claim | None) -> bool:
        return await self._database.run(self._claim, key, claim, replacing)

    async def aclose(self) -> None:
        await self._database.run(self._database.disconnect)

    def _acquire(self, run_id: str, new: bool | None) -> Lease:
        db = self._database.connection(create=new is not False)
        unlock = locks.take(self._lock_file, run_id)
        if unlock is None:
            is_taken = new and tables.epoch(db, run_id) is not None
            raise run_exists(run_id) if is_taken else run_busy(run_id)
        with ExitStack() as on_failure:
            on_failure.callback(unlock)
            # Not a count, which would start again if the run were deleted and its id reused.
            epoch = secrets.randbits(63)
            with transaction(db, sync=False):
                records = tables.records(db, run_id)
                if new == bool(records):
                    raise run_exists(run_id) if new else no_such_run(run_id)
                tables.set_epoch(db, run_id, epoch)
            on_failure.pop_all()
        return BufferedLease(records, _Writer(self._database, run_id, epoch, bool(records), unlock))

    def _read(self, run_id: str) -> Journal | None:
        # Asked before and after, so that a run that ends or begins meanwhile does not look crashed.
        was_running = self._is_running(run_id)
        records = tables.records(self._database.connection(), run_id)
        return Journal(records, was_running or self._is_running(run_id)) if records else None

    def _decide(self, run_id: str, decide: Callable[[Sequence[Record]], Decided | None]) -> None:
        db = self._database.connection()
        with transaction(db, sync=True):
            if not (records := tables.records(db, run_id)):
                raise no_such_run(run_id)
            if decision := decide(records):
                tables.append(db, run_id, [Entry(decision, encode(decision))])

    def _runs(self, status: Status | None, limit: int, before: str | None) -> list[RunSummary]:
        db = self._database.connection()
        were_running = set(filter(self._is_running, tables.open_runs(db)))  # as in `_read`
        summaries = (
            tally.summary(
                run_id,
                is_running=not tally.ended and (run_id in were_running or self._is_running(run_id)),
            )
            for run_id, tally in tables.tallies(db, status, before)
        )
        return list(islice((run for run in summaries if status in (None, run.status)), limit))

    def _delete(self, run_id: str) -> None:
        db = self._database.connection()
        # Whoever takes the lock after this test waits for the transaction, and finds no run.
        with transaction(db, sync=True):
            if self._is_running(run_id):
                raise still_running(run_id)
            if not (records := tables.records(db, run_id)):
                raise no_such_run(run_id)
            tables.delete_run(db, run_id, spent_calls(records))

    def _claimant(self, key: str) -> Claim | None:
        return tables.claimant(self._database.connection(create=True), key)

    def _claim(self, key: str, claim: Claim, replacing: Claim | None) -> bool:
        db = self._database.connection(create=True)
        with transaction(db, sync=True):
            if tables.claimant(db, key) != replacing:
                return False
            tables.set_claim(db, key, claim)
            return True

    def _is_running(self, run_id: str) -> bool:
        return locks.is_held(self._lock_file, run_id)


@dataclass(slots=True)
class _Writer:
    """The lock keeps other owners out. Should it be lost, the epoch keeps this one out."""

    database: Database
    run_id: str
    epoch: int
    is_stored: bool
    unlock: Callable[[], None]

    def start(self, work: Callable[[], None]) -> Future[None]:
        return self.database.start(work)

    def write(self, entries: Sequence[Entry], *, sync: bool) -> None:
        # Explained here, since the lease repeats this error at every later commit.
        with explained(self.database.path):
            self._write(entries, sync)

    def let_go(self) -> None:
        self.unlock()

    def _write(self, entries: Sequence[Entry], sync: bool) -> None:
        db = self.database.connection()
        with transaction(db, sync=sync):
            if tables.epoch(db, self.run_id) != (self.epoch if self.is_stored else None):
                raise taken_over(self.run_id)
            if not self.is_stored:
                tables.add_run(db, self.run_id, self.epoch, entries[0].record.at)
            tables.append(db, self.run_id, entries)
        self.is_stored = True
