"""What may be given as a prompt."""

from collections.abc import Sequence
from typing import TypeAlias

from callsheet.errors import UsageError
from callsheet.messages import Document, Image, Part, Prompt, as_file, prompt_of
from callsheet.text import clean_text

PromptInput: TypeAlias = str | Sequence[str | Image | Document]


def as_prompt(given: PromptInput | None) -> Prompt:
    """Validate what the user passed as a prompt. Its parts keep their order."""
    parts: list[Part] = []
    for part in given if isinstance(given, list | tuple) else [given]:
        if not isinstance(part, Part):
            raise UsageError(
                "A prompt is a string, or a list of strings, `Image`s and `Document`s."
            )
        parts.append(clean_text(part) if isinstance(part, str) else as_file(part))
    if all(isinstance(part, str) and not part.strip() for part in parts):
        raise UsageError("The prompt is empty, which providers refuse. Give it some text.")
    return prompt_of(parts)
