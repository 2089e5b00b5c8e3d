"""What is wrong with a call's arguments: in words for the model, and by kind for statistics."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from callsheet.errors import ToolError
from callsheet.tools.wording import Path, place, shorten

Kind: TypeAlias = Literal[
    "missing",
    "unknown name",
    "wrong type",
    "wrong format",
    "wrong length",
    "out of range",
    "not an allowed value",
    "fits none of its forms",
    "refused by a validator",
    "invalid",
]

_PROBLEMS_SHOWN = 20
_PROBLEM_CHARS = 800


class Problem(NamedTuple):
    """One fault, of the value at `path`. `explanation` may quote the value."""

    path: Path
    kind: Kind
    explanation: str

    def __str__(self) -> str:
        # An unknown name is a fault of the object that has it, and the explanation quotes it.
        path = self.path[:-1] if self.kind == "unknown name" else self.path
        return f"{place(path)}: {self.explanation}"

    @property
    def parameter(self) -> str:
        """The path without its indexes, so that it is the same for every item of an array."""
        return place([step for step in self.path if isinstance(step, str)])


class InvalidArguments(ToolError):
    """A tool's refusal of its arguments. `problems` are those that the message lists."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = problems[:_PROBLEMS_SHOWN]
        lines = [f"- {shorten(str(problem), _PROBLEM_CHARS)}" for problem in self.problems]
        if len(problems) > _PROBLEMS_SHOWN:
            lines.append(f"- and {len(problems) - _PROBLEMS_SHOWN} more problems.")
        lead = "The arguments are not valid, so the tool did not run."
        super().__init__("\n".join([lead, *lines]), fixable=True)


def missing(path: Path) -> Problem:
    """The problem of a required value that was not sent."""
    return Problem(path, "missing", "required, but missing.")
