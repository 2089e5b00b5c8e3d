"""The life of one call: its states, and the records that move it between them.

A call starts as PROPOSED. Each record about it is one transition, and `TRANSITIONS` lists all that
there are. The runtime checks a record against the table before it appends it, so a journal that
says "denied, then started" cannot be written. Replay does not check: a stored run always loads.

The table says what may happen. What should happen next is decided in `runtime/calls/gate.py`.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from callsheet.calls import Call
from callsheet.errors import CallsheetError
from callsheet.journal.records import (
    Binding,
    Callee,
    CallRecord,
    Decided,
    Deferred,
    Finished,
    Held,
    Joined,
    Queued,
    Repeating,
    Settled,
    Started,
    Withdrawn,
)
from callsheet.messages import Taint, ToolCall
from callsheet.text import JsonObject


class Phase(StrEnum):
    """The states of a call."""

    # The model asked for it, and nothing else has happened.
    PROPOSED = "proposed"
    # A person has to decide. No process needs to be alive meanwhile.
    AWAITING_APPROVAL = "waiting for approval"
    # A person has decided. Deciding runs nothing, so the run's owner has yet to act on it.
    APPROVED = "approved"
    DENIED = "denied"
    # The tool was invoked. After a crash a call is still in this state, with no one running it.
    RUNNING = "running"
    # The tool raised `Pending`: the result will come from outside.
    AWAITING_RESULT = "waiting for a result"
    # The result came from outside, and the run's owner has yet to take it in.
    SETTLED = "settled"
    # The write may or may not have taken effect, and the model is told just that.
    UNKNOWN = "unknown"
    FINISHED = "finished"


# For each state, the records that may come next and the states that each can lead to.
TRANSITIONS: Mapping[Phase, Mapping[type[CallRecord], set[Phase]]] = {
    Phase.PROPOSED: {
        Repeating: {Phase.PROPOSED},
        Joined: {Phase.PROPOSED},
        Queued: {Phase.PROPOSED},
        Withdrawn: {Phase.PROPOSED},
        Held: {Phase.AWAITING_APPROVAL},
        Started: {Phase.RUNNING},
        # It was refused, skipped, or answered from an earlier call.
        Finished: {Phase.FINISHED},
    },
    Phase.AWAITING_APPROVAL: {
        Decided: {Phase.APPROVED, Phase.DENIED},
        # The tool changed while the call waited, so the reviewer is shown something else.
        Held: {Phase.AWAITING_APPROVAL},
        Withdrawn: {Phase.AWAITING_APPROVAL},
        # It expired or was withdrawn.
        Finished: {Phase.FINISHED},
    },
    Phase.APPROVED: {
        Repeating: {Phase.APPROVED},
        Withdrawn: {Phase.APPROVED},
        Started: {Phase.RUNNING},
        # What would run is no longer what was approved.
        Held: {Phase.AWAITING_APPROVAL},
        Finished: {Phase.FINISHED},
    },
    Phase.DENIED: {
        Finished: {Phase.FINISHED},
    },
    Phase.RUNNING: {
        Finished: {Phase.FINISHED, Phase.UNKNOWN},
        Deferred: {Phase.AWAITING_RESULT},
        # After a crash, and only where `CallState.may_run_again` says so.
        Started: {Phase.RUNNING},
        # Only a script or a sub-agent, in which a call waits.
        Withdrawn: {Phase.RUNNING},
        # Someone knows what became of a write that a crash cut off.
        Settled: {Phase.SETTLED},
    },
    Phase.AWAITING_RESULT: {
        Settled: {Phase.SETTLED},
        # Only a read: a write is under way elsewhere.
        Withdrawn: {Phase.AWAITING_RESULT},
        # Its time ran out, or it was withdrawn.
        Finished: {Phase.FINISHED, Phase.UNKNOWN},
    },
    Phase.SETTLED: {
        Finished: {Phase.FINISHED},
    },
    Phase.UNKNOWN: {
        # By `reconcile`, by `settle`, or because the tool returned late.
        Settled: {Phase.FINISHED},
    },
    Phase.FINISHED: {},
}

_CUT_OFF = "Its process ended while it ran. It may have taken effect."
_AWAITS_RESULT = "its result will come from outside"


class ForbiddenTransition(CallsheetError):
    """The runtime was about to record something that the table forbids, which is a bug."""


@dataclass(slots=True)
class CallState:
    """How far one call has come. Only records change it.

    Attributes:
        taint: What the call's author had received when it made the call.
        version: The version of the tool that the author was shown.
        refusal: Why the call is not to run, whatever its arguments.
        parent: The id of the script or sub-agent call that made this one.
        callees: For a script, the tools that it was written against.
        turn: The position of its reply in its author's transcript.
        is_direct: It came alone, from someone else's agent, and is answered alone.
        is_queued: For a direct call, its caller has been told that it waits behind another.
        failed_ahead: For a direct call, the earlier writes that failed after it was made.
        told: The position there of the last message that gave its outcome.
        is_detached: The model has been told that it waits, and the conversation has gone on.
        is_withdrawn: The model no longer wants it.
        joins: The identical call that was waiting when it was made, and whose outcome it shares.
        is_composite: It started as a script or a sub-agent, so its effects are calls of their own.
        was_unknown: Its outcome is in doubt, or was at some time.
        holds: How many times it has asked for approval.
        news: How many decisions, settlements and withdrawals have come for it from outside its job.
        answered: How it first ended, which is what its author was given as its result.
    """

    proposal: ToolCall
    taint: Taint
    version: int = 1
    refusal: str | None = None
    parent: str | None = None
    callees: Mapping[str, Callee] = field(default_factory=dict)
    turn: int = 0

    phase: Phase = Phase.PROPOSED
    is_direct: bool = False
    is_queued: bool = False
    failed_ahead: list["CallState"] = field(default_factory=list)
    told: int | None = None
    is_detached: bool = False
    is_withdrawn: bool = False
    joins: "CallState | None" = None
    is_composite: bool = False
    was_unknown: bool = False
    holds: int = 0
    news: int = 0

    # The latest record of each kind.
    held: Held | None = None
    decided: Decided | None = None
    repeating: Repeating | None = None
    started: Started | None = None
    deferred: Deferred | None = None
    settled: Settled | None = None
    finished: Finished | None = None
    answered: Finished | None = None

    def allows(self, record: CallRecord) -> bool:
        """Whether the table has this record as a transition from the present state."""
        if self._phase_after(record) not in TRANSITIONS[self.phase].get(type(record), ()):
            return False
        if isinstance(record, Decided):
            # An approval is for what one request showed. A denial is for the call.
            return record.hold == self.holds or not record.approved
        if isinstance(record, Started):
            return self.may_run_again and not self.is_withdrawn
        if isinstance(record, Withdrawn) and self.started:
            return self.is_composite if self.phase is Phase.RUNNING else not self.is_write
        return True

    def check(self, record: CallRecord) -> None:
        """Raise unless the record may be appended."""
        if not self.allows(record):
            raise ForbiddenTransition(
                f"Call {self.id!r} is {self.phase.value}, so {type(record).__name__} cannot be "
                "recorded for it. This is a bug in callsheet: please report it."
            )

    def apply(self, record: CallRecord) -> None:
        """Move to the state that the record leads to."""
        if isinstance(record, Decided | Settled):
            # These are written beside the run's owner, so one can come too late to count.
            if not self.allows(record):
                return
            self.news += 1
        elif isinstance(record, Held) and self.phase is Phase.DENIED:
            return  # the run's owner asked again just as the call was denied, and the denial stands
        elif isinstance(record, Finished) and record.outcome == "unknown" and self.settled:
            # The result came just as the run's owner gave up on it, and the result stands.
            self.phase, self.was_unknown = Phase.FINISHED, True
            self.answered, self.finished = record, self.settled.result
            return
        self.phase = self._phase_after(record)
        match record:
            case Started():
                self.started, self.is_composite = record, record.is_composite
            case Finished():
                self.finished = self.answered = record
                self.was_unknown |= record.outcome == "unknown" or record.was_unknown
            case Held():
                self.held, self.decided = record, None
                self.holds += 1
            case Decided():
                self.decided = record
            case Repeating():
                self.repeating = record
            case Queued():
                self.is_queued = True
            case Withdrawn():
                self.is_withdrawn = True
                self.news += 1
            case Deferred():
                self.deferred = record
            case Settled():
                self.settled = record
                self.was_unknown |= self.deferred is None
                if self.phase is Phase.FINISHED:
                    self.finished = record.result

    def _phase_after(self, record: CallRecord) -> Phase:
        match record:
            case Started():
                return Phase.RUNNING
            case Finished():
                return Phase.UNKNOWN if record.outcome == "unknown" else Phase.FINISHED
            case Held():
                return Phase.AWAITING_APPROVAL
            case Decided():
                return Phase.APPROVED if record.approved else Phase.DENIED
            case Repeating() | Joined() | Queued() | Withdrawn():
                return self.phase
            case Deferred():
                return Phase.AWAITING_RESULT
            case Settled():
                return Phase.FINISHED if self.phase is Phase.UNKNOWN else Phase.SETTLED

    @property
    def id(self) -> str:
        return self.proposal.id

    @property
    def binding(self) -> Binding | None:
        """What last ran, or was put to a reviewer."""
        bound = self.started or self.held
        return bound.binding if bound else None

    @property
    def tool_name(self) -> str:
        binding = self.binding
        return binding.tool if binding else self.proposal.name

    @property
    def arguments(self) -> JsonObject:
        if self.finished and self.finished.arguments is not None:
            return self.finished.arguments
        binding = self.binding
        return binding.arguments if binding else self.proposal.arguments

    @property
    def result(self) -> Finished | None:
        """The best that is known of its outcome, even if its run has yet to take that in."""
        if self.phase is Phase.SETTLED and self.settled:
            return self.settled.result
        return self.finished

    @property
    def has_ended(self) -> bool:
        """Whether its author can be given a result."""
        return self.phase is Phase.FINISHED or self.phase is Phase.UNKNOWN

    @property
    def is_pending(self) -> bool:
        """Whether it waits for something from outside the run."""
        return self.phase is Phase.AWAITING_APPROVAL or self.phase is Phase.AWAITING_RESULT

    @property
    def deadline(self) -> float | None:
        """When its wait for an approval or a result runs out."""
        if self.phase is Phase.AWAITING_RESULT and self.deferred:
            return self.deferred.expires
        return self.held.expires if self.held and self.phase in _UNDER_REVIEW else None

    @property
    def is_write(self) -> bool:
        """Whether it was started as a call that may change something itself."""
        return self.started is not None and self.started.effect != "read" and not self.is_composite

    @property
    def is_mid_write(self) -> bool:
        """Whether it is running, and its outcome would be unknown if its process ended now."""
        return self.phase is Phase.RUNNING and not self.may_run_again

    @property
    def may_run_again(self) -> bool:
        """Whether a second start is harmless. A composite finds its progress in the journal."""
        return self.started is None or self.started.effect != "write" or self.is_composite

    @property
    def is_spent(self) -> bool:
        """Whether the call has had its effect, or may have. A plain failure has not."""
        end = self.result
        if end is None:
            return self.started is not None
        return end.outcome in ("ok", "unknown") or end.had_effect

    @property
    def was_settled_late(self) -> bool:
        """Whether its real outcome came after it had been reported as unknown."""
        return self.finished is not self.answered

    @property
    def keeps_key(self) -> bool:
        """Whether a repeat has to use its idempotency key, in case it did take effect after all."""
        return self.was_unknown or self.repeating is not None

    @property
    def was_edited(self) -> bool:
        """Whether a reviewer changed its arguments."""
        if self.decided and self.decided.arguments is not None:
            return True
        return self.held is not None and self.held.is_edited

    def snapshot(self, *, is_live: bool = True) -> Call:
        """The call as the application sees it. `is_live` says that a process has its run."""
        if end := self.result:
            return self.ended_as(end)
        if self.phase in _UNDER_REVIEW and self.held:
            call = self.held.live or self._open(reason=self.held.reason)
            return replace(call, waits_for="approval") if self.is_pending else call
        if self.phase is Phase.AWAITING_RESULT and self.deferred:
            return self._open(reason=_AWAITS_RESULT, waits_for="result", data=self.deferred.data)
        if self.is_mid_write and not is_live:
            return self._open(outcome="unknown", reason=_CUT_OFF)
        return self._open()

    def ended_as(self, end: Finished) -> Call:
        """The snapshot that the call has with this outcome."""
        return end.live or Call(
            end.call_id,
            end.tool,
            self.arguments,
            end.outcome,
            _stored_value(end),
            duration=end.duration,
            reason=None if end.outcome == "ok" else end.text,
            parent=self.parent,
            data=self.deferred.data if self.deferred else None,
        )

    def _open(self, **fields: Any) -> Call:
        return Call(self.id, self.tool_name, self.arguments, parent=self.parent, **fields)


_UNDER_REVIEW = (Phase.AWAITING_APPROVAL, Phase.APPROVED, Phase.DENIED)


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
