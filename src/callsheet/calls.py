"""A call as the application sees it."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from callsheet.messages import ToolResult

Outcome: TypeAlias = Literal["ok", "error", "denied", "skipped", "unknown"]


@dataclass(frozen=True, slots=True)
class Call:
    """A snapshot of one tool call.

    Attributes:
        id: Unique in the run.
        name: The tool's name, as `namespace.name` if it has a namespace.
        arguments: The validated arguments, or what the model sent if they were not valid.
            Loaded from a store, their JSON.
        outcome: `None` while the call is open. `"unknown"` if it may or may not have taken effect.
        value: What the tool returned. Loaded from a store, its scrubbed JSON.
        exception: What the tool or a check raised, in the process that ran it.
        duration: The seconds that the tool ran.
        reason: Why the call waits, or what the model was told of its failure.
        parent: The id of the call, of a script or a sub-agent, that made this one.
        waits_for: `"approval"` or `"result"` while the call is in `run.pending`.
        data: What the tool gave to `Pending`.
        result: From `Toolbox.call`, once the call has ended: what to give the model. Unlike
            `value`, it is masked and bounded, and explains a failure.
    """

    id: str
    name: str
    arguments: dict[str, Any]
    outcome: Outcome | None = None
    value: Any = None
    exception: BaseException | None = field(default=None, compare=False)
    duration: float | None = None
    reason: str | None = None
    parent: str | None = None
    waits_for: Literal["approval", "result"] | None = None
    data: Any = None
    result: ToolResult | None = field(default=None, compare=False, repr=False)
