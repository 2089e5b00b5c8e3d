"""Statistics over a store's runs: calls, errors and latency by tool, and usage by run."""

import re
import sys
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

from callsheet.errors import UsageError
from callsheet.journal.records import Finished
from callsheet.journal.state import RunState
from callsheet.journal.storage import Journal, Storage
from callsheet.journal.summary import RunFilter, RunSummary
from callsheet.prices import cost

UNKNOWN_TOOL = "(unknown tool)"

_PAGE = 500
_MISTAKES_SHOWN = 5
_MISTAKES_KEPT = 1_000

# A validation error lists its problems as lines of "- parameter: problem".
_PROBLEM = re.compile(r"^- (.+?): (.*)$", re.MULTILINE)
_INDEX = re.compile(r"\[\d+]")
_QUOTED = re.compile(r'"(?:\\.|[^"\\…])*["…]?')  # a long value is cut off at an ellipsis
_UNKNOWN_PARAMETER = re.compile(f"unknown parameter {_QUOTED.pattern}")

# Patterns for the error messages of pydantic and jsonschema-rs. The first match wins.
_MISTAKE_KINDS = {
    "refused by a validator": r"^(Value error|Assertion failed)",
    "missing": r"^required",
    "fits none of its forms": r"^fits none",
    "wrong type": r"not of type|a valid (integer|number|string|boolean|list|array|dict|object)",
    "out of range": r"(greater|less) than (or|the|-?\d+\b(?! (item|propert)))|multiple of",
    "wrong length": r"at (least|most) \d|(longer|shorter|more|less) than \d",
    "not an allowed value": r"must be one of|was expected|should be ('|-?\d)",
    "wrong format": r"match|a valid |is not a ",
}


@dataclass(frozen=True, slots=True)
class ToolStats:
    """One tool's figures.

    `errors` counts the outcomes `error` and `unknown`. `failures` counts every call that did not
    succeed, by kind. `mistakes` counts the commonest faults in the model's arguments.
    """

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
    """One run's usage. `cost` is in dollars, or `None` if prices are not available."""

    id: str
    status: str
    calls: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_hit_rate: float | None
    cost: float | None


async def tool_stats(storage: Storage, *, runs: int | None = None) -> list[ToolStats]:
    """Summarize each tool over the newest `runs` runs, or all of them, most called first."""
    tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
    async for _, journal in _journals(storage, runs):
        for record in journal.records:
            if isinstance(record, Finished):
                is_invented = record.failure == "unknown_tool"
                tallies[UNKNOWN_TOOL if is_invented else record.tool].add(record)
    rows = [tally.stats(tool) for tool, tally in tallies.items()]
    return sorted(rows, key=lambda row: (-row.calls, row.tool))


async def run_stats(storage: Storage, *, runs: int | None = None) -> list[RunStats]:
    """Summarize the usage of the newest `runs` runs, or all of them."""
    return [_run_stats(run, journal) async for run, journal in _journals(storage, runs)]


async def _journals(
    storage: Storage, limit: int | None
) -> AsyncIterator[tuple[RunSummary, Journal]]:
    left = sys.maxsize if limit is None else limit
    page = await storage.runs(RunFilter(), min(_PAGE, left))
    while page:
        for run in page:
            if journal := await storage.read(run.id):  # it may have been deleted since
                yield run, journal
        left -= len(page)
        page = await _next_page(storage, page, min(_PAGE, left))


async def _next_page(storage: Storage, page: Sequence[RunSummary], limit: int) -> list[RunSummary]:
    """List the runs that are older than `page`.

    Listing from a run that has since been deleted gives nothing, so use the last that still exists.
    """
    for run in reversed(page):
        older = await storage.runs(RunFilter(before=run.id), limit)
        if older or await storage.read(run.id):
            return older
    return []


def _run_stats(run: RunSummary, journal: Journal) -> RunStats:
    usage, dollars = run.usage, None
    with suppress(UsageError):  # the extra that has the prices is not installed
        dollars = cost(RunState(journal.records).billed)
    hit_rate = usage.cached / usage.input if usage.input else None
    price = None if dollars is None else float(dollars)
    return RunStats(
        run.id, run.status, run.calls, usage.input, usage.output, usage.cached, hit_rate, price
    )


class _Tally:
    """Running totals for one tool."""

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
        for mistake in _argument_mistakes(end):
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
    """Yield what the model got wrong in a call, as parameter and kind, without the values.

    These are parsed from the error text that the model was sent, which is already scrubbed.
    """
    if end.failure == "unknown_tool":
        yield f"called {end.tool}"
    elif end.failure == "invalid_arguments":
        for place, problem in _PROBLEM.findall(end.text):
            yield f"{_INDEX.sub('[]', place)}: {_mistake_kind(problem)}"


def _mistake_kind(problem: str) -> str:
    if unknown := _UNKNOWN_PARAMETER.match(problem):
        return unknown[0]
    words = _QUOTED.sub("", problem)
    return next(
        (kind for kind, pattern in _MISTAKE_KINDS.items() if re.search(pattern, words)), "invalid"
    )
