"""Checkpoints of SQLite's write-ahead log, made so that they cannot lose a commit.

SQLite's automatic checkpoint holds no write lock. Before 3.51.3, if another connection starts the
log afresh at that instant, a later checkpoint skips committed pages and the file is corrupt. This
is the "WAL-reset bug" (https://sqlite.org/wal.html#walresetbug). Python links whichever SQLite the
system has, so automatic checkpoints are off, and ours keep writers out.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

LIMIT_BYTES = 4 * 2**20  # about where SQLite would checkpoint by itself


def configure(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA wal_autocheckpoint = 0")
    # The file is cut back to this when the log starts afresh, so its size says when one is due.
    connection.execute(f"PRAGMA journal_size_limit = {LIMIT_BYTES}")


def is_checkpoint_due(log: Path) -> bool:
    try:
        return log.stat().st_size > LIMIT_BYTES
    except FileNotFoundError:  # a new store has none until it is first used
        return False


def checkpoint(
    connection: sqlite3.Connection, connect_again: Callable[[], sqlite3.Connection]
) -> None:
    """Copy the log into the file, as far as its readers allow.

    A connection cannot checkpoint inside its own transaction, so a second one takes the lock. A
    FULL checkpoint is no substitute: it waits for readers, and goes on without the lock if busy.
    """
    with closing(connect_again()) as other:
        other.execute("BEGIN IMMEDIATE")
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
