"""Statistics over a store's runs: calls, errors and latency by tool, and usage by run."""

import math
import re
import sys
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate

from callsheet.errors import UsageError
from callsheet.journal.records import Finished
from callsheet.journal.storage import Journal, Storage, noting_damage
from callsheet.journal.summary import RunFilter, RunSummary
from callsheet.prices import cost
from callsheet.tools.wording import shorten

UNKNOWN_TOOL = "(unknown tool)"

_PAGE = 500
_COMMONEST = 5
_DISTINCT_KEPT = 1_000
_EXAMPLE_RUNS = 3
_MESSAGE_CHARS = 200
_EVERY_RUN = RunFilter()

# Messages that differ only in an id or an amount count as one. A status code is not an id.
_PARTICULARS = re.compile(r"(?i)\b((?:http|status|code|error|errno)\W+\d+\b)|\w*\d\w*")


@dataclass(slots=True)
class FailureMessage:
    """How many failures had a message like `text`, and the ids of the newest runs with one."""

    text: str
    count: int = 0
    runs: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class ToolStats:
    """One tool's figures.

    `errors` counts the outcomes `error` and `unknown`, and `messages` has the commonest of those.
    `unknown` counts the latter alone.
    `failures` counts every call that did not succeed, by kind. `mistakes` counts the commonest
    faults in the model's arguments.
    """

    tool: str
    calls: int
    errors: int
    error_rate: float
    failures: dict[str, int]
    latency: dict[str, float | None]
    result_chars: dict[str, float | None]
    mistakes: dict[str, int]
    messages: list[FailureMessage]
    unknown: int


@dataclass(frozen=True, slots=True)
class RunStats:
    """One run's usage. `cost` is in dollars, or `None` if prices are not available."""

    id: str
    status: str
    calls: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_hit_rate: float | None
    cost: float | None


async def tool_stats(
    storage: Storage,
    *,
    runs: int | None = None,
    among: RunFilter = _EVERY_RUN,
    unreadable: dict[str, str] | None = None,
) -> list[ToolStats]:
    """Summarize each tool over the newest `runs` runs, or all of them, most called first.

    A run that cannot be read raises, unless there is `unreadable` to note its id and its error in.
    """
    tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
    async for run, journal in _journals(storage, runs, among, unreadable):
        for end in _outcomes(journal):
            is_invented = end.failure == "unknown_tool"
            tallies[UNKNOWN_TOOL if is_invented else end.tool].add(end, run.id)
    rows = [tally.stats(tool) for tool, tally in tallies.items()]
    return sorted(rows, key=lambda row: (-row.calls, row.tool))


async def run_stats(storage: Storage, *, runs: int | None = None) -> list[RunStats]:
    """Summarize the usage of the newest `runs` runs, or all of them."""
    return [_run_stats(run, journal) async for run, journal in _journals(storage, runs)]


async def _journals(
    storage: Storage,
    limit: int | None,
    among: RunFilter = _EVERY_RUN,
    unreadable: dict[str, str] | None = None,
) -> AsyncIterator[tuple[RunSummary, Journal]]:
    left = sys.maxsize if limit is None else limit
    page = await storage.runs(among, min(_PAGE, left))
    while page:
        for run in page:
            with nullcontext() if unreadable is None else noting_damage(run.id, unreadable):
                if journal := await storage.read(run.id):  # it may have been deleted since
                    yield run, journal
        left -= len(page)
        page = await _next_page(storage, among, page, min(_PAGE, left))


async def _next_page(
    storage: Storage, among: RunFilter, page: Sequence[RunSummary], limit: int
) -> list[RunSummary]:
    """List the runs that are older than `page`.

    Listing from a run that has since been deleted gives nothing, so use the last that still exists.
    """
    for run in reversed(page):
        older = await storage.runs(replace(among, before=run.id), limit)
        if older or await _exists(storage, run):
            return older
    return []


async def _exists(storage: Storage, run: RunSummary) -> bool:
    """This reads no journal, so it also answers for a run that cannot be read."""
    instant = RunFilter(since=run.created, until=math.nextafter(run.created, math.inf))
    return any(each.id == run.id for each in await storage.runs(instant, sys.maxsize))


def _outcomes(journal: Journal) -> Iterator[Finished]:
    """The best that is known of each call that is over, even if its run has yet to record that."""
    for call in journal.state.calls.values():
        if call.result:
            yield call.result
        elif call.is_mid_write and not journal.is_running:
            reason = call.snapshot(is_live=False).reason or ""
            yield Finished(call.id, call.tool_name, "unknown", reason, failure="interrupted")


def _run_stats(run: RunSummary, journal: Journal) -> RunStats:
    usage, dollars = run.usage, None
    with suppress(UsageError):  # the extra that has the prices is not installed
        dollars = cost(journal.state.billed)
    hit_rate = usage.cached / usage.input if usage.input else None
    price = None if dollars is None else float(dollars)
    return RunStats(
        run.id, run.status, run.calls, usage.input, usage.output, usage.cached, hit_rate, price
    )


class _Tally:
    """Running totals for one tool."""

    def __init__(self) -> None:
        self._calls = self._errors = self._unknown = 0
        self._failures: Counter[str] = Counter()
        self._mistakes: Counter[str] = Counter()
        self._messages: dict[str, FailureMessage] = {}
        self._seconds, self._sizes = _Histogram(), _Histogram()

    def add(self, end: Finished, run_id: str) -> None:
        self._calls += 1
        self._errors += end.outcome in ("error", "unknown")
        self._unknown += end.outcome == "unknown"
        if end.duration is not None:
            self._seconds.add(end.duration)
        if end.outcome == "ok":
            self._sizes.add(len(end.text))
            return
        self._failures[end.failure or end.outcome] += 1
        for mistake in _argument_mistakes(end):
            if mistake in self._mistakes or len(self._mistakes) < _DISTINCT_KEPT:
                self._mistakes[mistake] += 1
        if end.outcome in ("error", "unknown"):
            self._count_message(end, run_id)

    def stats(self, tool: str) -> ToolStats:
        return ToolStats(
            tool,
            self._calls,
            self._errors,
            self._errors / self._calls,
            dict(self._failures.most_common()),
            self._seconds.percentiles(),
            self._sizes.percentiles(),
            dict(self._mistakes.most_common(_COMMONEST)),
            sorted(self._messages.values(), key=lambda message: -message.count)[:_COMMONEST],
            self._unknown,
        )

    def _count_message(self, end: Finished, run_id: str) -> None:
        text = shorten(end.text.partition("\n")[0], _MESSAGE_CHARS)
        pattern = _PARTICULARS.sub(r"\1#", text)
        if pattern in self._messages or len(self._messages) < _DISTINCT_KEPT:
            message = self._messages.setdefault(pattern, FailureMessage(text))
            message.count += 1
            if run_id not in message.runs and len(message.runs) < _EXAMPLE_RUNS:
                message.runs.append(run_id)


class _Histogram:
    """Counts values rounded to three significant digits, which keeps its memory use bounded."""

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


def _argument_mistakes(end: Finished) -> Iterator[str]:
    """Yield what the model got wrong in a call, as parameter and kind, without the values."""
    if end.failure == "unknown_tool":
        yield f"called {end.tool}"
    for parameter, kind in end.problems:
        yield f"{parameter}: {kind}"
