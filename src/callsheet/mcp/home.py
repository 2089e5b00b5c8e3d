"""The event loop on which all connections live, so that they outlast their callers' loops."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")

_EXIT_SECONDS = 10.0


class _Home:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self.owners: dict[asyncio.Task[None], Callable[[], None]] = {}

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                loop = self._loop = asyncio.new_event_loop()
                threading.Thread(target=loop.run_forever, name="callsheet-mcp", daemon=True).start()
            return self._loop

    def shut_down(self) -> None:
        if self.owners:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(self._stop_all(), self.loop()).result(
                    _EXIT_SECONDS
                )

    async def _stop_all(self) -> None:
        for stop in self.owners.values():
            stop()
        await asyncio.gather(*self.owners, return_exceptions=True)


async def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Await a coroutine at home, from any loop. Cancellation follows it there."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, _home.loop()))


def own(coroutine: Coroutine[Any, Any, None], stop: Callable[[], None]) -> asyncio.Task[None]:
    """Start a connection's owner task, which is stopped and awaited at exit."""
    # The caller's context variables would keep its run alive for as long as the connection.
    task = asyncio.create_task(coroutine, context=Context())
    _home.owners[task] = stop
    task.add_done_callback(_home.owners.pop)
    return task


def is_alive(owner: asyncio.Task[None]) -> bool:
    """False once the task has ended, and in a forked child, where it does not run."""
    return owner in _home.owners


_home = _Home()
atexit.register(_home.shut_down)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_home.reset)
