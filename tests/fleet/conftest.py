"""Workers in this process, and a real Temporal server."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial
from uuid import uuid4

import pytest

pytest.importorskip("temporalio")

from temporalio import activity

from callsheet import Agent, Context, Pending, tool
from callsheet.fleet import Fleet
from callsheet.fleet.queue import Queue
from callsheet.fleet.worker import work
from callsheet.store import Store
from callsheet.testing import ScriptedModel


@pytest.fixture(autouse=True)
def only_signals_wake_a_run(monkeypatch):
    monkeypatch.setattr("callsheet.fleet.workflow._FIRST_RECHECK_SECONDS", 3600.0)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("callsheet.fleet.following._QUIET_SECONDS", 0.0)


class Site:
    """An agent, its queue and its client."""

    def __init__(self, address, *steps, store, tools=(), queue=None, **options):
        self.effects, self.entered, self.leave = [], asyncio.Event(), asyncio.Event()
        self.store, self.model = store, ScriptedModel(*steps)
        self.agent = Agent(self.model, [*self._tools(), *tools], store=store, **options)
        self.queue = Queue(self.agent, address, queue or uuid4().hex)
        self.fleet = Fleet(self.agent, temporal=address, queue=self.queue.name)

    def _tools(self):
        @tool(approval=True)
        async def pay(ctx: Context[object]) -> str:
            """Pay."""
            self.effects.append(ctx.deps)
            return "SECRET receipt"

        async def slow() -> str:
            """Write slowly."""
            self.effects.append("slow")
            self.attempt = activity._Context.current()
            self.entered.set()
            await self.leave.wait()
            return "written"

        async def export(timeout: float | None = None) -> str:
            """Start an export."""
            raise Pending(timeout=timeout)

        return [pay, slow, export]

    @asynccontextmanager
    async def worker(self, factory=None, runs=10):
        drain = asyncio.Event()
        task = asyncio.create_task(work(self.agent, self.queue, factory, runs, drain, lambda: None))
        try:
            yield drain
        finally:
            drain.set()
            self.leave.set()
            await task

    async def workflow(self, run_id):
        return (await self.queue.client()).get_workflow_handle(self.queue.workflow_id(run_id))

    async def finish(self, prompt="Go", **options):
        return await self.fleet.aresult(await self.fleet.asubmit(prompt, **options))


@pytest.fixture
async def site(temporal, tmp_path):
    async with Store(tmp_path / "runs.db") as store:
        yield partial(Site, temporal.address, store=store)


@pytest.fixture
async def pg_site(temporal, postgres_url):
    async with Store(postgres_url) as store:
        yield partial(Site, temporal.address, store=store)
