"""Notices a server that cuts a long prompt and reports no error, as Ollama does."""

import logging
import re
from collections.abc import Iterable, Sequence

from callsheet.messages import Document, Message, Reply, Results, files_in

log = logging.getLogger("callsheet")

# Tokenizers give each of these at least one token: three digits, three characters of a script
# that has no spaces (Thai, Japanese, Chinese), or a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff"
_WORD = re.compile(rf"\d{{1,3}}|[{_UNSPACED}]{{1,3}}|[^\W\d_{_UNSPACED}]{{1,24}}")
# A prompt that is cut to fit has exactly as many tokens as the window, which is a power of two.
_WINDOWS = frozenset(2**power for power in range(11, 21))


class TruncationDetector:
    """Compares one conversation's requests with the tokens that the server says it read."""

    def __init__(self, model: str, prefix: Iterable[str]) -> None:
        self._model = model
        self._words = _count_words(prefix)
        self._read = 0  # messages
        self._last_count = 0
        self._has_warned = False

    def check(self, messages: Sequence[Message], reply: Reply) -> None:
        """Warn, once, if `reply` was written from only a part of `messages`."""
        new, self._read = messages[self._read :], len(messages)
        for message in new:
            parts = message.results if isinstance(message, Results) else [message]
            self._words += _count_words(part.text for part in parts)
            documents = [file for file in files_in(message) if isinstance(file, Document)]
            self._words += _count_words(document.text or "" for document in documents)
        counted, before = reply.usage.input, self._last_count
        self._last_count = counted
        # After a user's message the count may fall, since templates then drop earlier reasoning.
        only_results = all(isinstance(message, Reply | Results) for message in new)
        has_not_grown = bool(new) and only_results and counted <= before
        is_cut = counted < self._words or counted in _WINDOWS or has_not_grown
        if counted and is_cut and not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s read only %d tokens, fewer than it was sent, so it did not see the whole "
                "conversation. Ollama drops what does not fit its context window, which can be as "
                "small as 4,096 tokens. Start it with a larger OLLAMA_CONTEXT_LENGTH, and give "
                "Model(context_tokens=) the same number so that long runs are compacted in time.",
                self._model,
                counted,
            )


def _count_words(texts: Iterable[str]) -> int:
    return sum(len(_WORD.findall(text)) for text in texts)
