"""The JSON endpoints that the page calls, and what each of them takes."""

from dataclasses import asdict
from typing import Annotated, Literal, TypeVar

from aiohttp import web
from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, ValidationError

from callsheet.calls import Outcome
from callsheet.errors import UsageError
from callsheet.journal.opening import storage_behind
from callsheet.journal.storage import check_labels, check_run_id, noting_damage
from callsheet.journal.summary import CLIENT_LABEL, RunFilter, RunSummary, Status
from callsheet.runtime.runner import stop
from callsheet.store import Store
from callsheet.text import JsonObject
from callsheet.viewer.answers import Answer, record_decision, record_outcome
from callsheet.viewer.cards import Need, find_card
from callsheet.viewer.conversation import conversation, detail
from callsheet.viewer.inbox import cards_of, inbox
from callsheet.viewer.status import run_status
from callsheet.viewer.steps import page_of
from callsheet.viewer.stored_runs import StoredRuns
from callsheet.viewer.waterfall import waterfall
from callsheet.workbench.stats import tool_stats

Input = TypeVar("Input", bound=BaseModel)
_RunId = Annotated[str, AfterValidator(check_run_id)]

_LISTED_RUNS = 50
_CHARTED_RUNS = 1_000


class _Period(BaseModel):
    since: FiniteFloat | None = None
    until: FiniteFloat | None = None


class _Search(_Period):
    status: Status | Literal["crashed"] | None = None
    text: Annotated[str, Field(max_length=1_000)] = ""
    label: str = ""
    tool: str | None = None
    outcome: Outcome | None = None
    before: _RunId | None = None

    def filter(self) -> RunFilter:
        """`label` is a list like `tenant=acme, user=ada`. One item may be a name alone."""
        items = [item.strip() for item in self.label.split(",") if item.strip()]
        pairs = (item.split("=", 1) for item in items if "=" in item)
        labels = check_labels({name.strip(): value.strip() for name, value in pairs})
        names = [item for item in items if "=" not in item]
        if len(names) > 1:
            raise UsageError("Write labels as name=value, with commas between them.")
        return RunFilter(
            None if self.status == "crashed" else self.status,
            self.before,
            self.outcome,
            self.tool,
            labels,
            self.text.strip(),
            self.since,
            self.until,
            crashed=self.status == "crashed",
            has_label=names[0] if names else None,
        )


class _InboxPage(BaseModel):
    need: Need | None = None
    until: FiniteFloat | None = None
    run: str | None = None
    skip: Annotated[int, Field(ge=0)] = 0


class _OfRun(BaseModel):
    id: str


class _RunPage(_OfRun):
    view: Literal["waterfall", "conversation"] = "waterfall"
    page: int = 1


class _OfStep(_OfRun):
    step: str


class _OfCard(BaseModel):
    run: str
    call: str | None = None
    key: str


