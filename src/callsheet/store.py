"""A store's runs, for programs that have neither the agent nor its tools."""

import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, get_args

from callsheet.calls import Outcome
from callsheet.concurrency.blocking import block
from callsheet.concurrency.closing import Closing
from callsheet.errors import RunBusy, UsageError
from callsheet.journal.encoding import FORMAT, encode
from callsheet.journal.opening import StoreHandle, storage_behind
from callsheet.journal.run import Run, load_run
from callsheet.journal.sql.copying import CopyReport, copy_runs
from callsheet.journal.storage import check_labels, check_run_id, journal_of
from callsheet.journal.summary import RunFilter, RunSummary, Status
from callsheet.runtime.runner import NOT_GIVEN, clear_taint, decide, noting_run_id, settle
from callsheet.text import JsonObject

_QUERY_CHARS = 1_000


class Store(StoreHandle, Closing):
    """The runs that agents have kept at `spec`, their `store=`. Reading never creates a store.

    One `Store` can be given to several agents as their `store=`, to share its connections.

    Each blocking method has an async twin whose name starts with `a`.
    """

    def runs(
        self,
        status: Status | None = None,
        limit: int = 100,
        *,
        labels: Mapping[str, str] | None = None,
        outcome: Outcome | None = None,
        text: str | None = None,
        before: str | None = None,
    ) -> list[RunSummary]:
        """The newest runs, newest first.

        Args:
            status: Only runs with this status.
            limit: The most to return.
            labels: Only runs that have all of these labels.
            outcome: Only runs that have a call with this outcome, such as `"unknown"`.
            text: Only runs that have this in a prompt or in a call's arguments, in any case.
            before: Only runs older than the one with this id: the last of the previous page.
        """
        return block(
            self.aruns(status, limit, labels=labels, outcome=outcome, text=text, before=before)
        )

    async def aruns(
        self,
        status: Status | None = None,
        limit: int = 100,
        *,
        labels: Mapping[str, str] | None = None,
        outcome: Outcome | None = None,
        text: str | None = None,
        before: str | None = None,
    ) -> list[RunSummary]:
        """The async form of `runs`."""
        if status not in (None, *get_args(Status)):
            raise UsageError(f"{status!r} is not a status. Use {', '.join(get_args(Status))}.")
        if outcome not in (None, *get_args(Outcome)):
            raise UsageError(f"{outcome!r} is not an outcome. Use {', '.join(get_args(Outcome))}.")
        if not isinstance(limit, int) or limit < 0:
            raise UsageError(f"limit is {limit!r}. Give a whole number, 0 or more.")
        if text is not None and not (isinstance(text, str) and len(text) <= _QUERY_CHARS):
            raise UsageError(f"text takes a string of at most {_QUERY_CHARS:,} characters.")
        before = None if before is None else check_run_id(before, "before")
        wanted = RunFilter(status, before, outcome, labels=check_labels(labels), text=text)
        page = await self._storage.runs(wanted, limit)
        if before and not page and not await self._storage.extents([before]):
            raise UsageError(
                f"The store has no run {before!r} to list from. If it has been deleted, list "
                "from a run that is still there, or from the start."
            )
        return page

    def load(self, run_id: str) -> Run:
        """The run as it stands now. Its `output` is text or JSON, not the agent's own type."""
        return block(self.aload(run_id))

    async def aload(self, run_id: str) -> Run:
        """The async form of `load`."""
        with noting_run_id(run_id):
            return await load_run(self._storage, run_id, None)

    def export(self, run_id: str) -> JsonObject:
        """The run's whole journal, as JSON."""
        return block(self.aexport(run_id))

    async def aexport(self, run_id: str) -> JsonObject:
        """The async form of `export`."""
        with noting_run_id(run_id):
            records = (await journal_of(self._storage, run_id)).records
        return {"format": FORMAT, "id": run_id, "records": json.loads(encode(records))}

    def delete(self, run_id: str) -> None:
        """Remove a run that is not running. The `once=` keys that it used up stay used."""
        block(self.adelete(run_id))

    async def adelete(self, run_id: str) -> None:
        """The async form of `delete`."""
        with noting_run_id(run_id):
            await self._storage.delete(run_id)

    def erase(
        self, *, labels: Mapping[str, str] | None = None, older_than: datetime | None = None
    ) -> list[str]:
        """`delete` every run that matches, and return their ids. It is safe to repeat.

        Args:
            labels: Only runs that have all of these, such as one user's.
            older_than: Only runs in which nothing has happened since then.

        Raises:
            RunBusy: Some of them are running. The others have been deleted.
        """
        return block(self.aerase(labels=labels, older_than=older_than))

    async def aerase(
        self, *, labels: Mapping[str, str] | None = None, older_than: datetime | None = None
    ) -> list[str]:
        """The async form of `erase`."""
        if not (labels or older_than):
            raise UsageError("Give `labels=` or `older_than=`, to say which runs to erase.")
        if not isinstance(older_than, datetime | None):
            raise UsageError(f"older_than takes a datetime, not a {type(older_than).__name__}.")
        until = older_than.timestamp() if older_than else None
        wanted = RunFilter(labels=check_labels(labels), until=until)
        erased, running = [], []
        for run in await self._storage.runs(wanted, sys.maxsize):
            if until is None or run.updated < until:
                try:
                    with suppress(UsageError):  # someone else has just deleted it
                        await self.adelete(run.id)
                        erased.append(run.id)
                except RunBusy:
                    running.append(run.id)
        if running:
            raise RunBusy(
                f"{len(erased)} runs were erased, but {len(running)} are running, such as "
                f"{running[0]!r}. Stop them, or wait, and erase again."
            )
        return erased

    def approve(
        self,
        run_id: str,
        call_id: str,
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        """Record that a pending call may run. This runs nothing.

        Changed `arguments` are validated on resuming. If they are not valid, the call waits again.
        """
        block(self.aapprove(run_id, call_id, by=by, arguments=arguments))

    async def aapprove(
        self,
        run_id: str,
        call_id: str,
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        """The async form of `approve`."""
        await decide(self._storage, run_id, call_id, True, by=by, edits=arguments)

    def deny(
        self, run_id: str, call_id: str, *, reason: str | None = None, by: str | None = None
    ) -> None:
        """Record that a pending call may not run. The model is told the `reason`."""
        block(self.adeny(run_id, call_id, reason=reason, by=by))

    async def adeny(
        self, run_id: str, call_id: str, *, reason: str | None = None, by: str | None = None
    ) -> None:
        """The async form of `deny`."""
        await decide(self._storage, run_id, call_id, False, by=by, reason=reason)

    def settle(
        self,
        run_id: str,
        call_id: str,
        *,
        value: Any = NOT_GIVEN,
        error: str | None = None,
        by: str | None = None,
    ) -> None:
        """Record the outcome of a call that waits for its result, or is unknown.

        Give the `value` that it returned, or the `error` for which it had no effect. See
        `Agent.settle`.
        """
        block(self.asettle(run_id, call_id, value=value, error=error, by=by))

    async def asettle(
        self,
        run_id: str,
        call_id: str,
        *,
        value: Any = NOT_GIVEN,
        error: str | None = None,
        by: str | None = None,
    ) -> None:
        """The async form of `settle`."""
        await settle(self._storage, run_id, call_id, value, error, by)

    def clear_taint(self, run_id: str, *, by: str | None = None) -> None:
        """Have a `Toolbox`'s run, or a guard's client, count as having read nothing untrusted.

        Do this once its model has begun a new conversation. Calls that wait go on waiting.
        """
        block(self.aclear_taint(run_id, by=by))

    async def aclear_taint(self, run_id: str, *, by: str | None = None) -> None:
        """The async form of `clear_taint`."""
        await clear_taint(self._storage, run_id, by)

    def copy_to(self, other: "Store | str | os.PathLike[str]") -> CopyReport:
        """Copy the runs that are not running, with their `once=` keys. It is safe to repeat."""
        return block(self.acopy_to(other))

    async def acopy_to(self, other: "Store | str | os.PathLike[str]") -> CopyReport:
        """The async form of `copy_to`."""
        if isinstance(other, Store):
            return await copy_runs(self._storage, storage_behind(other))
        async with Store(other) as target:
            return await self.acopy_to(target)

    async def aclose(self) -> None:
        """Close idle connections. The store connects again if it is used later."""
        await self._storage.aclose()
