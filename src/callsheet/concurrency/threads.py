"""Blocking functions, run off the event loop."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import Empty
from typing import Any, TypeAlias, TypeVar

from callsheet.concurrency import greenlets

T = TypeVar("T")
Job: TypeAlias = Callable[[], None]

_IDLE_SECONDS = 30.0


class _Pool:
    """Daemon threads, as many as are needed.

    The standard executor has a fixed size, which nested runs and stuck tools would exhaust, and
    it keeps a process alive for as long as a timed-out tool hangs.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._is_patched = greenlets.is_patched()
        self._jobs = greenlets.new_queue()
        self._idle = threading.Semaphore(0)

    def submit(self, job: Job) -> None:
        if self._is_patched != greenlets.is_patched():
            self.reset()
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="callsheet-worker", daemon=True).start()
        self._jobs.put(job)

    def _work(self) -> None:
        jobs, idle = self._jobs, self._idle  # a thread from before a reset takes no later job
        while True:
            try:
                jobs.get(timeout=_IDLE_SECONDS)()
            except Empty:
                if idle.acquire(blocking=False):
                    return
            else:
                idle.release()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)

submit = _pool.submit


def start(function: Callable[[], T], submit: Callable[[Job], None] = submit) -> Future[T]:
    """Start `function` in a copy of the current context, by default on a pool thread."""
    future: Future[T] = Future()
    context = contextvars.copy_context()

    def job() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(context.run(function))
        except StopIteration as error:  # an asyncio future would refuse it and never finish
            future.set_exception(RuntimeError(f"the function raised {error!r}"))
        except BaseException as error:
            future.set_exception(error)

    submit(job)
    return future


async def in_thread(function: Callable[..., T], /, *args: Any) -> T:
    """Await `function(*args)` on a pool thread."""
    return await asyncio.wrap_future(start(partial(function, *args)))
