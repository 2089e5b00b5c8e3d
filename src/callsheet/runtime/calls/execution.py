"""Running a tool: its thread, timeout, rate and retries, and what to do when it is in doubt."""

import asyncio
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from inspect import isawaitable
from typing import Any
from weakref import WeakKeyDictionary

from callsheet.calls import Call
from callsheet.concurrency import blocking, threads
from callsheet.concurrency.callbacks import call_slow
from callsheet.errors import Pending, ToolError, UsageError, unwrapped
from callsheet.journal.calls import CallState
from callsheet.journal.records import Finished
from callsheet.policy.doubt import is_transient, leaves_doubt, says_no
from callsheet.runtime.calls import outcomes
from callsheet.runtime.calls.arguments import restore
from callsheet.runtime.calls.failures import Failure, Parked, TimedOut, from_exception
from callsheet.runtime.calls.job import Job
from callsheet.runtime.calls.order import hold_until_done, wait_for_stragglers
from callsheet.runtime.session import Session
from callsheet.tools.context import Context
from callsheet.tools.results import materialize
from callsheet.tools.tool import Tool

_FIRST_DELAY = 0.25
_LONGEST_DELAY = 30.0

_recent_starts: WeakKeyDictionary[Tool, deque[float]] = WeakKeyDictionary()
_rate_lock = threading.Lock()


async def take_slot(job: Job) -> None:
    """Wait until both the run's concurrency and the tool's rate let it start."""
    slots = job.session.slots
    await slots.acquire()
    while delay := _take_start(job.valid[0]):
        slots.release()
        await asyncio.sleep(delay)
        await slots.acquire()


