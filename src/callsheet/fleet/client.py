"""The application's side of a fleet."""

import secrets
from collections.abc import AsyncGenerator, Generator
from typing import Any

from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.common import WorkflowIDConflictPolicy

from callsheet.agent import Agent, runner_of
from callsheet.concurrency.blocking import block, iterate
from callsheet.errors import CallsheetError
from callsheet.events import Event
from callsheet.fleet import submission
from callsheet.fleet.following import follow
from callsheet.fleet.queue import Queue
from callsheet.fleet.run_status import is_over
from callsheet.fleet.workflow import Order, RunWorkflow
from callsheet.journal.run import Run
from callsheet.journal.state import RunState
from callsheet.journal.storage import check_run_id
from callsheet.providers.prompts import PromptInput, as_prompt


class Fleet:
    """Hands an agent's runs to the processes that `callsheet worker` has started for it.

    Each blocking method has an async twin whose name starts with `a`.

    Args:
        agent: The workers' agent. Only its store and its output type are used here.
        temporal: The server's `host:port`. The default is `TEMPORAL_ADDRESS`, or this machine.
        queue: The workers' `--queue`. Each agent needs its own.
    """

    def __init__(
        self, agent: Agent, *, temporal: str | None = None, queue: str = "callsheet"
    ) -> None:
        self._agent = agent
        self._queue = Queue(agent, temporal, queue)

    def submit(self, prompt: PromptInput, *, deps: Any = None, run_id: str | None = None) -> str:
        """Queue a run and return its id. With a `run_id`, this is safe to repeat.

        `deps` is a small JSON value for the workers' factory, and Temporal keeps it.
        """
        return block(self.asubmit(prompt, deps=deps, run_id=run_id))

    async def asubmit(
        self, prompt: PromptInput, *, deps: Any = None, run_id: str | None = None
    ) -> str:
        first, is_id_new = as_prompt(prompt), run_id is None
        run_id = f"run_{secrets.token_hex(8)}" if run_id is None else check_run_id(run_id)
        order = Order(run_id, submission.encode_deps(deps))
        await self._queue.client()  # so that a wrong address leaves no run behind
        if await submission.begin(self._queue.store, run_id, first, is_id_new=is_id_new):
            await self._start(order)
        return run_id

    def resume(self, run_id: str, prompt: PromptInput | None = None, *, deps: Any = None) -> None:
        """Queue a stopped run again, or a follow-up prompt."""
        block(self.aresume(run_id, prompt, deps=deps))

    async def aresume(
        self, run_id: str, prompt: PromptInput | None = None, *, deps: Any = None
    ) -> None:
        order = Order(check_run_id(run_id), submission.encode_deps(deps))
        await self._queue.client()
        if prompt is not None:
            await submission.follow_up(self._queue.store, run_id, as_prompt(prompt))
        elif not await submission.requeue(self._queue.store, run_id) and deps is None:
            await self._start(order, "wake")  # as after an approval: it keeps the deps that it has
            return
        await self._start(order, "resume", order.deps)

    def result(self, run_id: str) -> Run:
        """The run, once it is done, has stopped for good, or needs a decision.

        Raises `CallsheetError` if it needs a worker and is not on this queue.
        """
        return block(self.aresult(run_id))

    async def aresult(self, run_id: str) -> Run:
        (run,) = [item async for item in self.astream(run_id) if isinstance(item, Run)]
        return run

    def stream(self, run_id: str) -> Generator[Event | Run, None, None]:
        """Yield the run's recorded events, then its `result`. Closing this cancels nothing."""
        return iterate(self.astream(run_id))

    def astream(self, run_id: str) -> AsyncGenerator[Event | Run, None]:
        return follow(self._queue, check_run_id(run_id), runner_of(self._agent).config.output)

    def cancel(self, run_id: str) -> Run:
        """Interrupt a run and withdraw its pending calls. Returns once a worker has done so."""
        return block(self.acancel(run_id))

    async def acancel(self, run_id: str) -> Run:
        await self._agent.aload(check_run_id(run_id))
        handle = await self._start(Order(run_id), "cancel")
        try:
            with self._queue.explained():
                await handle.result()
        except WorkflowFailureError as error:
            journal = await self._queue.store.read(run_id)
            if journal and not is_over(RunState(journal.records)):
                raise CallsheetError(
                    f"A worker failed to cancel run {run_id!r}. See its log, check that the "
                    f"workers of queue {self._queue.name!r} have this store, then cancel again."
                ) from error
        return await self._agent.aload(run_id)

    async def _start(
        self, order: Order, signal: str | None = None, *arguments: str
    ) -> WorkflowHandle[RunWorkflow, None]:
        """Start the run's workflow unless it is open, and signal it in the same step."""
        client = await self._queue.client()
        with self._queue.explained():
            return await client.start_workflow(
                RunWorkflow.run,
                order,
                id=self._queue.workflow_id(order.run_id),
                task_queue=self._queue.name,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                start_signal=signal,
                start_signal_args=arguments,
            )
