"""From a value or a failure to the record of a call's end: masked, tainted and annotated."""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from callsheet.errors import ToolError, UsageError, describe
from callsheet.journal.calls import CallState
from callsheet.journal.records import Finished, News
from callsheet.journal.state import RunState
from callsheet.journal.storage import Journal, Storage, call_in
from callsheet.messages import CLEAN, Document, Taint, images_and_documents
from callsheet.policy.approval import settlement
from callsheet.policy.origin import passed_on, vouched_by
from callsheet.policy.scrub import Scrubber
from callsheet.policy.scrub.scrubber import ScrubberChain
from callsheet.runtime.calls.arguments import recall_resources, restore
from callsheet.runtime.calls.failures import Failure, TimedOut
from callsheet.runtime.calls.job import Job
from callsheet.tools.arguments import Arguments
from callsheet.tools.problems import InvalidArguments
from callsheet.tools.results import JsonValue, Result, as_text, simplify
from callsheet.tools.tool import Tool
from callsheet.tools.wording import shorten

_ARGUMENT_CHARS = 200
_REPEATED = "[This was done before, so it was not run again. This is the first call's result.]"
_JOINED = "[This joined an identical call that was waiting. This is that call's result.]"


def success(job: Job, value: Any) -> Finished:
    """The end of a call whose tool, or whose `reconcile`, returned `value`."""
    tool, arguments = job.valid
    try:
        shown = tool.invoker.shown(value, arguments)
        end = _rendered(job.id, job.name, value, shown, job.session.scrubber)
    except Exception as error:
        return _unserialisable(job, value, error)
    return _completed(job, end, value)


def failure(job: Job, failure: Failure) -> Finished:
    """The end of a call that was refused, failed or is in doubt."""
    cause = failure.cause
    if cause and not isinstance(cause, ToolError | TimedOut):
        job.session.log_failure(f"Call {job.id} of {job.name} failed", cause)
    text = job.session.scrubber.text(failure.text)
    end = Finished(job.id, job.name, failure.outcome, text, failure=failure.kind)
    if isinstance(cause, InvalidArguments) and failure.kind == "invalid_arguments":
        mask = job.session.scrubber.text  # the model chose any name that is unknown
        end.problems = tuple((mask(each.parameter), each.kind) for each in cause.problems)
    return _completed(job, end, exception=cause)


def replayed(job: Job, result: Finished) -> Finished:
    """The end of a call that is answered with an earlier call's result, or one from outside."""
    end = replace(result, at=time.time(), call_id=job.id, tool=job.name, duration=None, spoiled=())
    if job.call.settled:
        # Whoever settled it may have known neither this agent's scrubbers nor its deps.
        end = masked(end, job.session.scrubber)
    else:
        end.note, end.was_unknown = _JOINED if job.call.joins else _REPEATED, False
    return _completed(job, end, job.call.ended_as(end).value)


def masked(end: Finished, scrubber: ScrubberChain) -> Finished:
    """A result that came from outside, with this run's secrets masked too."""
    text = as_text(scrubber.data(json.loads(end.text))) if end.is_json else scrubber.text(end.text)
    value = end.value and json.dumps(scrubber.data(json.loads(end.value)))
    return replace(
        end, text=text, value=value, documents=_masked_documents(end.documents, scrubber)
    )


def taint_of(tool: Tool | None) -> Taint:
    """What a tool's results bring in. An error's text comes from the same place as a result."""
    if tool is None or not (tool.options.untrusted or tool.options.private):
        return CLEAN
    name, options = tool.full_name, tool.options
    return Taint(name if options.untrusted else None, name if options.private else None)


def pending_data(job: Job, data: Any) -> JsonValue:
    """What a tool gave to `Pending`, as JSON. The work is under way, so the call waits anyway."""
    try:
        return simplify(data)[0]
    except Exception as error:
        job.session.log_failure(f"The `Pending` data of call {job.id} has no JSON form", error)
        return None


def add_inner_calls(job: Job, end: Finished) -> None:
    """Add to a script's or a sub-agent's end what its caller must know of the calls inside it."""
    state = job.session.state
    inner = list(state.inside(job.id))
    notes = [end.note] if end.note else []
    if edited := [call for call in inner if call.was_edited and call.started]:
        notes += ["[A reviewer changed the arguments of these calls. They ran as:]"]
        notes += _listed(job, edited)
    effects = [call for call in inner if call.is_write and call.is_spent]
    if end.outcome != "ok" and effects:  # or the model would ask for them again
        lead = "These of its calls have, or may have, taken effect. Do not repeat them:"
        end.text = "\n".join([lead, *_listed(job, effects), "", end.text])
        end.had_effect = True
        end.live = end.live and replace(end.live, reason=end.text)
    elif unknown := [call for call in effects if call.result and call.result.outcome == "unknown"]:
        notes += ["[These calls may or may not have taken effect. Do not repeat them:]"]
        notes += _listed(job, unknown)
    end.note = "\n".join(notes) or None
    if scope := state.scopes.get(job.id):
        end.taint |= scope.taint
        end.vouched += passed_on(scope, end.text)


