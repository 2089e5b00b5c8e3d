"""Turn a SmolLM3 folder from Hugging Face into a 4-bit GGUF file, without torch."""

from collections.abc import Iterator
from pathlib import Path

import gguf

from callsheet.providers.local.checkpoint import Floats, Weights, read_json
from callsheet.text import JsonObject

FILES = ["config.json", "tokenizer.json", "chat_template.jinja", "model*.safetensors"]

_Kind = gguf.GGMLQuantizationType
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
    """`folder` holds the model's `FILES`. `target` appears only once it is whole."""
    unfinished = target.with_suffix(".part")
    config = read_json(folder / "config.json")
    writer = gguf.GGUFWriter(unfinished, "smollm3")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    _add_architecture(writer, config)
    _add_tokenizer(writer, folder, config)
    for name, tensor in _tensors(Weights(folder), config):
        kind = _quantization(name, tensor)
        writer.add_tensor(f"{name}.weight", gguf.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(target)


def _quantization(name: str, tensor: Floats) -> gguf.GGMLQuantizationType:
    """The embeddings keep 8 bits, because they are also the output layer."""
    if tensor.ndim == 1:
        return _Kind.F32
    return _Kind.Q8_0 if name == "token_embd" else _Kind.Q4_0


def _add_architecture(writer: gguf.GGUFWriter, config: JsonObject) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: JsonObject) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    added = {token["content"]: token for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | {text: token["id"] for text, token in added.items()}
    tokens = sorted(ids, key=ids.__getitem__)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list(tokens)
    writer.add_token_types([_token_type(added.get(token)) for token in tokens])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template((folder / "chat_template.jinja").read_text("utf-8"))


def _token_type(added: JsonObject | None) -> gguf.TokenType:
    if added is None:
        return gguf.TokenType.NORMAL
    return gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED


def _tensors(weights: Weights, config: JsonObject) -> Iterator[tuple[str, Floats]]:
    head_size = config["hidden_size"] // config["num_attention_heads"]
    yield "token_embd", weights["model.embed_tokens"]
    yield "output_norm", weights["model.norm"]
    for block in range(config["num_hidden_layers"]):
        for name, layer in _BLOCK_LAYERS.items():
            tensor = weights[f"model.layers.{block}.{layer}"]
            if name in ("attn_q", "attn_k"):
                tensor = _interleave(tensor, head_size)
            yield f"blk.{block}.{name}", tensor


def _interleave(tensor: Floats, head_size: int) -> Floats:
    """Hugging Face rotates one half of a head against the other; llama.cpp rotates neighbours."""
    halves = tensor.reshape(-1, 2, head_size // 2, tensor.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(tensor.shape)
