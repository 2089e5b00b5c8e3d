"""The blocking API's bridge to the async one: event loops on background threads."""

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import aclosing, suppress
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from callsheet.concurrency import greenlets, threads

T = TypeVar("T")

_EXIT_SECONDS = 5.0

# A nested call may be blocking the loop above it, so each depth has a loop of its own.
_depth: ContextVar[int] = ContextVar("depth", default=0)
_blocked_caller: ContextVar[Callable[[threads.Job], None] | None] = ContextVar(
    "blocked_caller", default=None
)


def block(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, whether or not this thread has a running loop."""
    task = _Task(coroutine)
    try:
        task.wait_for(task.outcome)
    finally:
        task.stop()
    return task.outcome.result()


def iterate(source: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Yield the items of an async generator. Closing this one closes that."""
    requests: asyncio.Queue[Future[T]] = asyncio.Queue()

    async def serve() -> None:
        async with aclosing(source):
            request = await requests.get()
            async for item in source:
                request.set_result(item)
                request = await requests.get()

    task = _Task(serve())
    try:
        while True:
            request: Future[T] = Future()
            task.loop.call_soon_threadsafe(requests.put_nowait, request)
            task.wait_for(request)
            if not request.done():
                return task.outcome.result()
            yield request.result()
    finally:
        task.stop()


def start_on_caller(function: Callable[[], T]) -> Future[T]:
    """Start `function` on the thread that began the run: the blocked one, or this loop's."""
    return threads.start(function, _blocked_caller.get() or (lambda job: job()))


class _Task(Generic[T]):
    """A coroutine on a background loop, and the thread that waits for it."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self.outcome: Future[T] = Future()
        self.loop = _loops.at(_depth.get())
        self._jobs = greenlets.new_queue()
        self.outcome.add_done_callback(self._wake)
        self.loop.call_soon_threadsafe(self._start, coroutine)

    def wait_for(self, future: Future[Any]) -> None:
        """Do this thread's jobs until `future` or the whole coroutine is done."""
        future.add_done_callback(self._wake)
        while not (future.done() or self.outcome.done()):
            self._jobs.get()()

    def stop(self) -> None:
        """Cancel the coroutine, as after Ctrl-C, and let it clean up."""
        if self.outcome.done() or self.loop.is_closed():
            return
        self.loop.call_soon_threadsafe(lambda: self._task.cancel())
        # The garbage collector may close an abandoned stream on the loop's own thread.
        if asyncio._get_running_loop() is not self.loop:
            self.wait_for(self.outcome)

    def _start(self, coroutine: Coroutine[Any, Any, T]) -> None:
        _depth.set(_depth.get() + 1)
        _blocked_caller.set(self._jobs.put)
        self._task = self.loop.create_task(coroutine)
        self._task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[T]) -> None:
        try:
            self.outcome.set_result(task.result())
        except BaseException as error:
            self.outcome.set_exception(error)

    def _wake(self, _: Future[Any]) -> None:
        self._jobs.put(lambda: None)


class _Loops:
    """The background loops, started on demand and shut down in order at exit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._is_patched = greenlets.is_patched()
        self._lock = threading.Lock()
        self._running: list[tuple[asyncio.AbstractEventLoop, threading.Thread]] = []

    def at(self, depth: int) -> asyncio.AbstractEventLoop:
        if self._is_patched != greenlets.is_patched():
            self.reset()
        with self._lock:
            while len(self._running) <= depth:
                loop = greenlets.new_event_loop()
                thread = threading.Thread(
                    target=self._serve, args=(loop,), name="callsheet-loop", daemon=True
                )
                thread.start()
                self._running.append((loop, thread))
            return self._running[depth][0]

    def shut_down(self) -> None:
        while self._running:
            loop, thread = self._running.pop()
            loop.call_soon_threadsafe(loop.stop)
            thread.join(_EXIT_SECONDS)

    @staticmethod
    def _serve(loop: asyncio.AbstractEventLoop) -> None:
        # The runner ends as `asyncio.run` does: tasks are cancelled, async generators closed.
        with asyncio.Runner(loop_factory=lambda: loop):
            while True:
                # asyncio lets these escape from a task. Its caller gets them; the loop is shared.
                with suppress(KeyboardInterrupt, SystemExit):
                    return loop.run_forever()


_loops = _Loops()
atexit.register(_loops.shut_down)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loops.reset)
