"""A `Storage` over SQL tables: leases, fencing by epoch, and news from outside a run."""

import asyncio
import json
import secrets
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from callsheet.concurrency.cancellation import uninterrupted
from callsheet.journal.leases import BufferedLease, Entry
from callsheet.journal.records import News, Record
from callsheet.journal.sql import listing, tables
from callsheet.journal.sql.engine import Db, Engine, Hold
from callsheet.journal.sql.reading import Reader, Stored, is_checkpoint_due
from callsheet.journal.sql.watcher import Watcher
from callsheet.journal.storage import (
    Claim,
    Extent,
    Journal,
    Judge,
    Lease,
    check_run_id,
    no_such_run,
    run_busy,
    run_exists,
    spent_calls,
    still_running,
    taken_over,
)
from callsheet.journal.summary import RunFilter, RunSummary, Tally

T = TypeVar("T")


class SQLStorage:
    """Each private method is the blocking half of a public one.

    Attributes:
        has_agent: An agent keeps its runs here, so a store that is not there yet is just empty.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.has_agent = False
        self._watcher = Watcher(engine)
        self._reader = Reader(engine)

    async def acquire(self, run_id: str, *, new: bool | None, known: object = None) -> Lease:
        check_run_id(run_id)
        taking = self.engine.start(partial(self._acquire, run_id, new, known))
        try:
            writer, stored = await uninterrupted(asyncio.wrap_future(taking))
            lease = _Lease(self._reader, writer, is_known=stored is None and writer.is_stored)
            if stored:
                journal = await self._reader.decoded(stored)
                lease.checkpoint, lease.records = journal.checkpoint, journal.records
                lease.needs_checkpoint = is_checkpoint_due(journal.records, journal.start)
            return lease
        except BaseException:
            if taking.exception() is None:
                await uninterrupted(self.off_loop(taking.result()[0].let_go))
            raise

    async def read(self, run_id: str, start: int = 0) -> Journal | None:
        return await self._reader.read(check_run_id(run_id), start)

    async def load(self, run_id: str) -> Journal | None:
        return await self._reader.load(check_run_id(run_id))

    async def extents(self, run_ids: Sequence[str]) -> dict[str, Extent]:
        return await self.off_loop(self._extents, run_ids)

    def watch(self, run_id: str, callback: Callable[[], None] | None) -> None:
        self._watcher.watch(run_id, callback)

    async def decide(self, run_id: str, judge: Judge) -> None:
        check_run_id(run_id)
        while True:
            # Judged outside the transaction, which a long journal would otherwise keep open.
            async with self._reader.borrowed(run_id) as (stored, journal):
                news = judge(journal)
            if not news or await self.off_loop(self._add_news, stored, news):
                break
        self._watcher.notify(run_id)

    async def decided(self, limit: int, *, any_status: bool = False) -> list[str]:
        return await self.off_loop(self._decided, limit, any_status)

    async def runs(self, wanted: RunFilter, limit: int) -> list[RunSummary]:
        return await self.off_loop(self._runs, wanted, limit)

    async def delete(self, run_id: str) -> None:
        check_run_id(run_id)
        await self.off_loop(self._delete, run_id)
        self._reader.forget(run_id)

    async def claimant(self, key: str) -> Claim | None:
        return await self.off_loop(self._claimant, key)

    async def claim(self, key: str, claim: Claim, *, replacing: Claim | None) -> bool:
        return await self.off_loop(self._claim, key, claim, replacing)

    async def aclose(self) -> None:
        await self.off_loop(self.engine.disconnect)

    async def off_loop(self, work: Callable[..., T], /, *args: Any) -> T:
        """Await work that uses the engine."""
        return await asyncio.wrap_future(self.engine.start(partial(work, *args)))

    def _acquire(
        self, run_id: str, new: bool | None, known: object
    ) -> tuple["_Writer", Stored | None]:
        hold = self.engine.take(run_id, create=new is not False)
        if hold is None:
            with self.engine.connected() as db:
                raise run_exists(run_id) if new and tables.run(db, run_id) else run_busy(run_id)
        with ExitStack() as on_failure:
            on_failure.callback(hold.let_go)
            # Not a count, which would start again if the run were deleted and its id reused.
            epoch = secrets.randbits(63)
            # No sync is needed: a crash that restores the old epoch also ends its owner's hold.
            with hold.transaction(sync=False) as db:
                row = tables.run(db, run_id)
                if new == bool(row):
                    raise run_exists(run_id) if new else no_such_run(run_id)
                # Whoever writes to a journal changes its epoch or its count of decisions.
                is_known = row is not None and known == (row.epoch, row.decisions)
                stored = self._reader.fetch(db, run_id, row) if row and not is_known else None
                if row:
                    tables.set_epoch(db, run_id, epoch)
            on_failure.pop_all()
        seen = row.decisions if row else 0
        writer = _Writer(self.engine, hold, run_id, epoch, bool(row), found=seen, taken=seen)
        writer.length = row.length if row else 0
        return writer, stored

    def _add_news(self, judged: Stored, news: News) -> bool:
        """False means that the run has changed since it was judged, and must be judged again."""
        run_id, entry = judged.run_id, Entry.of(news)
        subject = getattr(news, "call_id", None) or getattr(news, "message_id", None)
        with self.engine.transaction(run_id, sync=True) as db:
            row = tables.run(db, run_id)
            if not row or row.created != judged.created or row.length < judged.end:
                return False
            if bool(self.engine.held(db, [run_id])) != judged.is_running:
                return False
            if row.length > judged.end:
                # Records about other things do not count, or a busy run could never be reached.
                since = tables.bodies(db, run_id, judged.end)
                if subject and any(json.dumps(subject) in body for body in since):
                    return False
            tables.append(db, run_id, row, [entry], decisions=row.decisions + 1)
        return True

    def _extents(self, run_ids: Sequence[str]) -> dict[str, Extent]:
        with self.engine.connected() as db:
            held, lengths = self.engine.held(db, run_ids), tables.lengths(db, run_ids)
        return {run_id: Extent(length, run_id in held) for run_id, length in lengths.items()}

    def _decided(self, limit: int, any_status: bool) -> list[str]:
        with self.engine.connected(create=True) as db:  # a worker asks before there is any run
            held = self.engine.held(db, tables.open_runs_with_news(db)) if any_status else set()
            listed = tables.decided_runs(db, limit + len(held), any_status)
        return [run_id for run_id in listed if run_id not in held][:limit]

    def _runs(self, wanted: RunFilter, limit: int) -> list[RunSummary]:
        found: list[RunSummary] = []
        size = limit
        with self.engine.connected(create=self.has_agent) as db:
            # Only its hold tells whether an open run is running, or was cut off midway. So some of
            # a page may turn out not to match, and more are then needed.
            while len(found) < limit:
                page = listing.tallies(db, wanted, size)
                found += self._matching(db, page, wanted)
                if len(page) < size:
                    break
                wanted, size = replace(wanted, before=next(reversed(page))), 2 * size
        return found[:limit]

    def _matching(self, db: Db, page: dict[str, Tally], wanted: RunFilter) -> list[RunSummary]:
        open_runs = [run for run, tally in page.items() if not tally.ended]
        held = self.engine.held(db, open_runs)
        if free := [run for run in open_runs if run not in held]:
            # These are read again, between two tests of the hold, in case one has just ended.
            page = page | tables.tallies_of(db, free)
            held |= self.engine.held(db, free)
        return [
            tally.summary(run, is_running=run in held)
            for run, tally in page.items()
            if tally.matches(wanted, is_running=run in held)
        ]

    def _delete(self, run_id: str) -> None:
        while True:
            with self.engine.connected() as db:
                read, bodies = tables.run(db, run_id), tables.bodies(db, run_id)
            spent = spent_calls(tables.Encoded(bodies, files=None).decoded())
            # Whoever takes the run after this test waits for the transaction, and finds no run.
            with self.engine.transaction(run_id, sync=True) as db:
                if self.engine.held(db, [run_id]):
                    raise still_running(run_id)
                if not (row := tables.run(db, run_id)):
                    raise no_such_run(run_id)
                if row == read:
                    return tables.delete_run(db, run_id, spent)

    def _claimant(self, key: str) -> Claim | None:
        with self.engine.connected(create=True) as db:
            return tables.claimant(db, key)

    def _claim(self, key: str, claim: Claim, replacing: Claim | None) -> bool:
        with self.engine.transaction(claim.run_id, sync=True, create=True) as db:
            return tables.swap_claim(db, key, claim, replacing)


class _Lease(BufferedLease):
    """On release, it saves a new checkpoint if one is due."""

    def __init__(self, reader: Reader, writer: "_Writer", *, is_known: bool) -> None:
        super().__init__((), writer, is_known=is_known)
        self.needs_checkpoint = False
        self._reader, self._run_id, self._position = reader, writer.run_id, writer.length

    def append(self, record: Record) -> None:
        super().append(record)
        self.needs_checkpoint |= is_checkpoint_due([record], self._position)
        self._position += 1

    async def release(self) -> None:
        await super().release()
        if self.needs_checkpoint:
            await self._reader.save_checkpoint(self._run_id)


@dataclass(slots=True)
class _Writer:
    """The hold keeps other owners out. Should it be lost, the epoch keeps this one out.

    Attributes:
        found: How much of the run's news has been read.
        taken: How much of it the owner has been given. The rest is in `news`.
        length: How many records the run had when it was taken.
    """

    engine: Engine
    hold: Hold
    run_id: str
    epoch: int
    is_stored: bool
    found: int
    taken: int
    length: int = 0
    tallied: tables.Tallied | None = None
    news: deque[News] = field(default_factory=deque)

    @property
    def mark(self) -> object:
        return (self.epoch, self.taken)

    def start(self, work: Callable[[], None]) -> Future[None]:
        return self.engine.start(work)

    def write(self, entries: Sequence[Entry], *, sync: bool) -> None:
        with self.hold.transaction(sync=sync) as db:
            row = tables.run(db, self.run_id)
            if row is None and not self.is_stored:
                row = tables.add_run(db, self.run_id, self.epoch, entries[0].record.at)
            if row is None or row.epoch != self.epoch:
                raise taken_over(self.run_id)
            news = self._fetch_news(db, row)
            self.tallied = tables.append(
                db, self.run_id, row, entries, self.tallied, seen=self.taken
            )
        self.is_stored = True
        self._keep(news)

    def poll(self) -> None:
        with self.engine.connected() as db:
            row = tables.run(db, self.run_id)
        if row and row.decisions > self.found:
            # Again in a transaction, so that the count and the records agree.
            with self.engine.transaction(self.run_id, sync=False) as db:
                news = self._fetch_news(db, tables.run(db, self.run_id))
            self._keep(news)

    def take_news(self) -> Sequence[News]:
        news = [self.news.popleft() for _ in range(len(self.news))]
        self.taken += len(news)
        return news

    def let_go(self) -> None:
        self.hold.let_go()

    def _fetch_news(self, db: Db, row: tables.RunRow | None) -> tables.Encoded:
        if not row or (count := row.decisions - self.found) <= 0:
            return tables.Encoded([], None)
        if row.epoch != self.epoch:  # a later owner's records may be among them
            return tables.last_news(db, self.run_id, count)
        # Not chosen by kind, so that news of a newer version's kind is refused and not missed.
        return tables.records(db, self.run_id, row.length - count)

    def _keep(self, news: tables.Encoded) -> None:
        self.news += news.decoded(News)
        self.found += len(news.bodies)
