"""The one path of every call.

    admit → schedule → authorize → approve → claim → execute → record

A call is authorized after its wait, not before, so that the check sees what earlier calls did.
"""

import asyncio
import logging
import time
from typing import TYPE_CHECKING

from callsheet.concurrency.callbacks import call_quick
from callsheet.events import CallFinished, CallStarted
from callsheet.journal.records import Finished, Started
from callsheet.journal.state import CallState
from callsheet.runtime import endings
from callsheet.runtime.admission import admit
from callsheet.runtime.execution import execute, take_slot
from callsheet.runtime.failures import Failure, interrupted, not_started
from callsheet.runtime.job import Job
from callsheet.runtime.permission import authorize, check_decision, needs_approval
from callsheet.runtime.scheduler import wait_for_turn

if TYPE_CHECKING:
    from callsheet.runtime.batch import Batch

log = logging.getLogger("callsheet")


async def process(job: Job, batch: "Batch") -> None:
    """Finish a call, or leave it parked behind an approval."""
    try:
        end = await _advance(job, batch)
    except Failure as failure:
        end = endings.failure(job, failure)
    except asyncio.CancelledError:
        has_run = job.began is not None
        why = interrupted(is_read=not job.ticket.writes) if has_run else interruption(job.history)
        end = endings.failure(job, why)
    if end is None:
        job.ticket.settle("parked")
    else:
        await finish(job, end)


async def _advance(job: Job, batch: "Batch") -> Finished | None:
    # One at a time and in order, so that a call knows the resources of all before it.
    async with batch.admission:
        if job.refusal:
            raise job.refusal
        check_decision(job.history)
        if job.history.started and job.history.started.effect == "write":
            raise interruption(job.history)
        await admit(job)
    tool, _ = job.valid
    if job.ticket.writes:
        await batch.confirmed()
    is_clear = await wait_for_turn(job.ticket, batch.ahead_of(job), tool.options.timeout)
    await authorize(job)
    if await needs_approval(job) or not is_clear:
        return None
    await take_slot(job)
    try:
        await _claim(job)
        return endings.success(job, await execute(job))
    finally:
        job.session.slots.release()


async def _claim(job: Job) -> None:
    tool, _ = job.valid
    job.record(Started(job.id, job.binding(), tool.options.effect))
    if job.ticket.writes:
        await job.session.lease.commit(sync=True)
    job.began = time.monotonic()
    if job.session.emit:
        job.session.emit(CallStarted(job.call()))


async def finish(job: Job, end: Finished) -> None:
    session, call = job.session, end.live
    assert call is not None
    job.is_finished = True
    job.record(end)
    job.ticket.spoiled = end.spoiled
    job.ticket.settle("done")
    if session.emit:
        session.emit(CallFinished(call))
    await session.lease.commit(sync=job.ticket.writes and job.began is not None)
    for after in session.rules.after:
        try:
            await call_quick(after, call, job.context)
        except Exception:
            log.exception("An `after` hook raised on call %s of %s", job.id, job.name)


def interruption(call: CallState) -> Failure:
    """What the journal can say of a call that will not be carried on."""
    if call.started:
        return interrupted(is_read=call.started.effect == "read")
    return not_started("it was not approved" if call.is_pending else "the run was interrupted")
