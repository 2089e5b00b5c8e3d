"""Fits a message's images and documents to a model.

A codec is given only the files that its model takes. A text file that it does not take becomes
text. Any other becomes a note, so that the model can say what it could not see.
"""

import json
import logging
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import TypeVar, cast

from callsheet.errors import UsageError
from callsheet.messages import (
    Document,
    File,
    Image,
    Message,
    Part,
    Prompt,
    Reply,
    Results,
    ToolResult,
    files_in,
    images_and_documents,
    prompt_of,
)
from callsheet.providers.errors import ProviderError
from callsheet.providers.quirks import Traits

log = logging.getLogger("callsheet")

_Sent = TypeVar("_Sent", bound=Prompt | Results)

_ABOUT_FILES = re.compile(
    r"image|document|pdf|\bfile|media|mime|modal|vision|attachment|base64", re.IGNORECASE
)
_ABOUT_THEIR_NUMBER = re.compile(r"at most|too many|maximum (of|number)", re.IGNORECASE)
_TRIED_SINGLY = 3  # with more new files than this, a refusal is put down to all of them


def check_first_prompt(messages: Sequence[Message], traits: Traits, model: str) -> None:
    """Raise if a conversation opens with a file that the model cannot read.

    Later on such a file becomes a note, because an error would end the conversation for good.
    """
    for file in files_in(messages[0]) if len(messages) == 1 else ():
        if not traits.takes(file := _as_image(file)) and _as_text(file) is None:
            kind = f"{file.media_type} files"
            if isinstance(file, Image) and not traits.sees_images:
                kind = "images"
            raise UsageError(
                f"{model} cannot see {kind}. Leave them out, convert them, or use another model."
            )


def fitted(message: _Sent, traits: Traits, refused: Collection[int] = (), first: int = 0) -> _Sent:
    """The message as the model takes it. Its files count from `first`, for `refused`."""
    numbers = count(first)

    def fit(file: File) -> Part:
        file, is_refused = _as_image(file), next(numbers) in refused
        if traits.takes(file) and not is_refused:
            return file
        if is_refused:
            return _note(file, "the provider refused it")
        if text := _as_text(file):
            return text
        log.warning("The model takes no %r files, so it gets a note instead.", file.media_type)
        return _note(file, "this model cannot see it")

    if isinstance(message, Prompt):
        parts = [part if isinstance(part, str) else fit(part) for part in message.parts]
        return cast(_Sent, prompt_of(parts, message.taint))
    results = tuple(_fitted_result(result, fit) for result in message.results)
    return cast(_Sent, Results(results, message.taint))


def after_results(results: Iterable[ToolResult]) -> list[Part]:
    """The parts of a user message that carries files which cannot go inside their results."""
    parts: list[Part] = []
    for result in results:
        if result.files:
            kind = "Files" if result.documents else "Images"
            parts += [f"{kind} in the result of call {result.call_id}:", *result.files]
    return parts


def file_name(document: Document) -> str:
    """Its name, or one that suits its type, for a protocol that requires one."""
    from mimetypes import guess_extension

    return document.name or f"document{guess_extension(document.media_type) or ''}"


class RefusedFiles:
    """Finds the files that a provider refuses, by leaving some out and asking again.

    Files are numbered through the conversation from 0. The reply that comes at last records what
    was left out, so the same is done in any process that takes the conversation up.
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
        """Choose the next files to leave out. Returns whether `numbers` now has any on trial."""
        if self._untried is None:
            self._untried = self._suspects(failure)
        is_trying = bool(self._untried) and _may_be_about_files(failure)
        self._trial = self._untried.pop(0) if is_trying else set()
        return is_trying

    def end_trial(self) -> set[int]:
        """Stop leaving out the files on trial, and return them."""
        trial, self._trial, self._untried = self._trial, set(), None
        return trial

    def confirm(self, reply: Reply) -> Reply:
        """A reply came, so any files on trial were the cause. It records them."""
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


def _fitted_result(result: ToolResult, fit: Callable[[File], Part]) -> ToolResult:
    parts = [result.text, *map(fit, result.files)]
    images, documents = images_and_documents(parts)
    text = "\n".join(part for part in parts if isinstance(part, str))
    return replace(result, text=text, images=images, documents=documents)


def _as_image(file: File) -> File:
    """An upload that turns out to be a picture is sent as one. Its message keeps the taint."""
    if isinstance(file, Document) and file.media_type.startswith("image/") and file.text is None:
        return Image(file.data, file.media_type)
    return file


def _as_text(file: File) -> str | None:
    if isinstance(file, Image) or (text := file.text) is None:
        return None
    return f"<document name={json.dumps(file_name(file), ensure_ascii=False)}>\n{text}\n</document>"


def _note(file: File, reason: str) -> str:
    kind = "An image" if isinstance(file, Image) else "A document"
    return f"({kind} of type {file.media_type} is left out, as {reason}.)"
