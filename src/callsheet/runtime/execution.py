"""Running a tool: its thread, its timeout, its rate and its retries."""

import asyncio
import random
import threading
import time
from collections import deque
from functools import partial
from inspect import isawaitable
from typing import Any
from weakref import WeakKeyDictionary

from callsheet.concurrency import blocking, threads
from callsheet.errors import ToolError
from callsheet.runtime.failures import TimedOut, from_exception, is_transient, leaves_doubt
from callsheet.runtime.job import Job
from callsheet.runtime.scheduler import hold_until_done
from callsheet.tools.tool import Tool

_FIRST_DELAY = 0.25
_LONGEST_DELAY = 30.0

_recent_starts: WeakKeyDictionary[Tool, deque[float]] = WeakKeyDictionary()
_rate_lock = threading.Lock()


async def execute(job: Job) -> Any:
    """The tool's value, or a `Failure`."""
    tool, _ = job.valid
    # An attempt before a crash may have gone through, whatever this one does.
    in_doubt = job.history.started is not None
    attempt = 0
    while True:
        try:
            return await _invoke(job)
        except BaseException as error:
            if _ends_the_run(error):
                raise
            in_doubt = in_doubt or leaves_doubt(error)
            delay = _retry_delay(tool, error, attempt)
            if delay is None:
                raise from_exception(error, may_have_run=in_doubt and job.ticket.writes) from None
        attempt += 1
        await asyncio.sleep(delay)
        await wait_for_rate(tool)


async def wait_for_rate(tool: Tool) -> None:
    """Take the tool's next free start. All runs and threads of the process share its rate."""
    if tool.options.rate is None:
        return None
    calls, seconds = tool.options.rate
    while True:
        with _rate_lock:
            starts = _recent_starts.setdefault(tool, deque(maxlen=calls))
            now = time.monotonic()
            delay = starts[0] + seconds - now if len(starts) == calls else 0
            if delay <= 0:
                return starts.append(now)
        await asyncio.sleep(delay)


async def _invoke(job: Job) -> Any:
    tool, arguments = job.valid
    timeout = tool.options.timeout
    try:
        async with asyncio.timeout(timeout) as deadline:
            value = tool.invoke(arguments, job.context) if tool.is_async else await _on_thread(job)
            # A plain wrapper around an async function returns its coroutine.
            return await value if isawaitable(value) else value
    except TimeoutError:
        if not deadline.expired():
            raise
        still = " and may still complete" if job.ticket.writes else ""
        raise TimedOut(f"The tool timed out after {timeout:g} s{still}.") from None


async def _on_thread(job: Job) -> Any:
    tool, arguments = job.valid
    start = blocking.start_on_caller if tool.options.inline else threads.start
    thread = start(partial(tool.invoke, arguments, job.context))
    try:
        return await asyncio.wrap_future(thread)
    except asyncio.CancelledError:
        if not thread.cancel():
            hold_until_done(job.ticket, thread)
        raise


def _ends_the_run(error: BaseException) -> bool:
    """Tells our own cancellation from a `CancelledError` or `SystemExit` that a tool raised."""
    task = asyncio.current_task()
    return isinstance(error, KeyboardInterrupt | GeneratorExit) or bool(task and task.cancelling())


def _retry_delay(tool: Tool, error: BaseException, attempt: int) -> float | None:
    effect = tool.options.effect
    if effect == "write" or attempt >= tool.options.retries or not is_transient(error):
        return None
    if effect == "read" and isinstance(error, TimedOut):
        return None  # the model can ask for less, which serves better than the same long wait
    if isinstance(error, ToolError) and error.retry_after is not None:
        return error.retry_after if error.retry_after <= _LONGEST_DELAY else None
    return min(_FIRST_DELAY * 2.0**attempt, _LONGEST_DELAY) * random.uniform(0.5, 1)
