"""The state of one call."""

import json
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from callsheet.calls import Call
from callsheet.journal.records import (
    Binding,
    Decided,
    Finished,
    Held,
    Started,
)
from callsheet.messages import Taint, ToolCall
from callsheet.text import JsonObject


@dataclass(slots=True)
class CallState:
    """How far one call has come. `taint` is what its author had received when it made it."""

    proposal: ToolCall
    taint: Taint
    version: int = 1
    refusal: str | None = None
    parent: str | None = None
    holds: int = 0
    held: Held | None = None
    decided: Decided | None = None
    started: Started | None = None
    finished: Finished | None = None

    @property
    def binding(self) -> Binding | None:
        bound = self.started or self.held
        return bound.binding if bound else None

    @property
    def tool_name(self) -> str:
        return self.binding.tool if self.binding else self.proposal.name

    @property
    def is_spent(self) -> bool:
        """Whether the call has had its effect, or may have. A plain failure has not."""
        end = self.finished
        if end is None:
            return self.started is not None
        return end.outcome in ("ok", "unknown") or end.had_effect

    @property
    def is_pending(self) -> bool:
        return self.held is not None and self.decided is None and self.finished is None

    @property
    def is_decided(self) -> bool:
        """Whether there is a decision that has not been acted on."""
        return self.decided is not None and not (self.started or self.finished)

    @property
    def arguments(self) -> JsonObject:
        if self.finished and self.finished.arguments is not None:
            return self.finished.arguments
        return self.binding.arguments if self.binding else self.proposal.arguments

    def copy(self) -> "CallState":
        return CallState(*_FIELDS(self))

    def snapshot(self) -> Call:
        if end := self.finished:
            return end.live or Call(
                end.call_id,
                end.tool,
                self.arguments,
                end.outcome,
                _stored_value(end),
                duration=end.duration,
                reason=None if end.outcome == "ok" else end.text,
                parent=self.parent,
            )
        if self.held and self.held.live:
            return self.held.live
        reason = self.held.reason if self.held else None
        return Call(
            self.proposal.id, self.tool_name, self.arguments, reason=reason, parent=self.parent
        )


_FIELDS = attrgetter(*CallState.__slots__)


def stored_content(end: Finished | None) -> Any:
    """What a script or a calling agent gets of a value: scrubbed, and without a result's `data`."""
    value = _stored_value(end)
    if end and end.has_data:
        value, _ = value.values()
    return value


def _stored_value(end: Finished | None) -> Any:
    """The scrubbed JSON of what a tool returned."""
    if end is None or end.outcome != "ok":
        return None
    if end.value is not None:
        return json.loads(end.value)
    return json.loads(end.text) if end.is_json else end.text
