"""What needs a person, each thing as a card: an approval, an outcome to settle, or a crashed run.

A card is open for as long as its subject needs a person. After that it says what became of it.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from callsheet.journal.calls import CallState, Phase
from callsheet.journal.records import News
from callsheet.journal.state import RunState, origins_of
from callsheet.messages import Prompt, Reply
from callsheet.policy.approval import without_advice
from callsheet.text import JsonObject, digest
from callsheet.viewer.display import (
    SCRUBBER,
    escape_invisible,
    escaped_json,
    masked_arguments,
    truncated,
)
from callsheet.viewer.fields import Form
from callsheet.viewer.status import call_status, decision_status, run_status
from callsheet.viewer.stored_runs import StoredRun

Need: TypeAlias = Literal["approval", "result", "unknown", "crash"]

_QUOTED_CHARS = 2_000
_LAST_CALLS = 10


class Card(NamedTuple):
    """Something in a run that needs a person, or did. A crash has no `call`."""

    run: StoredRun
    need: Need
    call: CallState | None = None

    @property
    def key(self) -> str:
        """What the page calls this card."""
        return card_key(self.run.state, self.need, self.call)

    @property
    def is_open(self) -> bool:
        """Whether a person can still act on it."""
        if self.call is None:
            return self.run.summary.crashed
        return _need_of(self.run, self.call) == self.need

    def describe(self) -> JsonObject:
        """The card, for the page."""
        run, call = self.run, self.call
        common = {
            "key": self.key,
            "run": run.id,
            "call": call and call.id,
            "need": self.need,
            "is_open": self.is_open,
            "labels": run.state.labels,
            "message": _last_message(run, call),
        }
        if call is None:
            return common | _crash(run)
        own = _approval(self, call) if self.need == "approval" else _outcome(self, call)
        return common | _context(run, call) | own


def card_key(state: RunState, need: Need, call: CallState | None) -> str:
    """Identifies what was shown, so that a stale page cannot answer a later request.

    It changes when a call is held again, and when a deleted run's id is reused.
    """
    if call is None:
        return digest(state.nonce, "crash")
    # An awaited result that becomes unknown is still the same question.
    return digest(state.nonce, call.id, call.holds if need == "approval" else None)


def open_cards(run: StoredRun) -> Iterator[Card]:
    """Everything in a run that needs a person."""
    for call in run.state.calls.values():
        if need := _need_of(run, call):
            yield Card(run, need, call)
    if run.summary.crashed:
        yield Card(run, "crash")


def find_card(run: StoredRun, call_id: str | None, key: str) -> Card | None:
    """The card that was shown with this key, open or not, unless it has been replaced."""
    if call := run.state.calls.get(call_id or ""):
        awaited: Need = "unknown" if _need_of(run, call) == "unknown" else "result"
        cards = [Card(run, "approval", call), Card(run, awaited, call)]
    else:
        cards = [Card(run, "crash")]
    return next((card for card in cards if card.key == key), None)


def _need_of(run: StoredRun, call: CallState) -> Need | None:
    if call.phase is Phase.AWAITING_APPROVAL:
        return "approval"
    if call.phase is Phase.AWAITING_RESULT:
        return "result"
    is_unknown = call.phase is Phase.UNKNOWN or (call.is_mid_write and not run.is_live)
    return "unknown" if is_unknown else None


def _approval(card: Card, call: CallState) -> JsonObject:
    held, decided = call.held, call.decided
    assert held is not None
    status = decision_status(decided) if decided else call_status(card.run, call)
    request = {
        "status": status._asdict(),
        "since": held.at,
        "expires": held.expires,
        "reason": escape_invisible(without_advice(held.reason)),
        "description": truncated(held.description, _QUOTED_CHARS),
    }
    if card.is_open:
        sources = card.run.sources(call)
        fields = [f | {"sources": _within(f["name"], sources)} for f in Form(held).describe()]
        return request | {"fields": fields}
    return request | {
        "arguments": masked_arguments((decided and decided.arguments) or held.binding.arguments),
        "answer": decided and {"by": decided.by, "yes": decided.approved, "text": decided.reason},
    }


def _outcome(card: Card, call: CallState) -> JsonObject:
    deferred, settled, result = call.deferred, call.settled, call.result
    since = call.answered or deferred or call.started
    has_data = deferred is not None and deferred.data is not None
    return {
        "status": call_status(card.run, call)._asdict(),
        "since": since and since.at,
        "expires": call.deadline,
        "arguments": masked_arguments(call.arguments),
        # With this, a person can look the call up in the other system.
        "idempotency_key": card.run.state.idempotency_key(call),
        "data": deferred and has_data and truncated(escaped_json(SCRUBBER.data(deferred.data))),
        "result": result and truncated(result.text, _QUOTED_CHARS),
        "answer": settled and {"by": settled.by, "yes": settled.result.outcome == "ok"},
    }


def _crash(run: StoredRun) -> JsonObject:
    calls = list(run.state.open_calls())[:_LAST_CALLS]
    return {
        "status": run_status(run.summary)._asdict(),
        # The process's own last record. News comes from elsewhere, and may come much later.
        "since": next(each.at for each in reversed(run.records) if not isinstance(each, News)),
        "open_calls": [[escape_invisible(c.tool_name), call_status(run, c).badge] for c in calls],
    }


def _context(run: StoredRun, call: CallState) -> JsonObject:
    """The tool, what its author wrote with the call, and the scripts and sub-agents around it."""
    author = run.state.scopes[call.parent] if call.parent else run.state
    reply = author.transcript[call.turn]
    return {
        "tool": escape_invisible(call.tool_name),
        "said": truncated(reply.text, _QUOTED_CHARS) if isinstance(reply, Reply) else "",
        "callers": [
            {"tool": escape_invisible(c.tool_name), "arguments": masked_arguments(c.arguments)}
            for c in reversed(list(run.state.ancestors(call)))
        ],
    }


def _last_message(run: StoredRun, call: CallState | None) -> str | None:
    """What the user had last written when the call, or the outermost one around it, was made."""
    turn = [call, *run.state.ancestors(call)][-1].turn if call else None
    for message in reversed(run.state.transcript[:turn]):
        if isinstance(message, Prompt) and (texts := origins_of(message).user_text):
            return truncated(texts[-1], _QUOTED_CHARS)
    return None


def _within(name: str, sources: dict[str, str]) -> list[tuple[str, str]]:
    """The sources of one argument, by the path inside it."""
    return [
        (escape_invisible(path[len(name) + 1 :]), source)
        for path, source in sources.items()
        if path == name or path.startswith(f"{name}.")
    ]
