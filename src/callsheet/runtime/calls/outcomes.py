"""From a value or a failure to the record of a call's end: masked, tainted and annotated."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any

from callsheet.errors import ToolError, UsageError, describe
from callsheet.journal.calls import CallState
from callsheet.journal.records import Finished, News
from callsheet.journal.storage import Journal, Storage, call_in
from callsheet.messages import CLEAN, File, Taint, images_and_documents
from callsheet.policy.approval import settlement
from callsheet.policy.origin import passed_on, vouched_by
from callsheet.policy.scrub import Scrubber
from callsheet.policy.scrub.scrubber import MASK, Reveal, ScrubberChain
from callsheet.runtime.calls.arguments import recall_resources, restore
from callsheet.runtime.calls.failures import Failure, TimedOut
from callsheet.runtime.calls.job import Job
from callsheet.runtime.session import Session
from callsheet.text import clean_text
from callsheet.tools.arguments import Arguments
from callsheet.tools.problems import InvalidArguments, Problem
from callsheet.tools.results import JsonValue, Result, as_text, simplify
from callsheet.tools.tool import Tool
from callsheet.tools.wording import quote, shorten

_ARGUMENT_CHARS = 200
_REPEATED = "[This was done before, so it was not run again. This is the first call's result.]"
_MASKED = f"[Secrets in this result were masked as {MASK}. Never put a mask into a call.]"
_JOINED = "[This joined an identical call that had not answered you. This is that call's result.]"


def success(job: Job, value: Any) -> Finished:
    """The end of a call whose tool, or whose `reconcile`, returned `value`."""
    tool, arguments = job.valid
    try:
        shown = tool.invoker.shown(value, arguments)
        end = _rendered(job.id, job.name, value, shown, job.session.scrubber, tool.options.reveal)
    except Exception as error:
        return _unserialisable(job, value, error)
    return _completed(job, end, value)


def failure(job: Job, failure: Failure) -> Finished:
    """The end of a call that was refused, failed or is in doubt."""
    cause = failure.cause
    if cause and not isinstance(cause, ToolError | TimedOut):
        job.session.log_failure(f"Call {job.id} of {job.name} failed", cause)
    end = _failed(job.id, job.name, failure, job.session.scrubber)
    if isinstance(cause, InvalidArguments) and failure.kind == "invalid_arguments":
        mask = job.session.scrubber.text  # the model chose any name that is unknown
        end.problems = tuple((mask(each.parameter), each.kind) for each in cause.problems)
        # The message quotes a value apart from its name, where no rule would know it for a secret.
        for secret in _secrets_in(job.call.arguments, cause.problems, job.session.scrubber):
            end.text = end.text.replace(quote(secret), "a secret")
    return _completed(job, end, exception=cause)


def _secrets_in(
    arguments: Any, problems: Iterable[Problem], scrubber: ScrubberChain
) -> Iterator[Any]:
    """The faulty values that would be masked under their parameters' names."""
    for problem in problems:
        with suppress(LookupError, TypeError):  # the path is of something that was not sent
            field = {problem.parameter: reduce(getitem, problem.path, arguments)}
            if scrubber.data(field) != field:
                yield from field.values()


def replayed(job: Job, result: Finished) -> Finished:
    """The end of a call that is answered with an earlier call's result, or one from outside."""
    end = replace(result, at=time.time(), call_id=job.id, tool=job.name, duration=None, spoiled=())
    if job.call.settled:
        # Whoever settled it may have known neither this agent's scrubbers nor its deps.
        end = masked(end, job.call, job.session.scrubber)
    else:
        end.note, end.was_unknown = _JOINED if job.call.joins else _REPEATED, False
    return _completed(job, end, job.call.ended_as(end).value)


def reported_late(session: Session, call: CallState, result: Finished) -> Finished:
    """The result of a call that the model had heard was waiting or unknown, ready to be told."""
    if not call.was_settled_late:
        return result
    end = masked(result, call, session.scrubber)
    end.vouched = _vouched(session, call, session.catalog.find(call.tool_name), None, end)
    _note_masks(end)
    return end


def masked(result: Finished, call: CallState, scrubber: ScrubberChain) -> Finished:
    """A result that came from outside, with this run's secrets masked too."""
    end, reveal = replace(result), result.outcome == "ok" and _reveal_of(call)
    plain = json.loads(end.text) if end.is_json else end.text
    end.text = as_text(_mask(end, plain, scrubber, reveal))
    end.value = end.value and json.dumps(_mask(end, json.loads(end.value), scrubber, reveal))
    _mask_documents(end, scrubber, reveal)
    return end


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
        notes += _listed(job, end, edited)
    effects = [call for call in inner if call.is_write and call.is_spent]
    if end.outcome != "ok" and effects:  # or the model would ask for them again
        lead = "These of its calls have, or may have, taken effect. Do not repeat them:"
        end.text = "\n".join([lead, *_listed(job, end, effects), "", end.text])
        end.had_effect = True
        end.live = end.live and replace(end.live, reason=end.text)
    elif unknown := [call for call in effects if call.result and call.result.outcome == "unknown"]:
        notes += ["[These calls may or may not have taken effect. Do not repeat them:]"]
        notes += _listed(job, end, unknown)
    end.note = "\n".join(notes) or None
    if scope := state.scopes.get(job.id):
        end.taint |= scope.taint
        end.vouched += passed_on(scope, end.text)
    _note_masks(end)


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
        call = call_in(journal.state, run_id, call_id)
        chain = scrubber or ScrubberChain([] if _reveal_of(call) is True else [Scrubber()])
        result = _from_outside(call, outcome, chain)
        return settlement(call, result, by, is_running=journal.is_running)

    await store.decide(run_id, judge)


