"""From a value or a failure to the record of a finished call."""

import json
import time
from dataclasses import replace
from typing import Any

from callsheet.errors import ToolError, describe
from callsheet.journal.records import Finished
from callsheet.messages import CLEAN, Taint
from callsheet.runtime.admission import guess_resources
from callsheet.runtime.failures import Failure, TimedOut
from callsheet.runtime.job import Job
from callsheet.tools.results import JsonValue, Result, as_text, simplify
from callsheet.tools.wording import shorten

_ARGUMENT_CHARS = 200


def success(job: Job, value: Any) -> Finished:
    tool, arguments = job.valid
    try:
        shown = tool.invoker.shown(value, arguments)
        plain, images = simplify(shown)
        plain = job.session.scrub_data(plain)
        text = as_text(plain)
    except Exception as error:
        return _unserialisable(job, value, error)
    end = _ending(job, Finished(job.id, job.name, "ok", text, images, text is not plain), value)
    end.final = tool.options.final
    if shown is not value:
        end.value = _whole(job, value)
        end.has_data = end.value is not None and isinstance(value, Result)
    return end


def failure(job: Job, failure: Failure) -> Finished:
    cause = failure.cause
    if cause and not isinstance(cause, ToolError | TimedOut):
        job.session.log_failure(f"Call {job.id} of {job.name} failed", cause)
    end = Finished(
        job.id,
        job.name,
        failure.outcome,
        job.session.scrub_text(failure.text),
        failure=failure.kind,
    )
    if done := _inner_effects(job):  # the model must learn of them, or it would ask for them again
        lead = "These of its calls have, or may have, taken effect. Do not repeat them:"
        end.text = "\n".join([lead, *done, "", end.text])
        end.had_effect = True
    if job.ticket.writes:
        guess_resources(job)
        end.spoiled = job.ticket.digests()
    return _ending(job, end, exception=cause)


def repeat(job: Job, first: Finished, value: Any) -> Finished:
    """A call answered with the result of an earlier one."""
    note = "[This was done before, so it was not run again. This is the first call's result.]"
    end = replace(first, at=time.time(), call_id=job.id, tool=job.name, duration=None, note=note)
    return _ending(job, end, value)


def _unserialisable(job: Job, value: Any, error: Exception) -> Finished:
    """The effect has happened, so later writes go on and the caller still gets the value."""
    job.session.log_failure(f"The result of call {job.id} of {job.name} has no JSON form", error)
    text = (
        f"The tool did run, but its result cannot be shown ({describe(error)}). "
        "Do not call it again for this result."
    )
    end = Finished(
        job.id, job.name, "error", job.session.scrub_text(text), failure="unserialisable"
    )
    end.had_effect = True
    return _ending(job, end, value, error)


def _inner_effects(job: Job) -> list[str]:
    state, scrub = job.session.state, job.session.scrub_data
    return [
        f"- {call.tool_name} {shorten(as_text(scrub(call.arguments)), _ARGUMENT_CHARS)}"
        for call in state.inside(job.id)
        if call.started and call.started.effect != "read" and call.is_spent
        if call.proposal.id not in state.scopes
    ]


def _whole(job: Job, value: Any) -> str | None:
    """What the model does not see is kept too, if it can be."""
    try:
        return json.dumps(job.session.scrub_data(_parts(value)))
    except Exception:
        return None


def _parts(value: Any) -> JsonValue:
    whole = {"content": value.content, "data": value.data} if isinstance(value, Result) else value
    return simplify(whole)[0]


def _ending(
    job: Job, end: Finished, value: Any = None, exception: BaseException | None = None
) -> Finished:
    end.repairs = job.history.proposal.repairs + (job.arguments.repairs if job.arguments else ())
    if job.began is not None:
        end.duration = time.monotonic() - job.began
    if job.arguments and job.has_started:
        end.taint, end.note = _taint(job), _edit_note(job)
    elif job.arguments:
        end.arguments = job.arguments.json
    if scope := job.session.state.scopes.get(job.id):
        end.taint |= scope.taint
    end.live = job.call(
        outcome=end.outcome,
        value=value,
        exception=exception,
        duration=end.duration,
        reason=None if end.outcome == "ok" else end.text,
    )
    return end


def _taint(job: Job) -> Taint:
    """An error's text comes from the same place as a result would."""
    options = job.valid[0].options
    if not (options.untrusted or options.private):
        return CLEAN
    return Taint(job.name if options.untrusted else None, job.name if options.private else None)


def _edit_note(job: Job) -> str | None:
    decided = job.history.decided
    if decided is None or decided.arguments is None:
        return None
    used = as_text(job.session.scrub_data(job.valid[1].json))
    return f"[A reviewer changed the arguments. The call ran with {used}.]"
