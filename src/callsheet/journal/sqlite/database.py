"""One connection, which any event loop may use without waiting on it."""

import asyncio
import os
import sqlite3
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

from callsheet.concurrency import threads
from callsheet.journal.sqlite.failures import explained
from callsheet.journal.sqlite.file import connect

T = TypeVar("T")


class Database:
    """Work is done in the order started, on one borrowed thread however many runs are waiting."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self.reset()
        _databases.add(self)

    def reset(self) -> None:
        self.in_use = threading.Lock()
        self._queueing = threading.Lock()
        self._jobs: deque[threads.Job] = deque()

    def start(self, work: Callable[[], T]) -> Future[T]:
        return threads.start(partial(self._do, work), self._submit)

    async def run(self, work: Callable[..., T], /, *args: Any) -> T:
        return await asyncio.wrap_future(self.start(partial(work, *args)))

    def connection(self, *, create: bool = False) -> sqlite3.Connection:
        """Only for work that was started here."""
        if self._connection is None:
            self._connection = connect(self.path, create=create)
        return self._connection

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _do(self, work: Callable[[], T]) -> T:
        with self.in_use, explained(self.path):
            return work()

    def _submit(self, job: threads.Job) -> None:
        with self._queueing:
            if not self._jobs:
                threads.start(self._drain)
            self._jobs.append(job)

    def _drain(self) -> None:
        with self._queueing:
            job: threads.Job | None = self._jobs[0]
        while job:
            job()
            with self._queueing:
                self._jobs.popleft()
                job = self._jobs[0] if self._jobs else None


class _Databases:
    """A connection that is carried through `fork` can corrupt its file, so none is."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._all: WeakSet[Database] = WeakSet()

    def add(self, database: Database) -> None:
        with self._mutex:
            self._all.add(database)

    def before_fork(self) -> None:
        self._mutex.acquire()
        for database in self._all:
            database.in_use.acquire()
            database.disconnect()

    def in_parent(self) -> None:
        for database in self._all:
            database.in_use.release()
        self._mutex.release()

    def in_child(self) -> None:
        for database in self._all:
            database.reset()
        self._mutex.release()


_databases = _Databases()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_databases.before_fork,
        after_in_parent=_databases.in_parent,
        after_in_child=_databases.in_child,
    )
