"""An event loop on virtual time, which never sleeps and runs the same way every time."""

import asyncio
import selectors
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from callsheet.concurrency import threads

_EPOCH = 1_800_000_000.0


class Clock(selectors.SelectSelector):
    """The loop's selector. Where a real one would wait for a timer, this moves the time on."""

    def __init__(self) -> None:
        super().__init__()
        self.now = 0.0
        self._turn = 0
        self._due: dict[int, list[Callable[[], None]]] = defaultdict(list)

    def after_turns(self, turns: int, callback: Callable[[], None]) -> None:
        """Call back between two turns of the loop, which can reach a task at any `await`."""
        self._due[self._turn + turns].append(callback)

    def select(self, timeout: float | None = None) -> list[Any]:
        self._turn += 1
        if due := self._due.pop(self._turn, None):
            for callback in due:
                callback()
        elif timeout is None:
            raise TimeoutError("every task waits for another")
        else:
            self.now += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self._virtual = clock

    def time(self) -> float:
        return self._virtual.now


@contextmanager
def virtual_time(clock: Clock) -> Iterator[asyncio.Runner]:
    """A runner on `clock`. Work meant for a thread is done at once, as threads obey no seed."""
    start = threads.start
    with (
        patch("time.time", lambda: _EPOCH + clock.now),
        patch("time.monotonic", lambda: clock.now),
        patch.object(threads, "start", lambda work: start(work, lambda job: job())),
        asyncio.Runner(loop_factory=lambda: _Loop(clock)) as runner,
    ):
        yield runner
