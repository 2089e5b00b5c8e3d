"""Separates the answer from reasoning that a server left in the text, as in `<think>...</think>`.

Only blocks at the very start count. Anywhere else, the tags may be what the answer is about.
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
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
_OPENINGS = tuple(_TAGS)
_BLOCKS = (rf"{re.escape(tag)}.*?(?:{re.escape(end)}|\Z)" for tag, end in _TAGS.items())
_LEADING_BLOCKS = re.compile(rf"(?:\s*+(?:{'|'.join(_BLOCKS)}))++", re.DOTALL)
_MAX_HELD = 200  # characters of white space before a tag
# Nova and others write these blocks unasked. Programs also ask for them and parse them, so one
# is kept if an answer follows it. A reply that has nothing else counts as empty.
_ONLY_THINKING = re.compile(r"<(thinking|reasoning)>(?:(?!</\1>).)*+(?:</\1>\s*)?", re.DOTALL)
# What is left of an empty reply when the server does not know the model's end token.
_ONLY_END_TOKENS = re.compile(
    r"(?:<[|\uff5c][\w\u2581]+[|\uff5c]>|</s>|<end_of_turn>|[\s\u200b])++"
)
_LONE_CLOSING = re.compile(r"(?:^|(?<=[.!?。]))</think>|</think>(?=\n\n|\s*\Z)", re.MULTILINE)


def answer_in(text: str, *, may_be_open: bool) -> str:
    """The text after its reasoning, which is nothing if the block is never closed.

    `may_be_open` allows for a chat template that put `<think>` in the prompt, so that the reply
    has only the closing tag.
    """
    blocks = _LEADING_BLOCKS.match(text)
    start = text[blocks.end() if blocks else 0 :].lstrip()
    if may_be_open and (_ONLY_THINKING.fullmatch(start) or _ONLY_END_TOKENS.fullmatch(start)):
        return ""
    if blocks:
        return start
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
        self._has_reasoned = False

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
        deltas: list[Delta] = []
        while text:
            if self._closing:
                thoughts, text = self._take_reasoning(text)
                deltas += thoughts
            elif (start := text.lstrip()).startswith(_OPENINGS):
                opening = next(filter(start.startswith, _OPENINGS))
                self._closing, text = _TAGS[opening], start.removeprefix(opening)
            else:
                return deltas + self._take_answer(start if self._has_reasoned else text)
        return deltas

    def _take_answer(self, text: str) -> list[Delta]:
        if len(text) < _MAX_HELD and any(tag.startswith(text.lstrip()) for tag in _OPENINGS):
            self._held = text
            return []
        self.is_done = True
        return [TextDelta(text)]

    def _take_reasoning(self, text: str) -> tuple[list[Delta], str]:
        """The reasoning so far, and any text after its closing tag."""
        thought, closing, rest = text.partition(self._closing)
        if closing:
            self._closing, self._has_reasoned = "", True
        else:
            cuts = range(max(0, len(thought) - len(self._closing)), len(thought) + 1)
            cut = next(n for n in cuts if self._closing.startswith(thought[n:]))
            thought, self._held = thought[:cut], thought[cut:]
        deltas: list[Delta] = [ReasoningDelta(thought)] if thought else []
        return deltas, rest
