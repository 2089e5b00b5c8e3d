"""Llama weights as an int8 ONNX graph that gives the logits of the next token."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from tqdm import tqdm

from callsheet.providers.local.checkpoint import Architecture, Floats, Weights

GRAPH_FILE = "model.onnx"

_WEIGHTS_FILE = "weights.bin"
_CONTRIB = "com.microsoft"
_BLOCK = 32  # weights that share one scale
_ALIGNMENT = 65_536  # lets every platform map a tensor straight from the file
_INLINE_BYTES = 1024  # shape inference reads small tensors, and only from the graph itself
_INT8_ARITHMETIC = 4


def cache_names(architecture: Architecture) -> list[str]:
    """The attention caches. Each is the input `past.NAME` and the output `present.NAME`."""
    return [f"{kind}.{layer}" for layer in range(architecture.layers) for kind in ("key", "value")]


def convert(source: Path, target: Path) -> None:
    """Write the graph and its weights into the folder `target`."""
    architecture = Architecture.read(source)
    with (target / _WEIGHTS_FILE).open("wb") as file:
        graph = _Graph(file)
        _Llama(graph, architecture, Weights(source)).build()
    onnx.save(graph.model(cache_names(architecture)), target / GRAPH_FILE)


def _quantize(matrix: Floats) -> tuple[NDArray[np.uint8], Floats]:
    """Each row in blocks of bytes centred on 128, and the scale of each block."""
    padded = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % _BLOCK)])
    blocks = padded.reshape(len(matrix), -1, _BLOCK)
    scales = np.abs(blocks).max(axis=-1) / 127
    scales[scales == 0] = 1
    blocks /= scales[..., None]
    blocks += 128.5
    return blocks.astype(np.uint8), scales


class _Graph:
    """Collects nodes, and streams large constants to a file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def constant(self, array: NDArray[Any]) -> str:
        name = f"constant.{len(self._constants)}"
        store = numpy_helper.from_array if array.nbytes < _INLINE_BYTES else self._to_file
        self._constants.append(store(array, name))
        return name

    def _to_file(self, array: NDArray[Any], name: str) -> TensorProto:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        tensor = TensorProto(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        place = {"location": _WEIGHTS_FILE, "offset": self._file.tell(), "length": array.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self._file.write(array.tobytes())
        return tensor

    def node(self, operator: str, *inputs: str, also: tuple[str, ...] = (), **options: Any) -> str:
        """Add a node and name its first output. `also` names any others."""
        output = f"node.{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output, *also], **options))
        return output

    def model(self, caches: list[str]) -> onnx.ModelProto:
        """The whole graph, whose last node gives the logits."""
        declare = helper.make_tensor_value_info
        self._nodes[-1].output[0] = "logits"
        inputs = [
            declare("tokens", TensorProto.INT64, [1, "new"]),
            declare("last_position", TensorProto.INT32, [1]),
            declare("length", TensorProto.INT32, []),
            *(declare(f"past.{name}", TensorProto.FLOAT, None) for name in caches),
        ]
        outputs = [
            declare(name, TensorProto.FLOAT, None)
            for name in ["logits", *(f"present.{name}" for name in caches)]
        ]
        return helper.make_model(
            helper.make_graph(self._nodes, "llama", inputs, outputs, self._constants),
            opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(_CONTRIB, 1)],
            ir_version=10,
        )


class _Llama:
    """The forward pass. Each method takes and returns the name of a value in the graph."""

    def __init__(self, graph: _Graph, architecture: Architecture, weights: Weights) -> None:
        self._node, self._constant = graph.node, graph.constant
        self._architecture = architecture
        self._weights = weights
        angles = np.outer(np.arange(architecture.context), architecture.frequencies)
        self._rotation = [graph.constant(f(angles).astype(np.float32)) for f in (np.cos, np.sin)]

    def build(self) -> None:
        table = self._constant(self._weights["model.embed_tokens"].astype(np.float16))
        state = self._node("Cast", self._node("Gather", table, "tokens"), to=TensorProto.FLOAT)
        for layer in tqdm(range(self._architecture.layers), "Converting the model", unit="layer"):
            state = self._node("Add", state, self._attention(state, layer))
            state = self._node("Add", state, self._feed_forward(state, layer))
        last = self._node("Gather", state, self._constant(np.array([-1])), axis=1)
        head = "model.embed_tokens" if self._architecture.tied_head else "lm_head"
        self._linear(self._normalize(last, "model.norm"), head)

    def _attention(self, state: str, layer: int) -> str:
        path = f"model.layers.{layer}"
        state = self._normalize(state, f"{path}.input_layernorm")
        attended = self._node(
            "GroupQueryAttention",
            *(self._linear(state, f"{path}.self_attn.{part}_proj") for part in "qkv"),
            f"past.key.{layer}",
            f"past.value.{layer}",
            "last_position",
            "length",
            *self._rotation,
            also=(f"present.key.{layer}", f"present.value.{layer}"),
            domain=_CONTRIB,
            num_heads=self._architecture.heads,
            kv_num_heads=self._architecture.kv_heads,
            do_rotary=1,
        )
        return self._linear(attended, f"{path}.self_attn.o_proj")

    def _feed_forward(self, state: str, layer: int) -> str:
        path = f"model.layers.{layer}"
        state = self._normalize(state, f"{path}.post_attention_layernorm")
        gate = self._linear(state, f"{path}.mlp.gate_proj")
        silu = self._node("Mul", gate, self._node("Sigmoid", gate))
        gated = self._node("Mul", silu, self._linear(state, f"{path}.mlp.up_proj"))
        return self._linear(gated, f"{path}.mlp.down_proj")

    def _normalize(self, state: str, name: str) -> str:
        gain = self._constant(self._weights[name])
        epsilon = self._architecture.epsilon
        return self._node("SimplifiedLayerNormalization", state, gain, epsilon=epsilon, axis=-1)

    def _linear(self, state: str, name: str) -> str:
        matrix = self._weights[name]
        quantized, scales = _quantize(matrix)
        return self._node(
            "MatMulNBits",
            state,
            self._constant(quantized),
            self._constant(scales),
            domain=_CONTRIB,
            N=matrix.shape[0],
            K=matrix.shape[1],
            bits=8,
            block_size=_BLOCK,
            accuracy_level=_INT8_ARITHMETIC,
        )
