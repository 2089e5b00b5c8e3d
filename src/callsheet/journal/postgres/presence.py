"""Who is advancing which run: a row in `holds` for each, valid while its owner is present.

An owner is one session, which holds an advisory lock on a random number. The server frees that
lock when the process dies, when it restarts, and when it has heard nothing for `LAPSE_SECONDS`.
No number is used again, so an owner that has once been absent is absent for good.
"""

import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg

from callsheet.journal.postgres.connections import Connection
from callsheet.journal.sql.engine import Db

LAPSE_SECONDS = 15.0

_BEATS_PER_LAPSE = 5

# Shared, so that those who ask do not take each other for the owner.
_IS_ABSENT = "pg_try_advisory_xact_lock_shared(holds.owner)"

_ARRIVE = f"""
    DELETE FROM holds WHERE run_id IN (
        SELECT run_id FROM holds WHERE {_IS_ABSENT} FOR UPDATE SKIP LOCKED
    );
    SET synchronous_commit = off;
    SET idle_session_timeout = ?;
    SELECT pg_advisory_lock(?)
"""
_TAKE = f"""
    INSERT INTO holds VALUES (?, ?) ON CONFLICT (run_id) DO UPDATE SET owner = excluded.owner
    WHERE holds.owner <> excluded.owner AND {_IS_ABSENT}
"""


def held(db: Db, run_ids: Sequence[str]) -> set[str]:
    query = f"SELECT run_id FROM holds WHERE run_id = ANY(?) AND NOT {_IS_ABSENT}"
    return {run_id for (run_id,) in db.execute(query, (list(run_ids),)).fetchall()}


class Presence:
    """One owner. It ends at its first failure, so that no hold is left in doubt, or when idle."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._owner = secrets.randbits(63)
        self._holds = 0
        self._lapse = LAPSE_SECONDS
        self._mutex = threading.Lock()
        self._send(_ARRIVE, round(self._lapse * 1000), self._owner)
        threading.Thread(target=self._beat, name="callsheet-presence", daemon=True).start()

    @property
    def is_recent(self) -> bool:
        """Whether the server cannot have given up on it yet, as far as this process can tell."""
        return not self._connection.is_closed and time.monotonic() - self._heard < self._lapse

    def is_present(self, db: Db) -> bool:
        return not db.execute(
            "SELECT pg_try_advisory_xact_lock_shared(?)", (self._owner,)
        ).fetchone()[0]

    def take(self, run_id: str) -> bool:
        with self._mutex:
            is_taken = self._send(_TAKE, run_id, self._owner) == 1
            self._holds += is_taken
            return is_taken

    def let_go(self, run_id: str) -> None:
        if self._connection.is_closed:  # as in a forked child, where the mutex may be stuck
            return
        with self._mutex, suppress(psycopg.Error):
            self._holds -= 1
            self._send("DELETE FROM holds WHERE run_id = ? AND owner = ?", run_id, self._owner)

    def end_if_idle(self) -> None:
        with self._mutex:
            if not self._holds:
                self._connection.close()

    def _send(self, statement: str, *values: Any) -> int:
        sent = time.monotonic()
        try:
            count = self._connection.execute(statement, values).rowcount
        except psycopg.errors.ProgramLimitExceeded:  # one run's id is no reason to lose the rest
            raise
        except psycopg.Error:
            self._connection.close()
            raise
        self._heard = sent
        return count

    def _beat(self) -> None:
        with suppress(psycopg.Error):
            while True:
                time.sleep(self._lapse / _BEATS_PER_LAPSE)
                self.end_if_idle()
                with self._mutex:
                    self._send("SELECT")
