"""What may be given as a prompt."""

from collections.abc import Sequence
from typing import TypeAlias

from callsheet.errors import UsageError
from callsheet.messages import Image, Prompt
from callsheet.text import clean_text

PromptInput: TypeAlias = str | Sequence[str | Image]


def as_prompt(given: PromptInput | None) -> Prompt:
    """Validate what the user passed as a prompt. Several strings are joined as paragraphs."""
    parts = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(part, str | Image) for part in parts):
        raise UsageError("A prompt is a string, or a list of strings and `Image`s.")
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    images = tuple(part for part in parts if isinstance(part, Image))
    if not text.strip() and not images:
        raise UsageError("The prompt is empty, which providers refuse. Give it some text.")
    return Prompt(clean_text(text), images)
