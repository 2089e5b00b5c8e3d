"""Connections to the server: how they are set up, and what their failures mean.

A pooler may give each transaction another session, and ours to another program afterwards. So
nothing here outlasts a transaction: no setting, and no prepared statement.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from callsheet.errors import StoreError, UsageError
from callsheet.journal.postgres.urls import is_unambiguous, without_password
from callsheet.journal.storage import StoreDown

STALL_SECONDS = 5.0  # the server ends a transaction whose client has been silent for this long

_OLDEST_SERVER = 14

# The URL may set these otherwise. They bound the wait for a server that has vanished.
_DEFAULTS = {
    "application_name": "callsheet",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 20_000,
}

# A frozen client stalls a transaction either by sending nothing or by reading nothing.
_SETTINGS = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT set_config('search_path', 'callsheet', true), set_config('lock_timeout', '20s', true),
        set_config('idle_in_transaction_session_timeout', '{stall}s', true),
        set_config('tcp_user_timeout', '{stall}s', true);
"""

# The log is flushed in order, so a synced commit also saves all that it could have read.
BEGIN_SYNCED = """BEGIN;
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off';
"""
BEGIN_UNSYNCED = "BEGIN; SET LOCAL synchronous_commit = off;"

_UNREACHABLE = (
    "cannot be reached, and what was last sent may or may not be stored. Check the server and "
    "the URL, then load or resume the run"
)
_TROUBLES = (
    (errors.DiskFull, "cannot grow, as its disk is full. Free some space, then resume the run"),
    (errors.LockNotAvailable, "is locked by another program. End its transaction, then try again"),
    (errors.ReadOnlySqlTransaction, "is read-only. Give the URL of the primary server"),
    (errors.InsufficientPrivilege, "is closed to this role. Grant it the schema `callsheet`"),
    (errors.ProgramLimitExceeded, "cannot hold so long a value. Use a shorter run id"),
    (psycopg.OperationalError | errors.IdleInTransactionSessionTimeout, _UNREACHABLE),
    (psycopg.Error, "cannot be used. Check the server's log"),
)


class _Driver(psycopg.Connection[Any]):
    def __del__(self, _: object = None) -> None:
        """A store need not be closed: libpq's own handle ends the session."""


class Connection:
    """A `Db`. Each statement is one message, so the server times a client that stops midway."""

    def __init__(self, driver: _Driver) -> None:
        self._driver = driver
        _connections.add(self)

    @property
    def is_closed(self) -> bool:
        return self._driver.closed

    @property
    def pid(self) -> int:
        """The id of the server's process, as told to this client when it connected."""
        return self._driver.info.backend_pid

    @property
    def is_idle(self) -> bool:
        return self._driver.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE

    def execute(self, statement: str, values: Sequence[Any] = (), /) -> psycopg.Cursor[Any]:
        """The result is that of the last statement, if there are several."""
        if self.is_idle:  # a message is one transaction, or the start of one
            statement = _SETTINGS.format(stall=STALL_SECONDS) + statement
        cursor = psycopg.ClientCursor(self._driver)
        return cursor.execute(statement.replace("?", "%s"), values).set_result(-1)

    def close(self) -> None:
        self._driver.close()

    def disown(self) -> None:
        """Close a forked child's copy without telling the server, which would end the session."""
        if not self.is_closed:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._driver.fileno())
            self.close()


class Server:
    """Where a store is. Only `connect` uses the password."""

    def __init__(self, url: str) -> None:
        self.name = without_password(url)
        if not (parameters := _parsed(url)):
            raise UsageError(
                "The store's URL is not valid. Write postgresql://USER:PASSWORD@HOST:PORT/NAME, "
                "and percent-encode any @, /, ?, & or % inside its parts."
            )
        self._parameters = parameters
        self._has_answered = False

    def connect(self) -> Connection:
        driver = _Driver.connect(**self._parameters, autocommit=True, prepare_threshold=None)
        if driver.info.server_version < _OLDEST_SERVER * 10_000:
            driver.close()
            raise self.refusal(f"is on too old a server. Use PostgreSQL {_OLDEST_SERVER} or later")
        self._has_answered = True
        return Connection(driver)

    def refusal(self, trouble: str, kind: type[StoreError] = StoreError) -> StoreError:
        return kind(f"The store at {self.name} {trouble}.")

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn the driver's errors into a `StoreError`. Not chained: they hold the password."""
        try:
            yield
        except psycopg.Error as error:
            trouble = next(text for kind, text in _TROUBLES if isinstance(error, kind))
            detail = str(error).partition("\n")[0]
            # One that has never answered is more likely a wrong URL, and not worth waiting for.
            kind = StoreDown if trouble == _UNREACHABLE and self._has_answered else StoreError
            raise self.refusal(f"{trouble} ({detail})", kind) from None


def _parsed(url: str) -> dict[str, Any] | None:
    try:
        given = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):  # its message repeats the URL
        return None
    return {**_DEFAULTS, **given, "client_encoding": "UTF8"} if is_unambiguous(url) else None


def _disown_all() -> None:
    """A child that kept its parent's sockets would keep its runs held after it died."""
    for connection in list(_connections):
        connection.disown()


_connections: WeakSet[Connection] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
