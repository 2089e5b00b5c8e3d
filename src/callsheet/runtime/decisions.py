"""Recording a person's decision about a call, from any process."""

from collections.abc import Mapping, Sequence
from typing import Any

from callsheet.errors import ToolError, UsageError
from callsheet.journal.calls import CallState
from callsheet.journal.records import Decided, Record
from callsheet.journal.state import RunState
from callsheet.journal.storage import Storage
from callsheet.policy.approval import decision
from callsheet.tools.catalog import Catalog


async def decide(
    store: Storage,
    run_id: str,
    call_id: str,
    approved: bool,
    *,
    by: str | None,
    reason: str | None = None,
    edits: Mapping[str, Any] | None = None,
    catalog: Catalog | None = None,
) -> None:
    """With a `catalog`, an invalid edit is refused now and not only when the call is to run."""

    def judge(records: Sequence[Record]) -> Decided | None:
        call = _find(RunState(records), run_id, call_id)
        decided = decision(call, approved=approved, by=by, reason=reason, edits=edits)
        if decided and catalog and call.parent is None:
            _check_edit(catalog, call, decided)
        return decided

    await store.decide(run_id, judge)


def _find(state: RunState, run_id: str, call_id: str) -> CallState:
    if not isinstance(call_id, str) or call_id not in state.calls:
        pending = ", ".join(call.proposal.id for call in state.pending) or "none"
        raise UsageError(f"Run {run_id!r} has no call with the id {call_id!r}. Pending: {pending}.")
    return state.calls[call_id]


def _check_edit(catalog: Catalog, call: CallState, decided: Decided) -> None:
    binding = call.binding
    tool = catalog.find(binding.tool) if binding else None
    if decided.arguments is None or not (binding and tool):
        return
    if tool.options.version == binding.version:
        try:
            tool.validate(decided.arguments)
        except ToolError as error:
            raise UsageError(f"The edit is not valid, so the call still waits. {error}") from None
