"""`once=`: a repeated call is answered from the first, and does not run."""

import asyncio
import time

from callsheet.errors import UsageError
from callsheet.journal.calls import CallState
from callsheet.journal.records import Finished
from callsheet.journal.state import RunState
from callsheet.journal.storage import Claim
from callsheet.runtime import endings
from callsheet.runtime.bindings import is_same_call
from callsheet.runtime.failures import DO_NOT_RETRY, MAY_HAVE_TAKEN_EFFECT, Failure, blocked
from callsheet.runtime.job import Job
from callsheet.runtime.spent import first_spent
from callsheet.text import digest

_FIRST_POLL_SECONDS = 0.01
_LAST_POLL_SECONDS = 1.0


async def answer_repeat(job: Job, *, claim: bool) -> Finished | None:
    """The answer to a repeat. With `claim`, a call that is none takes its key for itself."""
    tool, arguments = job.valid
    if not tool.options.once:
        return None
    catalog = job.session.catalog
    if tool.options.once is True:
        first = first_spent(job.session.state, tool, arguments.json, catalog)
    else:
        first = await _first_with_key(job, claim)
    if first is None:
        return None
    if not is_same_call(first, tool, arguments, catalog):
        raise _refused("with other arguments")
    if first.finished is None or first.finished.outcome == "unknown":
        text = f"This call was made before and was not run again. {MAY_HAVE_TAKEN_EFFECT}"
        raise Failure("unknown", "repeat", text)
    return endings.repeat(job, first.finished, first.snapshot().value)


async def _first_with_key(job: Job, claim: bool) -> CallState | None:
    session, (key, *former_keys) = job.session, _keys(job)
    mine = Claim(session.run_id, job.id)
    for former in former_keys:
        holder = await session.store.claimant(former)
        if holder and holder != mine and (first := await _outcome_of(job, holder)):
            return first
    while (holder := await session.store.claimant(key)) != mine:
        if holder and (first := await _outcome_of(job, holder)):
            return first
        if not claim:
            break
        await session.lease.commit()  # so that the claim never points to an unrecorded call
        if await session.store.claim(key, mine, replacing=holder):
            break
    return None


def _keys(job: Job) -> list[str]:
    """Digests, as a template may have put the caller's deps in the key."""
    tool, arguments = job.valid
    try:
        key = tool.invoker.once_key(arguments.values, job.session.deps)
    except UsageError as error:
        raise blocked(error) from None
    return [digest(name, key) for name in job.session.catalog.names_of(tool)]


async def _outcome_of(job: Job, holder: Claim) -> CallState | None:
    """The holder's call, once it has ended or can get no further; `None` if its key is free."""
    timeout = job.valid[0].options.timeout
    began, pause = time.monotonic(), _FIRST_POLL_SECONDS
    while True:
        call, is_running = await _look_up(job, holder)
        if call.finished:
            return call if call.is_spent else None
        if not is_running or (timeout is not None and time.monotonic() - began > timeout):
            break
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LAST_POLL_SECONDS)
    if call.started is None:  # its run may be resumed at any moment, so the key stays there
        text = f"This is about to be done by run {holder.run_id}, so it was not done here."
        raise Failure("denied", "repeat", text)
    return call


async def _look_up(job: Job, holder: Claim) -> tuple[CallState, bool]:
    if holder.run_id == job.session.run_id:
        state, is_running = job.session.state, True
    else:
        journal = await job.session.store.read(holder.run_id)
        state = RunState(journal.records if journal else ())
        is_running = journal is not None and journal.is_running
    if holder.call_id not in state.calls:
        raise _refused("in a run that has since been deleted")
    return state.calls[holder.call_id], is_running


def _refused(how: str) -> Failure:
    text = f"This may be done only once, and it was already asked for {how}. {DO_NOT_RETRY}"
    return Failure("denied", "repeat", text)