class Api:
    """One method for each endpoint. What a person does is recorded under the name `by`."""

    def __init__(self, store: Store, by: str | None) -> None:
        self._store = store
        self._storage = storage_behind(store)
        self._runs = StoredRuns(self._storage)
        self._by = by

    async def inbox(self, request: web.Request) -> JsonObject:
        """A page of what needs a person, in all runs or in one."""
        asked = await _read(request, _InboxPage)
        if asked.run:
            page = cards_of(await self._runs.get(asked.run), asked.need, asked.skip)
        else:
            page = await inbox(self._storage, self._runs, asked.need, asked.until)
        return page | {"by": self._by}

    async def card(self, request: web.Request) -> JsonObject:
        """A card that the page has shown, as it stands now."""
        return await self._card(await _read(request, _OfCard))

    async def runs(self, request: web.Request) -> JsonObject:
        """A page of the runs that match a search, newest first. Its text may be a run's id."""
        asked = await _read(request, _Search)
        runs, older = await self._page(wanted := asked.filter())
        if not asked.before and (named := await self._named(wanted)):
            runs = [named, *(run for run in runs if run.id != named.id)]
        return {"runs": [_summary(run) for run in runs], "older": older}

    async def run(self, request: web.Request) -> JsonObject:
        """A run's summary, its open cards, and a page of its waterfall or its conversation."""
        asked = await _read(request, _RunPage)
        run = await self._runs.get(asked.id)
        page = page_of(run, asked.page)
        return cards_of(run) | {
            "run": _summary(run.summary),
            "taint": asdict(run.state.taint),
            "has_model": bool(run.state.task or run.state.inbox),
            "is_stopping": run.state.is_stopping,
            "by": self._by,
            "page": page.number,
            "pages": page.last,
            "steps": (waterfall if asked.view == "waterfall" else conversation)(run, page),
        }

    async def detail(self, request: web.Request) -> JsonObject:
        """The details of one step of a run."""
        asked = await _read(request, _OfStep)
        return detail(await self._runs.get(asked.id), asked.step)

    async def clients(self, request: web.Request) -> JsonObject:
        """A page of the MCP guard's clients. Each is a run, and has that run's taint."""
        before = (await _read(request, _Search)).before
        found, older = await self._page(RunFilter(before=before, has_label=CLIENT_LABEL))
        clients = []
        unreadable: dict[str, str] = {}
        for run in found:
            with noting_damage(run.id, unreadable):
                if live := await self._storage.load(run.id):  # its whole history may be long
                    name, taint = run.labels[CLIENT_LABEL], asdict(live.state.taint)
                    clients.append(_summary(run) | {"name": name, "taint": taint})
        return {"clients": clients, "unreadable": unreadable, "older": older}

    async def tools(self, request: web.Request) -> JsonObject:
        """Each tool's statistics, over the newest runs of a period."""
        asked = await _read(request, _Period)
        period = RunFilter(since=asked.since, until=asked.until)
        runs = len(await self._storage.runs(period, _CHARTED_RUNS + 1))
        unreadable: dict[str, str] = {}
        rows = await tool_stats(
            self._storage, runs=_CHARTED_RUNS, among=period, unreadable=unreadable
        )
        return {
            "runs": min(runs, _CHARTED_RUNS),
            "has_more": runs > _CHARTED_RUNS,
            "tools": [asdict(row) for row in rows],
            "unreadable": unreadable,
        }

    async def decide(self, request: web.Request) -> JsonObject:
        """Approve or deny a call. Returns its card, and whether this answer is the one on it."""
        answer = await _read(request, Answer)
        stands = await record_decision(self._storage, answer, self._by)
        return {"stands": stands, "card": await self._card(answer)}

    async def settle(self, request: web.Request) -> JsonObject:
        """Record a call's outcome. It returns what `decide` does."""
        answer = await _read(request, Answer)
        stands = await record_outcome(self._storage, self._runs, answer, self._by)
        return {"stands": stands, "card": await self._card(answer)}

    async def stop(self, request: web.Request) -> JsonObject:
        """Stop a run, or ask the process that has it to."""
        await stop(self._storage, (await _read(request, _OfRun)).id)
        return {}

    async def clear_taint(self, request: web.Request) -> JsonObject:
        """Clear the taint of a guard's client."""
        await self._store.aclear_taint((await _read(request, _OfRun)).id, by=self._by)
        return {}

    async def _card(self, asked: _OfCard | Answer) -> JsonObject:
        run = await self._runs.find(asked.run)
        if card := run and find_card(run, asked.call, asked.key):
            return card.describe()
        gone = "This request was replaced by a newer one." if run else "Its run was deleted."
        return {"key": asked.key, "is_open": False, "gone": gone}

    async def _page(self, wanted: RunFilter) -> tuple[list[RunSummary], str | None]:
        """A page of runs and, if there are older ones, the next page's `before`."""
        found = await self._storage.runs(wanted, _LISTED_RUNS + 1)
        runs = found[:_LISTED_RUNS]
        return runs, runs[-1].id if len(found) > len(runs) else None

    async def _named(self, wanted: RunFilter) -> RunSummary | None:
        """The run whose id is a search's text, if it matches the rest of the search."""
        try:
            run = await self._runs.get(wanted.text or "")
        except UsageError:  # no run has that id, or it is not an id at all
            return None
        return run.summary if run.matches(wanted) else None


async def _read(request: web.Request, kind: type[Input]) -> Input:
    """What a request asks: the JSON that it posts, or its query."""
    try:
        if request.method == "POST":
            return kind.model_validate_json(await request.read())
        return kind.model_validate({name: text for name, text in request.query.items() if text})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where = ".".join(map(str, error["loc"])) or "its body"
        raise UsageError(f"The request is not valid, in {where}: {error['msg']}.") from None


def _summary(run: RunSummary) -> JsonObject:
    return asdict(run) | {"status": run_status(run)._asdict()}
