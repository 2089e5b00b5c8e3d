"""The one path of every call.

    admit → schedule → authorize → approve → claim → execute → record

A call is authorized after its wait, not before, so that the check sees what earlier calls did.
"""

import asyncio
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from callsheet.concurrency.callbacks import call_quick
from callsheet.events import CallFinished, CallStarted
from callsheet.journal.calls import CallState
from callsheet.journal.records import Finished, Started
from callsheet.runtime import endings, telemetry
from callsheet.runtime.admission import admit
from callsheet.runtime.execution import execute, take_slot
from callsheet.runtime.failures import Failure, Parked, interrupted
from callsheet.runtime.job import Job
from callsheet.runtime.once import answer_repeat
from callsheet.runtime.permission import authorize, check_decision, needs_approval
from callsheet.runtime.recovery import conclude, interruption, must_not_rerun
from callsheet.runtime.roles import inner_of
from callsheet.runtime.scheduler import wait_for_turn
from callsheet.runtime.session import Session

if TYPE_CHECKING:
    from callsheet.runtime.batch import Batch


async def process(job: Job, batch: "Batch") -> None:
    """Finish a call, or leave it parked behind an approval."""
    with telemetry.call_span(job):
        if end := await _outcome(job, batch):
            await finish(job, end)
        else:
            job.ticket.settle("parked")
            await job.session.lease.commit()


async def _outcome(job: Job, batch: "Batch") -> Finished | None:
    try:
        try:
            end = await _advance(job, batch)
        except Failure as failure:
            end = await conclude(job, failure)
        await batch.confirmed()  # nobody hears of a result that the journal may never hold
    except Parked:
        end = None
    except asyncio.CancelledError:
        has_run = job.began is not None
        why = interrupted(is_read=not job.ticket.writes) if has_run else interruption(job.history)
        end = await conclude(job, why)
    return end


async def _advance(job: Job, batch: "Batch") -> Finished | None:
    # One at a time and in order, so that a call knows the resources of all before it.
    async with batch.admission:
        if job.refusal:
            raise job.refusal
        check_decision(job.history)
        if must_not_rerun(job):
            raise interruption(job.history)
        await admit(job)
    tool, _ = job.valid
    could_leak = tool.options.untrusted and job.history.taint.private  # if the reply is tainted
    if job.ticket.writes or inner_of(tool) or tool.options.once or could_leak:
        await batch.confirmed()
    is_clear = await wait_for_turn(job.ticket, batch.ahead_of(job), tool.options.timeout)
    try:
        await authorize(job)
    except Failure:
        if is_clear:
            raise
        return None  # a call ahead waits for approval, and what it does may change the answer
    if repeat := await answer_repeat(job, claim=False):  # no reviewer need see it
        return repeat
    if await needs_approval(job) or not is_clear:
        return None
    await take_slot(job)
    try:
        if repeat := await answer_repeat(job, claim=True):
            return repeat
        check_decision(job.history)  # it may have expired during the wait
        await _start(job)
        return endings.success(job, await execute(job))
    finally:
        job.session.slots.release()


async def _start(job: Job) -> None:
    tool, _ = job.valid
    job.record(Started(job.id, job.binding(), tool.options.effect))
    if job.ticket.writes:
        await job.session.lease.commit(sync=True)
    job.began = time.monotonic()
    if job.session.emit:
        job.session.emit(CallStarted(job.call()))


async def abandon(session: Session, calls: Iterable[CallState]) -> None:
    """Finish those of `calls` that are open, without running them."""
    for call in calls:
        if not call.finished:
            job = Job(session, call, session.record)
            await finish(job, endings.failure(job, interruption(call)))


async def finish(job: Job, end: Finished) -> None:
    session, call = job.session, end.live
    assert call is not None
    job.end = end
    if scope := session.state.scopes.get(job.id):
        await abandon(session, scope.batch)
    job.record(end)
    telemetry.log_call(session.run_id, end)
    job.ticket.spoiled = end.spoiled
    job.ticket.settle("done")
    if session.emit:
        session.emit(CallFinished(call))
    await session.lease.commit(sync=job.ticket.writes and job.has_started)
    for after in session.rules.after:
        try:
            await call_quick(after, call, job.context)
        except Exception as error:
            session.log_failure(f"An `after` hook raised on call {job.id} of {job.name}", error)
