"""Looking for a value in texts, as whole words.

Case is ignored, and so is the punctuation that a sentence puts around a value. Other punctuation
has to match, since it can change what a value means: `../notes` is not `/notes`, and `a; b` is
not `a b`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

# Brackets, quotes and the characters of scripts that have no spaces are each a word of their own.
_SINGLE = r"""()\[\]{}<>"“”«»`;—–。：；！？（）぀-ヿ一-鿿"""  # noqa: RUF001
# An address or an id stays one word, and so does a number with commas in it.
_WORD = re.compile(rf"[{_SINGLE}]|(?:[^\s,，、{_SINGLE}]|(?<=\d),(?=\d))++")  # noqa: RUF001
_OPENING = "'‘#¿¡"  # noqa: RUF001
_CLOSING = ".:!?'’…"  # noqa: RUF001
_ENCLOSING = frozenset('()[]"“”«»。')
_WITHOUT_SYMBOLS = re.compile(r"\w(?:.*\w)?")


class Texts:
    """Texts, each at a position. A search reads only those that have its rarest word."""

    def __init__(self) -> None:
        self._texts: list[tuple[int, str, str]] = []  # the position, the label and the words
        self._holding: defaultdict[str, list[int]] = defaultdict(list)  # by word

    def add(self, text: str, position: int = 0, label: str = "") -> None:
        """Add a text. Positions must not go down."""
        words = _words(text)
        for form in {each for word in set(words) for each in _forms(word)}:
            self._holding[form].append(len(self._texts))
        self._texts.append((position, label, f" {' '.join(words)} "))

    def find(self, value: str, before: int = 1) -> str | None:
        """The label of the first text that has the value, among those ahead of a position."""
        words = _unenclosed(_words(value))
        phrase = f" {' '.join(words)} "
        for index in min((self._holding.get(word, []) for word in words), key=len, default=[]):
            position, label, text = self._texts[index]
            if position >= before:
                break
            if len(words) == 1 or phrase in text:
                return label
        return None


def _words(text: str) -> list[str]:
    # Not `casefold`, to which straße.de and strasse.de are the same.
    return [_trimmed(word) for word in _WORD.findall(text.lower())]


def _trimmed(word: str) -> str:
    trimmed = word.lstrip(_OPENING).rstrip(_CLOSING)
    return word if not trimmed or trimmed.endswith(("/", "\\")) else trimmed  # as in "notes/.."


def _forms(word: str) -> Iterator[str]:
    """Whoever writes "**A-17**", "$40" or "Ada's" has also written what is inside."""
    yield word
    if not word.isalnum() and (inside := _WITHOUT_SYMBOLS.search(word)):
        yield inside[0].removesuffix("'s").removesuffix("’s")  # noqa: RUF001


def _unenclosed(words: list[str]) -> list[str]:
    inside = [index for index, word in enumerate(words) if word not in _ENCLOSING]
    return words[inside[0] : inside[-1] + 1] if inside else []
