"""An encoder's 8-bit blocks in ONNX Runtime, which is an optional dependency.

The graph is built by hand, since exporting it from torch takes longer than most slides do.
"""

from typing import Any

import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from src_models.evseg.inference.eight_bits import QuantisedLinear, Ranges, quantise_linear
from src_models.evseg.inference.lean import FusedBlocks

onnxruntime.disable_telemetry_events()  # In case another plugin imported it before we were.

_CONTRIBUTED = "com.microsoft"
ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "gelu": ("Gelu", {"domain": _CONTRIBUTED}),
    "quick_gelu": ("QuickGelu", {"domain": _CONTRIBUTED}),
}


class OnnxBlocks(nn.Module):
    """Runs a graph from `build_graph`. All lanes share it, with `spare_threads` more to help."""

    def __init__(self, graph: bytes, spare_threads: int) -> None:
        super().__init__()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1 + spare_threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            graph, options, providers=["CPUExecutionProvider"]
        )

    def forward(self, tokens: Tensor) -> list[Tensor]:
        return [torch.from_numpy(tap) for tap in self._session.run(None, {"in": tokens.numpy()})]


class _Graph:
    """An ONNX graph being built. An input is a tensor, for a constant, or an output's name."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, kind: str, *inputs: str | Tensor, outputs: int = 1, **options: Any) -> Any:
        names = [f"value{len(self.nodes)}.{place}" for place in range(outputs)]
        self.nodes.append(helper.make_node(kind, list(map(self._name, inputs)), names, **options))
        return names if outputs > 1 else names[0]

    def linear(self, values: str, layer: QuantisedLinear, norm: nn.LayerNorm | None = None) -> str:
        if norm is None:
            scaled = self.add("Add", self.add("Mul", values, layer.gain), layer.offset)
        else:
            gain, offset = norm.weight * layer.gain, norm.bias * layer.gain + layer.offset
            scaled = self.add("LayerNormalization", values, gain, offset, epsilon=norm.eps)
        one = torch.tensor(1.0)
        codes = self.add("QuantizeLinear", scaled, one)
        inputs = codes, layer.codes.T, one, layer.scales, "", "", layer.bias
        return self.add("MatMulIntegerToFloat", *inputs, domain=_CONTRIBUTED)

    def _name(self, value: str | Tensor) -> str:
        if isinstance(value, str):
            return value
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(value.numpy(), name))
        return name


@torch.no_grad()
def build_graph(blocks: FusedBlocks, ranges: Ranges) -> bytes:
    """The serialised ONNX graph of `blocks` in 8 bits, as `quantise_encoder` would make them."""
    graph, tokens, outputs = _Graph(), "in", []
    activation, settings = ACTIVATIONS[blocks.activation]
    for index, block in enumerate(blocks.children()):
        own: Any = block
        qkv, output, expand, contract = (
            quantise_linear(getattr(own, role), *ranges[f"blocks.{index}.{role}"])
            for role in ("qkv", "output", "expand", "contract")
        )
        joined = graph.linear(tokens, qkv, own.norm1)
        parts = graph.add("Split", joined, outputs=3, axis=2)
        attended = graph.add("MultiHeadAttention", *parts, num_heads=own.heads, domain=_CONTRIBUTED)
        tokens = graph.add("Add", tokens, graph.linear(attended, output))
        hidden = graph.add(activation, graph.linear(tokens, expand, own.norm2), **settings)
        tokens = graph.add("Add", tokens, graph.linear(hidden, contract))
        outputs.append(tokens)

    taps = [graph.add("Identity", outputs[tap]) for tap in blocks.taps]
    first, *last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 3) for name in ("in", *taps)
    )
    model = helper.make_model(
        helper.make_graph(graph.nodes, "blocks", [first], last, graph.constants),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIBUTED, 1)],
        ir_version=8,
    )
    return model.SerializeToString()
