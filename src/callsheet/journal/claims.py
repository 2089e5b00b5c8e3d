"""Which `once=` keys outlive the run that claimed them."""

from collections.abc import Iterable

from callsheet.journal.calls import CallState
from callsheet.journal.records import Record
from callsheet.journal.state import RunState


def spent_calls(records: Iterable[Record]) -> set[str]:
    """The ids of the calls that took effect, or may have."""
    return {call_id for call_id, call in RunState(records).calls.items() if _is_spent(call)}


def _is_spent(call: CallState) -> bool:
    if end := call.finished:
        return end.outcome in ("ok", "unknown") or end.failure == "unserialisable"
    return call.started is not None
