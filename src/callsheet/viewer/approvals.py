"""Lists the calls that wait for approval, and records the decisions that the page posts."""

from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json

from callsheet.errors import UsageError
from callsheet.journal.calls import CallState, Phase
from callsheet.journal.records import Decided
from callsheet.journal.state import RunState
from callsheet.journal.storage import Journal, Storage
from callsheet.journal.summary import RunFilter, RunSummary
from callsheet.policy.approval import decision
from callsheet.text import JsonObject, clean_text, digest
from callsheet.viewer.escaping import escape_invisible, escaped_json

_REQUESTS_PER_RUN = 20
_INBOX_RUNS = 50
_SEARCH_PAGE = 250
_SEARCH_PAGES = 20


class PostedDecision(BaseModel):
    """A decision from the page. `request` is the key of the request that the reviewer saw."""

    model_config = ConfigDict(strict=True)

    run: str
    call: str
    request: str
    approve: bool
    arguments: str | None = None
    reason: str = ""


def pending_requests(run: RunSummary, state: RunState) -> list[JsonObject]:
    """Describe a run's first few calls that wait for approval."""
    held = [call for call in state.pending if call.phase is Phase.AWAITING_APPROVAL]
    return [_request(run, state, call) for call in held[:_REQUESTS_PER_RUN]]


async def inbox(storage: Storage, before: str | None) -> JsonObject:
    """Return a page of requests. If there may be more, `older` is the next page's `before`."""
    # A run that is still running can have pending calls too. Those go on the first page.
    running = (
        [] if before else await storage.runs(RunFilter("running"), _SEARCH_PAGE * _SEARCH_PAGES)
    )
    waiting, older = await _runs_with_requests(storage, before)
    requests = []
    for run in [run for run in running if run.pending][:_INBOX_RUNS] + waiting:
        if journal := await storage.read(run.id):  # it may have been deleted since
            requests += pending_requests(run, RunState(journal.records))
    return {"requests": requests, "older": older}


async def record_decision(storage: Storage, posted: PostedDecision, by: str | None) -> None:
    """Record a decision, unless the request has changed since the page showed it."""

    def decide(journal: Journal) -> Decided | None:
        state = RunState(journal.records)
        call = state.calls.get(posted.call)
        if not (call and call.held and _request_key(state, call) == posted.request):
            raise UsageError("This request has been replaced. Decide on the newer one instead.")
        edits = None
        if posted.approve and posted.arguments is not None:
            edits = _edited_arguments(call.held.binding.arguments, posted.arguments)
        reason = clean_text(posted.reason) or None
        return decision(call, approved=posted.approve, by=by, reason=reason, edits=edits)

    await storage.decide(posted.run, decide)


async def _runs_with_requests(
    storage: Storage, before: str | None
) -> tuple[list[RunSummary], str | None]:
    """Find a page of waiting runs that have an undecided call, and the id to continue from.

    A run stays "waiting" until it is resumed, even once all its calls are decided, so the status
    alone is not enough. The search is bounded to keep the response quick.
    """
    found: list[RunSummary] = []
    for _ in range(_SEARCH_PAGES):
        page = await storage.runs(RunFilter("waiting", before), _SEARCH_PAGE)
        found += [run for run in page if run.pending]
        if len(found) > _INBOX_RUNS:
            return found[:_INBOX_RUNS], found[_INBOX_RUNS - 1].id
        if len(page) < _SEARCH_PAGE:
            return found, None
        before = page[-1].id
    return found, before


def _request_key(state: RunState, call: CallState) -> str:
    """Identify one request for approval, so that a stale page cannot decide a later one.

    The key changes when the call is held again, and when a deleted run's id is reused.
    """
    return digest(state.nonce, call.proposal.id, call.holds)


def _request(run: RunSummary, state: RunState, call: CallState) -> JsonObject:
    assert call.held is not None
    return {
        "key": _request_key(state, call),
        "run": run.id,
        "prompt": run.prompt,
        "call": call.proposal.id,
        "tool": escape_invisible(call.tool_name),
        "reason": escape_invisible(call.held.reason),
        "since": call.held.at,
        "expires": call.held.expires,
        "arguments": escaped_json(call.held.binding.arguments),
    }


def _edited_arguments(shown: JsonObject, text: str) -> JsonObject:
    """Parse the reviewer's JSON and return only the arguments that they changed.

    The others are left out because their displayed form may differ from what the model sent.
    """
    try:
        edited = from_json(clean_text(text), allow_inf_nan=False)
    except ValueError as error:
        raise UsageError(f"The arguments must be JSON: {error}.") from None
    if not isinstance(edited, dict):
        raise UsageError("The arguments must be a JSON object.")
    if removed := ", ".join(name for name in shown if name not in edited):
        raise UsageError(f"An edit cannot remove {removed}. Change the value, or deny the call.")
    # Digests are compared because Python counts 1 and True as equal.
    return {
        name: value
        for name, value in edited.items()
        if name not in shown or digest(value) != digest(shown[name])
    }
