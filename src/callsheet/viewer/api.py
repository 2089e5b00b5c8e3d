"""The JSON endpoints that the page calls."""

from dataclasses import asdict
from typing import get_args

from aiohttp import web
from pydantic import ValidationError

from callsheet.errors import UsageError
from callsheet.journal.state import RunState
from callsheet.journal.storage import Journal, Storage, journal_of
from callsheet.journal.summary import RunFilter, Status, Tally
from callsheet.viewer import approvals
from callsheet.viewer.waterfall import detail, waterfall
from callsheet.workbench.stats import tool_stats

_LISTED_RUNS = 50
_CHARTED_RUNS = 1_000


class Api:
    """One handler for each endpoint. Decisions are recorded under the name `by`."""

    def __init__(self, storage: Storage, by: str | None) -> None:
        self._storage = storage
        self._by = by

    async def runs(self, request: web.Request) -> web.Response:
        """List a page of runs, newest first."""
        status = next((s for s in get_args(Status) if s == request.query.get("status")), None)
        # One more than a page, to learn whether there are older runs.
        wanted = RunFilter(status, request.query.get("before"))
        found = await self._storage.runs(wanted, _LISTED_RUNS + 1)
        runs = found[:_LISTED_RUNS]
        older = runs[-1].id if len(found) > len(runs) else None
        return web.json_response({"runs": [asdict(run) for run in runs], "older": older})

    async def run(self, request: web.Request) -> web.Response:
        """Return a run's summary, its requests for approval and a page of its waterfall."""
        page = request.query.get("page", "1")
        if not page.isdecimal() or len(page) > 9:
            raise UsageError(f"{page!r} is not a page. Give a whole number.")
        records, is_running = await self._journal(request)
        tally, state = Tally(records[0].at), RunState(records)
        tally.add(records)
        run = tally.summary(request.query["id"], is_running=is_running)
        return web.json_response(
            {
                "run": asdict(run),
                "taint": state.taint.untrusted,
                "requests": approvals.pending_requests(run, state),
                "by": self._by,
                "waterfall": waterfall(records, state, run.status, int(page)),
            }
        )

    async def detail(self, request: web.Request) -> web.Response:
        """Return the details of one waterfall row."""
        records, _ = await self._journal(request)
        return web.json_response(detail(records, request.query.get("row", "")))

    async def tools(self, _: web.Request) -> web.Response:
        """Return each tool's statistics over the newest runs."""
        rows = await tool_stats(self._storage, runs=_CHARTED_RUNS)
        return web.json_response({"runs": _CHARTED_RUNS, "tools": [asdict(row) for row in rows]})

    async def inbox(self, request: web.Request) -> web.Response:
        """List a page of requests for approval, across runs."""
        page = await approvals.inbox(self._storage, request.query.get("before"))
        return web.json_response(page | {"by": self._by})

    async def decision(self, request: web.Request) -> web.Response:
        """Record the posted approval or denial."""
        try:
            posted = approvals.PostedDecision.model_validate_json(await request.read())
        except ValidationError:
            raise UsageError("A decision is JSON with run, call, request and approve.") from None
        await approvals.record_decision(self._storage, posted, self._by)
        return web.json_response({})

    async def _journal(self, request: web.Request) -> Journal:
        if "id" not in request.query:
            raise UsageError("The address names no run. Choose one from the list.")
        return await journal_of(self._storage, request.query["id"])