async def execute(job: Job, *, in_doubt: bool) -> Any:
    """The tool's value. `in_doubt` says that an earlier attempt may have taken effect.

    Raises:
        Failure: The tool failed, on its last attempt.
        Pending: Its result will come from outside.
        Parked: A call inside it has to wait.
    """
    tool, _ = job.valid
    attempt = 0
    while True:
        try:
            if isinstance(value := await _invoke(job), Pending):
                raise value  # the tool returned it, and clearly meant to raise it
            return value
        except (Parked, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as raised:
            if _is_interrupted(job, raised):
                raise asyncio.CancelledError from raised
            error = unwrapped(raised)
            if isinstance(error, Pending):
                raise error from None
            in_doubt = in_doubt or leaves_doubt(raised)
        delay = None if job.is_stopping else _retry_delay(tool, error, attempt)
        if delay is None or await wait_for_stragglers(job.ticket, _LONGEST_DELAY):
            raise from_exception(error, may_have_run=in_doubt and job.call.is_write)
        attempt += 1
        await asyncio.sleep(delay)
        while delay := _take_start(tool):  # noqa: ASYNC110
            await asyncio.sleep(delay)


async def reconcile(job: Job, failure: Failure) -> Finished:
    """The end of a call that failed. If that is in doubt, the tool's `reconcile` is asked."""
    if failure.outcome != "unknown" or job.tool is None:
        return outcomes.failure(job, failure)
    # A thread that is still running may yet do what it has not done so far.
    thread = job.thread
    may_yet_happen = thread is not None and not (thread.done() and thread.exception())
    if job.arguments is None:
        with suppress(ToolError, UsageError):
            job.arguments = restore(job.tool, job.call).arguments
    verdict = await ask_tool(job.session, job.tool, job.call, job.context())
    if verdict is None or (isinstance(verdict, Failure) and may_yet_happen):
        return outcomes.failure(job, failure)
    is_no = isinstance(verdict, Failure)
    end = outcomes.failure(job, verdict) if is_no else outcomes.success(job, verdict)
    return replace(end, was_unknown=True)


async def ask_tool(session: Session, tool: Tool, call: CallState, context: Context[Any]) -> Any:
    """What `reconcile` says of a call: its value, a `Failure` if it had no effect, or `None`."""
    if tool.options.reconcile is None:
        return None
    try:
        values = restore(tool, call).arguments.values
    except (ToolError, UsageError):  # not to be mistaken for `reconcile`'s answer
        return None
    try:
        async with asyncio.timeout(tool.options.timeout):
            asked = Call(call.id, tool.full_name, dict(values), parent=call.parent)
            if call.deferred:
                asked = replace(asked, data=call.deferred.data)
            return await call_slow(tool.options.reconcile, asked, context)
    except Exception as error:
        if says_no(error):
            return from_exception(error, may_have_run=False)
        if not isinstance(error, ToolError):
            session.log_failure(f"Reconciling call {call.id} of {tool.full_name} failed", error)
        return None


async def await_late_result(job: Job, thread: Future[Any]) -> None:
    """Have a call that just ended as unknown settled, if its thread returns after all."""
    session, (tool, arguments) = job.session, job.valid

    def settle_when_returned() -> None:
        if thread.exception() or isawaitable(value := thread.result()):
            return
        try:
            shown = tool.invoker.shown(value, arguments)
            outcome = value if tool.options.concise is None else shown
            where = (session.store, session.run_id, job.id)
            blocking.block(outcomes.settle(*where, outcome, "the tool", session.scrubber))
        except Exception as error:
            session.log_failure(f"The late result of call {job.id} was not recorded", error)

    await session.commit()  # a call can be settled only once the journal has it as unknown
    hold_until_done(job.ticket, threads.start(settle_when_returned))


def _take_start(tool: Tool) -> float:
    """Count a start against the tool's rate, which all runs share, or say how long to wait."""
    if tool.options.rate is None:
        return 0
    calls, seconds = tool.options.rate
    with _rate_lock:
        starts = _recent_starts.setdefault(tool, deque(maxlen=calls))
        now = time.monotonic()
        if len(starts) == calls and starts[0] + seconds > now:
            return starts[0] + seconds - now
        starts.append(now)
        return 0


async def _invoke(job: Job) -> Any:
    tool, arguments = job.valid
    # An inline tool cannot be left behind, and may have to queue for its thread.
    timeout = None if tool.options.inline else tool.options.timeout
    # A call's own context costs a hash, for its idempotency key.
    context = job.context() if tool.invoker.signature.takes_context else job.session.context()
    invoke = partial(tool.invoker.invoke, arguments, context)
    job.is_invoking = True
    try:
        async with asyncio.timeout(timeout) as deadline:
            value = invoke() if tool.invoker.is_async else await _on_thread(job, invoke)
            # A plain wrapper around an async function returns its coroutine.
            return materialize(await value) if isawaitable(value) else value
    except (Exception, asyncio.CancelledError):
        if not deadline.expired():
            raise
        still = " and may still complete" if job.ticket.writes else ""
        raise TimedOut(f"The tool timed out after {timeout:g} s{still}.") from None
    finally:
        job.is_invoking = False


async def _on_thread(job: Job, invoke: Callable[[], Any]) -> Any:
    tool, _ = job.valid
    start = blocking.start_on_caller if tool.options.inline else threads.start
    # A generator or a cursor is the tool's own work, so it is read here, under the tool's limits.
    thread = start(lambda: materialize(invoke()))
    try:
        return await asyncio.wrap_future(thread)
    except asyncio.CancelledError:
        if not thread.cancel():
            job.thread = thread
            hold_until_done(job.ticket, thread)
        raise


def _is_interrupted(job: Job, error: BaseException) -> bool:
    """Tells the run's cancellation, or its loop's, from an exception of the tool's own."""
    task = asyncio.current_task()
    is_task_cancelled = isinstance(error, asyncio.CancelledError) and task and task.cancelling()
    return job.is_cancelled or bool(is_task_cancelled)


def _retry_delay(tool: Tool, error: BaseException, attempt: int) -> float | None:
    effect = tool.options.effect
    if effect == "write" or attempt >= tool.options.retries or not is_transient(error):
        return None
    if effect == "read" and isinstance(error, TimedOut):
        return None  # the model can ask for less, which serves better than the same long wait
    if isinstance(error, ToolError) and error.retry_after is not None:
        return error.retry_after if error.retry_after <= _LONGEST_DELAY else None
    return min(_FIRST_DELAY * 2.0**attempt, _LONGEST_DELAY) * random.uniform(0.5, 1)
