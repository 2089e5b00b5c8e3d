"""What the page says of a call or a run. Every screen takes its badges and notes from here."""

import time
from typing import NamedTuple, assert_never

from callsheet.journal.calls import CallState, Phase
from callsheet.journal.records import Decided, Finished
from callsheet.journal.summary import QUEUED, RunSummary
from callsheet.viewer.display import one_line
from callsheet.viewer.stored_runs import StoredRun

_UNKNOWN = "Unknown: it may have taken effect."


class Status(NamedTuple):
    """A badge, a sentence on it if one is needed, and when that came about."""

    badge: str
    note: str = ""
    at: float | None = None


def call_status(run: StoredRun, call: CallState) -> Status:
    """Where a call stands: by its state, by whether its time is up, and by who holds its run."""
    match call.phase:
        case Phase.PROPOSED if call.joins:
            return Status("queued", f"It is the same as {call.joins.id}, and shares its outcome.")
        case Phase.PROPOSED:
            return Status("queued")
        case Phase.AWAITING_APPROVAL | Phase.APPROVED if is_late(call):
            return Status("expired", "The request has expired, so it will not run.", call.deadline)
        case Phase.AWAITING_APPROVAL:
            return Status("needs approval")
        case Phase.APPROVED | Phase.DENIED:
            assert call.decided is not None
            return decision_status(call.decided)
        case Phase.RUNNING:
            return _while_running(run, call)
        case Phase.AWAITING_RESULT if is_late(call):
            return Status("overdue", "Its result did not come in time.", call.deadline)
        case Phase.AWAITING_RESULT:
            return Status("awaits result")
        case Phase.UNKNOWN:
            return Status("unknown", _UNKNOWN)
        case Phase.SETTLED | Phase.FINISHED:
            assert call.result is not None
            return _when_over(call, call.result)
        case _:
            assert_never(call.phase)


def is_late(call: CallState) -> bool:
    """Whether the time for a call's approval, or for its result, has run out."""
    return call.deadline is not None and time.time() > call.deadline


def decision_status(decided: Decided) -> Status:
    """Who decided what, and when."""
    badge = "approved" if decided.approved else "denied"
    how = " with changes" if decided.arguments is not None else ""
    why = f": {decided.reason}" if decided.reason else "."
    return Status(badge, f"{badge.title()} by {decided.by or 'someone'}{how}{why}", decided.at)


def run_status(run: RunSummary) -> Status:
    """Where a run stands. The reason recorded for a wait is not shown, as decisions outdate it."""
    if run.crashed:
        return Status("crashed", "Its process ended in the middle of it.")
    if run.status == "waiting" and not run.pending:
        return Status("ready", "Nothing is left to decide. It goes on when it is resumed.")
    if run.reason and run.reason.startswith(QUEUED):
        return Status("queued", f"It is {run.reason}.")
    if run.status == "stopped":
        return Status("stopped", f"Stopped: {run.reason}." if run.reason else "")
    return Status(run.status)


def _while_running(run: StoredRun, call: CallState) -> Status:
    if call.is_composite and any(inner.is_pending for inner in run.state.inside(call.id)):
        return Status("paused", "A call inside it waits.")
    if run.is_live and not run.state.ended:
        return Status("running")
    if call.is_mid_write:
        return Status("unknown", _UNKNOWN)
    if run.state.ended:
        return Status("paused", "It goes on when the run is resumed.")
    effect = "It may have taken effect, and" if call.is_write else "It"
    return Status("interrupted", f"{effect} is safe to run again, as a resume will.")


def _when_over(call: CallState, end: Finished) -> Status:
    if settled := call.settled:
        return Status(end.outcome, f"Settled by {settled.by or 'someone'}.", settled.at)
    if call.decided and not call.decided.approved:
        return decision_status(call.decided)
    if end.outcome == "ok":
        return Status("ok")
    badge = "expired" if end.failure == "expired" else end.outcome
    return Status(badge, one_line(end.text.partition("\n")[0]))
