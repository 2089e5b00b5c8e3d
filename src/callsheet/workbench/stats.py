"""Statistics over a store's journals: how each tool fares, and what each run used."""

import sys
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

from callsheet.errors import UsageError
from callsheet.journal.records import Finished
from callsheet.journal.state import RunState
from callsheet.journal.storage import Journal, Storage
from callsheet.journal.summary import RunSummary
from callsheet.prices import cost
from callsheet.workbench.stats_mistakes import mistakes

UNKNOWN_TOOL = "(unknown tool)"

_PAGE = 500
_MISTAKES_SHOWN = 5
_MISTAKES_KEPT = 1_000


@dataclass(frozen=True, slots=True)
class ToolStats:
    """`errors` counts the outcomes `error` and `unknown`; `failures` has every kind but success."""

    tool: str
    calls: int
    errors: int
    error_rate: float
    failures: dict[str, int]
    latency: dict[str, float | None]
    result_chars: dict[str, float | None]
    mistakes: dict[str, int]


@dataclass(frozen=True, slots=True)
class RunStats:
    id: str
    status: str
    calls: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_hit_rate: float | None
    cost: float | None


async def tool_stats(storage: Storage, *, runs: int | None = None) -> list[ToolStats]:
    """Over the newest `runs` runs, or all. The most called tool is first."""
    tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
    async for _, journal in _journals(storage, runs):
        for record in journal.records:
            if isinstance(record, Finished):
                is_invented = record.failure == "unknown_tool"
                tallies[UNKNOWN_TOOL if is_invented else record.tool].add(record)
    rows = [tally.stats(tool) for tool, tally in tallies.items()]
    return sorted(rows, key=lambda row: (-row.calls, row.tool))


async def run_stats(storage: Storage, *, runs: int | None = None) -> list[RunStats]:
    return [_run_stats(run, journal) async for run, journal in _journals(storage, runs)]


async def _journals(
    storage: Storage, most: int | None
) -> AsyncIterator[tuple[RunSummary, Journal]]:
    left = sys.maxsize if most is None else most
    page = await storage.runs(None, min(_PAGE, left))
    while page:
        for run in page:
            if journal := await storage.read(run.id):  # it may have been deleted since
                yield run, journal
        left -= len(page)
        page = await _next_page(storage, page, min(_PAGE, left))


async def _next_page(storage: Storage, page: Sequence[RunSummary], limit: int) -> list[RunSummary]:
    """Nothing is listed after a deleted run, so go on from the last one that is still there."""
    for run in reversed(page):
        older = await storage.runs(None, limit, run.id)
        if older or await storage.read(run.id):
            return older
    return []


def _run_stats(run: RunSummary, journal: Journal) -> RunStats:
    usage, dollars = run.usage, None
    with suppress(UsageError):  # the extra is missing
        dollars = cost(RunState(journal.records).billed)
    hit_rate = usage.cached / usage.input if usage.input else None
    price = None if dollars is None else float(dollars)
    return RunStats(
        run.id, run.status, run.calls, usage.input, usage.output, usage.cached, hit_rate, price
    )


class _Tally:
    def __init__(self) -> None:
        self._calls = self._errors = 0
        self._failures: Counter[str] = Counter()
        self._mistakes: Counter[str] = Counter()
        self._seconds, self._sizes = _Histogram(), _Histogram()

    def add(self, end: Finished) -> None:
        self._calls += 1
        self._errors += end.outcome in ("error", "unknown")
        if end.duration is not None:
            self._seconds.add(end.duration)
        if end.outcome == "ok":
            self._sizes.add(len(end.text))
            return
        self._failures[end.failure or end.outcome] += 1
        for mistake in mistakes(end):
            if mistake in self._mistakes or len(self._mistakes) < _MISTAKES_KEPT:
                self._mistakes[mistake] += 1

    def stats(self, tool: str) -> ToolStats:
        return ToolStats(
            tool,
            self._calls,
            self._errors,
            self._errors / self._calls,
            dict(self._failures.most_common()),
            self._seconds.percentiles(),
            self._sizes.percentiles(),
            dict(self._mistakes.most_common(_MISTAKES_SHOWN)),
        )


class _Histogram:
    """Values are rounded to three significant digits, so its size does not follow their number."""

    def __init__(self) -> None:
        self._counts: Counter[float] = Counter()

    def add(self, value: float) -> None:
        self._counts[float(f"{value:.3g}")] += 1

    def percentiles(self) -> dict[str, float | None]:
        return {f"p{share}": self._nearest_rank(share) for share in (50, 90, 99)}

    def _nearest_rank(self, share: int) -> float | None:
        values = sorted(self._counts)
        ranks = list(accumulate(self._counts[value] for value in values))
        return values[bisect_left(ranks, ranks[-1] * share / 100)] if values else None