async def settle(
    store: Storage,
    run_id: str,
    call_id: str,
    outcome: object,
    by: str | None,
    scrubber: ScrubberChain | None,
) -> None:
    """Record a call's outcome from outside its job: a value, or a `Failure` if it had no effect.

    With no `scrubber`, the default one is used, unless the call's agent masks nothing.
    """

    def judge(journal: Journal) -> News | None:
        call = call_in(RunState(journal.records), run_id, call_id)
        is_revealed = call.started is not None and call.started.reveal
        chain = scrubber or ScrubberChain([] if is_revealed else [Scrubber()])
        result = _from_outside(call, outcome, chain)
        return settlement(call, result, by, is_running=journal.is_running)

    await store.decide(run_id, judge)


def _from_outside(call: CallState, outcome: object, scrubber: ScrubberChain) -> Finished:
    if isinstance(outcome, Failure):
        text = scrubber.text(outcome.text)
        end = Finished(call.id, call.tool_name, "error", text, failure=outcome.kind)
    else:
        shown = outcome.content if isinstance(outcome, Result) else outcome
        try:
            end = _rendered(call.id, call.tool_name, outcome, shown, scrubber)
        except ValueError as error:
            raise UsageError(
                f"The value cannot be a result, so nothing was settled: {error}."
            ) from None
    for record in (call.started, call.answered):  # format 1 has the taint only in the latter
        end.taint |= record.taint if record else CLEAN
    return end


def _rendered(call_id: str, tool: str, value: Any, shown: Any, scrubber: ScrubberChain) -> Finished:
    """`shown` is the part of `value` that the model sees."""
    plain, files = simplify(shown)
    images, documents = images_and_documents(files)
    plain = scrubber.data(plain)
    text = as_text(plain)
    end = Finished(call_id, tool, "ok", text, images, is_json=text is not plain)
    end.documents = _masked_documents(documents, scrubber)
    if any(document.untrusted for document in documents):
        end.taint = Taint(tool)
    if shown is not value:
        end.value = _whole(value, scrubber)
        end.has_data = end.value is not None and isinstance(value, Result)
    return end


def _masked_documents(
    documents: Iterable[Document], scrubber: ScrubberChain
) -> tuple[Document, ...]:
    """Text files are masked like any other text. Other formats cannot be."""
    return tuple(
        replace(document, data=clean.encode())
        if (text := document.text) and (clean := scrubber.text(text)) != text
        else document
        for document in documents
    )


def _whole(value: Any, scrubber: ScrubberChain) -> str | None:
    """What the model does not see is kept too, if it can be."""
    whole = {"content": value.content, "data": value.data} if isinstance(value, Result) else value
    try:
        return json.dumps(scrubber.data(simplify(whole)[0]))
    except Exception:
        return None


def _unserialisable(job: Job, value: Any, error: Exception) -> Finished:
    """The effect has happened, so later writes go on and the caller still gets the value."""
    job.session.log_failure(f"The result of call {job.id} of {job.name} has no JSON form", error)
    text = job.session.scrubber.text(
        f"The tool did run, but its result cannot be shown ({describe(error)}). "
        "Do not call it again for this result."
    )
    end = Finished(job.id, job.name, "error", text, failure="unserialisable", had_effect=True)
    return _completed(job, end, value, error)


def _completed(
    job: Job, end: Finished, value: Any = None, exception: BaseException | None = None
) -> Finished:
    """Add what every kind of end has."""
    call = job.call
    end.repairs = call.proposal.repairs + (job.arguments.repairs if job.arguments else ())
    end.final = end.outcome == "ok" and job.tool is not None and job.tool.options.final
    end.vouched = _vouched(job, end) if end.outcome == "ok" else ()
    if job.began is not None:
        end.duration = time.monotonic() - job.began
    if call.started:
        end.taint = end.taint | call.started.taint | taint_of(job.tool)
        if call.was_edited:
            used = as_text(job.session.scrubber.data(call.started.binding.arguments))
            end.note = f"[A reviewer changed the arguments. The call ran with {used}.]"
    elif job.arguments:
        end.arguments = job.arguments.json
    if job.ticket.writes and end.outcome != "ok" and not end.had_effect:
        recall_resources(job)
        end.spoiled = job.ticket.digests()
    end.live = job.snapshot(
        outcome=end.outcome,
        value=value,
        exception=exception,
        duration=end.duration,
        reason=None if end.outcome == "ok" else end.text,
        data=call.deferred.data if call.deferred else None,
    )
    return end


def _vouched(job: Job, end: Finished) -> tuple[tuple[str, str], ...]:
    if not (job.tool and job.tool.options.vouches):
        return ()
    # A call that was settled, or that joined another, ends without having been admitted.
    with suppress(ToolError, UsageError):
        arguments = job.arguments or (job.call.binding and restore(job.tool, job.call).arguments)
        if isinstance(arguments, Arguments):
            return vouched_by(end, job.session.root, job.call, job.tool, arguments)
    return ()


def _listed(job: Job, calls: Iterable[CallState]) -> list[str]:
    mask = job.session.scrubber.data
    return [
        f"- {call.tool_name} {shorten(as_text(mask(call.arguments)), _ARGUMENT_CHARS)}"
        for call in calls
    ]
