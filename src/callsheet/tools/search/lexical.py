"""Keyword search, ranked by BM25 in SQLite's FTS5."""

import sqlite3
import threading
import weakref
from collections.abc import Iterable, Sequence
from itertools import accumulate

from callsheet.tools.search.words import keywords, schema_text, searchable
from callsheet.tools.tool import Tool

_WORDS_SCORED = 24
_CANDIDATES = 500
_NO_LIMIT = -1

_CREATE = """
    CREATE VIRTUAL TABLE tools USING fts5(
        name, description, parameters, content='', tokenize='porter unicode61 remove_diacritics 2'
    )
"""
_INSERT = "INSERT INTO tools(rowid, name, description, parameters) VALUES (?, ?, ?, ?)"
# The plus in `+rowid` keeps SQLite from running the outer search anew for each candidate.
_RANK = """
    SELECT rowid, -bm25(tools, 2.0, 1.0, 0.5) AS score FROM tools(:words)
    WHERE +rowid IN (SELECT rowid FROM tools(:rarest) LIMIT :pool)
    ORDER BY score DESC, rowid LIMIT :limit
"""


class KeywordIndex:
    """An in-memory full-text index of tools' names, descriptions and parameters."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        # BM25 gives no weight to a word that more than half of the tools have.
        self._max_frequency = max(len(tools) // 2, _CANDIDATES)
        self._lock = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        with self._db:
            self._db.execute(_CREATE)
            self._db.executemany(_INSERT, ((n, *_columns(tool)) for n, tool in enumerate(tools)))
            self._db.execute("INSERT INTO tools(tools) VALUES ('optimize')")

    def scores(self, query: str, limit: int) -> dict[int, float]:
        """Map the positions of the best tools to their scores, best first. All are above 0.

        Scoring is what takes time, so only tools that hold one of the rarer words are scored.
        """
        phrases = [f'"{word}"' for word in keywords(query)]  # quoted, so never FTS5 syntax
        with self._lock:
            counts = {phrase: count for phrase in phrases if (count := self._count(phrase))}
            if not counts:
                return {}
            return dict(self._db.execute(_RANK, self._terms(counts, limit)))

    def _terms(self, counts: dict[str, int], limit: int) -> dict[str, str | int]:
        by_rarity = sorted(counts, key=counts.__getitem__)[:_WORDS_SCORED]
        selective = [word for word in by_rarity if counts[word] <= self._max_frequency]
        words = selective or by_rarity[:1]
        rarest = words[: _words_within_budget([counts[word] for word in words], limit)]
        return {
            "words": " OR ".join(words),
            "rarest": " OR ".join(rarest),
            "pool": _NO_LIMIT if selective else max(limit, _CANDIDATES),
            "limit": limit,
        }

    def _count(self, phrase: str) -> int:
        [(count,)] = self._db.execute("SELECT count(*) FROM tools(?)", [phrase])
        return int(count)


def _columns(tool: Tool) -> Iterable[str]:
    return map(
        searchable, (tool.full_name, tool.description, schema_text(tool.invoker.signature.outline))
    )


def _words_within_budget(counts: Sequence[int], limit: int) -> int:
    """How many words, rarest first, fit the budget; or more, if it takes more to fill `limit`."""
    within_budget = sum(total <= _CANDIDATES for total in accumulate(counts))
    return max(within_budget, 1 + sum(count < limit for count in counts))
