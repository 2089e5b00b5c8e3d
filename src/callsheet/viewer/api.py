"""What the page asks for."""

import getpass
import json
from dataclasses import asdict
from typing import get_args

from aiohttp import web

from callsheet.errors import UsageError
from callsheet.journal.calls import CallState
from callsheet.journal.state import RunState
from callsheet.journal.storage import Journal, Storage, no_such_run
from callsheet.journal.summary import RunSummary, Status, Tally
from callsheet.runtime.decisions import decide
from callsheet.text import JsonObject
from callsheet.viewer.details import detail, exact_json
from callsheet.viewer.waterfall import waterfall
from callsheet.workbench.stats import tool_stats

_PAGE = 50
_INBOX_RUNS_SEARCHED = 2_000
_CHARTED_RUNS = 1_000


class Api:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    async def runs(self, request: web.Request) -> web.Response:
        status = next((s for s in get_args(Status) if s == request.query.get("status")), None)
        found = await self._storage.runs(status, _PAGE + 1, request.query.get("before") or None)
        runs = [asdict(run) for run in found[:_PAGE]]
        return web.json_response({"runs": runs, "more": len(found) > _PAGE})

    async def run(self, request: web.Request) -> web.Response:
        run_id = request.query.get("id", "")
        records, is_running = await self._journal(run_id)
        tally = Tally(records[0].at)
        tally.add(records)
        run, state = tally.summary(run_id, is_running=is_running), RunState(records)
        return web.json_response(
            {
                "run": asdict(run),
                "taint": state.taint.untrusted,
                "pending": [_request(run, call) for call in state.pending],
                **waterfall(records, state, is_running=run.status == "running"),
            }
        )

    async def detail(self, request: web.Request) -> web.Response:
        records, _ = await self._journal(request.query.get("id", ""))
        return web.json_response(detail(records, request.query.get("row", "")))

    async def tools(self, _: web.Request) -> web.Response:
        rows = await tool_stats(self._storage, runs=_CHARTED_RUNS)
        return web.json_response({"runs": _CHARTED_RUNS, "tools": [asdict(row) for row in rows]})

    async def inbox(self, _: web.Request) -> web.Response:
        # Most waiting runs have a request, so a longer search is seldom needed.
        runs = await self._with_requests(_PAGE + 1)
        if len(runs) <= _PAGE:
            runs = await self._with_requests(_INBOX_RUNS_SEARCHED)
        requests = []
        for run in runs[:_PAGE]:
            if journal := await self._storage.read(run.id):
                requests += [_request(run, call) for call in RunState(journal.records).pending]
        return web.json_response({"requests": requests, "more": len(runs) > _PAGE})

    async def decision(self, request: web.Request) -> web.Response:
        match _object(await request.text(), "The request"):
            case {
                "run": str(run),
                "call": str(call),
                "hold": int(hold),
                "approve": bool(yes),
            } as body:
                edited = body.get("arguments") if yes else None
                await decide(
                    self._storage,
                    run,
                    call,
                    yes,
                    by=f"{getpass.getuser()} (viewer)",
                    reason=str(body.get("reason") or "") or None,
                    edits=None if edited is None else _object(str(edited), "The arguments"),
                    hold=hold,
                )
                return web.json_response({})
        raise UsageError("A decision needs run, call, hold and approve.")

    async def _with_requests(self, limit: int) -> list[RunSummary]:
        statuses: tuple[Status, ...] = ("running", "waiting")
        runs = [run for status in statuses for run in await self._storage.runs(status, limit)]
        return [run for run in runs if run.pending]

    async def _journal(self, run_id: str) -> Journal:
        if journal := await self._storage.read(run_id):
            return journal
        raise no_such_run(run_id)


def _request(run: RunSummary, call: CallState) -> JsonObject:
    assert call.held is not None
    return {
        "run": run.id,
        "prompt": run.prompt,
        "call": call.proposal.id,
        "hold": call.holds,
        "tool": call.tool_name,
        "reason": call.held.reason,
        "since": call.held.at,
        "arguments": exact_json(call.arguments),
    }


def _object(text: str, what: str) -> JsonObject:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{what} must be JSON: {error}.") from None
    if not isinstance(value, dict):
        raise UsageError(f"{what} must be a JSON object.")
    return value
