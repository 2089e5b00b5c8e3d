"""The query behind a list of runs: filters, text search and paging."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from callsheet.journal.encoding import decode
from callsheet.journal.sql.engine import Db
from callsheet.journal.summary import RunFilter, Tally, folded

_NO_LIMIT = 2**63 - 1
_PROBED = 2_000  # runs that a search tests one by one
_TEXT_COST = 10_000  # text has no index, and reading all of it is like looking up this many runs


class _Search(NamedTuple):
    """A test of a run's rows in `tags` or in `texts`, with one `?` for `value`."""

    table: str
    test: str
    value: str

    @property
    def for_each_run(self) -> str:
        return f"EXISTS (SELECT 1 FROM {self.table} WHERE run_id = id AND {self.test})"

    @property
    def all_at_once(self) -> str:
        return f"id IN (SELECT run_id FROM {self.table} WHERE {self.test})"

    def cost(self, db: Db) -> int:
        """About how many runs would have to be looked up, if the query started from this test."""
        if self.table == "texts":
            return _TEXT_COST
        return _count(db, f"tags WHERE {self.test}", [self.value], 5 * _TEXT_COST)


def tallies(db: Db, wanted: RunFilter, limit: int) -> dict[str, Tally]:
    """The runs that may match, newest first.

    What is common is found soonest by testing runs from the newest back, and what is rare by
    starting from its own rows. SQLite cannot tell which is which. So the newest runs are tested
    first, and if they do not fill the page, the query starts from the rarest tag or the text.
    """
    where, values = _on_columns(wanted)
    newest_first = f"ORDER BY {wanted.order} DESC, rowid DESC"
    searches = [_Search("tags", "tag = ?", tag) for tag in wanted.tags]
    if wanted.text:
        pattern = "%" + re.sub("[%_!]", r"!\g<0>", folded(wanted.text)) + "%"
        searches.append(_Search("texts", "text LIKE ? ESCAPE '!'", pattern))

    def select(runs: str, tests: Iterable[str]) -> dict[str, Tally]:
        rows = db.execute(
            f"SELECT id, tally FROM {runs} AND {' AND '.join(tests) or 'TRUE'}"
            f" {newest_first} LIMIT ?",
            (*values, *(search.value for search in searches), min(limit, _NO_LIMIT)),
        )
        return {run_id: decode(text, Tally) for run_id, text in rows.fetchall()}

    matching = f"runs WHERE {where}"
    if not searches:
        return select(matching, [])
    columns = f"id, tally, {wanted.order}, rowid"
    newest = f"SELECT {columns} FROM {matching} {newest_first} LIMIT {_PROBED}"
    found = select(f"({newest}) AS newest WHERE TRUE", [each.for_each_run for each in searches])
    if len(found) == limit or _count(db, matching, values, _PROBED) < _PROBED:
        return found
    searches.sort(key=lambda search: search.cost(db))
    lead, *rest = searches
    return select(matching, [lead.all_at_once, *(each.for_each_run for each in rest)])


def _on_columns(wanted: RunFilter) -> tuple[str, list[object]]:
    """The part of a filter that `runs` itself can answer, and its values."""
    where = "TRUE"
    values: list[object] = []
    if wanted.status == "running" or wanted.crashed:
        where = "is_open"
    elif wanted.status:
        where, values = "status = ?", [str(wanted.status)]
    for comparison, time in ((">=", wanted.since), ("<", wanted.until)):
        if time is not None:
            where += f" AND {wanted.order} {comparison} ?"
            values.append(time)
    if wanted.before is not None:
        where += (
            f" AND ({wanted.order}, rowid) < (SELECT {wanted.order}, rowid FROM runs WHERE id = ?)"
        )
        values.append(wanted.before)
    return where, values


def _count(db: Db, rows: str, values: Sequence[object], most: int) -> int:
    query = f"SELECT count(*) FROM (SELECT 1 FROM {rows} LIMIT {most}) AS counted"
    return int(db.execute(query, values).fetchone()[0])
