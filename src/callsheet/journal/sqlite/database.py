"""SQLite as an `Engine`: one connection, which any event loop may use without waiting on it."""

import atexit
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

from callsheet.journal.sql.engine import Db, Hold
from callsheet.journal.sql.work_queue import WorkQueue
from callsheet.journal.sqlite import wal
from callsheet.journal.sqlite.failures import explained
from callsheet.journal.sqlite.file import connect, open_file, transaction
from callsheet.journal.sqlite.locks import locks

T = TypeVar("T")

_EXIT_SECONDS = 1.0  # to wait for a statement that a daemon thread is still in


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock_file = Path(f"{path}-locks")
        self._log = Path(f"{path}-wal")
        self._connection: sqlite3.Connection | None = None
        self.reset()
        _databases.add(self)

    def reset(self) -> None:
        self.in_use = threading.Lock()
        self._queue = WorkQueue(1)

    def start(self, work: Callable[[], T]) -> Future[T]:
        return self._queue.start(partial(self._do, work))

    @contextmanager
    def connected(self, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        with explained(self._path):
            if self._connection is None:
                self._connection = connect(self._path, create=create)
            yield self._connection

    @contextmanager
    def transaction(self, run_id: str, *, sync: bool, create: bool = False) -> Iterator[Db]:
        with self.connected(create=create) as db:
            # Before and not after, so that its failure is never taken for that of a commit.
            if wal.is_checkpoint_due(self._log):
                wal.checkpoint(db, partial(open_file, self._path))
            with transaction(db, sync=sync):
                yield db

    def take(self, run_id: str, *, create: bool) -> Hold | None:
        with self.connected(create=create):  # so that no lock file is made beside a bad store
            unlock = locks.take(self._lock_file, run_id)
        return _Hold(self, run_id, unlock) if unlock else None

    def held(self, db: Db, run_ids: Sequence[str]) -> set[str]:
        return {run_id for run_id in run_ids if locks.is_held(self._lock_file, run_id)}

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _do(self, work: Callable[[], T]) -> T:
        with self.in_use, explained(self._path):
            return work()


@dataclass(slots=True)
class _Hold:
    database: Database
    run_id: str
    unlock: Callable[[], None]

    def transaction(self, *, sync: bool) -> AbstractContextManager[Db]:
        return self.database.transaction(self.run_id, sync=sync)

    def let_go(self) -> None:
        self.unlock()


class _Databases:
    """Closes every connection before a `fork`, which could corrupt its file, and at exit."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._all: WeakSet[Database] = WeakSet()

    def add(self, database: Database) -> None:
        with self._mutex:
            self._all.add(database)

    def at_exit(self) -> None:
        """Closing moves the log into the file, so that a copy of the file alone is whole."""
        with self._mutex:
            for database in self._all:
                if database.in_use.acquire(timeout=_EXIT_SECONDS):
                    database.disconnect()
                    database.in_use.release()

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
atexit.register(_databases.at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_databases.before_fork,
        after_in_parent=_databases.in_parent,
        after_in_child=_databases.in_child,
    )
