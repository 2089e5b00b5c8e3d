"""From a value or a failure to the record of a finished call."""

import json
import logging
import time
from typing import Any

from callsheet.errors import ToolError
from callsheet.journal.records import Finished
from callsheet.messages import CLEAN, Taint
from callsheet.runtime.admission import guess_resources
from callsheet.runtime.failures import Failure, TimedOut, describe
from callsheet.runtime.job import Job
from callsheet.text import clean_text
from callsheet.tools.results import as_text, simplify

UNSERIALISABLE = "unserialisable"

log = logging.getLogger("callsheet")


def success(job: Job, value: Any) -> Finished:
    tool, arguments = job.valid
    try:
        shown = tool.shown(value, arguments)
        plain, images = simplify(shown)
        text = as_text(plain)
    except Exception as error:
        return _unserialisable(job, value, error)
    end = _ending(job, Finished(job.id, job.name, "ok", text, images, text is not plain), value)
    end.final = tool.options.final
    if shown is not value:
        end.value = _whole(value)
    return end


def failure(job: Job, failure: Failure) -> Finished:
    cause = failure.cause
    if cause and not isinstance(cause, ToolError | TimedOut):
        log.error("Call %s of %s failed", job.id, job.name, exc_info=cause)
    end = Finished(
        job.id, job.name, failure.outcome, clean_text(failure.text), failure=failure.kind
    )
    if job.ticket.writes:
        guess_resources(job)
        end.spoiled = job.ticket.digests()
    return _ending(job, end, exception=cause)


def _unserialisable(job: Job, value: Any, error: Exception) -> Finished:
    """The effect has happened, so later writes go on and the caller still gets the value."""
    log.error("The result of call %s of %s cannot be serialised", job.id, job.name, exc_info=error)
    text = (
        f"The tool did run, but its result cannot be shown ({describe(error)}). "
        "Do not call it again for this result."
    )
    end = Finished(job.id, job.name, "error", clean_text(text), failure=UNSERIALISABLE)
    return _ending(job, end, value, error)


def _whole(value: Any) -> str | None:
    """What the model does not see is kept too, if it can be."""
    try:
        return json.dumps(simplify(value)[0])
    except Exception:
        return None


def _ending(
    job: Job, end: Finished, value: Any = None, exception: BaseException | None = None
) -> Finished:
    end.repairs = job.history.proposal.repairs + (job.arguments.repairs if job.arguments else ())
    if job.began is not None:
        end.duration = time.monotonic() - job.began
        end.taint = _taint(job)
        end.note = _edit_note(job)
    elif job.arguments and not job.history.started:
        end.arguments = job.arguments.json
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
    return f"[A reviewer changed the arguments. The call ran with {as_text(job.valid[1].json)}.]"
