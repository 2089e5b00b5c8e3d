"""A queue of blocking work, done on a few borrowed threads however many runs are waiting."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from callsheet.concurrency import threads

T = TypeVar("T")


class WorkQueue:
    """Work begins in the order started, no more than `width` at a time."""

    def __init__(self, width: int) -> None:
        self._free = width
        self._mutex = threading.Lock()
        self._jobs: deque[threads.Job] = deque()

    def start(self, work: Callable[[], T]) -> Future[T]:
        return threads.start(work, self._submit)

    def _submit(self, job: threads.Job) -> None:
        with self._mutex:
            if self._free:
                threads.submit(self._drain)
                self._free -= 1
            self._jobs.append(job)

    def _drain(self) -> None:
        while True:
            with self._mutex:
                if not self._jobs:
                    self._free += 1
                    return
                job = self._jobs.popleft()
            job()
