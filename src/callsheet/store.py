"""A store's runs, for programs that have neither the agent nor its tools."""

import json
import os
from collections.abc import Mapping
from typing import Any, get_args

from callsheet.concurrency.blocking import block
from callsheet.concurrency.closing import Closing
from callsheet.errors import UsageError
from callsheet.journal.encoding import FORMAT, encode
from callsheet.journal.opening import open_storage
from callsheet.journal.run import Run, load_run
from callsheet.journal.sql.copying import CopyReport, copy_runs
from callsheet.journal.sql.storage import SQLStorage
from callsheet.journal.storage import journal_of
from callsheet.journal.summary import RunSummary, Status
from callsheet.runtime.decisions import decide
from callsheet.text import JsonObject


class Store(Closing):
    """The runs that agents have kept at `spec`, their `store=`. Reading never creates a store.

    Each blocking method has an async twin whose name starts with `a`.
    """

    def __init__(self, spec: str | os.PathLike[str]) -> None:
        self._storage = open_storage(spec)

    def runs(self, status: Status | None = None, limit: int = 100) -> list[RunSummary]:
        """The newest runs, newest first."""
        return block(self.aruns(status, limit))

    async def aruns(self, status: Status | None = None, limit: int = 100) -> list[RunSummary]:
        if status not in (None, *get_args(Status)):
            raise UsageError(f"{status!r} is not a status. Use {', '.join(get_args(Status))}.")
        if not isinstance(limit, int) or limit < 0:
            raise UsageError(f"limit is {limit!r}. Give a whole number, 0 or more.")
        return await self._storage.runs(status, limit)

    def load(self, run_id: str) -> Run:
        """The run as it stands now. Its `output` is text or JSON, not the agent's own type."""
        return block(self.aload(run_id))

    async def aload(self, run_id: str) -> Run:
        return await load_run(self._storage, run_id, None)

    def export(self, run_id: str) -> JsonObject:
        """The run's whole journal, as JSON."""
        return block(self.aexport(run_id))

    async def aexport(self, run_id: str) -> JsonObject:
        records, _ = await journal_of(self._storage, run_id)
        return {"format": FORMAT, "id": run_id, "records": json.loads(encode(records))}

    def delete(self, run_id: str) -> None:
        """Remove a run that is not running. The `once=` keys that it used up stay used."""
        block(self.adelete(run_id))

    async def adelete(self, run_id: str) -> None:
        await self._storage.delete(run_id)

    def approve(
        self,
        run_id: str,
        call_id: str,
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        """Record that a pending call may run. Changed `arguments` are validated on resuming."""
        block(self.aapprove(run_id, call_id, by=by, arguments=arguments))

    async def aapprove(
        self,
        run_id: str,
        call_id: str,
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        await decide(self._storage, run_id, call_id, True, by=by, edits=arguments)

    def deny(
        self, run_id: str, call_id: str, *, reason: str | None = None, by: str | None = None
    ) -> None:
        """Record that a pending call may not run. The model is told the `reason`."""
        block(self.adeny(run_id, call_id, reason=reason, by=by))

    async def adeny(
        self, run_id: str, call_id: str, *, reason: str | None = None, by: str | None = None
    ) -> None:
        await decide(self._storage, run_id, call_id, False, by=by, reason=reason)

    def copy_to(self, other: "Store | str | os.PathLike[str]") -> CopyReport:
        """Copy the runs that are not running, with their `once=` keys. It is safe to repeat."""
        return block(self.acopy_to(other))

    async def acopy_to(self, other: "Store | str | os.PathLike[str]") -> CopyReport:
        if isinstance(other, Store):
            return await copy_runs(self._storage, other._storage)
        async with Store(other) as target:
            return await self.acopy_to(target)

    async def aclose(self) -> None:
        await self._storage.aclose()


def storage_behind(store: Store) -> SQLStorage:
    """The journals themselves, for the command line and the viewer. Not part of the public API."""
    return store._storage
