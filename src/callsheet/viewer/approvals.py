"""Requests for approval, and decisions about them."""

from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json

from callsheet.errors import UsageError
from callsheet.journal.calls import CallState
from callsheet.journal.records import Decided, Record
from callsheet.journal.state import RunState
from callsheet.journal.storage import Storage
from callsheet.journal.summary import RunSummary
from callsheet.policy.approval import decision
from callsheet.text import JsonObject, clean_text, digest
from callsheet.viewer.spelling import visible, visible_json

_REQUESTS_PER_RUN = 20
_INBOX_RUNS = 50
_SEARCH_PAGE = 250
_SEARCH_PAGES = 20


class Verdict(BaseModel):
    """What the page sends. `request` is the key of the request that it showed."""

    model_config = ConfigDict(strict=True)

    run: str
    call: str
    request: str
    approve: bool
    arguments: str | None = None
    reason: str = ""


def requests_of(run: RunSummary, state: RunState) -> list[JsonObject]:
    return [_request(run, state, call) for call in state.pending[:_REQUESTS_PER_RUN]]


async def inbox(storage: Storage, before: str | None) -> JsonObject:
    """A page of requests, and the run to search on from if there may be older ones."""
    running = [] if before else await storage.runs("running", _SEARCH_PAGE * _SEARCH_PAGES)
    waiting, older = await _undecided(storage, before)
    requests = []
    for run in [run for run in running if run.pending][:_INBOX_RUNS] + waiting:
        if journal := await storage.read(run.id):  # it may have been deleted since
            requests += requests_of(run, RunState(journal.records))
    return {"requests": requests, "older": older}


async def record(storage: Storage, verdict: Verdict, by: str | None) -> None:
    def judge(records: Sequence[Record]) -> Decided | None:
        state = RunState(records)
        call = state.calls.get(verdict.call)
        if not (call and call.held and _key(state, call) == verdict.request):
            raise UsageError("This request has been replaced. Decide on the newer one instead.")
        edits = None
        if verdict.approve and verdict.arguments is not None:
            edits = _changes(call.held.binding.arguments, verdict.arguments)
        reason = clean_text(verdict.reason) or None
        return decision(call, approved=verdict.approve, by=by, reason=reason, edits=edits)

    await storage.decide(verdict.run, judge)


async def _undecided(storage: Storage, before: str | None) -> tuple[list[RunSummary], str | None]:
    """A run waits until it is resumed, even with every request decided, so this has to search."""
    found: list[RunSummary] = []
    for _ in range(_SEARCH_PAGES):
        page = await storage.runs("waiting", _SEARCH_PAGE, before)
        found += [run for run in page if run.pending]
        if len(found) > _INBOX_RUNS:
            return found[:_INBOX_RUNS], found[_INBOX_RUNS - 1].id
        if len(page) < _SEARCH_PAGE:
            return found, None
        before = page[-1].id
    return found, before


def _key(state: RunState, call: CallState) -> str:
    """Differs when a call is held again, and when a deleted run's id is reused."""
    return digest(state.nonce, call.proposal.id, call.holds)


def _request(run: RunSummary, state: RunState, call: CallState) -> JsonObject:
    assert call.held is not None
    return {
        "key": _key(state, call),
        "run": run.id,
        "prompt": run.prompt,
        "call": call.proposal.id,
        "tool": visible(call.tool_name),
        "reason": visible(call.held.reason),
        "since": call.held.at,
        "expires": call.held.expires,
        "arguments": visible_json(call.held.binding.arguments),
    }


def _changes(shown: JsonObject, text: str) -> JsonObject:
    """Only what was changed, as the form shown of the rest may not be the form that was given."""
    try:
        edited = from_json(clean_text(text), allow_inf_nan=False)
    except ValueError as error:
        raise UsageError(f"The arguments must be JSON: {error}.") from None
    if not isinstance(edited, dict):
        raise UsageError("The arguments must be a JSON object.")
    if removed := ", ".join(name for name in shown if name not in edited):
        raise UsageError(f"An edit cannot remove {removed}. Change the value, or deny the call.")
    return {
        name: value
        for name, value in edited.items()
        if name not in shown or digest(value) != digest(shown[name])  # as 1 == True
    }
