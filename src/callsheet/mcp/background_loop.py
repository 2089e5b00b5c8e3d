"""The event loop, on a daemon thread, that runs every MCP connection.

A connection belongs to the loop that opened it, and a caller's loop may end after a single
`asyncio.run`. Running connections here lets one server be shared by any threads and loops.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any, ParamSpec, TypeVar

from callsheet.concurrency import greenlets

P = ParamSpec("P")
T = TypeVar("T")

_EXIT_SECONDS = 10.0


class _BackgroundLoop:
    """Starts its thread on first use, and stops the connections' tasks at exit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget the loop and its tasks. A forked child must, as it has no copy of the thread."""
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        # Each connection's task, and the function that asks it to stop.
        self.tasks: dict[asyncio.Task[None], Callable[[], None]] = {}

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                loop = self._loop = greenlets.new_event_loop()
                threading.Thread(target=loop.run_forever, name="callsheet-mcp", daemon=True).start()
            return self._loop

    def shut_down(self) -> None:
        if self.tasks:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(self._stop_all(), self.loop()).result(
                    _EXIT_SECONDS
                )

    async def _stop_all(self) -> None:
        for stop in self.tasks.values():
            stop()
        await asyncio.gather(*self.tasks, return_exceptions=True)


async def in_background(coroutine: Coroutine[Any, Any, T]) -> T:
    """Await a coroutine on the background loop, from any loop. Cancellation is passed on."""
    return await asyncio.wrap_future(
        asyncio.run_coroutine_threadsafe(coroutine, _background.loop())
    )


def on_this_loop(callback: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Awaitable[T]]:
    """Wrap a callback so that the background loop runs it on the loop that is running now."""
    loop = asyncio.get_running_loop()

    async def relayed(*args: P.args, **kwargs: P.kwargs) -> T:
        running = asyncio.run_coroutine_threadsafe(callback(*args, **kwargs), loop)
        return await asyncio.wrap_future(running)

    return relayed


def start_task(
    coroutine: Coroutine[Any, Any, None], stop: Callable[[], None]
) -> asyncio.Task[None]:
    """Start a connection's task, from the background loop. At exit, `stop` is called to end it."""
    # The caller's context variables would keep its run alive for as long as the connection.
    task = asyncio.create_task(coroutine, context=Context())
    _background.tasks[task] = stop
    task.add_done_callback(_background.tasks.pop)
    return task


def is_running(task: asyncio.Task[None]) -> bool:
    """False once the task has ended, and in a forked child, where it does not run."""
    return task in _background.tasks


_background = _BackgroundLoop()
atexit.register(_background.shut_down)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_background.reset)
