"""Journals that last as long as something refers to them."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from callsheet.journal.records import News, Record
from callsheet.journal.state import RunState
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
)
from callsheet.journal.summary import RunFilter, RunSummary, Tally, folded, searched_texts


@dataclass(slots=True)
class _Inbox:
    """A run's news, and how much of it the last owner to write had taken."""

    news: list[News] = field(default_factory=list)
    seen: int = 0
    judged: tuple[RunState | None, int] = (None, 0)  # the last judge's state, and its position


class MemoryStorage:
    """A `Storage` in this process. An agent without a store gives each run one of its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._journals: dict[str, list[Record]] = {}
        self._leased: set[str] = set()
        self._claims: dict[str, Claim] = {}
        self._keys: dict[str, set[str]] = {}  # for each run, those that it has ever claimed
        self._news: dict[str, _Inbox] = {}
        self._watchers: dict[str, Callable[[], None]] = {}

    async def acquire(self, run_id: str, *, new: bool | None, known: object = None) -> Lease:
        check_run_id(run_id)
        with self._lock:
            if new == bool(self._journals.get(run_id)):
                raise run_exists(run_id) if new else no_such_run(run_id)
            if run_id in self._leased:
                raise run_busy(run_id)
            self._leased.add(run_id)
            journal = self._journals.setdefault(run_id, [])
            inbox = self._news.setdefault(run_id, _Inbox())
            return _MemoryLease(journal, known, inbox, lambda: self._leased.discard(run_id))

    async def read(self, run_id: str, start: int = 0) -> Journal | None:
        is_running = run_id in self._leased
        records = self._journals.get(run_id, [])[start:]
        return Journal(tuple(records), is_running, start=start) if records else None

    async def load(self, run_id: str) -> Journal | None:
        return await self.read(run_id)

    async def extents(self, run_ids: Sequence[str]) -> dict[str, Extent]:
        lengths = {run_id: len(self._journals.get(run_id, ())) for run_id in run_ids}
        return {run: Extent(n, run in self._leased) for run, n in lengths.items() if n}

    def watch(self, run_id: str, callback: Callable[[], None] | None) -> None:
        if callback:
            self._watchers[run_id] = callback
        else:
            self._watchers.pop(run_id, None)

    async def decide(self, run_id: str, judge: Judge) -> None:
        with self._lock:
            if not (records := self._journals.get(run_id)):
                raise no_such_run(run_id)
            inbox = self._news[run_id]
            (state, start), inbox.judged = inbox.judged, (None, 0)
            journal = Journal(records[start:], run_id in self._leased, state, start)
            if news := judge(journal):
                records.append(news)
                inbox.news.append(news)
            if journal.is_folded:
                inbox.judged = journal.state, journal.end
        if news and (callback := self._watchers.get(run_id)):
            callback()

    async def decided(self, limit: int, *, any_status: bool = False) -> list[str]:
        unseen = {run for run, inbox in list(self._news.items()) if inbox.seen < len(inbox.news)}
        unseen -= self._leased if any_status else set()
        waiting = await self.runs(RunFilter(None if any_status else "waiting"), len(self._journals))
        return [run.id for run in reversed(waiting) if run.id in unseen][:limit]

    async def runs(self, wanted: RunFilter, limit: int) -> list[RunSummary]:
        with self._lock:
            tallies = {run: _tally(records) for run, records in self._journals.items() if records}
            leased = set(self._leased)
            found = {run for run in tallies if _mentions(self._journals[run], wanted.text)}
        oldest_first = sorted(tallies, key=lambda run: getattr(tallies[run], wanted.order))
        if wanted.before is not None:
            older = takewhile(lambda run: run != wanted.before, oldest_first)
            oldest_first = list(older) if wanted.before in tallies else []
        return [
            tallies[run].summary(run, is_running=run in leased)
            for run in reversed(oldest_first)
            if run in found and tallies[run].matches(wanted, is_running=run in leased)
        ][:limit]

    async def delete(self, run_id: str) -> None:
        self.pop(run_id)

    def pop(self, run_id: str) -> list[Record]:
        """`delete` a run, and return its journal."""
        with self._lock:
            if run_id in self._leased:
                raise still_running(run_id)
            if not (records := self._journals.pop(run_id, None)):
                raise no_such_run(run_id)
            self._news.pop(run_id, None)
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


def _mentions(records: Sequence[Record], text: str | None) -> bool:
    return not text or any(folded(text) in each for each in searched_texts(records))


def _tally(records: Sequence[Record]) -> Tally:
    tally = Tally(records[0].at)
    tally.add(records)
    return tally


class _MemoryLease:
    checkpoint: RunState | None = None

    def __init__(
        self, journal: list[Record], known: object, inbox: _Inbox, let_go: Callable[[], None]
    ) -> None:
        self.is_known = bool(journal) and known == (journal[0], len(journal))
        self.records: Sequence[Record] = () if self.is_known else tuple(journal)
        self._length = len(journal)  # news does not count until it is taken
        self._journal = journal
        self._inbox = inbox
        self._taken = len(inbox.news)
        self._let_go = let_go

    @property
    def mark(self) -> object:
        return (self._journal[0], self._length) if self._length else None

    def append(self, record: Record) -> None:
        self._journal.append(record)
        self._length += 1
        self._inbox.seen = self._taken

    async def commit(self, *, sync: bool = False) -> None:
        pass

    async def poll(self) -> None:
        pass

    def take_news(self) -> Sequence[News]:
        news = self._inbox.news[self._taken :]
        self._taken += len(news)
        self._length += len(news)
        return news

    async def release(self) -> None:
        self._let_go()
