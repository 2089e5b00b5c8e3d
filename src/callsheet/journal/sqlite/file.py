"""Opening a store's file: making it if need be, and refusing what is not ours."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path

from callsheet.errors import UsageError
from callsheet.journal.sql.migrations import (
    DECIDED_INDEX,
    FORMAT_2,
    INDEXES,
    MigrationStep,
    migrate,
    retally,
)
from callsheet.journal.sqlite import wal
from callsheet.journal.sqlite.failures import NEWER, NOT_OURS, primary_code, refusal

BUSY_SECONDS = 10.0

_APPLICATION_ID = int.from_bytes(b"CLSH")
_RETRY_SECONDS = 0.01

# A file's version is the number of these that it has been through.
_MIGRATIONS: tuple[tuple[MigrationStep, ...], ...] = (
    (
        """CREATE TABLE runs (
            id TEXT PRIMARY KEY, epoch INTEGER NOT NULL, commits INTEGER NOT NULL,
            created REAL NOT NULL, status TEXT NOT NULL, is_open INTEGER NOT NULL,
            tally TEXT NOT NULL
        )""",
        """CREATE TABLE records (
            position INTEGER PRIMARY KEY, run_id TEXT NOT NULL, body TEXT NOT NULL
        )""",
        "CREATE INDEX records_by_run ON records (run_id)",
        "CREATE TABLE claims (key TEXT PRIMARY KEY, run_id TEXT NOT NULL, call_id TEXT NOT NULL)",
        *INDEXES,
        f"PRAGMA application_id = {_APPLICATION_ID}",
    ),
    (
        "ALTER TABLE runs ADD decisions INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE runs ADD seen INTEGER NOT NULL DEFAULT 0",
        DECIDED_INDEX,
    ),
    (*FORMAT_2, retally),
)

# Closing any descriptor of the file drops SQLite's locks on it, so no thread may connect while
# another is still making it.
_making = threading.Lock()


class _Connection(sqlite3.Connection):
    def __del__(self) -> None:
        """A store need not be closed."""
        with suppress(sqlite3.ProgrammingError):  # it never opened
            self.close()


def connect(path: Path, *, create: bool) -> sqlite3.Connection:
    with _making, suppress(FileExistsError):
        if create:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600, exist_ok=False)  # SQLite gives its sidecars the same mode
        elif not path.exists():
            raise _no_store(path)
    connection = open_file(path)
    with ExitStack() as on_failure:
        on_failure.callback(connection.close)
        if (version := _version(connection, path)) == 0:
            if not create:
                raise _no_store(path)
            path.chmod(0o600)  # the user may have made the empty file
        if version < len(_MIGRATIONS):
            _migrate(connection, path)
        _use_wal(connection)
        wal.configure(connection)
        connection.execute("PRAGMA fullfsync = ON")  # macOS syncs no further than the drive's cache
        on_failure.pop_all()
    return connection


def open_file(path: Path) -> sqlite3.Connection:
    """A bare connection, which neither checks the file nor makes it."""
    return _Connection(
        f"{path.as_uri()}?mode=rw",
        timeout=BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )


@contextmanager
def transaction(connection: sqlite3.Connection, *, sync: bool) -> Iterator[None]:
    connection.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def _version(connection: sqlite3.Connection, path: Path) -> int:
    """Raise unless the file is blank, which is version 0, or a store that we can read."""
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (application or version or tables) and application != _APPLICATION_ID:
        raise refusal(path, NOT_OURS)
    if version > len(_MIGRATIONS):
        raise refusal(path, NEWER)
    return int(version)


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    with transaction(connection, sync=True):
        # Asked again, as another process may have come first.
        migrate(connection, chain(*_MIGRATIONS[_version(connection, path) :]))
        connection.execute(f"PRAGMA user_version = {len(_MIGRATIONS)}")


def _use_wal(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that this change needs."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_SECONDS)


def _no_store(path: Path) -> UsageError:
    return UsageError(f"There is no store at {path}, and so no run. Check the path.")
