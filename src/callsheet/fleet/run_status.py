"""What a journal says of whether a worker should take its run up.

Temporal may deliver work twice or late, so the journal has the last word.
"""

import time

from callsheet.fleet.workflow import Progress
from callsheet.journal.records import Ended, News
from callsheet.journal.state import RunState
from callsheet.journal.storage import Journal

QUEUED = "queued for a worker"

_SOONEST_SECONDS = 0.1


def queued(after: str | None = None) -> Ended:
    return Ended("stopped", f"{QUEUED} after {after}" if after else QUEUED)


def is_queued(state: RunState) -> bool:
    """A run that has no end recorded is running, or has lost its worker."""
    return state.ended is None or (state.ended.reason or "").startswith(QUEUED)


def is_over(state: RunState) -> bool:
    """Whether only a client can make the run go on."""
    return progress(state).status in ("done", "stopped")


def is_at_rest(journal: Journal, state: RunState) -> bool:
    """Whether the run is over, or waits for a decision or a result that has not come."""
    if journal.is_running or is_queued(state):
        return False
    has_news = isinstance(journal.records[-1], News) or not state.pending
    return is_over(state) or not (has_news or any(left < 0 for left in _seconds_left(state)))


def progress(state: RunState) -> Progress:
    if state.ended is None or is_queued(state):
        return Progress("queued")
    expiries = (max(left, 0) + _SOONEST_SECONDS for left in _seconds_left(state))
    return Progress(state.ended.status, min(expiries, default=None))


def _seconds_left(state: RunState) -> list[float]:
    return [call.deadline - time.time() for call in state.pending if call.deadline]
