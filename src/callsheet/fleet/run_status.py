"""What a journal says of whether a worker should take its run up.

Temporal may deliver work twice or late, so the journal decides.
"""

import time

from callsheet.fleet.workflow import Progress
from callsheet.journal.records import Ended
from callsheet.journal.state import RunState
from callsheet.journal.storage import Journal
from callsheet.journal.summary import QUEUED
from callsheet.runtime.runner import should_continue

_SOONEST_SECONDS = 0.1


def queued(after: str | None = None) -> Ended:
    return Ended("stopped", f"{QUEUED} after {after}" if after else QUEUED)


def is_queued(state: RunState) -> bool:
    """A run that has no end recorded is running, or has lost its worker."""
    return state.ended is None or (state.ended.reason or "").startswith(QUEUED)


def needs_worker(state: RunState) -> bool:
    """Whether the run has work to do now."""
    if is_queued(state) or should_continue(state, has_late_news=False):
        return True
    # The outcome of a call that was only in doubt can wait for the next turn.
    return state.has_new_input and bool(state.inbox or state.batch or state.detached)


def is_over(state: RunState) -> bool:
    """Whether only a client can make the run go on."""
    return progress(state).status in ("done", "stopped")


def is_at_rest(journal: Journal, state: RunState) -> bool:
    """Whether the run is over, or waits for a decision or a result that has not come."""
    if journal.is_running or needs_worker(state):
        return False
    return is_over(state) or (bool(state.pending) and min(_seconds_left(state), default=0) >= 0)


def progress(state: RunState) -> Progress:
    if state.ended is None or needs_worker(state):
        return Progress("queued")
    expiries = (max(left, 0) + _SOONEST_SECONDS for left in _seconds_left(state))
    return Progress(state.ended.status, min(expiries, default=None))


def _seconds_left(state: RunState) -> list[float]:
    return [call.deadline - time.time() for call in state.pending if call.deadline]
