"""The calls of one reply, from the first that streams in to the last result."""

import asyncio
from collections.abc import Iterator
from itertools import takewhile

from callsheet.journal.calls import CallState
from callsheet.journal.records import Answered, Record
from callsheet.messages import Taint
from callsheet.runtime.bounds import bound
from callsheet.runtime.failures import Failure
from callsheet.runtime.job import Job
from callsheet.runtime.permission import consult
from callsheet.runtime.pipeline import abandon, process
from callsheet.runtime.recovery import interruption
from callsheet.runtime.scheduler import Ticket
from callsheet.runtime.session import Session

_GRACE_SECONDS = 5.0


class Batch:
    """Calls in the pipeline together.

    Until `confirm`, their reply may yet be thrown away: writes wait, and what reads have to
    record is kept back.
    """

    def __init__(self, session: Session) -> None:
        self.admission = asyncio.Lock()
        self._session = session
        self._tickets: list[Ticket] = []
        self._tasks: dict[asyncio.Task[None], Job] = {}
        self._kept_back: list[Record] = []
        self._confirmed = asyncio.Event()

    @classmethod
    def reopen(cls, session: Session, *, withdraw: bool = False) -> "Batch":
        """Take up the open calls of the last reply; with `withdraw`, only those with a decision."""
        batch = cls(session)
        batch.confirm()
        for call in session.state.batch:
            if call.finished:
                ticket = Ticket(session.state.nonce, call.proposal, spoiled=call.finished.spoiled)
                ticket.settle("done")
                batch._tickets.append(ticket)
            else:
                calls = (call, *session.state.inside(call.proposal.id))
                is_wanted = not withdraw or any(each.is_decided for each in calls)
                batch.submit(call, refusal=None if is_wanted else interruption(call))
        return batch

    def submit(self, call: CallState, refusal: Failure | None = None) -> None:
        job = Job(self._session, call, self._record, refusal)
        self._tickets.append(job.ticket)
        self._tasks[asyncio.create_task(process(job, self))] = job

    def add_taint(self, taint: Taint) -> None:
        """For calls that were submitted before their reply's own taint was known."""
        for job in self._tasks.values():
            job.history.taint |= taint

    def confirm(self) -> None:
        self._confirmed.set()
        for record in self._kept_back:
            self._session.record(record)

    async def confirmed(self) -> None:
        await self._confirmed.wait()

    def ahead_of(self, job: Job) -> Iterator[Ticket]:
        return takewhile(lambda ticket: ticket is not job.ticket, self._tickets)

    async def wait(self) -> None:
        """Return once each call is finished or parked. No task outlives this, even if it fails."""
        if not self._tasks:
            return
        try:
            await asyncio.wait(self._tasks, return_when=asyncio.FIRST_EXCEPTION)
        finally:
            await self.abort()
        for task in self._tasks:
            if not task.cancelled():
                task.result()

    def cancel(self) -> None:
        for task, job in self._tasks.items():
            if not (job.is_cancelled or job.end):
                job.is_cancelled = True
                task.cancel()

    async def abort(self) -> None:
        """Cancel the open calls. Their clean-up and the `after` hooks get a moment to finish."""
        if all(task.done() for task in self._tasks):
            return
        self.cancel()
        _, late = await asyncio.wait(self._tasks, timeout=_GRACE_SECONDS)
        for task in late:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _record(self, record: Record) -> None:
        if self._confirmed.is_set():
            self._session.record(record)
        else:
            self._kept_back.append(record)


async def settle(session: Session, batch: Batch) -> bool:
    """Run a batch, asking the approver if there is one. False means that it waits for approval."""
    await batch.wait()
    while session.rules.approver and session.state.pending:
        await consult(session, session.rules.approver)
        await Batch.reopen(session).wait()
    return all(call.finished for call in session.state.batch)


async def withdraw(session: Session) -> None:
    """Make way for something new. Of the open calls, only those that a person decided go on."""
    if session.state.batch:
        await Batch.reopen(session, withdraw=True).wait()
        await give_up(session)


async def give_up(session: Session) -> None:
    """Answer whatever is open without running it, so that the history is valid."""
    await abandon(session, session.state.batch)
    if session.state.batch:
        answer(session)


def answer(session: Session, warning: str | None = None) -> None:
    """Put the results of a finished batch into the conversation, within their budgets."""
    ends = [call.finished for call in session.state.batch if call.finished]
    texts = bound(ends, session.result_chars)
    for end in ends:
        if end.note:
            texts[end.call_id] = f"{end.note}\n{texts.get(end.call_id, end.text)}"
    if warning:
        last = ends[-1]
        texts[last.call_id] = f"{texts.get(last.call_id, last.text)}\n{warning}"
    session.record(Answered(texts))
