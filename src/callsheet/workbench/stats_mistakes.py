"""What was wrong with a call's arguments, by parameter and kind, without the values."""

import re
from collections.abc import Iterator

from callsheet.journal.records import Finished

_PROBLEM = re.compile(r"^- (.+?): (.*)$", re.MULTILINE)
_INDEX = re.compile(r"\[\d+]")
_QUOTED = re.compile(r'"(?:\\.|[^"\\…])*["…]?')  # a long value is cut off at an ellipsis
_UNKNOWN_PARAMETER = re.compile(f"unknown parameter {_QUOTED.pattern}")

# In the words of pydantic and of jsonschema-rs. The first that matches wins.
_KINDS = {
    "refused by a validator": r"^(Value error|Assertion failed)",
    "missing": r"^required",
    "fits none of its forms": r"^fits none",
    "wrong type": r"not of type|a valid (integer|number|string|boolean|list|array|dict|object)",
    "out of range": r"(greater|less) than (or|the|-?\d+\b(?! (item|propert)))|multiple of",
    "wrong length": r"at (least|most) \d|(longer|shorter|more|less) than \d",
    "not an allowed value": r"must be one of|was expected|should be ('|-?\d)",
    "wrong format": r"match|a valid |is not a ",
}


def mistakes(end: Finished) -> Iterator[str]:
    """Read from what the model was told, which is scrubbed."""
    if end.failure == "unknown_tool":
        yield f"called {end.tool}"
    elif end.failure == "invalid_arguments":
        for place, problem in _PROBLEM.findall(end.text):
            yield f"{_INDEX.sub('[]', place)}: {_kind(problem)}"


def _kind(problem: str) -> str:
    if unknown := _UNKNOWN_PARAMETER.match(problem):
        return unknown[0]
    words = _QUOTED.sub("", problem)
    return next((kind for kind, sign in _KINDS.items() if re.search(sign, words)), "invalid")
