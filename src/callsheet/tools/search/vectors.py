"""Semantic search by sentence embeddings. Needs the `search` extra."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from callsheet.cache_folder import cache_folder
from callsheet.errors import UsageError
from callsheet.text import clean_text, digest

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_WEIGHTS = "onnx/model_quantized.onnx"
_WIDTH = 384
_TOKENS = 128  # the length of the texts that the model was trained on


class Vectors:
    """The embeddings of some texts, cached on disk."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._encoder = _encoder()
        path = cache_folder() / "vectors.sqlite"
        try:
            stored = self._through_cache(texts, path)
        except (OSError, sqlite3.Error) as error:
            raise UsageError(
                f"Cannot keep embeddings in {path}: {error}. "
                "Delete that file, or set CALLSHEET_CACHE to a writable folder."
            ) from error
        self._matrix = np.frombuffer(b"".join(stored), np.float32).reshape(-1, _WIDTH)

    def similarities(self, query: str) -> list[float]:
        """The cosine between the query and each text."""
        cosines: list[float] = (self._matrix @ self._encoder.encode(query)).tolist()
        return cosines

    def _through_cache(self, texts: Sequence[str], path: Path) -> list[bytes]:
        keys = [digest(_REPOSITORY, _WEIGHTS, _TOKENS, text) for text in texts]
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=60)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB)")
            lookup = "SELECT key, vector FROM vectors WHERE key = ?"
            known = dict(row for key in keys for row in db.execute(lookup, [key]))
            fresh = {
                key: self._encoder.encode(text).tobytes()
                for key, text in zip(keys, texts, strict=True)
                if key not in known
            }
            db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", fresh.items())
        known |= fresh
        return [known[key] for key in keys]


class _Encoder:
    def __init__(self) -> None:
        tokenizer = Tokenizer.from_file(_fetch("tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # one short text is too little work to split
        self._session = onnxruntime.InferenceSession(
            _fetch(_WEIGHTS), options, providers=["CPUExecutionProvider"]
        )

    def encode(self, text: str) -> NDArray[np.float32]:
        """One text at a time: with quantised weights, a batch's texts would affect each other."""
        ids = np.array([self._tokenizer.encode(clean_text(text)).ids], np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        mean = self._session.run(None, inputs)[0][0].mean(axis=0)
        unit: NDArray[np.float32] = mean / np.linalg.norm(mean)
        return unit


_encoder = cache(_Encoder)


def _fetch(name: str) -> str:
    """The path of one of the model's files, which is downloaded only if it is not cached."""
    if isinstance(path := try_to_load_from_cache(_REPOSITORY, name), str):
        return path
    try:
        return str(hf_hub_download(_REPOSITORY, name))
    except Exception as error:  # the client lets its HTTP library's errors through
        raise UsageError(
            f"Cannot download {name} of {_REPOSITORY}: {error}. "
            "Connect to Hugging Face once, or leave embeddings= out."
        ) from error
