"""The calls of one reply, from the first that streams in to the last result."""

import asyncio
from collections import Counter
from collections.abc import Mapping

from callsheet.concurrency.callbacks import call_slow
from callsheet.concurrency.cancellation import uninterrupted
from callsheet.errors import ToolError
from callsheet.journal.calls import CallState, Phase
from callsheet.journal.records import Answered, Decided
from callsheet.journal.state import RunState
from callsheet.journal.storage import Journal
from callsheet.policy.approval import decision, has_expired
from callsheet.runtime.builtins import previews
from callsheet.runtime.calls.gate import Withdrawal
from callsheet.runtime.calls.job import Job
from callsheet.runtime.calls.order import Schedule, Ticket
from callsheet.runtime.calls.pipeline import process
from callsheet.runtime.session import Session
from callsheet.tools.options import CallCallback

# After a cancellation, a write under way has this long to finish, and then as long to clean up.
GRACE_SECONDS = 5.0

_POLL_SECONDS = 0.25  # so that a decision need not wait for a slow sibling
_MAX_QUESTIONS = 3  # to an approver about one call, in case its edits are never valid
_NOT_FINAL = (
    "[This did not end the run, because another call in the same reply did not go as you "
    "expected. Read the results, then answer again.]"
)


class Batch:
    """Calls in the pipeline together, each in a task of its own.

    Until `confirm`, their reply may yet be thrown away: writes wait, and what reads have to
    record is kept back. The parked calls of the `previous` batch, which are detached, go on waiting
    in this one. Direct calls have a batch each, and share a `schedule`.
    """

    def __init__(
        self,
        session: Session,
        withdrawal: Withdrawal | None = None,
        previous: "Batch | None" = None,
        schedule: Schedule | None = None,
    ) -> None:
        self._session = session
        self._withdrawal = withdrawal
        self._schedule = schedule or Schedule()
        self._confirmed = asyncio.Event()
        self._jobs: dict[str, tuple[Job, asyncio.Task[None]]] = {}
        for job, task in previous._jobs.values() if previous else ():
            if not job.call.has_ended:
                self._schedule.add(job.ticket)
                self._jobs[job.id] = job, task

    @classmethod
    def reopen(
        cls, session: Session, withdrawal: Withdrawal | None = None, *, with_detached: bool = True
    ) -> "Batch":
        """Take up the open calls."""
        batch = cls(session, withdrawal)
        batch.confirm()
        state = session.state
        for call in (*state.detached, *state.batch) if with_detached else state.batch:
            if end := call.answered:
                ticket = Ticket(state.nonce, call.proposal, call.turn, state="done")
                batch._schedule.add(ticket).spoiled = end.spoiled
            else:
                batch.submit(call)
        return batch

    def submit(self, call: CallState, ticket: Ticket | None = None) -> None:
        """Send a call into the pipeline, behind those submitted before."""
        ticket = ticket or Ticket(self._session.state.nonce, call.proposal, call.turn)
        self._launch(call, self._schedule.add(ticket))

    def confirm(self) -> None:
        """The calls' reply has been recorded."""
        self._confirmed.set()
        for job, _ in self._jobs.values():
            job.confirm()

    async def run(self) -> bool:
        """Take the calls as far as they go, asking the approver if there is one.

        False means that some of them wait for something outside the run.
        """
        session = self._session
        await self.wait()
        if approver := session.config.approver:
            asked = Counter[str]()
            while await self._consult(approver, asked):
                await self.wait()
        return all(call.has_ended for call in session.state.batch)

    async def wait(self) -> None:
        """Return once each call has ended or is parked. No task outlives this, even if it fails."""
        try:
            while tasks := self._advance():
                _, busy = await asyncio.wait(
                    tasks, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_EXCEPTION
                )
                if busy:
                    await self._session.commit()  # so that others can see that slow reads run
        finally:
            await self.abort()

    def cancel(self, *, spare_writes: bool = False) -> list[asyncio.Task[None]]:
        """Cancel the open calls, and return the tasks of the writes that were spared."""
        spared = []
        for job, task in self._jobs.values():
            job.is_stopping = True
            if spare_writes and job.is_invoking and job.call.is_write:
                spared.append(task)
            elif not (job.is_cancelled or job.end):
                job.is_cancelled = True
                task.cancel()
        return spared

    async def abort(self) -> None:
        """Stop the open calls and wait for them, however often the caller is cancelled."""
        if not all(task.done() for _, task in self._jobs.values()):
            spared = self.cancel(spare_writes=not self._session.is_out_of_time)
            await uninterrupted(self._wind_down(spared))

    async def _consult(self, approver: CallCallback, asked: Counter[str]) -> bool:
        """Have an in-process approver decide the calls that wait. False means there were none."""
        session = self._session
        calls = [
            call
            for job, _ in self._jobs.values()
            for call in (job.call, *session.state.inside(job.id))
            if call.phase is Phase.AWAITING_APPROVAL and asked[call.id] < _MAX_QUESTIONS
        ]
        if calls:
            await session.commit()  # an approver may take long
        for call in calls:
            asked[call.id] += 1
            if call.is_pending and (decided := await _ask(session, approver, call)):
                await _record_decision(session, decided)
        return bool(calls)

    def _launch(self, call: CallState, ticket: Ticket) -> None:
        job = Job(self._session, call, self._schedule, ticket, self._confirmed, self._withdrawal)
        self._jobs[call.id] = job, asyncio.create_task(process(job, withdraw))

    def _advance(self) -> list[asyncio.Task[None]]:
        """Raise a task's error, restart the parked calls that have news, and list what is busy."""
        for job, task in list(self._jobs.values()):
            if task.done() and not task.cancelled():
                task.result()
                if job.is_stale:
                    self._launch(job.call, job.ticket)
        return [task for _, task in self._jobs.values() if not task.done()]

    async def _wind_down(self, spared: list[asyncio.Task[None]]) -> None:
        tasks = [task for _, task in self._jobs.values()]
        if spared:
            # After a stop that is not urgent, a write has until its own timeout.
            request = self._session.root.stop_request
            may_finish = self._session.root.is_stopping and not (request and request.is_urgent)
            await asyncio.wait(spared, timeout=None if may_finish else GRACE_SECONDS)
            self.cancel()
        _, late = await asyncio.wait(tasks, timeout=GRACE_SECONDS)
        for task in late:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def withdraw(session: Session, withdrawal: Withdrawal) -> None:
    """End the open calls and answer them, so that the conversation can go on or stop.

    A stop leaves the detached calls open: they belong to earlier turns than the one that it ends.
    """
    is_follow_up = withdrawal == "follow_up"
    if is_follow_up:
        await Batch.reopen(session, "follow_up").wait()
    # What is still open after a follow-up was approved, but would have had to wait again.
    await Batch.reopen(session, "stop", with_detached=is_follow_up).wait()
    if session.state.batch:
        answer(session)


