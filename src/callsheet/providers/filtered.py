"""Lets a conversation go on after a provider's content filter has refused one of its messages.

That message stays in the history, where it would get every later request refused too. It can be
told by its place: it got no reply, and the user has written since. So nothing has to be stored.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

from callsheet.messages import Message, Prompt, Reply, Results
from callsheet.providers.errors import ProviderError, blames_content

log = logging.getLogger("callsheet")

_NOTE = "(This is left out, as the provider's content filter refused it.)"
_TRIED_SINGLY = 3


class FilteredMessages:
    """Finds such messages, by leaving some out and asking again."""

    def __init__(self) -> None:
        self._known: set[int] = set()  # positions in the history
        self._trial: set[int] = set()
        self._untried: list[set[int]] | None = None

    def as_sent(self, position: int, message: Message) -> Message:
        """The message, or a note in its place."""
        if position not in self._known and position not in self._trial:
            return message
        if isinstance(message, Results):
            notes = (replace(r, text=_NOTE, images=(), documents=()) for r in message.results)
            return replace(message, results=tuple(notes))
        return Prompt(_NOTE)

    def try_without(self, failure: ProviderError, messages: Sequence[Message]) -> bool:
        """Choose the next messages to leave out. Returns whether there are any."""
        if not blames_content(failure):
            return False
        if self._untried is None:
            suspects = [n for n in _unanswered(messages) if n not in self._known]
            self._untried = [{n} for n in reversed(suspects[-_TRIED_SINGLY:])]
            self._untried += [set(suspects)] if len(suspects) > 1 else []
        if not self._untried:
            return False
        self._trial = self._untried.pop(0)
        return True

    def end_trial(self) -> None:
        """Stop leaving out the messages on trial."""
        self._trial, self._untried = set(), None

    def confirm(self) -> None:
        """A reply came, so any messages on trial were the cause."""
        if self._trial:
            self._known |= self._trial
            log.warning("The model got a note in place of what a content filter refused.")
        self.end_trial()


def _unanswered(messages: Sequence[Message]) -> list[int]:
    return [
        position
        for position, message in enumerate(messages[:-1])
        if not isinstance(message, Reply) and isinstance(messages[position + 1], Prompt)
    ]
