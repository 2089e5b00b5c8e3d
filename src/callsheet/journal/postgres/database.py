"""PostgreSQL as an `Engine`: a small pool for the work, and one more connection for the holds."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar
from weakref import WeakSet

import psycopg

from callsheet.journal.postgres import presence, schema
from callsheet.journal.postgres.connections import BEGIN_SYNCED, BEGIN_UNSYNCED, Connection, Server
from callsheet.journal.sql.engine import Db, Hold
from callsheet.journal.sql.work_queue import WorkQueue
from callsheet.journal.storage import StoreDown

T = TypeVar("T")

_POOL_SIZE = 4
_LOCK_CLASS = int.from_bytes(b"CLSH")


class Database:
    """Each thread uses one connection at a time, so the number of threads bounds the pool."""

    def __init__(self, url: str) -> None:
        self._server = Server(url)
        self.reset()
        _databases.add(self)

    def reset(self) -> None:
        self._queue = WorkQueue(_POOL_SIZE)
        self._idle: list[Connection] = []
        self._presence: presence.Presence | None = None
        self._presence_lock = threading.Lock()

    def start(self, work: Callable[[], T]) -> Future[T]:
        return self._queue.start(work)

    @contextmanager
    def connected(self, *, create: bool = False) -> Iterator[Db]:
        with self._borrowed("SELECT", (), create) as db:
            yield db

    @contextmanager
    def transaction(self, run_id: str, *, sync: bool, create: bool = False) -> Iterator[Db]:
        begin = BEGIN_SYNCED if sync else BEGIN_UNSYNCED
        lock = "SELECT pg_advisory_xact_lock(?, hashtext(?))"
        with self._borrowed(begin + lock, (_LOCK_CLASS, run_id), create) as db:
            yield db
            db.execute("COMMIT")

    def take(self, run_id: str, *, create: bool) -> Hold | None:
        with self._server.explained(), self._presence_lock:
            if (owner := self._presence) and owner.is_recent:
                try:
                    return self._take(owner, run_id)
                except psycopg.Error:
                    if owner.is_recent:
                        raise
            self._presence = presence.Presence(self._connect(create), ended=owner)
            return self._take(self._presence, run_id)

    def held(self, db: Db, run_ids: Sequence[str]) -> set[str]:
        return presence.held(db, run_ids)

    def disconnect(self) -> None:
        while connection := self._next_idle():
            connection.close()
        if self._presence:
            self._presence.end_if_idle()

    def _take(self, owner: presence.Presence, run_id: str) -> Hold | None:
        return _Hold(self, owner, run_id) if owner.take(run_id) else None

    @contextmanager
    def _borrowed(self, first: str, values: Sequence[object], create: bool) -> Iterator[Connection]:
        """`first` changes nothing, so it can be tried until a connection proves to be alive."""
        with self._server.explained():
            while True:
                pooled = self._next_idle()
                connection = pooled or self._connect(create)
                with ExitStack() as stack:
                    stack.callback(self._give_back, connection)
                    try:
                        connection.execute(first, values)
                    except psycopg.Error:
                        if pooled and connection.is_closed:
                            continue
                        raise
                    yield connection
                    return

    def _next_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _give_back(self, connection: Connection) -> None:
        if not connection.is_idle:
            with suppress(psycopg.Error):
                connection.execute("ROLLBACK")
        if connection.is_idle:
            self._idle.append(connection)
        else:
            connection.close()

    def _connect(self, create: bool) -> Connection:
        connection = self._server.connect()
        with ExitStack() as on_failure:
            on_failure.callback(connection.close)
            schema.prepare(connection, self._server, create=create)
            on_failure.pop_all()
        return connection


@dataclass(slots=True)
class _Hold:
    database: Database
    owner: presence.Presence
    run_id: str

    @contextmanager
    def transaction(self, *, sync: bool) -> Iterator[Db]:
        with self.database.transaction(self.run_id, sync=sync) as db:
            # Even if nobody took the run: after a restart, its last records may be gone.
            if not self.owner.holds(db, self.run_id):
                raise self._lapsed()
            yield db
        # A write starts on this answer, which may have waited in a process that was frozen.
        if not self.owner.is_recent:
            raise self._lapsed()

    def let_go(self) -> None:
        self.owner.let_go(self.run_id)

    def _lapsed(self) -> StoreDown:
        return StoreDown(
            f"This process has lost run {self.run_id!r}, as it was out of touch with the store or "
            "the server restarted, and may record no more of it. Load or resume the run."
        )


def _reset_all() -> None:
    for database in list(_databases):
        database.reset()


_databases: WeakSet[Database] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
