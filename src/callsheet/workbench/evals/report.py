"""The figures of a results file, whole or partial."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from callsheet.workbench.evals.estimates import Amount, Rate, amount, rate
from callsheet.workbench.evals.results import Result, ResultsFile
from callsheet.workbench.evals.scoring import Verdict, score

COSTS: dict[str, Callable[[Result], float]] = {
    "input_tokens": lambda result: result.usage.input,
    "output_tokens": lambda result: result.usage.output,
    "seconds": lambda result: result.seconds,
}


@dataclass(frozen=True, slots=True)
class Confusion:
    expected: str | None
    called: str | None
    count: int


@dataclass(frozen=True, slots=True)
class Note:
    id: str
    cause: str


@dataclass(frozen=True, slots=True)
class Report:
    """`failures` are the provider's, and count in no figure."""

    results: str
    model: str
    planned: int
    scored: int
    rates: dict[str, Rate | None]
    categories: dict[str, Rate | None]
    costs: dict[str, Amount | None]
    confusion: list[Confusion]
    mistakes: list[Note]
    failures: list[Note]


def verdicts(file: ResultsFile) -> dict[str, Verdict]:
    return {key: score(result) for key, result in file.results.items() if not result.failure}


def report(file: ResultsFile) -> Report:
    scored = list(verdicts(file).values())
    return Report(
        results=str(file.path),
        model=file.header.model,
        planned=file.header.planned,
        scored=len(scored),
        rates=_rates(scored),
        categories=_categories(scored),
        costs={name: amount([cost(v.result) for v in scored]) for name, cost in COSTS.items()},
        confusion=_confusion(scored),
        mistakes=[Note(v.result.id, v.mistake) for v in scored if v.mistake],
        failures=[Note(r.id, r.failure) for r in file.results.values() if r.failure],
    )


def _rates(scored: list[Verdict]) -> dict[str, Rate | None]:
    calling = [verdict for verdict in scored if verdict.expected]
    return {
        "passed": rate(v.passed for v in scored),
        "right_tool": rate(v.right_tools for v in calling),
        "right_arguments": rate(v.passed for v in calling if v.right_tools),
        "needless_calls": rate(v.has_surplus for v in scored if not v.expected),
        "extra_calls": rate(v.has_surplus for v in calling),
    }


def _categories(scored: list[Verdict]) -> dict[str, Rate | None]:
    outcomes = defaultdict(list)
    for verdict in scored:
        if category := verdict.result.case.category:
            outcomes[category].append(verdict.passed)
    return {category: rate(outcomes[category]) for category in sorted(outcomes)}


def _confusion(scored: list[Verdict]) -> list[Confusion]:
    """Mistakes first, and the commonest first."""
    counts = Counter(pair for verdict in scored for pair in verdict.pairings or [(None, None)])
    cells = [Confusion(*pair, count) for pair, count in counts.items()]
    return sorted(
        cells, key=lambda c: (c.expected == c.called, -c.count, c.expected or "", c.called or "")
    )
