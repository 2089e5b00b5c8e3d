"""The statements, in SQL that both databases speak. Callers begin the transactions.

In `runs`, `status` is what a run lists as while nobody holds it, and `is_open` that it has not
ended. `epoch` says which owner may write. `decisions` counts the news: the decisions, results and
messages added from outside the run. `seen` is how many of them the last owner to write had taken.

`length` counts its records. `files` has their large files, and `checkpoints` is a cache.
`flagged` is copied from the tally, to sort an inbox by.

`tags` indexes the runs by what their tallies say, for filters, and `texts` has what a search reads.
"""

from collections.abc import Iterable, Sequence, Set
from typing import Any, NamedTuple, get_args

from callsheet.journal.encoding import Files, decode, encode, files_named_in
from callsheet.journal.leases import Entry
from callsheet.journal.records import News, Record
from callsheet.journal.sql.engine import Db
from callsheet.journal.storage import Claim
from callsheet.journal.summary import Tally, searched_texts, status_of

IS_DECIDED = "status = 'waiting' AND decisions > seen"
_ROWS_PER_QUERY = 400
_NEWS_PATTERNS = [f'{{"$kind":"{kind.__name__}"%' for kind in get_args(News)]
_IS_NEWS = " OR ".join(["body LIKE ?"] * len(_NEWS_PATTERNS))


class RunRow(NamedTuple):
    epoch: int
    decisions: int
    seen: int
    tally: str
    length: int
    created: float


class Tallied(NamedTuple):
    """A run's tally as it is stored, and decoded."""

    text: str
    tally: Tally
    tags: Set[str]


class Encoded(NamedTuple):
    """Records as fetched. Decode them after the transaction, which a server ends if it stalls."""

    bodies: list[str]
    files: Files | None

    def decoded(self, kind: Any = Record) -> list[Any]:
        return [decode(body, kind, self.files) for body in self.bodies]


def records(db: Db, run_id: str, start: int = 0) -> Encoded:
    texts = bodies(db, run_id, start)
    return Encoded(texts, files(db, run_id, texts))


def bodies(db: Db, run_id: str, start: int = 0) -> list[str]:
    """The encoded records from `start` on. They are read from the end, so the rest cost nothing."""
    rows = db.execute(
        "SELECT body FROM records WHERE run_id = ? ORDER BY position DESC"
        " LIMIT (SELECT coalesce(max(length - ?), 0) FROM runs WHERE id = ? AND length > ?)",
        (run_id, start, run_id, start),
    )
    return [body for (body,) in reversed(rows.fetchall())]


def files(db: Db, run_id: str, texts: Iterable[str]) -> Files:
    """The files that encoded values refer to."""
    query = "SELECT data FROM files WHERE run_id = ? AND digest = ?"
    rows = {name: db.execute(query, (run_id, name)).fetchone() for name in files_named_in(texts)}
    return {name: row[0] for name, row in rows.items() if row}


def checkpoint(db: Db, run_id: str, layout: str) -> tuple[int, str | None]:
    """How many records the run's checkpoint stands for, and the checkpoint."""
    query = "SELECT length, body FROM checkpoints WHERE run_id = ? AND layout = ?"
    return db.execute(query, (run_id, layout)).fetchone() or (0, None)


def save_checkpoint(db: Db, run_id: str, layout: str, length: int, body: str) -> None:
    db.execute("DELETE FROM checkpoints WHERE run_id = ?", (run_id,))
    db.execute("INSERT INTO checkpoints VALUES (?, ?, ?, ?)", (run_id, layout, length, body))


def add_files(db: Db, run_id: str, added: Files) -> None:
    for name, data in added.items():
        query = "SELECT 1 FROM files WHERE run_id = ? AND digest = ?"
        if not db.execute(query, (run_id, name)).fetchone():
            db.execute("INSERT INTO files VALUES (?, ?, ?)", (run_id, name, data))