def _from_outside(call: CallState, outcome: object, scrubber: ScrubberChain) -> Finished:
    if isinstance(outcome, Failure):
        end = replace(_failed(call.id, call.tool_name, outcome, scrubber), outcome="error")
    else:
        shown = outcome.content if isinstance(outcome, Result) else outcome
        try:
            end = _rendered(call.id, call.tool_name, outcome, shown, scrubber, _reveal_of(call))
        except ValueError as error:
            raise UsageError(
                f"The value cannot be a result, so nothing was settled: {error}."
            ) from None
    for record in (call.started, call.answered):  # format 1 has the taint only in the latter
        end.taint |= record.taint if record else CLEAN
    return end


def _failed(call_id: str, tool: str, failure: Failure, scrubber: ScrubberChain) -> Finished:
    end = Finished(call_id, tool, failure.outcome, "", failure=failure.kind)
    end.text = _mask(end, clean_text(failure.text), scrubber)
    return end


def _rendered(
    call_id: str, tool: str, value: Any, shown: Any, scrubber: ScrubberChain, reveal: Reveal
) -> Finished:
    """`shown` is the part of `value` that the model sees."""
    plain, files = simplify(shown)
    end = Finished(call_id, tool, "ok", "")
    plain = _mask(end, plain, scrubber, reveal)
    is_captioned = bool(files) and _is_text_and_files(shown)
    if is_captioned and isinstance(plain, list):
        plain = "\n".join(map(str, plain))  # as JSON, its lines and quotes would be escaped
    end.text = as_text(plain)
    end.is_json = end.text is not plain
    if files:
        end.images, end.documents = images_and_documents(files)
        _mask_documents(end, scrubber, reveal)
        if any(document.untrusted for document in end.documents):
            end.taint |= Taint(tool)
    if is_captioned or shown is not value:
        end.has_data = isinstance(value, Result)
        whole = {"content": value.content, "data": value.data} if end.has_data else value
        try:  # what the model does not see is kept too, if it can be
            end.value = json.dumps(_mask(end, simplify(whole)[0], scrubber, reveal))
        except Exception:
            end.has_data = False
    return end


def _is_text_and_files(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(part, str | File) for part in value)


def _reveal_of(call: CallState) -> Reveal:
    return call.started.reveal if call.started else False


def _mask(end: Finished, part: Any, scrubber: ScrubberChain, reveal: Reveal = False) -> Any:
    """A part of `end`, masked. If that changes it, `end` is marked as bringing in a mask."""
    clean = scrubber.data(part, reveal)
    if clean is not part and clean != part:
        end.taint |= Taint(masked=end.tool)
    return clean


def _mask_documents(end: Finished, scrubber: ScrubberChain, reveal: Reveal) -> None:
    """Text files are masked like any other text. Other formats cannot be."""
    end.documents = tuple(
        replace(document, data=clean.encode())
        if (text := document.text) and (clean := _mask(end, text, scrubber, reveal)) != text
        else document
        for document in end.documents
    )


def _note_masks(end: Finished) -> None:
    """Tell the model, if it is about to see a mask."""
    note = end.note or ""
    if end.taint.masked and _MASKED not in note:
        texts = [end.text, note, *(document.text or "" for document in end.documents)]
        if any(MASK in text for text in texts):
            end.note = f"{note}\n{_MASKED}".lstrip()


def _unserialisable(job: Job, value: Any, error: Exception) -> Finished:
    """The effect has happened, so later writes go on and the caller still gets the value."""
    job.session.log_failure(f"The result of call {job.id} of {job.name} has no JSON form", error)
    text = (
        f"The tool did run, but its result cannot be shown ({describe(error)}). "
        "Do not call it again for this result."
    )
    end = _failed(job.id, job.name, Failure("error", "unserialisable", text), job.session.scrubber)
    end.had_effect = True
    return _completed(job, end, value, error)


def _completed(
    job: Job, end: Finished, value: Any = None, exception: BaseException | None = None
) -> Finished:
    """Add what every kind of end has."""
    call = job.call
    end.repairs = call.proposal.repairs + (job.arguments.repairs if job.arguments else ())
    end.final = end.outcome == "ok" and job.tool is not None and job.tool.options.final
    end.vouched = _vouched(job.session, call, job.tool, job.arguments, end)
    if job.began is not None:
        end.duration = time.monotonic() - job.began
    if call.started:
        end.taint = end.taint | call.started.taint | taint_of(job.tool)
        if call.was_edited:
            used = as_text(_mask(end, call.started.binding.arguments, job.session.scrubber))
            end.note = f"[A reviewer changed the arguments. The call ran with {used}.]"
    elif job.arguments:
        end.arguments = job.arguments.json
    _note_masks(end)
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


def _vouched(
    session: Session, call: CallState, tool: Tool | None, arguments: Arguments | None, end: Finished
) -> tuple[tuple[str, str], ...]:
    if not (tool and tool.options.vouches and end.outcome == "ok"):
        return ()
    # A call that was settled, or that joined another, ends without having been admitted.
    admitted = call.joins or call
    if arguments is None and admitted.binding:
        with suppress(ToolError, UsageError):
            arguments = restore(tool, admitted).arguments
    return vouched_by(end, session.root, call, tool, arguments) if arguments else ()


def _listed(job: Job, end: Finished, calls: Iterable[CallState]) -> list[str]:
    masked = ((call, _mask(end, call.arguments, job.session.scrubber)) for call in calls)
    return [
        f"- {call.tool_name} {shorten(as_text(arguments), _ARGUMENT_CHARS)}"
        for call, arguments in masked
    ]
