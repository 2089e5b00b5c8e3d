"""Journals that last as long as something refers to them."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile

from callsheet.journal.records import Decided, Record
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
)
from callsheet.journal.summary import RunSummary, Status, Tally


class MemoryStorage:
    """A `Storage` in this process. An agent without a store gives each run one of its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._journals: dict[str, list[Record]] = {}
        self._leased: set[str] = set()
        self._claims: dict[str, Claim] = {}
        self._keys: dict[str, set[str]] = {}  # for each run, those that it has ever claimed
        self._decisions: dict[str, int] = {}  # for each run, how many no writer has seen

    async def acquire(self, run_id: str, *, new: bool | None, known: object = None) -> Lease:
        check_run_id(run_id)
        with self._lock:
            if new == bool(self._journals.get(run_id)):
                raise run_exists(run_id) if new else no_such_run(run_id)
            if run_id in self._leased:
                raise run_busy(run_id)
            self._leased.add(run_id)
            journal = self._journals.setdefault(run_id, [])
            unseen = self._decisions.get(run_id)
            see = partial(self._see, run_id, unseen) if unseen else None
            return _MemoryLease(journal, known, see, lambda: self._leased.discard(run_id))

    async def read(self, run_id: str) -> Journal | None:
        is_running = run_id in self._leased
        records = self._journals.get(run_id)
        return Journal(tuple(records), is_running) if records else None

    async def decide(
        self, run_id: str, decide: Callable[[Sequence[Record]], Decided | None]
    ) -> None:
        with self._lock:
            if not self._journals.get(run_id):
                raise no_such_run(run_id)
            if decision := decide(tuple(self._journals[run_id])):
                self._journals[run_id].append(decision)
                self._decisions[run_id] = self._decisions.get(run_id, 0) + 1

    async def decided(self, limit: int) -> list[str]:
        with self._lock:
            runs = [self._summary(run_id) for run_id in self._decisions]
        runs.sort(key=lambda run: run.created)
        return [run.id for run in runs if run.status == "waiting"][:limit]

    async def runs(
        self, status: Status | None, limit: int, before: str | None = None
    ) -> list[RunSummary]:
        with self._lock:
            runs = [self._summary(run_id) for run_id, journal in self._journals.items() if journal]
        runs.sort(key=lambda run: run.created)
        if before is not None:
            runs = (
                list(takewhile(lambda run: run.id != before, runs))
                if before in self._journals
                else []
            )
        return [run for run in reversed(runs) if status in (None, run.status)][:limit]

    async def delete(self, run_id: str) -> None:
        self.pop(run_id)

    def pop(self, run_id: str) -> list[Record]:
        """`delete` a run, and return its journal."""
        with self._lock:
            if run_id in self._leased:
                raise still_running(run_id)
            if not (records := self._journals.pop(run_id, None)):
                raise no_such_run(run_id)
            self._decisions.pop(run_id, None)
            spent = spent_calls(records)
            for key in self._claims.keys() & self._keys.pop(run_id, set()):
                claim = self._claims[key]
                if claim.run_id == run_id and claim.call_id in spent:
                    self._claims[key] = Claim(run_id, "")
                elif claim.run_id == run_id and claim.call_id:
                    del self._claims[key]
            return records

    async def claimant(self, key: str) -> Claim | None:
        return self._claims.get(key)

    async def claim(self, key: str, claim: Claim, *, replacing: Claim | None) -> bool:
        with self._lock:
            if self._claims.get(key) != replacing:
                return False
            self._claims[key] = claim
            self._keys.setdefault(claim.run_id, set()).add(key)
            return True

    async def aclose(self) -> None:
        pass

    def _see(self, run_id: str, decisions: int) -> None:
        with self._lock:
            if left := self._decisions.pop(run_id) - decisions:
                self._decisions[run_id] = left

    def _summary(self, run_id: str) -> RunSummary:
        records = self._journals[run_id]
        tally = Tally(records[0].at)
        tally.add(records)
        return tally.summary(run_id, is_running=run_id in self._leased)


class _MemoryLease:
    def __init__(
        self,
        journal: list[Record],
        known: object,
        see: Callable[[], None] | None,
        let_go: Callable[[], None],
    ) -> None:
        self.is_known = bool(journal) and known == (journal[0], len(journal))
        self.records: Sequence[Record] = () if self.is_known else tuple(journal)
        self._length = len(journal)  # a decision that is made meanwhile does not count
        self._journal = journal
        self._see = see
        self._let_go = let_go

    @property
    def mark(self) -> object:
        return (self._journal[0], self._length) if self._length else None

    def append(self, record: Record) -> None:
        self._journal.append(record)
        self._length += 1
        if self._see:
            self._see()
            self._see = None

    async def commit(self, *, sync: bool = False) -> None:
        pass

    async def release(self) -> None:
        self._let_go()
