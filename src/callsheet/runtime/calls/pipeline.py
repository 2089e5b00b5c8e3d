"""The one path of every call: ask the gate, do what it says, and ask again."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeAlias, assert_never

from callsheet.calls import Call
from callsheet.concurrency.callbacks import call_quick
from callsheet.errors import Pending
from callsheet.events import CallFinished, CallStarted, CallWaiting
from callsheet.journal.calls import Phase
from callsheet.journal.records import Deferred, Finished, Held, Joined, Started
from callsheet.policy.origin import provenance
from callsheet.runtime import telemetry
from callsheet.runtime.builtins import is_builtin
from callsheet.runtime.calls import execution, failures, gate, outcomes
from callsheet.runtime.calls.arguments import admit, recall_resources
from callsheet.runtime.calls.failures import Failure, Parked
from callsheet.runtime.calls.gate import Check, Withdrawal, next_action
from callsheet.runtime.calls.job import Job
from callsheet.runtime.calls.once import RepeatCheck
from callsheet.runtime.config import composite_of
from callsheet.runtime.session import Session
from callsheet.tools.options import CallCallback

# Ends the open calls of a session. It is passed in because it needs a batch, which needs this.
WithdrawAll: TypeAlias = Callable[[Session, Withdrawal], Awaitable[None]]


async def process(job: Job, withdraw_all: WithdrawAll) -> None:
    """Take a call as far as it can go: to its end, or to where it has to wait."""
    with telemetry.call_span(job):
        await _Pipeline(job, withdraw_all).process()


class _Pipeline:
    def __init__(self, job: Job, withdraw_all: WithdrawAll) -> None:
        self._job = job
        self._session = job.session
        self._facts = job.facts
        self._repeats = RepeatCheck(job)
        self._withdraw_all = withdraw_all
        self._is_first_start = job.call.started is None
        self._begins_to_wait = False

    async def process(self) -> None:
        job = self._job
        try:
            end = await self._advance()
            await job.confirmed.wait()  # nobody hears of a result that the journal may never hold
        except asyncio.CancelledError:
            end = await self._cancelled()
        finally:
            if self._facts.has_slot:
                self._session.slots.release()
        await (self._finish(end) if end else self._park())

    async def _advance(self) -> Finished | None:
        """The call's end, or `None` if it has to wait."""
        job, facts = self._job, self._facts
        while True:
            facts.now, facts.is_stopping = time.time(), self._session.root.is_stopping
            match action := next_action(job.call, facts):
                case Check():
                    await self._check(action)
                case gate.Run():
                    try:
                        return await self._run()
                    except Pending as pending:
                        await self._defer(pending)
                    except Parked:
                        return None
                case gate.Wait():
                    return None
                case gate.Hold():
                    self._hold(action)
                    return None
                case gate.Join():
                    await job.confirmed.wait()  # only the run's state can link two calls
                    job.record(Joined(job.id, action.call_id))
                case gate.Replay():
                    return outcomes.replayed(job, action.result)
                case gate.Refuse():
                    return outcomes.failure(job, action.failure)
                case gate.Reconcile():
                    end = await execution.reconcile(job, action.failure)
                    await self._session.refresh()
                    if job.call.news == facts.news:  # or else it was settled meanwhile
                        return end
                case gate.Withdraw():
                    await self._withdraw_inner("follow_up")
                    return outcomes.failure(job, failures.interrupted(is_composite=True))
                case _:
                    assert_never(action)

    async def _cancelled(self) -> Finished | None:
        job, facts = self._job, self._facts
        if job.began is not None and not job.call.deferred:
            why = failures.interrupted(
                is_write=job.call.is_write, is_composite=job.call.is_composite
            )
            return await execution.reconcile(job, why)
        if job.call.started and job.began is None and self._is_first_start:
            return outcomes.failure(job, failures.withdrawn(was_held=False))  # never invoked
        # A detached call belongs to an earlier turn, and a waiting direct call outlives its caller.
        if job.call.is_detached or (job.call.is_direct and (job.call.held or job.call.deferred)):
            return None
        facts.withdrawal, facts.news = "stop", job.call.news
        return await self._advance()

    async def _check(self, check: Check) -> None:
        job, facts = self._job, self._facts
        found: object = True
        try:
            match check:
                case Check.ARGUMENTS:
                    async with job.schedule.admission:
                        await admit(job)
                case Check.ORDER:
                    found = await self._wait_for_turn()
                case Check.AUTHORIZATION:
                    await self._authorize()
                case Check.REPEAT:
                    found = await self._repeats.look_up()
                case Check.ORIGIN:
                    found = provenance(self._session.root, job.call, *job.valid)
                case Check.APPROVAL:
                    found = await self._wants_approval()
                case Check.SLOT:
                    await execution.take_slot(job)
                    facts.earlier = None  # another call may have started during the wait
                case Check.KEY:
                    if not (found := await self._repeats.claim()):
                        facts.earlier = None
        except Failure as failure:
            found = failure
        setattr(facts, check, found)

    async def _wait_for_turn(self) -> bool:
        job, (tool, _) = self._job, self._job.valid
        # Only a plain read may start while its reply still streams. One that could carry private
        # data out waits too, since the reply may yet turn out to be tainted.
        could_leak = tool.options.untrusted and job.call.taint.private
        if job.ticket.writes or composite_of(tool) or tool.options.once or could_leak:
            await job.confirmed.wait()
        return await job.schedule.wait_for_turn(job.ticket, tool.options.timeout)

    async def _authorize(self) -> None:
        tool, _ = self._job.valid
        if is_builtin(tool):
            return
        if not await self._session.is_available(tool):
            raise failures.unavailable(self._job.call.proposal.name)
        for check in (*self._session.config.authorize, tool.options.authorize):
            if check and not await self._ask(check):
                raise failures.unauthorized()

    async def _wants_approval(self) -> bool | str:
        approval = self._job.valid[0].options.approval
        answer = approval is not None and await self._ask(approval)
        return self._session.scrubber.text(answer) if isinstance(answer, str) else answer

    async def _ask(self, check: CallCallback) -> bool | str:
        """A check's answer as a truth value, or as the reason that it gave."""
        try:
            answer = await call_quick(check, self._job.snapshot(), self._job.context())
            return answer if answer and isinstance(answer, str) else bool(answer)
        except Exception as error:
            raise failures.blocked(error) from None

    def _hold(self, hold: gate.Hold) -> None:
        job, expiry = self._job, self._session.config.approval_expiry
        (tool, _), earlier = job.valid, hold.repeats or gate.NO_EARLIER
        held = Held(
            job.id,
            job.binding(),
            hold.reason,
            expires=None if expiry is None else time.time() + expiry,
            repeats=earlier.call_id,
            repeats_in=earlier.run_id,
            is_edited=job.is_edited,
            sources=self._facts.provenance.sources if self._facts.provenance else {},
            live=job.snapshot(reason=hold.reason),
            description=tool.description,
            parameters=tool.parameters,
        )
        job.record(held)
        self._begins_to_wait = True

    async def _run(self) -> Finished:
        job, session, (tool, _) = self._job, self._session, self._job.valid
        started = Started(
            job.id,
            job.binding(),
            tool.options.effect,
            is_composite=composite_of(tool) is not None,
            taint=outcomes.taint_of(tool),
            reveal=not session.config.scrubbers or tool.options.reveal,
        )
        # An attempt before a crash may have gone through, whatever this one does.
        in_doubt = job.call.is_write
        job.record(started)
        if job.ticket.writes:
            await session.commit(sync=True)
        if session.root.is_stopping and self._is_first_start:  # the commit has just found that
            return outcomes.failure(job, failures.withdrawn(was_held=False))
        job.began = time.monotonic()
        if session.emit:
            session.emit(CallStarted(job.snapshot()))
        try:
            return outcomes.success(job, await execution.execute(job, in_doubt=in_doubt))
        except Failure as failure:
            return await execution.reconcile(job, failure)

    async def _defer(self, pending: Pending) -> None:
        job = self._job
        expires = None if pending.timeout is None else time.time() + pending.timeout
        job.record(Deferred(job.id, outcomes.pending_data(job, pending.data), expires))
        self._begins_to_wait = True
        await job.confirmed.wait()
        await self._session.commit(sync=True)

    async def _withdraw_inner(self, withdrawal: Withdrawal) -> None:
        """End the calls that a script or a sub-agent has left open."""
        job = self._job
        scope = self._session.state.scopes.get(job.id)
        if scope and scope.batch:
            composite = composite_of(job.tool)
            if composite and withdrawal == "follow_up":
                await composite.config.view()  # approved calls need their tools
            await self._withdraw_all(self._session.nested(job.id, composite), withdrawal)

    async def _park(self) -> None:
        job = self._job
        if self._facts.lacks_deps and job.call.phase is not Phase.AWAITING_RESULT:
            self._session.without_deps.append(job.call)
        recall_resources(job)
        job.ticket.leave("parked")
        call = job.call.snapshot() if self._begins_to_wait and job.confirmed.is_set() else None
        await self._session.commit()
        # Only now, so that whoever hears of it finds it in the store.
        if call and call.waits_for:
            if self._session.emit:
                self._session.emit(CallWaiting(call))
            await self._run_hooks("waiting", self._session.config.waiting, call)

    async def _finish(self, end: Finished) -> None:
        job, session = self._job, self._session
        job.end = end
        if job.call.is_composite:
            await self._withdraw_inner("stop")
            outcomes.add_inner_calls(job, end)
        call = end.live
        assert call is not None
        job.record(end)
        telemetry.log_call(session.run_id, end)
        if job.thread and end.outcome == "unknown":
            await execution.await_late_result(job, job.thread)
        job.ticket.spoiled = end.spoiled
        job.ticket.leave("done")
        if session.emit:
            session.emit(CallFinished(call))
        # A write's refusal is synced too: if it were lost, a write that was reported as not done
        # could still run. A read's end can wait for the next commit, unless a hook is to see it.
        if job.ticket.writes or session.config.after:
            await session.commit(sync=job.ticket.writes)
            await self._run_hooks("after", session.config.after, call)

    async def _run_hooks(self, kind: str, hooks: Iterable[CallCallback], call: Call) -> None:
        for hook in hooks:
            try:
                await call_quick(hook, call, self._job.context())
            except Exception as error:
                what = f"An `{kind}` hook raised on call {call.id} of {call.name}"
                self._session.log_failure(what, error)
