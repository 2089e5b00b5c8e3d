"""Runs as the page sees them. The page polls, so each read decodes only the new records."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from callsheet.journal.calls import CallState
from callsheet.journal.records import CallRecord, Decided, Record, Settled
from callsheet.journal.state import RunState
from callsheet.journal.storage import Storage, no_such_run
from callsheet.journal.summary import RunFilter, RunSummary, Tally
from callsheet.policy.origin import sources_of
from callsheet.tools.origin import leaves

_KEPT_RUNS = 200


class StoredRun:
    """A run's records, and what follows from them.

    Attributes:
        is_live: Some process holds the run.
        history: By call id, the records that moved the call, in order.
    """

    def __init__(self, run_id: str, records: Sequence[Record], is_live: bool) -> None:
        self.id = run_id
        self.is_live = is_live
        self.records: list[Record] = []
        self.state = RunState()
        self.history: defaultdict[str, list[CallRecord]] = defaultdict(list)
        self._tally = Tally(records[0].at)
        self._sources: dict[tuple[str, int], dict[str, str]] = {}
        self.extend(records)

    @property
    def summary(self) -> RunSummary:
        """The run's row in a list of runs."""
        return self._tally.summary(self.id, is_running=self.is_live)

    def matches(self, wanted: RunFilter) -> bool:
        """Whether the run matches a filter, apart from its `text` and its `before`."""
        return self._tally.matches(wanted, is_running=self.is_live)

    def extend(self, records: Iterable[Record]) -> None:
        """Take in the journal's next records."""
        for record in records:
            if isinstance(record, CallRecord) and not self._is_too_late(record):
                self.history[record.call_id].append(record)
            self.records.append(record)
            self.state.apply(record)
            self._tally.add([record])

    def sources(self, call: CallState) -> dict[str, str]:
        """By path, where a held call's values were seen. Only a hold for taint records that."""
        assert call.held is not None
        if (hold := (call.id, call.holds)) not in self._sources:
            binding = call.held.binding  # a default is the tool's own, and has no source
            values = leaves(binding.arguments if binding.given is None else binding.given)
            self._sources[hold] = call.held.sources or sources_of(self.state, call, values)
        return self._sources[hold]

    def _is_too_late(self, record: CallRecord) -> bool:
        call = self.state.calls[record.call_id]
        return isinstance(record, Decided | Settled) and not call.allows(record)


class StoredRuns:
    """Reads runs from a store, and keeps those that were read last."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._kept: dict[str, StoredRun] = {}  # in order of use

    async def get(self, run_id: str) -> StoredRun:
        """The run as it stands now. It raises if there is none."""
        if run := await self.find(run_id):
            return run
        raise no_such_run(run_id)

    async def find(self, run_id: str, listed: RunSummary | None = None) -> StoredRun | None:
        """The run as it stands now, if there is one.

        If it has just been `listed`, and that shows no change, the store is not asked again.
        """
        # It is taken out while it is read, so that two requests never extend it at once.
        run = self._kept.pop(run_id, None)
        if not (run and (run.summary == listed or await self._catch_up(run))):
            if not (journal := await self._storage.read(run_id)):
                return None
            run = StoredRun(run_id, journal.records, journal.is_running)
        self._kept[run_id] = run
        if len(self._kept) > _KEPT_RUNS:
            del self._kept[next(iter(self._kept))]
        return run

    async def _catch_up(self, run: StoredRun) -> bool:
        """False means that the run is gone, though another may have its id by now."""
        journal = await self._storage.read(run.id, len(run.records) - 1)
        if not (journal and journal.records[0] == run.records[-1]):
            return False
        run.extend(journal.records[1:])
        run.is_live = journal.is_running
        return True
