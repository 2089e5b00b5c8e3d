"""Statistics over a store's journals: how each tool fares, and what each run used."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from callsheet.errors import UsageError
from callsheet.journal.records import Finished
from callsheet.journal.state import RunState
from callsheet.journal.storage import Journal, Storage
from callsheet.journal.summary import RunSummary
from callsheet.providers.prices import cost

UNKNOWN_TOOL = "(unknown tool)"

_PAGE = 500
_MISTAKES_SHOWN = 5
_MISTAKES_KEPT = 1_000
_PROBLEM = re.compile(r"^- (.+?): (.*)$", re.MULTILINE)
_PARTICULARS = re.compile(r"\s*\(got .*|\. .*|\.$")  # the value sent, and the advice after it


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
    seen, last = 0, None
    while page := await storage.runs(
        None, _PAGE if most is None else min(_PAGE, most - seen), last
    ):
        for run in page:
            if journal := await storage.read(run.id):  # it may have been deleted since
                yield run, journal
        seen, last = seen + len(page), page[-1].id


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
        self._seconds, self._sizes = array("d"), array("d")

    def add(self, end: Finished) -> None:
        self._calls += 1
        self._errors += end.outcome in ("error", "unknown")
        if end.duration is not None:
            self._seconds.append(end.duration)
        if end.outcome == "ok":
            self._sizes.append(len(end.text))
            return
        self._failures[end.failure or end.outcome] += 1
        for mistake in _mistakes(end):
            if mistake in self._mistakes or len(self._mistakes) < _MISTAKES_KEPT:
                self._mistakes[mistake] += 1

    def stats(self, tool: str) -> ToolStats:
        return ToolStats(
            tool,
            self._calls,
            self._errors,
            self._errors / self._calls,
            dict(self._failures.most_common()),
            _percentiles(self._seconds),
            _percentiles(self._sizes),
            dict(self._mistakes.most_common(_MISTAKES_SHOWN)),
        )


def _mistakes(end: Finished) -> Iterator[str]:
    """Read from what the model was told, which is scrubbed, less the values that it sent."""
    if end.failure == "unknown_tool":
        yield f"called {end.tool}"
    elif end.failure == "invalid_arguments":
        for place, problem in _PROBLEM.findall(end.text):
            yield f"{re.sub(r'[0-9]+(?=])', '', place)}: {_PARTICULARS.sub('', problem)}"


def _percentiles(values: Sequence[float]) -> dict[str, float | None]:
    """By nearest rank, so each is a value that was seen."""
    ordered = sorted(values)
    ranks = {f"p{share}": -(-len(ordered) * share // 100) for share in (50, 90, 99)}
    return {name: ordered[rank - 1] if ordered else None for name, rank in ranks.items()}
