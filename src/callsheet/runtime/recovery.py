"""Calls that may have taken effect: finding out whether they did."""

import asyncio

from callsheet.concurrency.callbacks import call_slow
from callsheet.errors import ToolError
from callsheet.journal.calls import CallState
from callsheet.journal.records import Finished
from callsheet.policy.doubt import leaves_doubt
from callsheet.runtime import endings
from callsheet.runtime.bindings import restore
from callsheet.runtime.failures import Failure, from_exception, interrupted, not_started
from callsheet.runtime.job import Job
from callsheet.runtime.roles import inner_of
from callsheet.runtime.scheduler import wait_for_stragglers


def interruption(call: CallState) -> Failure:
    """What the journal can say of a call that will not be carried on."""
    if call.started:
        return interrupted(is_read=call.started.effect == "read")
    return not_started("it was not approved" if call.is_pending else "the run was interrupted")


def must_not_rerun(job: Job) -> bool:
    """Whether a call began before a crash and, as it was or is now declared, is a write."""
    started = job.history.started
    if started is None or (job.tool and inner_of(job.tool)):
        return False
    return "write" in (started.effect, job.tool and job.tool.options.effect)


async def conclude(job: Job, failure: Failure) -> Finished:
    """The record of a failed call, after its tool's `reconcile` has had a say."""
    started = job.history.started
    if started and started.effect != "read" and job.began is None:
        failure = interruption(job.history)  # whatever stops it now, it may have run then
    if failure.outcome == "unknown" and job.has_started:
        try:
            value = await _reconcile(job)
        except ToolError as error:
            # A thread that is still running may yet do what it has not done so far.
            if not (leaves_doubt(error) or await wait_for_stragglers(job.ticket, 0)):
                failure = from_exception(error, may_have_run=False)
        except Exception as error:
            job.session.log_failure(f"Reconciling call {job.id} of {job.name} failed", error)
        else:
            if value is not None:
                return endings.success(job, value)
    return endings.failure(job, failure)


async def _reconcile(job: Job) -> object:
    tool = job.tool
    if tool is None or tool.options.reconcile is None:
        return None
    if job.arguments is None:
        try:
            job.given, job.arguments, _ = restore(tool, job.history)
        except ToolError:  # which must not pass for the verdict that the call had no effect
            return None
    async with asyncio.timeout(tool.options.timeout):
        return await call_slow(tool.options.reconcile, job.call(), job.context)
