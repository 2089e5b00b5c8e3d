"""Runs the converted graph on onnxruntime, with a KV cache so that no token is read twice."""

import atexit
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped]

from callsheet.providers.local.checkpoint import Architecture, Floats
from callsheet.providers.local.convert import GRAPH_FILE, cache_names

_GROWTH = 256  # tokens

# Python aborts if it shuts down while a daemon thread is inside onnxruntime, as after Ctrl-C.
_in_runtime = threading.Lock()
atexit.register(_in_runtime.acquire, timeout=60)


class KVCache:
    """The tokens read so far, and their attention keys and values, which are updated in place."""

    def __init__(self, architecture: Architecture) -> None:
        shape = (1, architecture.kv_heads, 0, architecture.head_size)
        self.tokens: list[int] = []
        self.caches = {name: np.zeros(shape, np.float32) for name in cache_names(architecture)}

    def rewind(self, prompt: Sequence[int]) -> int:
        """Keep only the tokens that `prompt` starts with, and return how many those are.

        The prompt's last token is never kept, since it must be read to get the next logits.
        """
        shared = min(len(self.tokens), len(prompt) - 1)
        kept = next((n for n in range(shared) if self.tokens[n] != prompt[n]), shared)
        del self.tokens[kept:]
        return kept

    def reserve(self, length: int) -> None:
        for name, cache in self.caches.items():
            if (lacking := length - cache.shape[2]) > 0:
                self.caches[name] = np.pad(cache, [(0, 0), (0, 0), (0, lacking + _GROWTH), (0, 0)])


class Network:
    def __init__(self, folder: Path) -> None:
        options = onnxruntime.SessionOptions()
        # On a busy machine, threads that spin while they wait starve the one with work to do.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with _in_runtime:
            self._session = onnxruntime.InferenceSession(
                folder / GRAPH_FILE, options, providers=["CPUExecutionProvider"]
            )

    def read(self, kv_cache: KVCache, tokens: Sequence[int]) -> Floats:
        """Append `tokens` to `kv_cache`, and return the logits of the next."""
        length = len(kv_cache.tokens) + len(tokens)
        kv_cache.reserve(length)
        inputs = {
            "tokens": np.array([tokens], np.int64),
            "last_position": np.array([length - 1], np.int32),
            "length": np.array(length, np.int32),
        }
        binding = self._session.io_binding()
        binding.bind_output("logits")
        for name, value in inputs.items():
            binding.bind_cpu_input(name, value)
        for name, cache in kv_cache.caches.items():
            shared = onnxruntime.OrtValue.ortvalue_from_numpy(cache)
            binding.bind_ortvalue_input(f"past.{name}", shared)
            binding.bind_ortvalue_output(f"present.{name}", shared)
        with _in_runtime:
            self._session.run_with_iobinding(binding)
        kv_cache.tokens += tokens
        logits: Floats = binding.get_outputs()[0].numpy().flatten()
        return logits
