"""The application's side of a fleet."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Generator, Mapping
from contextlib import aclosing, suppress
from typing import Any

from temporalio.client import WorkflowFailureError

from callsheet.agent import Agent, runner_of
from callsheet.concurrency.blocking import block, iterate
from callsheet.errors import CallsheetError
from callsheet.events import Event, TextDelta
from callsheet.fleet import submission
from callsheet.fleet.following import follow
from callsheet.fleet.outages import retry_outages
from callsheet.fleet.queue import Queue
from callsheet.fleet.run_status import is_over
from callsheet.fleet.workflow import NO_DEPS, Order
from callsheet.journal.run import Run
from callsheet.journal.storage import check_labels, check_run_id
from callsheet.providers.prompts import PromptInput, as_prompt
from callsheet.runtime import runner
from callsheet.runtime.runner import NOT_GIVEN

_WAKE_SECONDS = 1.0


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
        self._queue = Queue(agent, temporal, queue)
        self._agent = agent
        self._config = runner_of(agent).config
        self._store = self._queue.store

    def submit(
        self,
        prompt: PromptInput,
        *,
        deps: Any = None,
        run_id: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> str:
        """Queue a run and return its id. With a `run_id`, this is safe to repeat.

        `deps` is a small JSON value for the workers' factory. Temporal and the store keep it.
        `labels` are as for `Agent.run`.
        """
        return block(self.asubmit(prompt, deps=deps, run_id=run_id, labels=labels))

    async def asubmit(
        self,
        prompt: PromptInput,
        *,
        deps: Any = None,
        run_id: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> str:
        """The async form of `submit`."""
        first, labels, is_id_new = as_prompt(prompt), check_labels(labels), run_id is None
        run_id = f"run_{secrets.token_hex(8)}" if run_id is None else check_run_id(run_id)
        order = Order(run_id, submission.encode_deps(deps))
        await self._queue.client()  # so that a wrong address leaves no run behind
        if await retry_outages(
            submission.begin, self._store, run_id, first, labels, is_id_new=is_id_new
        ):
            await self._queue.start(order)
        return run_id

    def resume(self, run_id: str, prompt: PromptInput | None = None, *, deps: Any = None) -> None:
        """Queue a stopped run again, or a follow-up prompt. Any `deps` replace the run's."""
        block(self.aresume(run_id, prompt, deps=deps))

    async def aresume(
        self, run_id: str, prompt: PromptInput | None = None, *, deps: Any = None
    ) -> None:
        """The async form of `resume`."""
        order = Order(_id_of(run_id), submission.encode_deps(deps))
        await self._queue.client()
        if prompt is None:
            await retry_outages(submission.requeue, self._store, order.run_id)
        else:
            await retry_outages(submission.follow_up, self._store, order.run_id, as_prompt(prompt))
        await self._hand_to_a_worker(order)

    def send(
        self, run: Run | str, prompt: PromptInput, *, id: str | None = None, deps: Any = None
    ) -> None:
        """Store a user's message, and have a worker answer it. Calls that wait go on waiting.

        Args:
            run: A `Run`, or its id.
            prompt: As for `submit`.
            id: The message's own id, so that it is stored once however often it is sent.
            deps: In place of the run's, from the next time that a worker takes it up.
        """
        block(self.asend(run, prompt, id=id, deps=deps))

    async def asend(
        self, run: Run | str, prompt: PromptInput, *, id: str | None = None, deps: Any = None
    ) -> None:
        """The async form of `send`."""
        order, message = Order(_id_of(run), submission.encode_deps(deps)), as_prompt(prompt)
        id = runner.new_message_id() if id is None else id  # the same on every try
        await self._queue.client()
        await retry_outages(runner.send, self._store, order.run_id, message, id)
        await self._hand_to_a_worker(order)

    def settle(
        self,
        run: Run | str,
        call_id: str,
        *,
        value: Any = NOT_GIVEN,
        error: str | None = None,
        by: str | None = None,
    ) -> None:
        """Record a call's outcome, as `Agent.settle` does. A run that waited for it goes on."""
        block(self.asettle(run, call_id, value=value, error=error, by=by))

    async def asettle(
        self,
        run: Run | str,
        call_id: str,
        *,
        value: Any = NOT_GIVEN,
        error: str | None = None,
        by: str | None = None,
    ) -> None:
        """The async form of `settle`."""
        run_id, config = _id_of(run), self._config
        await retry_outages(runner.settle, self._store, run_id, call_id, value, error, by, config)
        await self._try_to_wake(run_id)

    def stop(self, run: Run | str) -> None:
        """Have a run end as `"stopped"`, as `Agent.stop` does. It needs no worker, unlike `cancel`.

        Writes under way finish and are recorded. A message, or `resume`, makes the run go on.
        """
        block(self.astop(run))

    async def astop(self, run: Run | str) -> None:
        """The async form of `stop`."""
        await retry_outages(runner.stop, self._store, _id_of(run), self._config)
        await self._try_to_wake(_id_of(run))

    def follow(self, run: Run | str, *, after: int = 0) -> Generator[Event | Run, None, None]:
        """Yield a run's recorded events, as `Agent.follow` does, and then its `result`.

        Args:
            run: A `Run`, or its id.
            after: How many events to leave out: those that `follow` has already given this client.
        """
        return iterate(self.afollow(run, after=after))

    def afollow(self, run: Run | str, *, after: int = 0) -> AsyncGenerator[Event | Run, None]:
        """The async form of `follow`."""
        return follow(self._queue, _id_of(run), self._config.output, after)

    def result(self, run_id: str) -> Run:
        """The run, once it is done, has stopped for good, or needs a decision.

        Raises `CallsheetError` if it needs a worker and is not on this queue.
        """
        return block(self.aresult(run_id))

    async def aresult(self, run_id: str) -> Run:
        """The async form of `result`."""
        (run,) = [item async for item in self.afollow(run_id) if isinstance(item, Run)]
        return run

    def stream(self, run_id: str) -> Generator[Event | Run, None, None]:
        """`follow` a run from its start, without the text deltas. Closing this cancels nothing."""
        return iterate(self.astream(run_id))

    async def astream(self, run_id: str) -> AsyncGenerator[Event | Run, None]:
        """The async form of `stream`."""
        async with aclosing(self.afollow(run_id)) as items:
            async for item in items:
                if not isinstance(item, TextDelta):
                    yield item

    def cancel(self, run_id: str) -> Run:
        """Interrupt a run and withdraw its pending calls. Returns once a worker has done so."""
        return block(self.acancel(run_id))

    async def acancel(self, run_id: str) -> Run:
        """The async form of `cancel`."""
        run_id = _id_of(run_id)
        await self._queue.client()
        # Temporal tells a worker only at its next heartbeat, and the store tells it at once.
        await retry_outages(runner.request_stop, self._store, run_id, is_urgent=True)
        handle = await self._queue.start(Order(run_id), "cancel")
        try:
            with self._queue.explained():
                await handle.result()
        except WorkflowFailureError as error:
            journal = await retry_outages(self._store.load, run_id)
            if journal and not is_over(journal.state):
                raise CallsheetError(
                    f"A worker failed to cancel run {run_id!r}. See its log, check that the "
                    f"workers of queue {self._queue.name!r} have this store, then cancel again."
                ) from error
        return await retry_outages(self._agent.aload, run_id)

    async def _hand_to_a_worker(self, order: Order) -> None:
        if order.deps == NO_DEPS:
            await self._queue.start(order, "wake")
        else:
            await self._queue.start(order, "resume", order.deps)

    async def _try_to_wake(self, run_id: str) -> None:
        """This only saves time: the store has what matters, and the workers look there."""
        with suppress(CallsheetError, TimeoutError):
            async with asyncio.timeout(_WAKE_SECONDS):
                await self._queue.wake(run_id)


def agent_of(fleet: Fleet) -> Agent:
    """The agent behind a fleet, for the chat app."""
    return fleet._agent


async def wake(fleet: Fleet, run_id: str, deps: Any) -> None:
    """Have a worker act on what is in a run's journal. Unlike `resume`, this undoes no stop."""
    await fleet._hand_to_a_worker(Order(run_id, submission.encode_deps(deps)))


def _id_of(run: Run | str) -> str:
    return run.id if isinstance(run, Run) else check_run_id(run)
