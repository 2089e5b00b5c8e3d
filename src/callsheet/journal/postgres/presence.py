"""Who is advancing which run: a row in `holds` for each, valid while its owner is present.

An owner is a row in `owners`, which its process renews. It lapses `LAPSE_SECONDS` after the last
renewal, by the server's clock. That needs no session, so it works through any pooler. An owner that
is connected directly also holds an advisory lock on its id, which the server frees when the process
dies, so its runs can be taken over at once.

No id is used again and none that has lapsed is renewed, so an owner is absent for good. Both tables
are unlogged: a crash of the server may lose a run's last records, and it loses their owner too.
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

_RENEWALS_PER_LAPSE = 5

# This time is from before the statement's snapshot, so the snapshot has any renewal made in time.
_IS_CURRENT = "expires > statement_timestamp()"
_EXPIRY = "statement_timestamp() + make_interval(secs => ?)"
# The lock is tried as shared, so that two processes that test it do not block each other.
_IS_PRESENT = f"{_IS_CURRENT} AND NOT (is_direct AND pg_try_advisory_xact_lock_shared(id))"
_IS_HELD = f"EXISTS (SELECT FROM owners WHERE id = owner_id AND {_IS_PRESENT})"

# A pooler makes up the process id that it gives its client, so the server's own differs from it.
_REGISTER = f"""
    DELETE FROM owners WHERE id IN (
        SELECT id FROM owners WHERE id = ? OR NOT ({_IS_PRESENT}) FOR UPDATE SKIP LOCKED
    );
    DELETE FROM holds WHERE run_id IN (
        SELECT run_id FROM holds WHERE NOT {_IS_HELD} FOR UPDATE SKIP LOCKED
    );
    INSERT INTO owners VALUES (?, {_EXPIRY}, pg_backend_pid() = ?);
    SELECT pg_advisory_lock(id) FROM owners WHERE id = ? AND is_direct
"""
_RENEW = f"UPDATE owners SET expires = {_EXPIRY} WHERE id = ? AND {_IS_CURRENT}"
# Not an upsert, which could meet a hold whose owner is too new for its snapshot, and take it.
_TAKE = f"""
    DELETE FROM holds WHERE run_id = ? AND owner_id <> ? AND NOT {_IS_HELD};
    INSERT INTO holds SELECT ?, id FROM owners WHERE id = ? AND {_IS_CURRENT} ON CONFLICT DO NOTHING
"""


def held(db: Db, run_ids: Sequence[str]) -> set[str]:
    query = f"SELECT run_id FROM holds WHERE run_id = ANY(?) AND {_IS_HELD}"
    return {run_id for (run_id,) in db.execute(query, (list(run_ids),)).fetchall()}


class Presence:
    """One owner. It ends at its first failure, so that no hold is left in doubt, or when idle.

    The runs of `ended`, this process's last owner, are freed without waiting for it to lapse.
    """

    def __init__(self, connection: Connection, ended: "Presence | None") -> None:
        self._connection = connection
        self.id = secrets.randbits(63)
        self._holds = 0
        self._lapse = LAPSE_SECONDS
        self._mutex = threading.Lock()
        self._renewed = time.monotonic()
        self._send(_REGISTER, ended and ended.id, self.id, self._lapse, connection.pid, self.id)
        threading.Thread(target=self._keep_renewing, name="callsheet-presence", daemon=True).start()

    @property
    def is_recent(self) -> bool:
        """Whether the server cannot have given up on it yet, as far as this process can tell."""
        return not self._connection.is_closed and time.monotonic() - self._renewed < self._lapse

    def holds(self, db: Db, run_id: str) -> bool:
        """`db` must not be this owner's connection, to which its own advisory lock looks free."""
        query = f"SELECT FROM holds WHERE run_id = ? AND owner_id = ? AND {_IS_HELD}"
        return self.is_recent and db.execute(query, (run_id, self.id)).rowcount == 1

    def take(self, run_id: str) -> bool:
        with self._mutex:
            if not self._send(_TAKE, run_id, self.id, run_id, self.id):
                self._renew()  # raises if it is this owner that has lapsed
                return False
            self._holds += 1
            return True

    def let_go(self, run_id: str) -> None:
        if self._connection.is_closed:  # as in a forked child, where the mutex may be stuck
            return
        with self._mutex, suppress(psycopg.Error):
            self._holds -= 1
            self._send("DELETE FROM holds WHERE run_id = ? AND owner_id = ?", run_id, self.id)

    def end_if_idle(self) -> None:
        with self._mutex:
            if not self._holds:
                self._connection.close()

    def _send(self, statement: str, *values: Any) -> int:
        try:
            return self._connection.execute(statement, values).rowcount
        except psycopg.errors.ProgramLimitExceeded:  # too long an id; keep the other holds
            raise
        except psycopg.Error:
            self._connection.close()
            raise

    def _renew(self) -> None:
        sent = time.monotonic()
        # A renewal that is answered late may have committed after others saw the owner lapse.
        if not (self._send(_RENEW, self._lapse, self.id) and self.is_recent):
            self._connection.close()
            raise psycopg.OperationalError("this process was out of touch for too long")
        self._renewed = sent

    def _keep_renewing(self) -> None:
        with suppress(psycopg.Error):
            while True:
                time.sleep(self._lapse / _RENEWALS_PER_LAPSE)
                self.end_if_idle()
                with self._mutex:
                    self._renew()
