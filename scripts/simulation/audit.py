"""The guarantees, checked against the ledger. The stored runs are read only for their results."""

from collections.abc import Iterator, Mapping
from itertools import combinations

from callsheet import Run
from callsheet.messages import Prompt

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
        if why := _why_unwanted(ledger, attempt):
            yield f"unwanted write: {attempt}: {why}"
    yield from (f"lost message: {what}" for what in _lost_messages(ledger, runs))
    yield from (f"ignored news: {what}" for what in _ignored_news(ledger))
    yield from (f"needless withdrawal: {what}" for what in _needless_withdrawals(ledger))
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


def _why_unwanted(ledger: Ledger, attempt: Attempt) -> str | None:
    if any(a.proposal is attempt.proposal and a.entered < attempt.entered for a in ledger.attempts):
        return None  # it was under way already
    place = attempt.proposal.place
    for call_id, time in ledger.withdrawals.items():
        if time < attempt.entered and ledger.proposals[call_id].place[0] == place[0]:
            return "the model had withdrawn it"
    started = ledger.starts.get((attempt.run, attempt.call), attempt.entered)
    for stop in ledger.stops:
        is_same = (stop.run, stop.process) == (attempt.run, attempt.process)
        if is_same and stop.stored and stop.stored < started:
            # The process may take the run up anew, of its own accord or to answer a message.
            visits = (v.began for v in ledger.visits if v.process == attempt.process)
            sent = (m for m in ledger.user_messages.values() if m.run == stop.run)
            goes_on = any(stop.time < began < attempt.entered for began in visits) or any(
                m.time < attempt.entered and stop.time < (m.stored or attempt.entered) for m in sent
            )
            if not goes_on:
                return "the run had been asked to stop"
    return None


def _lost_messages(ledger: Ledger, runs: Mapping[str, Run]) -> Iterator[str]:
    for run in runs.values():
        said = [message.text for message in run.transcript if isinstance(message, Prompt)]
        sent = [message for message in ledger.user_messages.values() if message.run == run.id]
        for message in sent:
            if said.count(message.text) > 1 or (message.stored and message.text not in said):
                yield f"{run.id} has {message.text!r} {said.count(message.text)} times"
        for first, second in combinations([m for m in sent if m.text in said], 2):
            is_earlier = first.stored and first.stored < second.time
            if is_earlier and said.index(first.text) > said.index(second.text):
                yield f"{run.id} has {second.text!r} before {first.text!r}"


def _ignored_news(ledger: Ledger) -> Iterator[str]:
    """What was still not acted on after a `resume`, even one that found the run busy."""
    for message in ledger.user_messages.values():
        due = _when_due(ledger, message.run, message.stored)
        if due and not (message.heard and message.heard < due):
            yield f"{message.text!r} of {message.run} was left unanswered"
    denials = [d for d in ledger.decisions if d.amount is None]
    deferred = {(a.run, a.call) for a in ledger.attempts if a.is_deferred}
    for news in (*denials, *(o for o in ledger.settlements if (o.run, o.call) in deferred)):
        due = _when_due(ledger, news.run, news.stored)
        if due and ledger.ends.get((news.run, news.call), due) >= due:
            yield f"{news.call} of {news.run} was left open"


def _when_due(ledger: Ledger, run_id: str, stored: int | None) -> int | None:
    """The end of the first visit after `stored` and of those that overlap it, if all went well."""
    if stored is None:
        return None
    visits = [v for v in ledger.visits if v.run == run_id]
    end, is_visited, went_well = 0, False, True
    for visit in visits:
        if visit.began > end:
            if is_visited:
                break
            went_well = True
        end = max(end, visit.ended or ledger.tick())
        is_visited |= visit.began > stored
        went_well &= visit.went_well
    return end if is_visited and went_well else None


def _needless_withdrawals(ledger: Ledger) -> Iterator[str]:
    """Calls that were withdrawn by a visit that had no prompt, was not stopped and did not fail."""
    for told in ledger.announced:
        is_withdrawn = "it was not approved" in (told.reason or "")
        visits = [v for v in ledger.visits if (v.run, v.process) == (told.run, told.process)]
        is_plain = visits and all(v.went_well and not v.has_prompt for v in visits)
        has_cause = ledger.model_has_withdrawn or any(stop.run == told.run for stop in ledger.stops)
        if is_withdrawn and is_plain and not has_cause:
            yield f"{told.call} of {told.run}"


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
        heard = text_of(run.transcript)
        for call in run.calls if run.id != TOOLBOX_RUN else ():
            is_for_model = call.parent is None and (run.id, call.id) in writes
            if is_for_model and call.outcome == "ok" and call.value not in heard:
                yield f"the model never heard the result of {call.id} of {run.id}"
