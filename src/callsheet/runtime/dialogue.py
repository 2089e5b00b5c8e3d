"""A run's line to its model: one conversation for as long as the prefix and the history allow."""

import time

from callsheet.events import PrefixChanged
from callsheet.journal.records import Offered, Prompted
from callsheet.messages import Prompt
from callsheet.providers.backend import FREE, Choice, Conversation
from callsheet.providers.errors import ProviderError
from callsheet.runtime import compaction, telemetry
from callsheet.runtime.choices import in_words
from callsheet.runtime.deferral import preload
from callsheet.runtime.director import Director, Offer
from callsheet.runtime.session import Session
from callsheet.runtime.turn import Turn

_WINDOW_TOKENS_PER_RESULT_CHAR = 4  # so that one turn's results fill under half of the window


class Dialogue:
    """`choice` is the one that the last reply was asked under."""

    def __init__(self, session: Session, director: Director) -> None:
        self.choice = FREE
        self._session = session
        self._director = director
        self._offer: Offer | None = None
        self._conversation: Conversation | None = None
        self._window: int | None = None
        if window := director.backend.context_tokens:
            self._fit(window)

    async def hear_user(self, prompt: Prompt) -> None:
        try:
            if self._session.menu.deferred and not self._director.backend.defers_tools:
                await preload(self._session, prompt)
        finally:
            self._session.record(Prompted(prompt))

    async def ask(self, nudge: str | None, forced: Choice | None = None) -> Turn:
        """Make a request and record its reply. The turn's calls are under way."""
        session = self._session
        offer, choice = await self._director.plan(session)
        self._switch_to(offer)
        self._tell(nudge, forced or choice, offer)
        if self._window and compaction.is_due(session.state, offer.chars, self._window):
            await self._compact(self._window)
        while True:
            try:
                return await self._request(offer)
            except ProviderError as error:
                if error.kind != "context_length":
                    raise
                window = compaction.tokens_in(session.state, offer.chars) * 3 // 4
                if not await self._compact(min(window, self._window or window)):
                    raise

    async def _request(self, offer: Offer) -> Turn:
        session = self._session
        self._conversation = self._conversation or offer.prefix.converse()
        await session.lease.commit()
        turn, began = Turn(session, self.choice), time.monotonic()
        try:
            with telemetry.request_span(session, self._director.model_name) as replied:
                messages = session.state.messages
                replied(reply := await self._conversation.reply(messages, self.choice, turn.hear))
            turn.conclude(reply, time.monotonic() - began)
        except BaseException:
            await turn.close()
            raise
        return turn

    def _switch_to(self, offer: Offer) -> None:
        if offer is self._offer:
            return
        last = self._session.state.offered
        if offer.digest != last:
            self._session.record(Offered(offer.digest))
            changed = self._offer and sorted(offer.names ^ self._offer.names)
            if changed:
                self._report(f"the availability of {', '.join(changed)} changed")
            elif last:
                self._report("the instructions or the tools' definitions changed")
        self._offer, self._conversation = offer, None

    def _tell(self, nudge: str | None, choice: Choice, offer: Offer) -> None:
        if choice != self.choice and not offer.prefix.enforces(choice):
            nudge = f"{nudge or ''} {in_words(choice)}".strip()
        self.choice = choice
        if nudge and not self._session.state.is_paused:  # a paused reply must stay the last message
            self._session.record(Prompted(Prompt(nudge), by_user=False))

    async def _compact(self, window: int) -> bool:
        if not await compaction.compact(self._session, self._director.backend, window):
            return False
        self._fit(window)
        self._conversation = None
        self._report("the conversation was compacted")
        return True

    def _fit(self, window: int) -> None:
        self._window = window
        room = max(window // _WINDOW_TOKENS_PER_RESULT_CHAR, 500)
        self._session.result_chars = min(self._session.rules.limits.result_chars, room)

    def _report(self, cause: str) -> None:
        if self._session.emit:
            self._session.emit(PrefixChanged(cause))
