"""Each runtime as faults.py uses it: streamed, with its own way to pause, store and resume a run.

`start` begins a run. `resume` approves whatever the stored run waits for, and goes on with it.
Both say whether the run then waits for approval.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

PROMPT = "Deal with order A-17."


@dataclass(frozen=True)
class Case:
    url: str
    functions: list[Callable[..., str]]
    needs_approval: bool
    remedy: str | None  # The fault against which to turn the runtime's own option on
    toolbox: Any = None  # The functions as a `Toolbox`, if they go through callsheet's adapter
