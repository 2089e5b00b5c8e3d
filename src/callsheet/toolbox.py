"""The other front door: our pipeline, inside a loop that the application keeps."""

import asyncio
import secrets
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from callsheet.concurrency.blocking import block
from callsheet.concurrency.closing import Closing
from callsheet.errors import RunBusy, ToolError
from callsheet.journal.memory import MemoryStorage
from callsheet.journal.records import Began, Ended, Resumed
from callsheet.journal.storage import Lease
from callsheet.messages import Reply, Results, ToolCall
from callsheet.policy.hooks import Hook
from callsheet.policy.scrub import Scrubber
from callsheet.providers.backend import Choice
from callsheet.providers.translator import Translator
from callsheet.runtime.batch import answer, give_up, settle, withdraw
from callsheet.runtime.limits import Limits
from callsheet.runtime.offers import definitions
from callsheet.runtime.rules import Rules, ToolSource
from callsheet.runtime.session import Session
from callsheet.runtime.stores import StoreSpec, check_run_id, storage_of
from callsheet.runtime.turn import Turn
from callsheet.text import JsonObject

_BUSY_SECONDS = 600
_POLL_SECONDS = 0.01


class Toolbox(Closing):
    """Tools for a loop on a vendor's own SDK. The arguments are those of `Agent`.

    Without an `approver`, a call that needs approval is denied.
    """

    def __init__(
        self,
        tools: Iterable[ToolSource],
        *,
        store: StoreSpec | None = None,
        limits: Limits | None = None,
        authorize: Callable[..., Any] | None = None,
        hooks: Iterable[Hook] = (),
        approver: Callable[..., Any] | None = None,
        scrub: Scrubber | bool = True,
    ) -> None:
        self._rules = Rules(
            tools,
            limits=limits,
            hooks=hooks,
            scrub=scrub,
            authorize=authorize,
            approver=approver or _nobody,
        )
        self._store = MemoryStorage() if store is None else storage_of(store)
        self._run_id = f"toolbox_{secrets.token_hex(8)}"
        self._translators: dict[str, Translator] = {}

    def definitions(self, protocol: str) -> list[JsonObject]:
        """The `tools` of a request. `protocol` is a model's name, or its part before the colon."""
        return self._translator(protocol).tools()

    def execute(
        self, protocol: str, response: Any, *, deps: Any = None, run_id: str | None = None
    ) -> list[JsonObject]:
        """Run the calls in an SDK's response, and return the model's turn and their results.

        Calls with one `run_id` share taint and unknown outcomes, and take turns.
        """
        return block(self.aexecute(protocol, response, deps=deps, run_id=run_id))

    async def aexecute(
        self, protocol: str, response: Any, *, deps: Any = None, run_id: str | None = None
    ) -> list[JsonObject]:
        translator = self._translator(protocol)
        reply = _with_ids(translator.read(response))
        run_id = self._run_id if run_id is None else check_run_id(run_id)
        lease = await self._take_turn(run_id)
        async with Session(self._rules, self._store, run_id, lease, deps) as session:
            session.record(Resumed() if lease.records else Began(secrets.token_hex(16)))
            try:
                await _run_calls(session, reply)
            finally:
                await give_up(session)
                session.record(Ended("done"))
        last = session.state.messages[-1]
        return translator.write(
            reply, _answering(reply, last) if isinstance(last, Results) else None
        )

    async def aclose(self) -> None:
        await self._store.aclose()

    def _translator(self, protocol: str) -> Translator:
        if protocol not in self._translators:
            offered = definitions(self._rules.catalog)
            self._translators[protocol] = Translator(protocol, offered, self._rules.provider_tools)
        return self._translators[protocol]

    async def _take_turn(self, run_id: str) -> Lease:
        for _ in range(int(_BUSY_SECONDS / _POLL_SECONDS)):
            try:
                return await self._store.acquire(run_id, new=None)
            except RunBusy:
                await asyncio.sleep(_POLL_SECONDS)
        return await self._store.acquire(run_id, new=None)


async def _run_calls(session: Session, reply: Reply) -> None:
    await withdraw(session)  # what a crash left open
    turn = Turn(session, Choice())
    turn.conclude(reply)
    if reply.calls and await settle(session, turn.batch):
        answer(session)


def _with_ids(reply: Reply) -> Reply:
    """A missing or repeated id gets one that no earlier turn, which we cannot see, has used."""
    calls: dict[str, ToolCall] = {}
    for call in reply.calls:
        call_id = call.id if call.id and call.id not in calls else f"call_{secrets.token_hex(8)}"
        calls[call_id] = replace(call, id=call_id)
    return replace(reply, calls=tuple(calls.values()))


def _answering(reply: Reply, results: Results) -> Results:
    """One run may serve many conversations, so its journal may know a call by another id."""
    pairs = zip(reply.calls, results.results, strict=True)
    return Results(tuple(replace(result, call_id=call.id) for call, result in pairs))


def _nobody(_: object) -> None:
    raise ToolError("it needs a person's approval, and there is nobody to ask.")
