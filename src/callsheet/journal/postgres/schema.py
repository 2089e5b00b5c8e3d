"""The tables, which live in the schema `callsheet`: making them, and bringing them up to date."""

from itertools import chain

from callsheet.errors import UsageError
from callsheet.journal.postgres.connections import BEGIN_SYNCED, Connection, Server
from callsheet.journal.sql.migrations import (
    DECIDED_INDEX,
    FORMAT_2,
    INDEXES,
    MigrationStep,
    migrate,
    retally,
)

_LOCK_CLASS = int.from_bytes(b"CLSM")

# A store's version is the number of these that it has been through.
_MIGRATIONS: tuple[tuple[MigrationStep, ...], ...] = (
    (
        "CREATE TABLE callsheet_version AS SELECT 0 AS version",
        """CREATE TABLE runs (
            id text PRIMARY KEY, rowid bigint GENERATED ALWAYS AS IDENTITY,
            epoch bigint NOT NULL, commits bigint NOT NULL, created double precision NOT NULL,
            status text NOT NULL, is_open boolean NOT NULL, tally text NOT NULL,
            decisions integer NOT NULL DEFAULT 0, seen integer NOT NULL DEFAULT 0
        )""",
        """CREATE TABLE records (
            position bigint GENERATED ALWAYS AS IDENTITY, run_id text NOT NULL, body text NOT NULL,
            PRIMARY KEY (run_id, position)
        )""",
        "CREATE TABLE claims (key text PRIMARY KEY, run_id text NOT NULL, call_id text NOT NULL)",
        # No hold outlives the server, so none needs to be logged.
        "CREATE UNLOGGED TABLE holds (run_id text PRIMARY KEY, owner bigint NOT NULL)",
        *INDEXES,
        DECIDED_INDEX,
    ),
    (
        # First, so that a process of 0.1.0 that is still connected can take no run from here on.
        "ALTER TABLE holds RENAME owner TO owner_id",
        """CREATE UNLOGGED TABLE owners (
            id bigint PRIMARY KEY, expires timestamptz NOT NULL, is_direct boolean NOT NULL
        )""",
        *FORMAT_2,
        retally,
    ),
)


def prepare(db: Connection, server: Server, *, create: bool) -> None:
    """If this raises, the connection is to be closed."""
    version = _version(db, server)
    if version == len(_MIGRATIONS):
        return
    if version == 0 and not create:
        raise UsageError(f"There is no store at {server.name}, and so no run. Check the URL.")
    db.execute(BEGIN_SYNCED + "SELECT pg_advisory_xact_lock(?, 0)", (_LOCK_CLASS,))
    # An upgrade is all or nothing, so it alone has to decode runs inside its transaction.
    db.execute("SET LOCAL idle_in_transaction_session_timeout = '2min'")
    # IF NOT EXISTS would ask for the right to create it even so.
    if not db.execute("SELECT FROM pg_namespace WHERE nspname = 'callsheet'").rowcount:
        db.execute("CREATE SCHEMA callsheet")
    migrate(db, chain(*_MIGRATIONS[_version(db, server) :]))
    db.execute("UPDATE callsheet_version SET version = ?", (len(_MIGRATIONS),))
    db.execute("COMMIT")


def _version(db: Connection, server: Server) -> int:
    """Raise unless there are no tables, which is version 0, or ones that we can read."""
    tables = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'callsheet'").fetchall()
    if not tables:
        return 0
    if ("callsheet_version",) not in tables:
        raise server.refusal("has another program's schema `callsheet`. Choose another database")
    [(version,)] = db.execute("SELECT version FROM callsheet.callsheet_version").fetchall()
    if version > len(_MIGRATIONS):
        raise server.refusal("was written by a newer callsheet. Upgrade callsheet")
    return int(version)