def last_news(db: Db, run_id: str, count: int) -> Encoded:
    """The run's latest news, oldest first."""
    rows = db.execute(
        f"SELECT body FROM records WHERE run_id = ? AND ({_IS_NEWS})"
        " ORDER BY position DESC LIMIT ?",
        (run_id, *_NEWS_PATTERNS, count),
    )
    texts = [body for (body,) in reversed(rows.fetchall())]
    return Encoded(texts, files(db, run_id, texts))


def run(db: Db, run_id: str) -> RunRow | None:
    query = "SELECT epoch, decisions, seen, tally, length, created FROM runs WHERE id = ?"
    row = db.execute(query, (run_id,)).fetchone()
    return RunRow(*row) if row else None


def lengths(db: Db, run_ids: Sequence[str]) -> dict[str, int]:
    """How many records each of the runs has, for those that exist."""
    return _column(db, "length", run_ids)


def tallies_of(db: Db, run_ids: Sequence[str]) -> dict[str, Tally]:
    """The tallies of those of the runs that exist."""
    return {run_id: decode(text, Tally) for run_id, text in _column(db, "tally", run_ids).items()}


def _column(db: Db, name: str, run_ids: Sequence[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for start in range(0, len(run_ids), _ROWS_PER_QUERY):
        batch = run_ids[start : start + _ROWS_PER_QUERY]
        query = f"SELECT id, {name} FROM runs WHERE id IN ({', '.join('?' * len(batch))})"
        found.update(db.execute(query, batch).fetchall())
    return found


def set_epoch(db: Db, run_id: str, epoch: int) -> None:
    db.execute("UPDATE runs SET epoch = ? WHERE id = ?", (epoch, run_id))


def add_run(db: Db, run_id: str, epoch: int, created: float) -> RunRow:
    row = RunRow(epoch, 0, 0, encode(Tally(created)), 0, created)
    db.execute(
        "INSERT INTO runs (id, epoch, writes, created, status, is_open, tally)"
        " VALUES (?, ?, 0, ?, 'stopped', TRUE, ?)",
        (run_id, epoch, created, row.tally),
    )
    return row


def append(
    db: Db,
    run_id: str,
    row: RunRow,
    entries: Sequence[Entry],
    last: Tallied | None = None,
    **counts: int,
) -> Tallied:
    """Store the entries, and any new `counts` of news. `last` is what the last append returned."""
    _insert(db, "records (run_id, body)", run_id, [entry.text for entry in entries])
    for entry in entries:
        add_files(db, run_id, entry.files)
    added = [entry.record for entry in entries]
    _insert(db, "texts (run_id, text)", run_id, list(searched_texts(added)))
    _, tally, tags = last if last and last.text == row.tally else _tallied(row.tally)
    ended, flagged = tally.ended, tally.flagged
    tally.add(added)
    tallied = Tallied(encode(tally), tally, tally.tags)
    _retag(db, run_id, tags, tallied.tags)
    # To set a column rewrites each index on it, so only those that change are set.
    changed: dict[str, object] = {"tally": tallied.text, "length": row.length + len(entries)}
    changed |= {name: count for name, count in counts.items() if count != getattr(row, name)}
    if tally.flagged != flagged:
        changed |= {"flagged": tally.flagged}
    if tally.ended is not ended:
        changed |= {"status": status_of(tally.ended, is_running=False)[0]}
        changed |= {"is_open": not tally.ended}
    # Nothing is synced for a transaction that changes nothing; `writes` always changes.
    db.execute(
        f"UPDATE runs SET writes = writes + 1, {' = ?, '.join(changed)} = ? WHERE id = ?",
        (*changed.values(), run_id),
    )
    return tallied


def _tallied(text: str) -> Tallied:
    tally: Tally = decode(text, Tally)
    return Tallied(text, tally, tally.tags)


def _retag(db: Db, run_id: str, old: Set[str], new: Set[str]) -> None:
    for tag in old - new:
        db.execute("DELETE FROM tags WHERE tag = ? AND run_id = ?", (tag, run_id))
    _insert(db, "tags (run_id, tag)", run_id, list(new - old))


def _insert(db: Db, table: str, run_id: str, texts: Sequence[str]) -> None:
    for start in range(0, len(texts), _ROWS_PER_QUERY):
        batch = texts[start : start + _ROWS_PER_QUERY]
        db.execute(
            f"INSERT INTO {table} VALUES " + ", ".join(["(?, ?)"] * len(batch)),
            [value for text in batch for value in (run_id, text)],
        )


def _unindex(db: Db, run_id: str) -> None:
    db.execute("DELETE FROM tags WHERE run_id = ?", (run_id,))
    db.execute("DELETE FROM texts WHERE run_id = ?", (run_id,))


def reindex(db: Db, run_id: str, created: float) -> None:
    """Work out a run's tally, tags and texts again from its records."""
    tally, journal = Tally(created), records(db, run_id).decoded()
    tally.add(journal)
    update = "UPDATE runs SET tally = ?, flagged = ? WHERE id = ?"
    db.execute(update, (encode(tally), tally.flagged, run_id))
    _unindex(db, run_id)
    _retag(db, run_id, set(), tally.tags)
    _insert(db, "texts (run_id, text)", run_id, list(searched_texts(journal)))


def all_runs(db: Db) -> list[str]:
    return _ids(db, "ORDER BY created, rowid")


def decided_runs(db: Db, limit: int, any_status: bool) -> list[str]:
    where = "decisions > seen" if any_status else IS_DECIDED
    return _ids(db, f"WHERE {where} ORDER BY created LIMIT ?", limit)


def open_runs_with_news(db: Db) -> list[str]:
    return _ids(db, "WHERE decisions > seen AND is_open = TRUE")


def _ids(db: Db, clauses: str, *values: Any) -> list[str]:
    return [run_id for (run_id,) in db.execute(f"SELECT id FROM runs {clauses}", values).fetchall()]


def delete_run(db: Db, run_id: str, spent_calls: Set[str]) -> None:
    for key, claim in claims_of(db, run_id).items():
        if claim.call_id and claim.call_id not in spent_calls:
            db.execute("DELETE FROM claims WHERE key = ? AND run_id = ?", (key, run_id))
    db.execute("UPDATE claims SET call_id = '' WHERE run_id = ?", (run_id,))
    for table in ("records", "files", "checkpoints"):
        db.execute(f"DELETE FROM {table} WHERE run_id = ?", (run_id,))
    _unindex(db, run_id)
    db.execute("DELETE FROM runs WHERE id = ?", (run_id,))


def claimant(db: Db, key: str) -> Claim | None:
    row = db.execute("SELECT run_id, call_id FROM claims WHERE key = ?", (key,)).fetchone()
    return Claim(*row) if row else None


def claims_of(db: Db, run_id: str) -> dict[str, Claim]:
    rows = db.execute("SELECT key, call_id FROM claims WHERE run_id = ? ORDER BY key", (run_id,))
    return {key: Claim(run_id, call_id) for key, call_id in rows.fetchall()}


def claims_of_deleted_runs(db: Db) -> dict[str, Claim]:
    rows = db.execute("SELECT key, run_id FROM claims WHERE call_id = ''")
    return {key: Claim(run_id, "") for key, run_id in rows.fetchall()}


def swap_claim(db: Db, key: str, claim: Claim, replacing: Claim | None) -> bool:
    """One statement, since the runs that want a key do not wait for each other."""
    if replacing is None:
        rows = db.execute(
            "INSERT INTO claims VALUES (?, ?, ?) ON CONFLICT DO NOTHING", (key, *claim)
        )
    else:
        rows = db.execute(
            "UPDATE claims SET run_id = ?, call_id = ?"
            " WHERE key = ? AND run_id = ? AND call_id = ?",
            (*claim, key, *replacing),
        )
    return rows.rowcount == 1
