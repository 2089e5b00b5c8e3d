"""The loop: ask the model, run its calls, and go on until the run ends."""

import asyncio
import time

from callsheet.errors import ProviderError
from callsheet.events import PrefixChanged, RunStarted
from callsheet.journal.records import Ended, Prompted
from callsheet.messages import Prompt
from callsheet.providers.backend import Choice, Conversation
from callsheet.runtime import stalls
from callsheet.runtime.batch import Batch, answer, give_up, settle
from callsheet.runtime.failures import describe
from callsheet.runtime.offers import Offers, unavailable_tools
from callsheet.runtime.run import Run
from callsheet.runtime.session import Session
from callsheet.runtime.steps import next_step
from callsheet.runtime.turn import Turn
from callsheet.tools.tool import Tool


class Loop:
    """Advances one run for one caller."""

    def __init__(self, session: Session, offers: Offers) -> None:
        self._session = session
        self._offers = offers
        self._stalls = stalls.Stalls()
        self._conversation: Conversation | None = None
        self._hidden: tuple[Tool, ...] = ()

    async def advance(self, prompt: Prompt | None) -> Run:
        """However this ends, the end is recorded and the run can be resumed."""
        session = self._session
        seconds = session.rules.limits.seconds
        if session.emit:
            session.emit(RunStarted(session.snapshot()))
        try:
            async with asyncio.timeout(seconds) as deadline:
                session.record(await self._until_ended(prompt))
        except BaseException as error:
            out_of_time = isinstance(error, TimeoutError) and deadline.expired()
            reason = f"reached the limit of {seconds:g} seconds" if out_of_time else _why(error)
            await give_up(session)
            session.record(Ended("stopped", reason))
            if isinstance(error, ProviderError):
                error.run = session.snapshot()
            if not out_of_time:
                raise
        return session.snapshot()

    async def _until_ended(self, prompt: Prompt | None) -> Ended:
        session = self._session
        if prompt:
            await self._move_on(prompt)
        elif session.state.batch and not await self._run_calls(Batch.reopen(session)):
            return self._waiting()
        while True:
            step = next_step(session.state, just_resumed=session.budget.turns == 0)
            if isinstance(step, Ended):
                return step
            if reason := self._stalls.reason_to_stop or session.budget.exhausted():
                return Ended("stopped", reason)
            if step:
                session.record(Prompted(step))
            if not await self._take_turn():
                return self._waiting()

    async def _move_on(self, prompt: Prompt) -> None:
        """A new prompt supersedes the open calls, except those that a person has decided."""
        session = self._session
        if session.state.batch:
            await Batch.reopen(session, withdraw=True).wait()
            await give_up(session)
        session.record(Prompted(prompt))

    async def _take_turn(self) -> bool:
        session = self._session
        conversation = await self._converse()
        await session.lease.commit()
        turn, began = Turn(session), time.monotonic()
        try:
            reply = await conversation.reply(session.state.messages, Choice(), turn.hear)
            turn.conclude(reply, time.monotonic() - began)
            return not reply.calls or await self._run_calls(turn.batch)
        finally:
            await turn.close()

    async def _run_calls(self, batch: Batch) -> bool:
        if not await settle(self._session, batch):
            return False
        self._stalls.observe(self._session.state.batch)
        answer(self._session, stalls.WARNING if self._stalls.deserves_warning else None)
        return True

    async def _converse(self) -> Conversation:
        session = self._session
        hidden = await unavailable_tools(session)
        if self._conversation is None or hidden != self._hidden:
            if self._conversation and session.emit:
                names = sorted(tool.full_name for tool in set(hidden) ^ set(self._hidden))
                session.emit(PrefixChanged(f"the availability of {', '.join(names)} changed"))
            self._conversation, self._hidden = self._offers.prefix(hidden).converse(), hidden
        return self._conversation

    def _waiting(self) -> Ended:
        names = ", ".join(call.snapshot().name for call in self._session.state.pending)
        return Ended("waiting", f"approval is needed for {names}")


def _why(error: BaseException) -> str:
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
        return "cancelled"
    return describe(error)
