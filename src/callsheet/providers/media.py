"""Fits a message's images and documents to a model.

A codec is given only the files that its model takes. A text file that it does not take becomes
text. Any other becomes a note, so that the model can say what it could not see.
"""

import json
import logging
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
    Results,
    ToolResult,
    files_in,
    images_and_documents,
    prompt_of,
)
from callsheet.providers.quirks import Traits

log = logging.getLogger("callsheet")

_Sent = TypeVar("_Sent", bound=Prompt | Results)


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
