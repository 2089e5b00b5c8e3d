"""The loop: ask the model, run its calls, and go on until the run ends."""

import asyncio
import time

from callsheet.errors import ProviderError
from callsheet.events import PrefixChanged, RunStarted
from callsheet.journal.records import Ended, Prompted
from callsheet.messages import Prompt
from callsheet.providers.backend import Choice, Conversation
from callsheet.runtime import stalls
from callsheet.runtime.batch import Batch, answer, give_up, settle, withdraw
from callsheet.runtime.choices import in_words
from callsheet.runtime.director import Director
from callsheet.runtime.failures import reason_for
from callsheet.runtime.offers import unavailable_tools
from callsheet.runtime.run import Run
from callsheet.runtime.session import Session
from callsheet.runtime.steps import LAST_ANSWER, next_step
from callsheet.runtime.turn import Turn
from callsheet.text import clean_text
from callsheet.tools.tool import Tool


class Loop:
    """Advances one run for one caller."""

    def __init__(self, session: Session, director: Director) -> None:
        self._session = session
        self._director = director
        self._stalls = stalls.Stalls()
        self._conversation: Conversation | None = None
        self._hidden: tuple[Tool, ...] = ()
        self._choice = Choice()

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
            is_late = isinstance(error, TimeoutError) and deadline.expired()
            reason = f"reached the limit of {seconds:g} seconds" if is_late else reason_for(error)
            await give_up(session)
            session.record(Ended("stopped", session.scrubber.text(clean_text(reason))))
            if isinstance(error, ProviderError):
                error.run = session.snapshot()
            if not is_late:
                raise
        return session.snapshot()

    async def _until_ended(self, prompt: Prompt | None) -> Ended:
        session = self._session
        if prompt:
            await withdraw(session)
            session.record(Prompted(prompt))
        elif session.state.batch and not await self._run_calls(Batch.reopen(session)):
            return self._waiting()
        while True:
            # The reply is judged by the choice that it was asked under.
            step = next_step(session.state, self._choice, session.rules.output)
            if isinstance(step, Ended):
                return step
            if reason := self._stalls.reason_to_stop or session.budget.exhausted():
                if session.rules.limits.last_answer:
                    await self._take_turn(LAST_ANSWER, Choice("none"))
                return Ended("stopped", reason)
            if not await self._take_turn(step):
                return self._waiting()

    async def _take_turn(self, nudge: str | None, choice: Choice | None = None) -> bool:
        """One request and its calls. False means that a call waits for approval."""
        session = self._session
        conversation = await self._converse()
        choice = choice or self._director.choice(session, self._hidden)
        if choice != self._choice and not self._director.prefix(self._hidden).enforces(choice):
            nudge = f"{nudge or ''} {in_words(choice)}".strip()
        self._choice = choice
        if nudge and not session.state.is_paused:  # a paused reply must go back as the last message
            session.record(Prompted(Prompt(nudge), by_user=False))
        await session.lease.commit()
        turn, began = Turn(session, choice), time.monotonic()
        try:
            reply = await conversation.reply(session.state.messages, choice, turn.hear)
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
            self._conversation, self._hidden = self._director.prefix(hidden).converse(), hidden
        return self._conversation

    def _waiting(self) -> Ended:
        names = ", ".join(call.snapshot().name for call in self._session.state.pending)
        return Ended("waiting", f"approval is needed for {names}")
