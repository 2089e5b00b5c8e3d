"""The converted graph on onnxruntime, with the attention cache of the tokens it has read."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped]

from callsheet.providers.local.checkpoint import Architecture, Floats
from callsheet.providers.local.convert import GRAPH_FILE, cache_names


class Network:
    """For one thread at a time."""

    def __init__(self, folder: Path, architecture: Architecture) -> None:
        self._session = onnxruntime.InferenceSession(
            folder / GRAPH_FILE, providers=["CPUExecutionProvider"]
        )
        self._binding = self._session.io_binding()
        self._tokens: list[int] = []
        self._logits = np.zeros((1, 1, architecture.vocabulary), np.float32)
        self._binding.bind_ortvalue_output("logits", _shared(self._logits))
        # Updated in place. The system backs zeroed pages with memory only as they are written.
        shape = (1, architecture.kv_heads, architecture.context, architecture.head_size)
        self._caches = {name: np.zeros(shape, np.float32) for name in cache_names(architecture)}
        for name, cache in self._caches.items():
            self._binding.bind_ortvalue_input(f"past.{name}", _shared(cache))
            self._binding.bind_ortvalue_output(f"present.{name}", _shared(cache))

    def rewind(self, prompt: Sequence[int]) -> int:
        """Forget all but the start of `prompt`, and return how many tokens that keeps.

        The last token is never kept, since reading it is what gives the logits.
        """
        shared = min(len(self._tokens), len(prompt) - 1)
        kept = next((n for n in range(shared) if self._tokens[n] != prompt[n]), shared)
        del self._tokens[kept:]
        return kept

    def read(self, tokens: Sequence[int]) -> Floats:
        """Append `tokens`, and return the logits of the next."""
        length = len(self._tokens) + len(tokens)
        inputs = {
            "tokens": np.array([tokens], np.int64),
            "last_position": np.array([length - 1], np.int32),
            "length": np.array(length, np.int32),
        }
        for name, value in inputs.items():
            self._binding.bind_cpu_input(name, value)
        self._session.run_with_iobinding(self._binding)
        self._tokens += tokens
        return self._logits.flatten()


def _shared(array: Floats) -> onnxruntime.OrtValue:
    return onnxruntime.OrtValue.ortvalue_from_numpy(array)
