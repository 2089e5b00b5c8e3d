"""Reading journals, whole or from their checkpoints.

Rows are fetched as text and decoded afterwards, so that no connection waits for that.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from callsheet.concurrency.threads import in_thread
from callsheet.errors import StoreError, UsageError
from callsheet.journal.checkpoint import LAYOUT, pack, unpack
from callsheet.journal.encoding import Files, decode
from callsheet.journal.records import Compacted, Proposed, Record
from callsheet.journal.sql import tables
from callsheet.journal.sql.engine import Db, Engine
from callsheet.journal.state import RunState
from callsheet.journal.storage import Journal, no_such_run

T = TypeVar("T")

_DECODED_ON_LOOP = 100_000  # characters; more are worth the hand-over to a thread
_DIRECT_STRIDE, _DIRECT_WINDOW = 1024, 16  # records
_KEPT_STATES = 32


class Stored(NamedTuple):
    """A journal as it was fetched: any checkpoint, and the records from `start` on."""

    run_id: str
    created: float
    checkpoint: str | None
    start: int
    bodies: list[str]
    files: Files | None
    is_running: bool = True

    @property
    def end(self) -> int:
        return self.start + len(self.bodies)


class _Kept(NamedTuple):
    """A state that is up to date as far as `end`. `last` is the record just before that."""

    state: RunState
    end: int
    last: str


def is_checkpoint_due(records: Iterable[Record], start: int) -> bool:
    """After a compaction, and now and then in a run of direct calls, which has none."""
    for position, record in enumerate(records, start):
        is_direct = isinstance(record, Proposed) and record.is_direct
        is_at_stride = position >= _DIRECT_STRIDE and position % _DIRECT_STRIDE < _DIRECT_WINDOW
        if isinstance(record, Compacted) or (is_direct and is_at_stride):
            return True
    return False


class Reader:
    """Reads one store's journals, and caches the states that `Storage.decide` used last."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._kept: dict[str, _Kept] = {}  # in order of use

    async def read(self, run_id: str, start: int) -> Journal | None:
        stored = await self._off_loop(partial(self._fetch_unheld, run_id, start))
        return await self.decoded(stored) if stored and stored.bodies else None

    async def load(self, run_id: str) -> Journal | None:
        stored = await self._off_loop(partial(self._fetch_unheld, run_id, None))
        return await self.decoded(stored) if stored else None

    @asynccontextmanager
    async def borrowed(self, run_id: str) -> AsyncIterator[tuple[Stored, Journal]]:
        """The journal without its files, at the cost of what is new since it was last borrowed."""
        fetch = partial(self._fetch_unheld, run_id, with_files=False)
        kept = self._kept.pop(run_id, None)
        # One record is read again: the run may have been deleted, or a crash have cut it short.
        stored = await self._off_loop(partial(fetch, kept.end - 1)) if kept else None
        if kept and stored and stored.bodies[:1] == [kept.last]:
            journal = await self.decoded(stored._replace(start=kept.end, bodies=stored.bodies[1:]))
            journal = Journal(journal.records, journal.is_running, kept.state, journal.start)
        elif stored := await self._off_loop(partial(fetch, None)):
            journal = await self.decoded(stored)
        else:
            raise no_such_run(run_id)
        try:
            yield stored, journal
        finally:
            if journal.is_folded and stored.bodies:
                self._kept[run_id] = _Kept(journal.state, stored.end, stored.bodies[-1])
                for oldest in list(self._kept)[:-_KEPT_STATES]:
                    self.forget(oldest)

    def forget(self, run_id: str) -> None:
        self._kept.pop(run_id, None)

    def fetch(
        self,
        db: Db,
        run_id: str,
        row: tables.RunRow,
        start: int | None = None,
        *,
        with_files: bool = True,
    ) -> Stored:
        """This blocks. With no `start`, it begins at the checkpoint."""
        start, checkpoint = (
            tables.checkpoint(db, run_id, LAYOUT) if start is None else (start, None)
        )
        bodies = tables.bodies(db, run_id, start)
        files = tables.files(db, run_id, [checkpoint or "", *bodies]) if with_files else None
        return Stored(run_id, row.created, checkpoint, start, bodies, files)

    async def decoded(self, stored: Stored) -> Journal:
        is_small = len(stored.checkpoint or "") + sum(map(len, stored.bodies)) < _DECODED_ON_LOOP
        return self._decode(stored) if is_small else await in_thread(partial(self._decode, stored))

    async def save_checkpoint(self, run_id: str) -> None:
        """A failure is left for the run's next write to report, as this is only a cache."""
        with suppress(StoreError):
            stored = await self._off_loop(partial(self._fetch_unheld, run_id, None))
            if stored and stored.bodies:
                files: Files = {}
                body = await in_thread(lambda: pack(self._decode(stored).state, files))
                await self._off_loop(partial(self._save, stored, body, files))

    async def _off_loop(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._engine.start(work))

    def _fetch_unheld(
        self, run_id: str, start: int | None, *, with_files: bool = True
    ) -> Stored | None:
        # Asked before and after, so that a run that ends or begins meanwhile does not look crashed.
        with self._engine.connected() as db:
            was_held = self._engine.held(db, [run_id])
            if not (row := tables.run(db, run_id)):
                return None
            stored = self.fetch(db, run_id, row, start, with_files=with_files)
            return stored._replace(is_running=bool(was_held or self._engine.held(db, [run_id])))

    def _decode(self, stored: Stored) -> Journal:
        records = [decode(body, Record, stored.files) for body in stored.bodies]
        if not stored.checkpoint:
            return Journal(records, stored.is_running, start=stored.start)
        # Not `stored` itself, which the state would then keep in memory.
        earlier = partial(self._read_earlier, stored.run_id, stored.created, stored.start)
        try:
            checkpoint = unpack(stored.checkpoint, stored.files, lambda: RunState(earlier()))
        except StoreError:
            return Journal([*earlier(), *records], stored.is_running)
        return Journal(records, stored.is_running, checkpoint, stored.start)

    def _read_earlier(self, run_id: str, created: float, length: int) -> list[Record]:
        """This blocks, as it is asked for by properties such as `Run.calls`."""
        stored = self._engine.start(partial(self._fetch_unheld, run_id, 0)).result()
        if stored is None or stored.created != created:
            raise UsageError(
                f"Run {run_id!r} has been deleted, and its older calls and messages with it. "
                "To keep them, `load` the run before deleting it."
            )
        return [decode(body, Record, stored.files) for body in stored.bodies[:length]]

    def _save(self, stored: Stored, body: str, files: Files) -> None:
        with self._engine.transaction(stored.run_id, sync=False) as db:
            # The run may have been deleted meanwhile, or a crash of the server may have lost its
            # last records. The checkpoint would then hide the records that take their place.
            if tables.bodies(db, stored.run_id, stored.end - 1)[:1] == [stored.bodies[-1]]:
                tables.add_files(db, stored.run_id, files)
                tables.save_checkpoint(db, stored.run_id, LAYOUT, stored.end, body)
