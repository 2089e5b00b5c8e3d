"""Turn a SmolLM2 folder from Hugging Face into an 8-bit GGUF file, without torch."""

from collections.abc import Iterator
from pathlib import Path

import gguf

from callsheet.providers.local.checkpoint import Architecture, Floats, Weights, read_json

_QUANTIZATION = gguf.GGMLQuantizationType.Q8_0
_BLOCK_LAYERS = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def make_gguf(folder: Path, target: Path) -> None:
    """`target` appears only once it is whole."""
    unfinished = target.with_suffix(".part")
    shape = Architecture.read(folder)
    writer = gguf.GGUFWriter(unfinished, "llama")
    _add_architecture(writer, shape, folder)
    _add_tokenizer(writer, folder)
    for name, tensor in _tensors(Weights(folder), shape):
        kind = _QUANTIZATION if tensor.ndim > 1 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(f"{name}.weight", gguf.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(target)


def _add_architecture(writer: gguf.GGUFWriter, shape: Architecture, folder: Path) -> None:
    config = read_json(folder / "config.json")
    writer.add_block_count(shape.layers)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_context_length(shape.context)
    writer.add_layer_norm_rms_eps(shape.epsilon)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.__getitem__)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    kinds = [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_add_bos_token(False)


def _tensors(weights: Weights, shape: Architecture) -> Iterator[tuple[str, Floats]]:
    """There is no output layer, as the model reuses its embeddings."""
    yield "token_embd", weights["model.embed_tokens"]
    yield "output_norm", weights["model.norm"]
    for block in range(shape.layers):
        for name, layer in _BLOCK_LAYERS.items():
            tensor = weights[f"model.layers.{block}.{layer}"]
            if name in ("attn_q", "attn_k"):
                tensor = _interleave(tensor, shape.head_size)
            yield f"blk.{block}.{name}", tensor


def _interleave(tensor: Floats, head_size: int) -> Floats:
    """Hugging Face rotates one half of a head against the other; llama.cpp rotates neighbours."""
    halves = tensor.reshape(-1, 2, head_size // 2, tensor.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(tensor.shape)
