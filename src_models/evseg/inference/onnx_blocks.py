"""The encoder's blocks in 8 bits, run by ONNX Runtime.

The graph is built by hand, since exporting it from torch takes longer than most slides do. It is
kept on disk, so that a later start neither loads the encoder nor imports transformers.
"""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime
import platformdirs
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from src_models.errors import EvsegError
from src_models.evseg.bundle import Bundle
from src_models.evseg.inference.eight_bits import Calibration, Ranges
from src_models.evseg.inference.lean import EMBEDDING, FusedBlocks, FusedEncoder
from src_models.evseg.network.segmenter import Segmenter
from src_models.evseg.weights import load_network, read_tensors, write_tensors

onnxruntime.disable_telemetry_events()  # In case another plugin imported it before we were.

MOST_GRAPHS = 6
_VERSION = 1  # Raise it when the graph is built differently.
# Without VNNI instructions, sums of two products of full bytes would saturate.
_WEIGHT_STEPS = 63
# How much of the inputs' spread in size moves into the weights (SmoothQuant's alpha).
_SMOOTHING = 0.75
_CONTRIBUTED = "com.microsoft"
ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "gelu": ("Gelu", {"domain": _CONTRIBUTED}),
    "quick_gelu": ("QuickGelu", {"domain": _CONTRIBUTED}),
    "gelu_new": ("FastGelu", {"domain": _CONTRIBUTED}),
    "gelu_pytorch_tanh": ("FastGelu", {"domain": _CONTRIBUTED}),
    "silu": ("QuickGelu", {"domain": _CONTRIBUTED, "alpha": 1.0}),
    "relu": ("Relu", {}),
}
"""The operator and its settings for each activation of transformers."""


def eight_bit_network(bundle: Bundle, calibration: Calibration, spare_threads: int) -> Segmenter:
    """The network with a `FusedEncoder` in 8 bits, or in fp32 if its activation is unknown."""
    window, sizes = bundle.config.window, bundle.config.architecture
    path = _graph_path(bundle.fingerprint, calibration.trial.sha256, window, sizes.encoder_blocks)
    if cached := _read_graph(path):
        blocks = OnnxBlocks(cached.pop("graph").numpy().tobytes(), spare_threads)
        return load_network(bundle, FusedEncoder(cached, sizes.encoder_zoom, blocks, nn.Identity()))

    network = load_network(bundle)
    encoder = FusedEncoder.of(network.encoder, window)
    network.encoder = encoder  # type: ignore[assignment]
    assert isinstance(encoder.blocks, FusedBlocks)
    if encoder.blocks.activation in ACTIVATIONS:
        graph = build_graph(encoder.blocks, calibration.ranges)
        encoder.blocks = OnnxBlocks(graph, spare_threads)
        if isinstance(encoder.first_norm, nn.Identity):  # Only CLIP has one, outside the graph.
            tensors = {name: encoder.get_buffer(name) for name in EMBEDDING}
            stored = torch.frombuffer(bytearray(graph), dtype=torch.uint8)
            _keep_graph(path, tensors | {"graph": stored})
    return network


class QuantisedLinear(NamedTuple):
    """A linear layer in 8 bits: `scales * (codes @ round(gain * inputs + offset)) + bias`."""

    gain: Tensor
    offset: Tensor
    codes: Tensor
    scales: Tensor
    bias: Tensor


def quantise_linear(linear: nn.Linear, low: Tensor, high: Tensor, mean: Tensor) -> QuantisedLinear:
    """Quantise a layer, given the least, the greatest and the mean value of each input."""
    spread = (high - low).clamp(min=1e-4)
    step = spread**_SMOOTHING / linear.weight.abs().amax(0).clamp(min=1e-6) ** (1 - _SMOOTHING)
    step *= (spread / step).max() / 255
    # The mean falls on a whole code, since GELU gives many values that are close to it.
    mean_code = ((mean - (low + high) / 2) / step).round() + 128
    weight = linear.weight * step
    scales = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_STEPS
    codes = (weight / scales[:, None]).round()
    # The mean input gives the exact output, whatever the rounding of the weights.
    bias = linear(mean) - scales * (codes @ mean_code)
    return QuantisedLinear(1 / step, mean_code - mean / step, codes.to(torch.int8), scales, bias)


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
        unit = torch.tensor(1.0)
        codes = self.add("QuantizeLinear", scaled, unit)
        inputs = codes, layer.codes.T, unit, layer.scales, "", "", layer.bias
        return self.add("MatMulIntegerToFloat", *inputs, domain=_CONTRIBUTED)

    def _name(self, value: str | Tensor) -> str:
        if isinstance(value, str):
            return value
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(value.numpy(), name))
        return name


@torch.no_grad()
def build_graph(blocks: FusedBlocks, ranges: Ranges) -> bytes:
    """The serialised ONNX graph of `blocks` in 8 bits."""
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


def _graph_path(*deciding: object) -> Path:
    """Where a graph is cached. `deciding` is everything that the graph depends on."""
    name = hashlib.sha256(repr((_VERSION, deciding)).encode()).hexdigest()[:24]
    folder = platformdirs.user_cache_path("napari-evseg", appauthor=False) / "graphs"
    return folder / f"{name}.safetensors"


def _read_graph(path: Path) -> dict[str, Tensor] | None:
    """The cached tensors, or None if they are missing or damaged and must be built again."""
    try:
        return read_tensors(path)[0]
    except EvsegError:
        return None


def _keep_graph(path: Path, tensors: dict[str, Tensor]) -> None:
    """Cache a graph and delete the oldest ones. A failure only costs time, so it is ignored."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_tensors(tensors, path)
        by_age = sorted(path.parent.glob("*.safetensors"), key=lambda file: file.stat().st_mtime)
        for old in by_age[:-MOST_GRAPHS]:
            old.unlink()
