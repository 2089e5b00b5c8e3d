"""Records what a person answers on a card. Of two answers, the first stands."""

from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json

from callsheet.errors import UsageError
from callsheet.journal.calls import Phase
from callsheet.journal.records import Decided
from callsheet.journal.storage import Journal, Storage
from callsheet.policy.approval import decision
from callsheet.runtime.runner import NOT_GIVEN, settle
from callsheet.text import clean_text
from callsheet.viewer.cards import Card, card_key, find_card
from callsheet.viewer.fields import Form
from callsheet.viewer.status import is_late
from callsheet.viewer.stored_runs import StoredRun, StoredRuns


class Answer(BaseModel):
    """What the page posts for the card with this `key`.

    Attributes:
        yes: The call is approved, or it did take effect.
        text: The reason for a denial, or the result or the error to settle with.
        edits: By name, the text of each field that the reviewer changed.
    """

    model_config = ConfigDict(strict=True, extra="forbid")

    run: str
    call: str
    key: str
    yes: bool
    text: str = ""
    edits: dict[str, str] = {}


async def record_decision(storage: Storage, answer: Answer, by: str | None) -> bool:
    """Approve or deny a call. False means that its request was no longer open to that."""
    decided = None

    def judge(journal: Journal) -> Decided | None:
        nonlocal decided
        call = journal.state.calls.get(answer.call)
        if not (call and call.held and call.phase is Phase.AWAITING_APPROVAL):
            return None
        if card_key(journal.state, "approval", call) != answer.key:
            return None
        if not answer.yes:
            reason = clean_text(answer.text).strip() or None
            decided = decision(call, approved=False, by=by, reason=reason)
        elif not is_late(call):
            edits = Form(call.held).read(answer.edits)
            decided = decision(call, approved=True, by=by, edits=edits)
        return decided

    await storage.decide(answer.run, judge)
    return decided is not None


async def record_outcome(
    storage: Storage, runs: StoredRuns, answer: Answer, by: str | None
) -> bool:
    """Settle a call. False means that it no longer needed that."""
    if not (text := clean_text(answer.text).strip()):
        raise UsageError("Say what happened. The model is told this as the call's result.")
    if not _open_card(await runs.get(answer.run), answer):
        return False
    value, error = (_json_or_text(text), None) if answer.yes else (NOT_GIVEN, text)
    try:
        await settle(storage, answer.run, answer.call, value, error, by)
    except UsageError:
        if _open_card(await runs.get(answer.run), answer):
            raise
        return False  # someone else was quicker
    return True


def _open_card(run: StoredRun, answer: Answer) -> Card | None:
    card = find_card(run, answer.call, answer.key)
    return card if card and card.is_open else None


def _json_or_text(text: str) -> object:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return text
