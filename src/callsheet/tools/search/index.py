"""Tools ranked for a query."""

import re
import sqlite3
import threading
import weakref
from collections.abc import Sequence

from callsheet.tools.tool import Tool


class Index:
    def __init__(self, tools: Sequence[Tool], *, embeddings: bool = False) -> None:
        self._tools = tuple(tools)
        self._lock = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("CREATE VIRTUAL TABLE tools USING fts5(words, tokenize=porter)")
        rows = ((n, f"{t.full_name} {t.description}") for n, t in enumerate(self._tools))
        self._db.executemany("INSERT INTO tools(rowid, words) VALUES (?, ?)", rows)

    def search(self, query: str, limit: int = 5) -> list[Tool]:
        match = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query)[:64]) or '""'
        with self._lock:
            rows = self._db.execute(
                "SELECT rowid FROM tools(?) ORDER BY rank LIMIT ?", (match, limit)
            ).fetchall()
        return [self._tools[position] for (position,) in rows]
