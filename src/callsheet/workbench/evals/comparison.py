"""Two results files, case against case."""

from dataclasses import dataclass

from callsheet.errors import UsageError
from callsheet.tools.wording import quote
from callsheet.workbench.evals.estimates import Amount, Rate, amount, paired_p_value, rate
from callsheet.workbench.evals.report import COSTS, Note, verdicts
from callsheet.workbench.evals.results import ResultsFile


@dataclass(frozen=True, slots=True)
class Comparison:
    """`changes` are after less before. A note gives the mistake that was fixed or is new."""

    paired: int
    unpaired: int
    before: Rate | None
    after: Rate | None
    p_value: float
    changes: dict[str, Amount | None]
    fixed: list[Note]
    broken: list[Note]


def compare(before: ResultsFile, after: ResultsFile) -> Comparison:
    """Cases pair by id. Their tools and expected calls may differ, as after a renaming."""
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
