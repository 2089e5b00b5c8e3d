"""Separates the answer from reasoning that a server left in the text, as in `<think>...</think>`.

Only a block at the very start counts. Anywhere else, the tags may be what the answer is about.
"""

import re

from callsheet.events import ReasoningDelta, TextDelta
from callsheet.providers.codec import Delta

_TAGS = {
    "<think>": "</think>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
_OPENINGS = tuple(_TAGS)
_MOST_HELD = 200  # characters of white space before a tag
# Nova writes this block unasked. Programs also ask for it and parse it, so it stays beside an
# answer, but alone it is none.
_ONLY_THINKING = re.compile(r"<thinking>(?:(?!</thinking>).)*+(?:</thinking>\s*)?", re.DOTALL)
_LONE_CLOSING = re.compile(r"^</think>|</think>(?=\n\n|\s*\Z)", re.MULTILINE)


def answer_in(text: str, *, may_be_open: bool) -> str:
    """The text after its reasoning, which is nothing if the block is never closed.

    `may_be_open` allows for a chat template that put `<think>` in the prompt, so that the reply
    has only the closing tag.
    """
    if (start := text.lstrip()).startswith(_OPENINGS):
        return start.partition(_closing_for(start))[2].lstrip()
    if may_be_open and _ONLY_THINKING.fullmatch(start):
        return ""
    if may_be_open and "</think>" in text and (closing := _LONE_CLOSING.search(text)):
        before = text[: closing.start()]
        if "<think>" not in before and before.count("```") % 2 == 0:
            return text[closing.end() :].lstrip()
    return text


class ThinkTagFilter:
    """Turns the text deltas of a leading block into reasoning deltas, wherever they are split.

    Attributes:
        is_done: Whether the answer has begun, so that later deltas need not come through here.
    """

    def __init__(self) -> None:
        self.is_done = False
        self._held = ""  # what may be the start of a tag
        self._closing = ""
        self._is_closed = False

    def filter(self, deltas: list[Delta]) -> list[Delta]:
        """The deltas to report in place of these."""
        filtered: list[Delta] = []
        for position, delta in enumerate(deltas):
            if self.is_done:
                return filtered + deltas[position:]
            filtered += self._take(delta.text) if type(delta) is TextDelta else (delta,)
        return filtered

    def flush(self) -> list[Delta]:
        """What is still held back when the reply ends."""
        kind = ReasoningDelta if self._closing else TextDelta
        return [kind(self._held)] if self._held else []

    def _take(self, text: str) -> list[Delta]:
        text, self._held = self._held + text, ""
        if self._is_closed:
            self.is_done = bool(answer := text.lstrip())
            return [TextDelta(answer)] if answer else []
        if self._closing:
            return self._take_reasoning(text)
        if (start := text.lstrip()).startswith(_OPENINGS):
            opening = next(filter(start.startswith, _OPENINGS))
            self._closing = _TAGS[opening]
            return self._take_reasoning(start.removeprefix(opening))
        if len(text) < _MOST_HELD and any(tag.startswith(start) for tag in _OPENINGS):
            self._held = text
            return []
        self.is_done = True
        return [TextDelta(text)]

    def _take_reasoning(self, text: str) -> list[Delta]:
        thought, closing, rest = text.partition(self._closing)
        self._is_closed = bool(closing)
        if not closing:
            cuts = range(max(0, len(thought) - len(self._closing)), len(thought) + 1)
            cut = next(n for n in cuts if self._closing.startswith(thought[n:]))
            thought, self._held = thought[:cut], thought[cut:]
        deltas: list[Delta] = [ReasoningDelta(thought)] if thought else []
        return deltas + self._take(rest) if closing else deltas


def _closing_for(text: str) -> str:
    return _TAGS[next(filter(text.startswith, _OPENINGS))]
