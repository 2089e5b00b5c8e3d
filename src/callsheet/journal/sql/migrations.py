"""The steps that make or upgrade the tables, where both databases take the same ones."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeAlias

from callsheet.errors import StoreError
from callsheet.journal.sql.engine import Db
from callsheet.journal.sql.tables import IS_DECIDED, reindex

INDEXES = (
    "CREATE INDEX runs_by_age ON runs (created)",
    "CREATE INDEX runs_by_status ON runs (status, created)",
    "CREATE INDEX open_runs ON runs (created) WHERE is_open",
    "CREATE INDEX claims_by_run ON claims (run_id)",
)
DECIDED_INDEX = f"CREATE INDEX decided_runs ON runs (status, created) WHERE {IS_DECIDED}"
FORMAT_2 = (
    # This makes each commit of 0.1.0 fail, which checks the version only as it connects.
    "ALTER TABLE runs RENAME commits TO writes",
    "ALTER TABLE runs ADD length INTEGER NOT NULL DEFAULT 0",
    "UPDATE runs SET length = (SELECT count(*) FROM records WHERE run_id = runs.id)",
    """CREATE TABLE files (
        run_id TEXT NOT NULL, digest TEXT NOT NULL, data BYTEA NOT NULL,
        PRIMARY KEY (run_id, digest)
    )""",
    """CREATE TABLE checkpoints (
        run_id TEXT PRIMARY KEY, layout TEXT NOT NULL, length INTEGER NOT NULL, body TEXT NOT NULL
    )""",
    "CREATE TABLE tags (tag TEXT NOT NULL, run_id TEXT NOT NULL, PRIMARY KEY (tag, run_id))",
    "CREATE INDEX tags_by_run ON tags (run_id)",
    "CREATE TABLE texts (run_id TEXT NOT NULL, text TEXT NOT NULL)",
    "CREATE INDEX texts_by_run ON texts (run_id)",
    "CREATE INDEX runs_with_news ON runs (is_open, created) WHERE decisions > seen",
    "ALTER TABLE runs ADD flagged DOUBLE PRECISION NOT NULL DEFAULT 0",
    "CREATE INDEX runs_by_flagged ON runs (flagged)",
    "CREATE INDEX open_runs_by_flagged ON runs (flagged) WHERE is_open",
)

# A statement, or a function for what SQL alone cannot do.
MigrationStep: TypeAlias = str | Callable[[Db], None]


def migrate(db: Db, steps: Iterable[MigrationStep]) -> None:
    """Carry out the steps of some migrations."""
    for step in steps:
        if isinstance(step, str):
            db.execute(step)
        else:
            step(db)


def retally(db: Db) -> None:
    """Index every run again, for a version whose tally holds more."""
    for run_id, created in db.execute("SELECT id, created FROM runs").fetchall():
        with suppress(StoreError):  # one damaged run must not lock its owner out of the others
            reindex(db, run_id, created)
