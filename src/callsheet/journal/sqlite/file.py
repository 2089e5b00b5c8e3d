"""Opening a store's file: making it if need be, and refusing what is not ours."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from callsheet.errors import UsageError
from callsheet.journal.encoding import FORMAT
from callsheet.journal.sqlite.failures import NEWER, NOT_OURS, primary_code, refusal

BUSY_SECONDS = 10.0

_APPLICATION_ID = int.from_bytes(b"CLSH")
_RETRY_SECONDS = 0.01

# `status` is what the run lists as while nobody holds it, and `is_open` that it has not ended.
_SCHEMA = (
    """CREATE TABLE runs (
        id TEXT PRIMARY KEY, epoch INTEGER NOT NULL, commits INTEGER NOT NULL,
        created REAL NOT NULL, status TEXT NOT NULL, is_open INTEGER NOT NULL, tally TEXT NOT NULL
    )""",
    "CREATE INDEX runs_by_age ON runs (created)",
    "CREATE INDEX runs_by_status ON runs (status, created)",
    "CREATE INDEX open_runs ON runs (created) WHERE is_open",
    "CREATE TABLE records (position INTEGER PRIMARY KEY, run_id TEXT NOT NULL, body TEXT NOT NULL)",
    "CREATE INDEX records_by_run ON records (run_id)",
    "CREATE TABLE claims (key TEXT PRIMARY KEY, run_id TEXT NOT NULL, call_id TEXT NOT NULL)",
    "CREATE INDEX claims_by_run ON claims (run_id)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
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
    connection = _Connection(
        f"{path.as_uri()}?mode=rw",
        timeout=BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )
    with ExitStack() as on_failure:
        on_failure.callback(connection.close)
        if _is_blank(connection, path):
            if not create:
                raise _no_store(path)
            _make_tables(connection, path)
        _use_wal(connection)
        connection.execute("PRAGMA fullfsync = ON")  # macOS syncs no further than the drive's cache
        on_failure.pop_all()
    return connection


@contextmanager
def transaction(connection: sqlite3.Connection, *, sync: bool) -> Iterator[None]:
    connection.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def _is_blank(connection: sqlite3.Connection, path: Path) -> bool:
    """Raise unless the file is blank or a store that we can read."""
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return True
    if application != _APPLICATION_ID:
        raise refusal(path, NOT_OURS)
    if version > FORMAT:
        raise refusal(path, NEWER)
    return False


def _make_tables(connection: sqlite3.Connection, path: Path) -> None:
    path.chmod(0o600)  # the user may have made the empty file
    with transaction(connection, sync=True):
        if _is_blank(connection, path):  # another process may have come first
            for statement in _SCHEMA:
                connection.execute(statement)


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
