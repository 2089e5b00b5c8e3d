"""Running a tool: its thread, its timeout, its rate and its retries."""

import asyncio
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from inspect import isawaitable
from typing import Any
from weakref import WeakKeyDictionary

from callsheet.concurrency import blocking, threads
from callsheet.errors import ToolError, unwrapped
from callsheet.policy.doubt import is_transient, leaves_doubt
from callsheet.runtime.failures import Parked, TimedOut, from_exception
from callsheet.runtime.job import Job
from callsheet.runtime.roles import inner_of
from callsheet.runtime.scheduler import hold_until_done, wait_for_stragglers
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


async def execute(job: Job) -> Any:
    """The tool's value, or a `Failure`."""
    tool, _ = job.valid
    # An attempt before a crash may have gone through, whatever this one does.
    in_doubt = job.history.started is not None and not inner_of(tool)
    attempt = 0
    while True:
        try:
            return await _invoke(job)
        except (Parked, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as raised:
            if _is_interrupted(job, raised):
                raise asyncio.CancelledError from raised
            error = unwrapped(raised)
        in_doubt = in_doubt or leaves_doubt(error)
        delay = _retry_delay(tool, error, attempt)
        if delay is None or await wait_for_stragglers(job.ticket, _LONGEST_DELAY):
            raise from_exception(error, may_have_run=in_doubt and job.ticket.writes)
        attempt += 1
        await asyncio.sleep(delay)
        while delay := _take_start(tool):  # noqa: ASYNC110
            await asyncio.sleep(delay)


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
    context = (
        job.context if tool.invoker.signature.takes_context else job.session.context
    )  # its key costs a hash
    invoke = partial(tool.invoker.invoke, arguments, context)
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


async def _on_thread(job: Job, invoke: Callable[[], Any]) -> Any:
    tool, _ = job.valid
    start = blocking.start_on_caller if tool.options.inline else threads.start
    # A generator or a cursor is the tool's own work, so it is read here, under the tool's limits.
    thread = start(lambda: materialize(invoke()))
    try:
        return await asyncio.wrap_future(thread)
    except asyncio.CancelledError:
        if not thread.cancel():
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
