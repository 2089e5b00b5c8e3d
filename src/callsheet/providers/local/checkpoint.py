"""A Hugging Face model folder: what it says of the architecture, and its weights."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from callsheet.text import JsonObject

Floats: TypeAlias = NDArray[np.float32]

_MAX_CONTEXT = 8192  # past this, reading the prompt on a CPU takes many minutes
_FLOAT_TYPES = (ml_dtypes.bfloat16, np.float16, np.float32)
_ONLY_SUPPORTED = {
    "model_type": "llama",
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "quantization_config": None,
}


class Unsupported(Exception):
    """Why a model folder cannot be used."""


def read_json(path: Path) -> JsonObject:
    document: JsonObject = json.loads(path.read_bytes())
    return document


@dataclass(frozen=True, slots=True)
class Architecture:
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    epsilon: float
    tied_head: bool
    frequencies: tuple[float, ...]

    @classmethod
    def read(cls, folder: Path) -> Self:
        config = read_json(folder / "config.json")
        for key, supported in _ONLY_SUPPORTED.items():
            if config.get(key, supported) != supported:
                raise Unsupported(f"its {key} is {config[key]!r}, not {supported!r}")
        heads = config["num_attention_heads"]
        head_size = config.get("head_dim") or config["hidden_size"] // heads
        if head_size % 16:
            raise Unsupported(f"its attention heads have size {head_size}, not a multiple of 16")
        return cls(
            layers=config["num_hidden_layers"],
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_size=head_size,
            vocabulary=config["vocab_size"],
            context=min(config["max_position_embeddings"], _MAX_CONTEXT),
            epsilon=config["rms_norm_eps"],
            tied_head=config.get("tie_word_embeddings", False),
            frequencies=_rotary_frequencies(config, head_size),
        )


def _rotary_frequencies(config: JsonObject, head_size: int) -> tuple[float, ...]:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    theta = rope.get("rope_theta") or config.get("rope_theta", 10_000)
    frequencies = theta ** -(np.arange(0, head_size, 2) / head_size)
    scaling = rope.get("rope_type") or rope.get("type", "default")
    if scaling == "llama3":
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
        band = [rope["low_freq_factor"], rope["high_freq_factor"]]
        frequencies *= np.interp(turns, band, [1 / rope["factor"], 1])
    elif scaling != "default":
        raise Unsupported(f"it uses {scaling!r} RoPE scaling")
    return tuple(frequencies)


class Weights:
    """The tensors of one or several safetensors files, read one at a time to spare memory."""

    def __init__(self, folder: Path) -> None:
        self._files: dict[str, Path] = {}
        for path in folder.glob("model*.safetensors"):
            with safe_open(path, "numpy") as file:
                self._files |= dict.fromkeys(file.keys(), path)
        if not self._files:
            raise Unsupported("it has no model*.safetensors file")

    def __getitem__(self, layer: str) -> Floats:
        name = f"{layer}.weight"
        if name not in self._files:
            raise Unsupported(f"its weights lack {name}")
        with safe_open(self._files[name], "numpy") as file:
            tensor = file.get_tensor(name)
        if tensor.dtype not in _FLOAT_TYPES:
            raise Unsupported(f"{name} is {tensor.dtype}, not bfloat16, float16 or float32")
        return np.asarray(tensor, np.float32)
