"""When a call needs a person's approval, and what a decision about it may be."""

import time
from collections.abc import Mapping
from typing import Any

from callsheet.errors import UsageError
from callsheet.journal.calls import CallState
from callsheet.journal.records import Binding, Decided, Held
from callsheet.messages import Taint
from callsheet.text import JsonObject
from callsheet.tools.arguments import as_arguments
from callsheet.tools.tool import Tool


def taint_reason(tool: Tool, taint: Taint) -> str | None:
    """Why a call whose author had received `taint` cannot be trusted, if it cannot."""
    options = tool.options
    if taint.untrusted is None or options.allow_tainted:
        return None
    if options.effect != "read":
        return f"it has a side effect and follows untrusted content from {taint.untrusted}"
    if options.untrusted and taint.private:
        return (
            f"it could carry out private data from {taint.private} "
            f"and follows untrusted content from {taint.untrusted}"
        )
    return None


def has_expired(held: Held) -> bool:
    return held.expires is not None and time.time() > held.expires


def decision(
    call: CallState,
    *,
    approved: bool,
    by: str | None,
    reason: str | None = None,
    edits: Mapping[str, Any] | None = None,
) -> Decided | None:
    """The record of a decision, or `None` if the same one was delivered before."""
    call_id, held = call.proposal.id, call.held
    if held is None:
        raise UsageError(f"Call {call_id!r} does not wait for approval. See `run.pending`.")
    arguments = _edited(held.binding, edits) if edits else None
    if earlier := call.decided:
        if (earlier.approved, earlier.arguments) == (approved, arguments):
            return None
        verdict = "approved" if earlier.approved else "denied"
        raise UsageError(
            f"Call {call_id!r} was already {verdict} by {earlier.by or 'someone'}, "
            "and a decision is final."
        )
    if call.finished or (approved and has_expired(held)):
        raise UsageError(
            f"The request to approve call {call_id!r} has expired or was withdrawn. "
            "Resume the run, and the model can ask again."
        )
    return Decided(call_id, call.holds, approved, by, reason, arguments)


def _edited(binding: Binding, edits: Mapping[str, Any]) -> JsonObject:
    """Defaults are spelled out as they were shown, since they may come out differently later."""
    given = binding.given or {}
    defaults = {name: value for name, value in binding.arguments.items() if given.get(name) is None}
    return given | defaults | as_arguments(edits)
