"""Lets a conversation go on after a provider has refused one of its files or messages.

What was refused stays in the history, where it would get every later request refused too. The error
does not say which part it was, so the request is sent again with notes in place of the likely ones.
"""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

from callsheet.messages import Message, Prompt, Reply, Results, files_in
from callsheet.providers.errors import ProviderError, blames_content

log = logging.getLogger("callsheet")

_NOTE = "(This is left out, as the provider's content filter refused it.)"
_ABOUT_FILES = re.compile(
    r"image|document|pdf|\bfile|media|mime|modal|vision|attachment|base64", re.IGNORECASE
)
_ABOUT_THEIR_NUMBER = re.compile(r"at most|too many|maximum (of|number)", re.IGNORECASE)
_TRIED_SINGLY = 3  # the most files or messages that are left out one at a time


class RefusedFiles:
    """Finds the files that a provider refuses, by leaving some out and asking again.

    Files are numbered through the conversation from 0. The reply that finally comes records what
    was left out, so the same is done in any process that resumes the conversation.
    """

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._known: set[int] = set()
        self._trial: set[int] = set()
        self._untried: list[set[int]] | None = None
        self._read = 0  # messages
        self._files = 0
        self._accepted = 0  # the files that came before this provider's last reply

    @property
    def numbers(self) -> set[int]:
        return self._known | self._trial

    def read(self, messages: Sequence[Message]) -> None:
        """Take in the messages that are new since the last call."""
        for message in messages[self._read :]:
            if not isinstance(message, Reply):
                self._files += len(files_in(message))
            elif message.origin == self._origin:
                self._accepted = self._files
                self._known.update(self._files - back for back in message.refused_files)
        self._read = len(messages)

    def try_without(self, failure: ProviderError) -> bool:
        """Choose the next files to leave out. Returns whether there are any."""
        if self._untried is None:
            self._untried = self._suspects(failure)
        is_trying = bool(self._untried) and _may_be_about_files(failure)
        self._trial = self._untried.pop(0) if is_trying else set()
        return is_trying

    def end_trial(self) -> set[int]:
        """Stop leaving out the files that `try_without` chose, and return them."""
        trial, self._trial, self._untried = self._trial, set(), None
        return trial

    def confirm(self, reply: Reply) -> Reply:
        """A reply came, so any files just left out were the cause. It records them."""
        if not (trial := self.end_trial()):
            return reply
        self._known |= trial
        log.warning("The provider refused %d file(s). The model got a note instead.", len(trial))
        return replace(reply, refused_files=tuple(sorted(self._files - n for n in trial)))

    def _suspects(self, failure: ProviderError) -> list[set[int]]:
        """What to leave out, from the least to the most."""
        sent = set(range(self._files)) - self._known
        new = {number for number in sent if number >= self._accepted}
        singly = [{n} for n in sorted(new, reverse=True)] if len(new) <= _TRIED_SINGLY else []
        if failure.status == 413 or _ABOUT_THEIR_NUMBER.search(str(failure)):
            trials = [sent - new, *singly, new, sent]
        elif _ABOUT_FILES.search(str(failure)):
            trials = [*singly, new, sent]
        else:  # some servers give no reason, and only what is new can be the cause
            trials = [new]
        return [trial for n, trial in enumerate(trials) if trial and trial not in trials[:n]]


def _may_be_about_files(failure: ProviderError) -> bool:
    if failure.kind == "server":  # local servers answer 500 to a file that they cannot decode
        return failure.status == 500 and bool(_ABOUT_FILES.search(str(failure)))
    return failure.kind == "bad_request" or failure.status == 413


class FilteredMessages:
    """Finds the messages that a content filter refuses, by leaving some out and asking again.

    Such a message got no reply, and the user has written since. So nothing has to be stored.
    """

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
        """Stop leaving out the messages that `try_without` chose."""
        self._trial, self._untried = set(), None

    def confirm(self) -> None:
        """A reply came, so any messages just left out were the cause."""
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
