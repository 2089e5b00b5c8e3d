"""Medians of the samples, and callsheet's targets judged by them."""

import operator
from collections.abc import Callable
from statistics import median

from harness.environments import FRAMEWORKS
from harness.markdown import rounded, table
from harness.script import FOUR_CALLS, FOUR_CALLS_SECONDS

Samples = dict[str, dict[str, list[float]]]  # By figure, then by contestant

IDEAL_OVERLAP_MS = 1000 * max(
    number * FOUR_CALLS.gap + seconds for number, seconds in enumerate(FOUR_CALLS_SECONDS, 1)
)
LABELS = {
    "turn_ms": "CPU per streamed turn, ms",
    "long_turn_ms": "The same at 200 turns, ms",
    "runs_per_s": "500 concurrent runs, runs/s",
    "cold_ms": "Cold start, ms",
    "overlap_ms": "Four streamed calls, ms",
    "define_ms": "1,000 tools and a run, CPU ms",
    "packages": "Packages installed",
    "idle_kb": "Memory per idle run, KB",
    "small_argument_ns": "200 KB argument, CPU ns/byte",
    "large_argument_ns": "2 MB argument, CPU ns/byte",
}


class Medians:
    """Raises `KeyError` for what was not measured."""

    def __init__(self, samples: Samples) -> None:
        self._samples = samples

    def __call__(self, figure: str, contestant: str = "callsheet") -> float:
        return median(self._samples[figure][contestant])

    def against_best(self, figure: str, best: Callable[..., float] = min) -> float:
        """callsheet's figure over the best framework's. All the frameworks must have run."""
        return self(figure) / best(self(figure, name) for name in FRAMEWORKS)


# A measure, how to work it out, and its bound
TARGETS: list[tuple[str, Callable[[Medians], float], str, float]] = [
    ("CPU per turn, ours / the floor's", lambda m: m("turn_ms") / m("turn_ms", "floor"), "≤", 1.5),
    ("CPU per turn, the best framework's / ours", lambda m: 1 / m.against_best("turn_ms"), "≥", 8),
    ("CPU per turn, at 200 turns / at 10", lambda m: m("long_turn_ms") / m("turn_ms"), "≤", 1.5),
    ("Runs/s, ours / the best framework's", lambda m: m.against_best("runs_per_s", max), "≥", 15),
    ("Memory per idle run, KB", lambda m: m("idle_kb"), "<", 100),
    ("Cold start, ours / the best framework's", lambda m: m.against_best("cold_ms"), "≤", 0.4),
    ("Four calls, % over ideal", lambda m: (m("overlap_ms") / IDEAL_OVERLAP_MS - 1) * 100, "≤", 3),
    ("CPU per byte of argument, dearer size / cheaper", lambda m: _argument_spread(m), "≤", 1.5),
    ("1,000 tools, ours / the best framework's", lambda m: m.against_best("define_ms"), "≤", 1 / 3),
    ("Synced commits per read", lambda m: m("read_syncs"), "=", 0),
    ("Synced commits per write", lambda m: m("write_syncs"), "=", 2),
    (
        "Writes with one before and one after, %",
        lambda m: m("writes_between_syncs") * 100,
        "=",
        100,
    ),
    ("Packages installed", lambda m: m("packages"), "≤", 25),
]
RELATIONS = {"<": operator.lt, "≤": operator.le, "=": operator.eq, "≥": operator.ge}


def report(samples: Samples) -> str:
    medians = Medians(samples)
    tables = [_results(samples, medians), _targets(medians)]
    if "read_cpu_ms" in samples:
        tables.insert(1, _sqlite(medians))
    return "\n\n".join(tables)


def _results(samples: Samples, medians: Medians) -> str:
    names = list(dict.fromkeys(name for each in samples.values() for name in each))

    def cell(figure: str, name: str) -> str:
        return rounded(medians(figure, name)) if name in samples[figure] else ""

    rows = [
        [label, *(cell(figure, name) for name in names)]
        for figure, label in LABELS.items()
        if figure in samples
    ]
    return table(["", *names], rows)


def _sqlite(medians: Medians) -> str:
    rows = [
        [f"One {effect}", *(rounded(medians(f"{effect}_{clock}_ms")) for clock in ("cpu", "wall"))]
        for effect in ("read", "write")
    ]
    return table(["A turn on SQLite", "CPU, ms", "Wall, ms"], rows)


def _targets(medians: Medians) -> str:
    rows = []
    for label, measure, relation, bound in TARGETS:
        try:
            value = measure(medians)
        except KeyError:
            result = ["", "not measured"]
        else:
            result = [rounded(value), "met" if RELATIONS[relation](value, bound) else "**missed**"]
        rows.append([label, f"{relation} {rounded(bound)}", *result])
    return table(["Measure", "Target", "Result", ""], rows)


def _argument_spread(medians: Medians) -> float:
    costs = medians("small_argument_ns"), medians("large_argument_ns")
    return max(costs) / min(costs)
