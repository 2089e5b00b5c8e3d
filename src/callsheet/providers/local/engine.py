"""Generates text under a grammar. Each model is loaded once, and shared by all its users."""

import codecs
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
from llguidance import LLMatcher

from callsheet.messages import Usage
from callsheet.providers.errors import ProviderError
from callsheet.providers.local.cache import prepare
from callsheet.providers.local.checkpoint import Architecture, Floats
from callsheet.providers.local.network import KVCache, Network
from callsheet.providers.local.prompt import Turn
from callsheet.providers.local.tokenizer import Tokenizer

_CHUNK = 64  # prompt tokens read between checks of `Generation.cancelled`
_REPLY_ROOM = 16  # a prompt that leaves fewer tokens than this is too long
_CHARACTERS_PER_TOKEN = 32  # far above any real text; bounds what is worth tokenizing


@dataclass(slots=True)
class Generation:
    """The limits of one reply, and what it has used so far."""

    max_tokens: int
    temperature: float
    cancelled: threading.Event = field(default_factory=threading.Event)
    usage: Usage = field(default_factory=Usage)
    cut_off: bool = False


class Engine:
    """One loaded model, used by one thread at a time.

    A reply needs several different prompts. Each `purpose` has its own KV cache, so that they do
    not evict each other.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._architecture = Architecture.read(folder)
        self._tokenizer = Tokenizer(folder, self._architecture.vocabulary)
        self._random = np.random.default_rng()
        self._kv_caches: dict[str, KVCache] = defaultdict(partial(KVCache, self._architecture))
        self._lock = threading.Lock()

    @cached_property
    def _network(self) -> Network:
        return Network(self._folder)

    def probability(
        self, purpose: str, turns: Sequence[Turn], text: str, generation: Generation
    ) -> float:
        """How likely the model's next turn is to begin with the first token of `text`."""
        prompt = self._encode(turns)
        with self._lock:
            logits = self._read_prompt(self._kv_caches[purpose], prompt, generation)
        weights = np.exp(logits - logits.max())
        return float(weights[self._tokenizer.vocabulary.tokenize_str(text)[0]] / weights.sum())

    def generate(
        self,
        purpose: str,
        turns: Sequence[Turn],
        opening: str,
        grammar: str,
        generation: Generation,
    ) -> Iterator[str]:
        """The model's next turn after `opening`, until it, the grammar or a token limit ends it."""
        prompt = self._encode(turns, opening)
        vocabulary = self._tokenizer.vocabulary
        matcher = LLMatcher(vocabulary, grammar, log_level=0)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")  # tokens split characters
        with self._lock:
            kv_cache = self._kv_caches[purpose]
            logits = self._read_prompt(kv_cache, prompt, generation)
            for _ in range(min(generation.max_tokens, self._architecture.context - len(prompt))):
                token = self._choose(logits, matcher, generation.temperature)
                generation.usage += Usage(output=1)
                if token in vocabulary.eos_tokens:
                    return
                yield decoder.decode(vocabulary.decode_bytes([token]))
                if matcher.is_stopped():
                    return
                logits = self._read(kv_cache, [token], generation)
        generation.cut_off = True

    def _encode(self, turns: Sequence[Turn], opening: str = "") -> list[int]:
        """The prompt's tokens, if they leave room for a reply."""
        context = self._architecture.context
        if sum(len(turn.text) for turn in turns) <= context * _CHARACTERS_PER_TOKEN:
            prompt = self._tokenizer.encode(turns, opening)
            if len(prompt) + _REPLY_ROOM <= context:
                return prompt
        raise ProviderError(
            f"The prompt, tools and results do not fit the embedded model's {context:,} tokens. "
            "Shorten the prompt, offer fewer tools, lower Limits(result_chars=...), "
            "or use a model with a longer context.",
            kind="context_length",
        )

    def _read_prompt(self, kv_cache: KVCache, prompt: list[int], generation: Generation) -> Floats:
        cached = kv_cache.rewind(prompt)
        generation.usage += Usage(input=len(prompt), cached=cached)
        return self._read(kv_cache, prompt[cached:], generation)

    def _read(self, kv_cache: KVCache, tokens: list[int], generation: Generation) -> Floats:
        for start in range(0, len(tokens), _CHUNK):
            if generation.cancelled.is_set():
                raise CancelledError
            logits = self._network.read(kv_cache, tokens[start : start + _CHUNK])
        return logits

    def _choose(self, logits: Floats, matcher: LLMatcher, temperature: float) -> int:
        allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: len(logits)]
        if temperature:  # the largest logit under Gumbel noise is a sample of the softmax
            logits += temperature * self._random.gumbel(size=len(logits))
        token = int(np.where(allowed, logits, -np.inf).argmax())
        if not matcher.consume_token(token):
            raise ProviderError(
                "The embedded model could not follow a tool's schema. Simplify the schema. "
                f"({matcher.get_error().splitlines()[0]})",
                kind="bad_call",
            )
        return token


_engines: WeakValueDictionary[Path, Engine] = WeakValueDictionary()
_loading = threading.Lock()


def load(source: str) -> Engine:
    """The engine for a repository or folder. It lives for as long as anyone holds it."""
    folder = prepare(source)
    with _loading:
        engine = _engines[folder] = _engines.get(folder) or Engine(folder)
    return engine