def answer(session: Session, warning: str | None = None) -> None:
    """Put the batch's results into the conversation, within their budgets, and detach the rest."""
    state = session.state
    ends = [call.answered for call in state.batch if call.answered]
    texts = previews(ends, session.result_chars, session.view.given.sent_whole)
    overrules_final = any(end.final for end in ends) and _has_unexpected_outcome(state)
    for end in ends:
        for note in (end.note, _NOT_FINAL if end.final and overrules_final else None):
            if note:
                texts[end.call_id] = f"{note}\n{texts.get(end.call_id, end.text)}"
    texts |= {call.id: _still_waiting(state, call) for call in state.batch if not call.answered}
    if warning:
        last = ends[-1]
        texts[last.call_id] = f"{texts.get(last.call_id, last.text)}\n{warning}"
    session.record(Answered(texts, overrules_final))


def _still_waiting(state: RunState, call: CallState) -> str:
    """What the model is told in place of the result of a call that is still open."""
    phases = {each.phase for each in (call, *state.inside(call.id))}
    if call.joins:
        what = f"is the same as {call.joins.id}, which is still waiting, and has joined it"
    elif Phase.AWAITING_APPROVAL in phases:
        what = "is waiting for a person's approval, and has not been done yet"
    elif Phase.AWAITING_RESULT in phases:
        what = "has started, and is waiting for its result"
    else:
        what = "has not been done yet: it waits behind an earlier call"
    return (
        f"[This call ({call.id}) {what}. You will be told when it ends. Do not make it again, and "
        "do not say that it is done. If the user no longer wants it, call withdraw_waiting_call.]"
    )


def _has_unexpected_outcome(state: RunState) -> bool:
    """Whether a call beside the final answer failed or was edited, unknown to the model."""
    if state.task is None:  # there is no model here that could answer again
        return False
    finals = {call.tool_name for call in state.batch if call.answered and call.answered.final}
    others = [call for call in state.batch if call.tool_name not in finals]
    # A script may well expect a read to fail, and catch that.
    inner = [c for call in others for c in state.inside(call.id) if c.is_write or not c.started]
    return any(
        call.was_edited or not (call.answered and call.answered.outcome == "ok")
        for call in (*others, *inner)
    )


async def _ask(session: Session, approver: CallCallback, call: CallState) -> Decided | None:
    try:
        verdict, reason = await call_slow(approver, call.snapshot(), session.context()), None
    except ToolError as error:
        verdict, reason = False, str(error)
    if not call.is_pending:  # a reviewer elsewhere was quicker
        return None
    edits = verdict if isinstance(verdict, Mapping) else None
    is_late = call.held is not None and has_expired(call.held)
    approved = (verdict is True or edits is not None) and not is_late
    return decision(call, approved=approved, by="approver", reason=reason, edits=edits)


async def _record_decision(session: Session, decided: Decided) -> None:
    """Store it as any reviewer's is stored, so that an earlier decision elsewhere stands."""

    def judge(journal: Journal) -> Decided | None:
        return decided if journal.state.calls[decided.call_id].allows(decided) else None

    await session.commit()
    await session.store.decide(session.run_id, judge)
    await session.refresh()
