"""Whether a call may run: availability, authorization and approval."""

import time
from collections.abc import Mapping

from callsheet.concurrency.callbacks import call_quick, call_slow
from callsheet.errors import ToolError
from callsheet.journal.calls import CallState
from callsheet.journal.records import Decided, Held
from callsheet.policy.approval import decision, has_expired, taint_reason
from callsheet.runtime.bindings import is_same_call
from callsheet.runtime.failures import DO_NOT_RETRY, Failure, blocked
from callsheet.runtime.job import Job
from callsheet.runtime.roles import is_builtin
from callsheet.runtime.session import Session
from callsheet.tools.options import CallCallback


def check_decision(call: CallState) -> None:
    """Raise the `Failure` of a call that was denied, or not run in the time allowed."""
    if call.decided and not call.decided.approved:
        why = f": {call.decided.reason}" if call.decided.reason else "."
        raise Failure("denied", "denied", f"This call was denied{why}\n{DO_NOT_RETRY}")
    if call.held and not call.started and has_expired(call.held):
        raise Failure("denied", "expired", "This call did not run: its approval request expired.")


async def authorize(job: Job) -> None:
    tool, _ = job.valid
    if is_builtin(tool):
        return
    if not await job.session.is_available(tool):
        raise Failure(
            "denied",
            "unavailable",
            f"{job.history.proposal.name} is not available now. Use the tools you are offered.",
        )
    for check in (*job.session.rules.authorize, tool.options.authorize):
        if check and not await _ask(check, job):
            raise Failure("denied", "unauthorized", f"This call is not authorized. {DO_NOT_RETRY}")


async def needs_approval(job: Job) -> bool:
    """Whether the call must wait for a person. If so, the request is recorded."""
    if job.history.started:  # it was let through before the crash, and is safe to run again
        return False
    held, repeats = job.history.held, _unknown_twin(job)
    if held and job.is_approved and repeats in (None, held.repeats):
        return False
    reason = await _reason(job, repeats)
    if reason is None:
        return False
    binding = job.binding()
    if not (held and job.history.is_pending and held.binding == binding):
        expiry = job.session.rules.approval_expiry
        expires = None if expiry is None else time.time() + expiry
        job.record(Held(job.id, binding, reason, expires, repeats, job.call(reason=reason)))
    return True


async def consult(session: Session, approver: CallCallback) -> None:
    """Have an in-process approver decide each pending call."""
    for call in session.state.pending:
        if decided := await _verdict(session, approver, call):
            await session.record_decision(decided)


async def _reason(job: Job, repeats: str | None) -> str | None:
    tool, _ = job.valid
    if repeats:
        return f"it repeats call {repeats}, which may have taken effect"
    if reason := taint_reason(tool, job.history.taint):
        return reason
    if job.history.is_pending and job.history.held:
        return job.history.held.reason
    if job.history.held:
        return "its arguments have changed since they were approved"
    if tool.options.approval and await _ask(tool.options.approval, job):
        return "the tool requires approval"
    return None


def _unknown_twin(job: Job) -> str | None:
    """The id of the last identical call, if nobody knows whether that one took effect."""
    tool, arguments = job.valid
    for call in reversed(job.session.state.unknown):
        if is_same_call(call, tool, arguments, job.session.catalog):
            return call.proposal.id
    return None


async def _ask(check: CallCallback, job: Job) -> bool:
    try:
        return bool(await call_quick(check, job.call(), job.context))
    except Exception as error:
        raise blocked(error) from None


async def _verdict(session: Session, approver: CallCallback, call: CallState) -> Decided | None:
    try:
        answer, reason = await call_slow(approver, call.snapshot(), session.context), None
    except ToolError as error:
        answer, reason = False, str(error)
    edits = answer if isinstance(answer, Mapping) else None
    # Expiry is left to the pipeline, which tells the model of it.
    approved = (answer is True or edits is not None) and not (call.held and has_expired(call.held))
    return decision(call, approved=approved, by="approver", reason=reason, edits=edits)
