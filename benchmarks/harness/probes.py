"""Readings of this process that no clock gives."""

import gc
import mmap
import sqlite3
import sys
from pathlib import Path

SYNCHRONOUS_FULL = 2


def resident_kb() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1000


def sqlite_connections() -> list[sqlite3.Connection]:
    """A list that gains each connection opened from now on."""
    connections = []

    def audit(event: str, arguments: tuple[sqlite3.Connection, ...]) -> None:
        if event == "sqlite3.connect/handle":
            connections.append(arguments[0])

    sys.addaudithook(audit)
    return connections


def log_synced_commits(connection: sqlite3.Connection, log: list[str]) -> None:
    """Adds "sync" to the log for each commit that is made with `synchronous = FULL`."""
    is_synced = connection.execute("PRAGMA synchronous").fetchone()[0] == SYNCHRONOUS_FULL

    def trace(statement: str) -> None:
        nonlocal is_synced
        if statement.startswith("PRAGMA synchronous ="):
            is_synced = statement.endswith("FULL")
        elif statement == "COMMIT" and is_synced:
            log.append("sync")

    connection.set_trace_callback(trace)
