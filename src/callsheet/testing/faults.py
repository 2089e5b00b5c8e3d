"""The fault kit: crash an agent at every step, and see what its tools did."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextvars import copy_context
from functools import partial
from itertools import count
from typing import Any, TypeAlias

from callsheet.agent import Agent
from callsheet.calls import Call
from callsheet.concurrency.blocking import block
from callsheet.errors import UsageError
from callsheet.journal.run import Run
from callsheet.journal.storage import Storage
from callsheet.messages import ToolCall
from callsheet.providers.prompts import PromptInput
from callsheet.runtime.calls.order import Ticket, wait_for_stragglers
from callsheet.testing.crashing_store import CrashingStorage
from callsheet.testing.scripted import follows_conversation

_Attempt: TypeAlias = Callable[[], Coroutine[Any, Any, Run]]

_THREAD_SECONDS = 30.0


def crashes() -> Iterator["Crash"]:
    """A `Crash` for each step before and after a commit, and a last one that does not happen."""
    for step in count(1):
        crash = Crash(step)
        yield crash
        if not crash._runs:
            raise UsageError("Call `crash.run(agent, prompt)` in each pass over `crashes()`.")
        if crash._store.death is None:
            return


class Crash:
    """One crash of the process, at one step. Printed after `run`, it says where."""

    def __init__(self, step: int) -> None:
        self._step = step
        self._store = CrashingStorage(step)
        self._runs = 0

    def __repr__(self) -> str:
        return f"<Crash {self._step}: {self._store.death or 'not reached'}>"

    @property
    def store(self) -> Storage:
        """An empty store, for the agent's `store=`."""
        return self._store

    def run(
        self,
        agent: Agent,
        prompt: PromptInput,
        *,
        deps: Any = None,
        approve: Callable[[Call], bool] | None = None,
    ) -> Run:
        """Start a run, crash it, and carry it on as the next process would.

        `approve` decides each call that waits for approval. A run that still waits is returned.
        """
        return block(self.arun(agent, prompt, deps=deps, approve=approve))

    async def arun(
        self,
        agent: Agent,
        prompt: PromptInput,
        *,
        deps: Any = None,
        approve: Callable[[Call], bool] | None = None,
    ) -> Run:
        """The async form of `run`."""
        self._runs += 1
        run_id = f"run_{self._runs}"
        start = partial(agent.arun, prompt, deps=deps, run_id=run_id)
        resume = partial(agent.aresume, run_id, deps=deps)

        async def recover() -> Run:
            journal = await self._store.read(run_id)
            if journal is None:
                return await start()
            state = journal.state
            await _let_threads_end(state.nonce)
            is_over = state.ended and state.ended.status != "waiting"
            return await (agent.aload(run_id) if is_over else resume())

        run = await self._try(start) or await self._try(recover)
        if await self._store.read(run_id) is None:
            raise UsageError("This agent cannot be crashed. Build it with `store=crash.store`.")
        while run and approve and (held := [c for c in run.pending if c.waits_for == "approval"]):
            for call in held:
                await (agent.aapprove if approve(call) else agent.adeny)(run_id, call.id)
            run = await self._try(resume) or await self._try(recover)
        assert run is not None  # the store dies only once
        return run

    async def _try(self, attempt: _Attempt) -> Run | None:
        """Make an attempt as one simulated process. `None` means that it crashed."""
        context = copy_context()
        context.run(follows_conversation.set, True)
        task = asyncio.create_task(attempt(), context=context)
        # The step may be a nested run's, on another thread.
        self._store.on_crash = partial(task.get_loop().call_soon_threadsafe, task.cancel)
        try:
            return await task
        except asyncio.CancelledError:
            if not self._store.is_dead:
                raise
        self._store.revive()
        return None


async def _let_threads_end(nonce: str) -> None:
    """A thread cannot be killed, so what it does has to count as done before the crash."""
    behind_all = Ticket(nonce, ToolCall("", "", {}), writes=True)
    if stuck := await wait_for_stragglers(behind_all, _THREAD_SECONDS):
        raise UsageError(f"{stuck.label} still runs long after the crash. Make it return.")
