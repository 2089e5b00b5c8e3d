"""A store that behaves as the SQL ones do: slow, with buffered leases, and durable once synced.

A process may crash just before or just after any commit.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from callsheet.journal.checkpoint import pack, unpack
from callsheet.journal.encoding import Files, decode, encode
from callsheet.journal.leases import BufferedLease, Entry
from callsheet.journal.records import Finished, News, Record, Started
from callsheet.journal.state import RunState
from callsheet.journal.storage import (
    Claim,
    Journal,
    Judge,
    Lease,
    no_such_run,
    run_busy,
    run_exists,
)

from .world import StoredRun, current, here

T = TypeVar("T")

_LATENCY = 0.004
_WATCH_SECONDS = 0.25
_CHECKPOINT_RATE = 0.3


class SimulatedStorage:
    """The part of `Storage` that runs use. The data is in the calling process's world."""

    async def acquire(self, run_id: str, *, new: bool | None, known: object = None) -> Lease:
        await asyncio.sleep(here().rng.uniform(0, _LATENCY))
        run = here().runs.setdefault(run_id, StoredRun())
        if new == bool(run.records):
            raise run_exists(run_id) if new else no_such_run(run_id)
        if run.is_held:
            if not current.get().has_raced:  # a `Toolbox` asks until it gets the run
                current.get().has_raced = True
                here().count("race for a run")
            raise run_busy(run_id)
        is_known = known == (run.epoch, len(run.news))
        run.owner, run.epoch = current.get(), object()
        lease = BufferedLease((), _Writer(run_id, run), is_known=is_known)
        if not is_known and (journal := _from_any_checkpoint(run_id)):
            lease.checkpoint, lease.records = journal.checkpoint, journal.records
        return lease

    async def read(self, run_id: str, start: int = 0) -> Journal | None:
        return await asyncio.wrap_future(_start(partial(journal_now, run_id, start)))

    async def load(self, run_id: str) -> Journal | None:
        return await asyncio.wrap_future(_start(partial(_from_any_checkpoint, run_id)))

    def watch(self, run_id: str, callback: Callable[[], None] | None) -> None:
        process = current.get()
        process.on_news = callback and partial(copy_context().run, callback)

    async def decide(self, run_id: str, judge: Judge) -> None:
        def append() -> None:
            if not (journal := _from_any_checkpoint(run_id)):
                raise no_such_run(run_id)
            if news := judge(journal):
                run, stored = here().runs[run_id], decode(encode(news), Record)
                _commit(run_id, [stored], sync=True)
                run.news.append(stored)
                if run.is_held and run.owner is not current.get():
                    here().count("news for a live run")
                delay = here().rng.uniform(0, _WATCH_SECONDS)
                asyncio.get_running_loop().call_later(delay, _notify_owner, run)
                _may_crash("after")

        await asyncio.wrap_future(_start(append))

    async def claimant(self, key: str) -> Claim | None:
        return await asyncio.wrap_future(_start(lambda: here().claims.get(key)))

    async def claim(self, key: str, claim: Claim, *, replacing: Claim | None) -> bool:
        def swap() -> bool:
            world = here()
            if world.claims.get(key) != replacing:
                world.count("race for a once key")
                return False
            _may_crash("before")
            world.claims[key] = claim
            world.unsynced.clear()
            world.log(f"claims {key[:6]} for {claim.call_id} of {claim.run_id}")
            _may_crash("after")
            return True

        return await asyncio.wrap_future(_start(swap))

    async def aclose(self) -> None:
        """There is nothing to release."""


class _Writer:
    def __init__(self, run_id: str, run: StoredRun) -> None:
        self._run_id, self._run, self._epoch = run_id, run, run.epoch
        self._found = self._taken = len(run.news)

    @property
    def mark(self) -> object:
        return (self._epoch, self._taken)

    def start(self, work: Callable[[], None]) -> Future[None]:
        return _start(work)

    def write(self, entries: Sequence[Entry], *, sync: bool) -> None:
        self.poll()
        records = [decode(entry.text, Record, entry.files) for entry in entries]
        _commit(self._run_id, records, sync=sync)
        _may_crash("after")

    def poll(self) -> None:
        self._found = len(self._run.news)

    def take_news(self) -> Sequence[News]:
        news, self._taken = self._run.news[self._taken : self._found], self._found
        return news

    def let_go(self) -> None:
        if self._run.epoch is self._epoch:
            self._run.owner = None


def journal_now(run_id: str, start: int = 0) -> Journal | None:
    run = here().runs.get(run_id)
    if not (run and run.records[start:]):
        return None
    return Journal(tuple(run.records[start:]), run.is_held, start=start)


def _from_any_checkpoint(run_id: str) -> Journal | None:
    """A checkpoint must be good wherever it is made, so each is made at a place of chance."""
    journal = journal_now(run_id)
    if not journal or not here().chance(_CHECKPOINT_RATE):
        return journal
    start = here().rng.randint(1, journal.end)
    fold = partial(RunState, journal.records[:start])
    files: Files = {}
    checkpoint = unpack(pack(fold(), files), files, fold)
    return Journal(journal.records[start:], journal.is_running, checkpoint, start)


def _notify_owner(run: StoredRun) -> None:
    if run.owner and run.owner.is_live and run.owner.on_news:
        run.owner.on_news()


def _commit(run_id: str, records: list[Record], *, sync: bool) -> None:
    _may_crash("before")
    world = here()
    run = world.runs[run_id]
    # The log is shared, so a sync covers every commit before it.
    world.unsynced = [] if sync else [*world.unsynced, (run, len(run.records))]
    run.records += records
    for record in records:
        if isinstance(record, Started | Finished):
            times = world.ledger.starts if isinstance(record, Started) else world.ledger.ends
            times.setdefault((run_id, record.call_id), world.ledger.tick())
    world.log(f"{'syncs' if sync else 'commits'} {run_id}: {', '.join(map(_brief, records))}")


def _brief(record: Any) -> str:
    details = (getattr(record, name, None) for name in ("call_id", "outcome", "status", "failure"))
    inner = [_brief(record.record)] if hasattr(record, "record") else []
    return " ".join([type(record).__name__, *filter(None, details), *inner])


def _may_crash(when: str) -> None:
    world = here()
    if world.chance(world.crash_rate):
        if world.unsynced and world.chance(0.3):
            world.count("power loss")
            world.lose_power()
        else:
            world.count(f"crash {when} a commit")
            current.get().crash()
        raise asyncio.CancelledError


def _start(work: Callable[[], T]) -> Future[T]:
    """Do `work` a little later. As on a thread, it may go ahead though its caller is cancelled."""
    future: Future[T] = Future()
    rng = here().rng
    if rng.random() < 0.5:
        future.set_running_or_notify_cancel()

    def finish() -> None:
        if future.running() or future.set_running_or_notify_cancel():
            try:
                here()
                future.set_result(work())
            except (Exception, asyncio.CancelledError) as error:
                future.set_exception(error)

    # Now and then it is far slower than a tool, which opens the narrowest races.
    delay = rng.uniform(0, _LATENCY) * (30 if rng.random() < 0.05 else 1)
    asyncio.get_running_loop().call_later(delay, finish)
    return future
