"""The loop: ask the model, run its calls, and go on until the run ends."""

import asyncio
from collections.abc import Callable

from callsheet.events import RunStarted
from callsheet.journal.records import Ended
from callsheet.journal.run import Run
from callsheet.messages import Prompt
from callsheet.providers.backend import Choice
from callsheet.providers.errors import ProviderError
from callsheet.runtime import stalls, telemetry
from callsheet.runtime.batch import Batch, answer, give_up, settle, withdraw
from callsheet.runtime.dialogue import Dialogue
from callsheet.runtime.director import Director
from callsheet.runtime.failures import reason_for
from callsheet.runtime.session import Session
from callsheet.runtime.steps import LAST_ANSWER, next_step


class Loop:
    """Advances one run for one caller. Between turns, `pause` may give a reason to stop."""

    def __init__(
        self, session: Session, director: Director, pause: Callable[[], str | None] = lambda: None
    ) -> None:
        self._session = session
        self._pause = pause
        self._dialogue = Dialogue(session, director)
        self._stalls = stalls.Stalls()

    async def advance(self, prompt: Prompt | None) -> Run:
        """However this ends, the end is recorded and the run can be resumed."""
        session = self._session
        seconds = session.rules.limits.seconds
        if session.emit:
            session.emit(RunStarted(session.snapshot()))
        try:
            with telemetry.run_span(session):
                async with asyncio.timeout(seconds) as deadline:
                    session.record(await self._until_ended(prompt))
        except BaseException as error:
            is_late = isinstance(error, TimeoutError) and deadline.expired()
            reason = f"reached the limit of {seconds:g} seconds" if is_late else reason_for(error)
            await give_up(session)
            session.record(Ended("stopped", session.scrub_text(reason)))
            if isinstance(error, ProviderError):
                error.run = session.snapshot()
            if not is_late:
                raise
        return session.snapshot()

    async def _until_ended(self, prompt: Prompt | None) -> Ended:
        session = self._session
        if prompt:
            await withdraw(session)
            await self._dialogue.hear_user(prompt)
        elif session.state.batch and not await self._run_calls(Batch.reopen(session)):
            return self._waiting()
        while True:
            step = next_step(session.state, self._dialogue.choice, session.rules.output)
            if isinstance(step, Ended):
                return step
            if reason := self._stalls.reason_to_stop or session.budget.exhausted():
                if session.rules.limits.last_answer:
                    await self._take_turn(LAST_ANSWER, Choice("none"))
                return Ended("stopped", reason)
            if reason := self._pause():
                return Ended("stopped", reason)
            if not await self._take_turn(step):
                return self._waiting()

    async def _take_turn(self, nudge: str | None, choice: Choice | None = None) -> bool:
        """One request and its calls. False means that a call waits for approval."""
        turn = await self._dialogue.ask(nudge, choice)
        try:
            return not self._session.state.batch or await self._run_calls(turn.batch)
        finally:
            await turn.close()

    async def _run_calls(self, batch: Batch) -> bool:
        if not await settle(self._session, batch):
            return False
        self._stalls.observe(self._session.state.batch)
        answer(self._session, stalls.WARNING if self._stalls.deserves_warning else None)
        return True

    def _waiting(self) -> Ended:
        names = ", ".join(call.snapshot().name for call in self._session.state.pending)
        return Ended("waiting", f"approval is needed for {names}")
