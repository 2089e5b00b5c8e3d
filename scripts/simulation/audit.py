"""The guarantees, checked against the ledger. The stored runs are read only for their results."""

from collections.abc import Iterator, Mapping
from itertools import combinations

from callsheet import Run

from .actions import TOOLBOX_RUN
from .application import TOOLS
from .ledger import Attempt, Decision, Ledger
from .model import FORBIDDEN_AMOUNT, text_of


def audit(ledger: Ledger, runs: Mapping[str, Run]) -> Iterator[str]:
    """Each breach, as its kind, a colon and the details."""
    for first, second in combinations(ledger.attempts, 2):
        if why := _why_repeated(ledger, first, second):
            yield f"repeated write: {second}, after {first}: {why}"
        if why := _why_misordered(ledger, first, second):
            yield f"misordered write: {second}, after {first}: {why}"
    for attempt in ledger.attempts:
        if why := _why_unapproved(ledger, attempt):
            yield f"unapproved write: {attempt}: {why}"
    yield from (f"lost result: {what}" for what in _lost_results(ledger, runs))


def _why_repeated(ledger: Ledger, first: Attempt, second: Attempt) -> str | None:
    options = TOOLS[first.tool]
    if first.proposal is second.proposal:
        if options.get("effect") != "idempotent":
            return "one call was invoked twice"
        return None if first.key == second.key else "its idempotency key changed"
    if (first.tool, first.item) != (second.tool, second.item):
        return None
    is_identical = (first.run, first.amount) == (second.run, second.amount)
    is_allowed = any(approval.allows_repeat for approval in _approvals(ledger, second))
    once = options.get("once")
    if not once:
        is_blind = is_identical and not is_allowed and _was_unknown(ledger, first, second)
        return "the first was unknown, and nobody allowed a repeat" if is_blind else None
    if not first.took_effect or (once is True and not is_identical):
        return None
    if not (is_allowed or first.was_called_absent):
        return "it may be done only once"
    return None if first.key == second.key else "a repeat in doubt has a new idempotency key"


def _was_unknown(ledger: Ledger, first: Attempt, second: Attempt) -> bool:
    """Whether `first` was unknown from before `second` was asked for until it ran."""
    asked = second.proposal.place[-1].time
    told = (o for o in ledger.announced if (o.run, o.call) == (first.run, first.call))
    settled = (o for o in ledger.settlements if (o.run, o.call) == (first.run, first.call))
    return any(o.outcome == "unknown" and o.time < asked for o in told) and not any(
        o.time < second.entered and o.is_accepted is not False for o in settled
    )


def _why_misordered(ledger: Ledger, first: Attempt, second: Attempt) -> str | None:
    if (first.run, first.item) != (second.run, second.item):
        return None
    if first.left is None or first.left > second.entered:
        return "they ran at the same time"
    ours, theirs = first.proposal.place, second.proposal.place
    if first.run == TOOLBOX_RUN and ours[0].time != theirs[0].time:
        return None  # responses take turns as they arrive
    if ours > theirs:
        return "it was asked for first"
    is_same_batch = ours[-1][:2] == theirs[-1][:2]
    # A repeat has the key of the call in doubt, so that one's work counts for it too.
    effects = (a.took_effect for a in ledger.attempts if a.key == first.key)
    is_done = any(time and time < second.entered for time in effects)
    if first.is_deferred and is_same_batch and not is_done:
        return "the first had no result yet"
    return None


def _why_unapproved(ledger: Ledger, attempt: Attempt) -> str | None:
    if attempt.amount == FORBIDDEN_AMOUNT:
        return "`authorize` forbids it"
    if any(d.amount is None and d.is_accepted for d in _decisions(ledger, attempt)):
        return "it was denied"
    if any(approval.amount == attempt.amount for approval in _approvals(ledger, attempt)):
        return None
    if TOOLS[attempt.tool].get("approval") or attempt.proposal.is_tainted:
        return "nobody approved these arguments"
    return None if attempt.amount == attempt.proposal.amount else "nobody asked for these arguments"


def _decisions(ledger: Ledger, attempt: Attempt) -> list[Decision]:
    return [d for d in ledger.decisions if (d.run, d.call) == (attempt.run, attempt.call)]


def _approvals(ledger: Ledger, attempt: Attempt) -> list[Decision]:
    return [
        d
        for d in _decisions(ledger, attempt)
        if d.amount is not None and d.is_accepted is not False and d.time < attempt.entered
    ]


def _lost_results(ledger: Ledger, runs: Mapping[str, Run]) -> Iterator[str]:
    stored = {(run.id, call.id): call for run in runs.values() for call in run.calls}
    writes = {(attempt.run, attempt.call) for attempt in ledger.attempts}
    expected = [
        *(
            ("returned", a.run, a.call, "ok", a.receipt)
            for a in ledger.attempts
            if a.has_returned and a.process not in ledger.crashed
        ),
        *(
            ("was announced as", o.run, o.call, o.outcome, o.value)
            for o in ledger.announced
            if o.outcome != "unknown" and (o.run, o.call) in writes
        ),
        *(
            ("was settled as", o.run, o.call, o.outcome, o.value)
            for o in ledger.settlements
            if o.is_accepted
        ),
    ]
    for how, run_id, call_id, *result in expected:
        call = stored.get((run_id, call_id))
        if (found := call and [call.outcome, call.value]) != result:
            yield f"{call_id} of {run_id} {how} {result}, and the store has {found}"
    for attempt in ledger.attempts:
        call = stored.get((attempt.run, attempt.call))
        is_owned_up = call is not None and call.outcome in ("ok", "unknown")
        if attempt.took_effect and not (is_owned_up or attempt.was_called_absent):
            yield f"{attempt} took effect, and the store has {call and call.outcome}"
    for run in runs.values():
        heard = text_of(run.messages)
        for call in run.calls if run.id != TOOLBOX_RUN else ():
            is_for_model = call.parent is None and (run.id, call.id) in writes
            if is_for_model and call.outcome == "ok" and call.value not in heard:
                yield f"the model never heard the result of {call.id} of {run.id}"
