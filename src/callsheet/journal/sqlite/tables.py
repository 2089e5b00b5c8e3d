"""The statements. Callers begin the transactions."""

from collections.abc import Iterator, Sequence, Set
from contextlib import closing
from sqlite3 import Connection

from callsheet.journal.encoding import decode, encode
from callsheet.journal.leases import Entry
from callsheet.journal.records import Record
from callsheet.journal.storage import Claim
from callsheet.journal.summary import Status, Tally, standing


def records(db: Connection, run_id: str) -> list[Record]:
    rows = db.execute("SELECT body FROM records WHERE run_id = ? ORDER BY position", (run_id,))
    return [decode(body, Record) for (body,) in rows.fetchall()]


def epoch(db: Connection, run_id: str) -> int | None:
    """Which owner may write to the run; `None` if there is no such run."""
    row = db.execute("SELECT epoch FROM runs WHERE id = ?", (run_id,)).fetchone()
    return row[0] if row else None


def set_epoch(db: Connection, run_id: str, epoch: int) -> None:
    db.execute("UPDATE runs SET epoch = ? WHERE id = ?", (epoch, run_id))


def add_run(db: Connection, run_id: str, epoch: int, created: float) -> None:
    row = (run_id, epoch, created, encode(Tally(created)))
    db.execute("INSERT INTO runs VALUES (?, ?, 0, ?, 'stopped', 1, ?)", row)


def append(db: Connection, run_id: str, entries: Sequence[Entry]) -> None:
    rows = [(run_id, entry.text) for entry in entries]
    db.executemany("INSERT INTO records (run_id, body) VALUES (?, ?)", rows)
    (text,) = db.execute("SELECT tally FROM runs WHERE id = ?", (run_id,)).fetchone()
    tally: Tally = decode(text, Tally)
    tally.add(entry.record for entry in entries)
    status, _ = standing(tally.ended, is_running=False)
    # SQLite syncs nothing for a transaction that changes nothing; `commits` always changes.
    db.execute(
        "UPDATE runs SET commits = commits + 1, status = ?, is_open = ?, tally = ? WHERE id = ?",
        (status, tally.ended is None, encode(tally), run_id),
    )


def open_runs(db: Connection) -> list[str]:
    rows = db.execute("SELECT id FROM runs INDEXED BY open_runs WHERE is_open")
    return [run_id for (run_id,) in rows]


def tallies(
    db: Connection, status: Status | None, before: str | None
) -> Iterator[tuple[str, Tally]]:
    """The runs that may have this status, newest first."""
    where = {None: "1", "running": "is_open"}.get(status, "status = :status")
    if before is not None:
        where += " AND (created, rowid) < (SELECT created, rowid FROM runs WHERE id = :before)"
    query = f"SELECT id, tally FROM runs WHERE {where} ORDER BY created DESC, rowid DESC"
    with closing(db.execute(query, {"status": status, "before": before})) as rows:
        for run_id, text in rows:
            yield run_id, decode(text, Tally)


def delete_run(db: Connection, run_id: str, spent_calls: Set[str]) -> None:
    claims = db.execute("SELECT key, call_id FROM claims WHERE run_id = ?", (run_id,)).fetchall()
    freed = [(key,) for key, call_id in claims if call_id and call_id not in spent_calls]
    db.executemany("DELETE FROM claims WHERE key = ?", freed)
    db.execute("UPDATE claims SET call_id = '' WHERE run_id = ?", (run_id,))
    db.execute("DELETE FROM records WHERE run_id = ?", (run_id,))
    db.execute("DELETE FROM runs WHERE id = ?", (run_id,))


def claimant(db: Connection, key: str) -> Claim | None:
    row = db.execute("SELECT run_id, call_id FROM claims WHERE key = ?", (key,)).fetchone()
    return Claim(*row) if row else None


def set_claim(db: Connection, key: str, claim: Claim) -> None:
    db.execute("INSERT OR REPLACE INTO claims VALUES (?, ?, ?)", (key, *claim))
