"""Text generation under a grammar, on a model that is loaded once however many use it."""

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
from callsheet.providers.local.network import Memory, Network
from callsheet.providers.local.prompt import Turn
from callsheet.providers.local.tokenizer import Tokenizer

_CHUNK = 64  # prompt tokens read between two looks at `Job.cancelled`
_REPLY_ROOM = 16  # a prompt that leaves fewer tokens than this is too long
_CHARACTERS_PER_TOKEN = 32  # far above any real text: past it, a prompt is refused uncounted


@dataclass(slots=True)
class Job:
    """The limits of one reply, and what it has used so far."""

    max_tokens: int
    temperature: float
    cancelled: threading.Event = field(default_factory=threading.Event)
    usage: Usage = field(default_factory=Usage)
    cut_off: bool = False


class Engine:
    """Threads take turns. Each `topic` has its own attention cache, of its latest prompt."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._architecture = Architecture.read(folder)
        self._tokenizer = Tokenizer(folder, self._architecture.vocabulary)
        self._random = np.random.default_rng()
        self._memories: dict[str, Memory] = defaultdict(partial(Memory, self._architecture))
        self._lock = threading.Lock()

    @cached_property
    def _network(self) -> Network:
        return Network(self._folder)

    def probability(self, topic: str, turns: Sequence[Turn], text: str, job: Job) -> float:
        """How likely the model's next turn is to begin with the first token of `text`."""
        prompt = self._encode(turns)
        with self._lock:
            logits = self._read_prompt(self._memories[topic], prompt, job)
        weights = np.exp(logits - logits.max())
        return float(weights[self._tokenizer.vocabulary.tokenize_str(text)[0]] / weights.sum())

    def generate(
        self, topic: str, turns: Sequence[Turn], opening: str, grammar: str, job: Job
    ) -> Iterator[str]:
        """The model's next turn after `opening`, until it, the grammar or a token limit ends it."""
        prompt = self._encode(turns, opening)
        vocabulary = self._tokenizer.vocabulary
        matcher = LLMatcher(vocabulary, grammar, log_level=0)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")  # tokens split characters
        with self._lock:
            memory = self._memories[topic]
            logits = self._read_prompt(memory, prompt, job)
            for _ in range(min(job.max_tokens, self._architecture.context - len(prompt))):
                token = self._choose(logits, matcher, job.temperature)
                job.usage += Usage(output=1)
                if token in vocabulary.eos_tokens:
                    return
                yield decoder.decode(vocabulary.decode_bytes([token]))
                if matcher.is_stopped():
                    return
                logits = self._read(memory, [token], job)
        job.cut_off = True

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

    def _read_prompt(self, memory: Memory, prompt: list[int], job: Job) -> Floats:
        cached = memory.rewind(prompt)
        job.usage += Usage(input=len(prompt), cached=cached)
        return self._read(memory, prompt[cached:], job)

    def _read(self, memory: Memory, tokens: list[int], job: Job) -> Floats:
        for start in range(0, len(tokens), _CHUNK):
            if job.cancelled.is_set():
                raise CancelledError
            logits = self._network.read(memory, tokens[start : start + _CHUNK])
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
