"""Scores a model's reply against the calls that its case expects."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeAlias

from callsheet.workbench.evals.formats import ExpectedCall, MadeCall
from callsheet.workbench.evals.results import Result

Pairing: TypeAlias = tuple[str | None, str | None]


@dataclass(frozen=True, slots=True)
class Verdict:
    """One case's score. `pairings` has (expected tool, called tool), with `None` for no call."""

    result: Result
    expected: int
    pairings: list[Pairing]
    mistake: str | None

    @property
    def passed(self) -> bool:
        """Whether the tools and their arguments were all correct."""
        return self.mistake is None

    @property
    def right_tools(self) -> bool:
        """Whether exactly the expected tools were called, whatever their arguments."""
        return all(wanted == called for wanted, called in self.pairings)

    @property
    def has_surplus(self) -> bool:
        """Whether the model made more calls than expected."""
        return len(self.result.calls) > self.expected


def score(result: Result) -> Verdict:
    """A reply passes if it makes all the expected calls and no others, in any order."""
    expected, made = result.case.expected(), result.calls
    pairings = _pairings([call.name for call in expected], [call.name for call in made])
    mistake = _tool_mistake(pairings) or _argument_mistake(expected, made)
    return Verdict(result, len(expected), pairings, mistake)


def _pairings(expected: list[str], called: list[str]) -> list[Pairing]:
    both = Counter(expected) & Counter(called)
    missed, surplus = Counter(expected) - both, Counter(called) - both
    right: list[Pairing] = [(name, name) for name in both.elements()]
    return [*right, *zip_longest(missed.elements(), surplus.elements())]


def _tool_mistake(pairings: list[Pairing]) -> str | None:
    for wanted, called in pairings:
        if called is None:
            return f"a call of {wanted} is missing"
        if wanted is None:
            return f"a call of {called} is needless"
        if wanted != called:
            return f"called {called}, not {wanted}"
    return None


def _argument_mistake(expected: Sequence[ExpectedCall], made: Sequence[MadeCall]) -> str | None:
    """Match expected calls to made ones, and describe the first that is left unmatched.

    This is bipartite matching by augmenting paths. A greedy match could give a loose expectation
    the only call that satisfies a strict one.
    """
    owners: dict[int, ExpectedCall] = {}

    def assign(wanted: ExpectedCall, tried: set[int]) -> bool:
        for n, call in enumerate(made):
            if n not in tried and call.name == wanted.name and not _mistake(wanted, call):
                tried.add(n)
                if n not in owners or assign(owners[n], tried):
                    owners[n] = wanted
                    return True
        return False

    unmet = [wanted for wanted in expected if not assign(wanted, set())]
    if not unmet:
        return None
    spare = next(c for n, c in enumerate(made) if n not in owners and c.name == unmet[0].name)
    return f"{spare.name}: {_mistake(unmet[0], spare)}"


def _mistake(wanted: ExpectedCall, call: MadeCall) -> str | None:
    return "the arguments are broken or cut off" if call.unreadable else wanted.mistake(call)
