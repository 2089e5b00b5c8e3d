"""Computes the figures for one results file, and compares two files case by case."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from callsheet.errors import UsageError
from callsheet.tools.wording import quote
from callsheet.workbench.evals.estimates import Amount, Rate, amount, paired_p_value, rate
from callsheet.workbench.evals.results import Result, ResultsFile
from callsheet.workbench.evals.scoring import Verdict, score

COSTS: dict[str, Callable[[Result], float]] = {
    "input_tokens": lambda result: result.usage.input,
    "output_tokens": lambda result: result.usage.output,
    "seconds": lambda result: result.seconds,
}


@dataclass(frozen=True, slots=True)
class Confusion:
    """A cell of the confusion matrix. `None` stands for no call."""

    expected: str | None
    called: str | None
    count: int


@dataclass(frozen=True, slots=True)
class Note:
    """A case's id, and why the case failed."""

    id: str
    cause: str


@dataclass(frozen=True, slots=True)
class Report:
    """An eval's figures. `failures` are provider errors, which no figure includes."""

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
    """Score each case that got a reply, by id."""
    return {key: score(result) for key, result in file.results.items() if not result.failure}


def report(file: ResultsFile) -> Report:
    """Compute the figures for a results file, which may be unfinished."""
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
    """Count the pairs of expected and called tool: mismatches first, then by frequency."""
    counts = Counter(pair for verdict in scored for pair in verdict.pairings or [(None, None)])
    cells = [Confusion(*pair, count) for pair, count in counts.items()]
    return sorted(
        cells, key=lambda c: (c.expected == c.called, -c.count, c.expected or "", c.called or "")
    )


@dataclass(frozen=True, slots=True)
class Comparison:
    """The difference between two evals.

    `changes` are costs per case, after minus before. `fixed` gives each case's old mistake, and
    `broken` its new one.
    """

    paired: int
    unpaired: int
    before: Rate | None
    after: Rate | None
    p_value: float
    changes: dict[str, Amount | None]
    fixed: list[Note]
    broken: list[Note]


def compare(before: ResultsFile, after: ResultsFile) -> Comparison:
    """Pair the cases by id. Tools and expected calls may differ, as they do after a renaming."""
    old, new = verdicts(before), verdicts(after)
    pairs = [(old[key], new[key]) for key in old if key in new]
    if not pairs:
        raise UsageError(
            f"{before.path} and {after.path} have no scored case in common. Cases pair by id."
        )
    for a, b in pairs:
        if a.result.case.prompt != b.result.case.prompt:
            raise UsageError(
                f"Case {quote(a.result.id)} has one prompt in {before.path} and another in "
                f"{after.path}. Compare results of the same prompts."
            )
    fixed = [Note(a.result.id, a.mistake) for a, b in pairs if a.mistake and b.passed]
    broken = [Note(b.result.id, b.mistake) for a, b in pairs if b.mistake and a.passed]
    return Comparison(
        paired=len(pairs),
        unpaired=len(before.results | after.results) - len(pairs),
        before=rate(a.passed for a, _ in pairs),
        after=rate(b.passed for _, b in pairs),
        p_value=paired_p_value(len(fixed), len(broken)),
        changes={
            name: amount([cost(b.result) - cost(a.result) for a, b in pairs])
            for name, cost in COSTS.items()
        },
        fixed=fixed,
        broken=broken,
    )
