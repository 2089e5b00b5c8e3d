"""Medians of the samples, and ratios between samples that were taken together."""

from collections.abc import Iterator
from statistics import median

from harness.markdown import rounded, table
from harness.setups import ON_MESSAGES, ON_SQLITE, PEERS, READS, SETUPS, WRITES

Samples = dict[str, dict[str, list[float]]]  # By figure, then by setup

LABELS = {
    "turn_ms": "CPU per streamed turn, ms",
    "long_turn_ms": "The same at 200 turns, ms",
    "concurrent_s": "500 concurrent runs, s",
    "cold_ms": "Cold start, ms",
    "overlap_ms": "Four streamed calls, ms",
    "define_ms": "1,000 tools and a run, CPU ms",
    "packages": "Packages installed",
    "idle_kb": "Memory per idle run, KB",
    "small_argument_ns": "200 KB argument, CPU ns/byte",
    "large_argument_ns": "2 MB argument, CPU ns/byte",
}
SQLITE_LABELS = {
    "turn_ms": "CPU, ms",
    "turn_wall_ms": "Wall, ms",
    "syncs": "Synced commits per call",
    "between_syncs": "Calls with one before and one after, %",
}


def report(samples: Samples) -> str:
    tables = [_without_store(samples), _on_sqlite(samples), _ratios(samples)]
    return "\n\n".join(filter(None, tables))


def _without_store(samples: Samples) -> str:
    names = [name for name in _measured(samples) if name not in ON_SQLITE]
    rows = [
        [label, *(_cell(samples[figure], name) for name in names)]
        for figure, label in LABELS.items()
        if figure in samples
    ]
    return table(["", *names], rows) if names else ""


def _on_sqlite(samples: Samples) -> str:
    figures = [figure for figure in SQLITE_LABELS if figure in samples]
    rows = [
        [name, *(_cell(samples[figure], name) for figure in figures)]
        for name in _measured(samples)
        if name in ON_SQLITE
    ]
    return table(["A turn on SQLite", *map(SQLITE_LABELS.get, figures)], rows) if rows else ""


def _ratios(samples: Samples) -> str:
    """Each sample is divided by the one taken beside it, so that a slow spell cancels out."""
    rows = []
    for label, figure, over, under in _comparisons(samples):
        values = samples.get(figure, {})
        if over in values and under in values:
            ratios = [a / b for a, b in zip(values[over], values[under], strict=True)]
            spread = f"{rounded(min(ratios))} to {rounded(max(ratios))}"
            rows.append([label, rounded(median(ratios)), spread])
    return table(["Measure", "Ratio", "Range"], rows) if rows else ""


def _comparisons(samples: Samples) -> Iterator[tuple[str, str, str, str]]:
    """A label, a figure, and the setups above and below the line."""
    yield "CPU per streamed turn, callsheet / the floor", "turn_ms", "callsheet", "floor"
    yield "The same at 200 turns", "long_turn_ms", "callsheet", "floor"
    yield (
        "Time for 500 concurrent runs, callsheet / the floor",
        "concurrent_s",
        "callsheet",
        "floor",
    )
    yield "CPU of a read turn on SQLite / a turn in memory", "turn_ms", READS, "callsheet"
    turns = samples.get("turn_ms", {})
    if turns.keys() >= set(PEERS):
        cheapest = min(PEERS, key=lambda name: median(turns[name]))
        label = f"CPU of a write turn on SQLite / the cheapest framework with no store ({cheapest})"
        yield label, "turn_ms", WRITES, cheapest
    label = "CPU per streamed turn on Messages, Anthropic's tool runner / callsheet"
    yield label, "turn_ms", "anthropic", ON_MESSAGES


def _measured(samples: Samples) -> list[str]:
    return [name for name in SETUPS if any(name in values for values in samples.values())]


def _cell(values: dict[str, list[float]], name: str) -> str:
    return rounded(median(values[name])) if name in values else ""
