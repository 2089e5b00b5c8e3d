"""The inbox: the open cards of all runs, a page at a time, from the run that asked last."""

import sys
from collections.abc import Iterable
from dataclasses import replace

from callsheet.journal.storage import Storage, noting_damage
from callsheet.journal.summary import RunFilter, RunSummary
from callsheet.text import JsonObject
from callsheet.viewer.cards import Need, open_cards
from callsheet.viewer.stored_runs import StoredRun, StoredRuns

_RUNS_PER_PAGE = 25
_CARDS_PER_RUN = 10

_FILTERS: dict[Need, RunFilter] = {
    "approval": RunFilter(waits_for="approval"),
    "result": RunFilter(waits_for="result"),
    "unknown": RunFilter(outcome="unknown"),
    "crash": RunFilter(crashed=True),
}


async def inbox(
    storage: Storage, runs: StoredRuns, need: Need | None, until: float | None
) -> JsonObject:
    """A page of cards. If there are more, `older` is the next page's `until`."""
    needs = [need] if need else _FILTERS
    filters = [replace(_FILTERS[each], order="flagged", until=until) for each in needs]
    found = await _any_of(storage, filters, _RUNS_PER_PAGE + 1)
    listed, older = found[:_RUNS_PER_PAGE], None
    if len(found) > len(listed):
        older = listed[-1].flagged
        # The next page begins before that instant, so all runs of that instant go on this one.
        if found[len(listed)].flagged == older:
            listed = await _any_of(storage, [replace(f, since=older) for f in filters], sys.maxsize)
    page: JsonObject = {"cards": [], "more": []}
    unreadable: dict[str, str] = {}
    for summary in listed:
        with noting_damage(summary.id, unreadable):
            if run := await runs.find(summary.id, listed=summary):  # it may have been deleted since
                for name, items in cards_of(run, need).items():
                    page[name] += items
    return page | {"unreadable": unreadable, "older": older}


def cards_of(run: StoredRun, need: Need | None = None, skip: int = 0) -> JsonObject:
    """A few of one run's cards. If it has others, `more` says how many, and how to get them."""
    cards = [card for card in open_cards(run) if need in (None, card.need)]
    end = skip + _CARDS_PER_RUN
    return {
        "cards": [card.describe() for card in cards[skip:end]],
        "more": [{"run": run.id, "skip": end, "count": len(cards) - end}] if cards[end:] else [],
    }


async def _any_of(storage: Storage, filters: Iterable[RunFilter], limit: int) -> list[RunSummary]:
    found = {run.id: run for wanted in filters for run in await storage.runs(wanted, limit)}
    return sorted(found.values(), key=lambda run: -run.flagged)
