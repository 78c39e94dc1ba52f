"""The paper's model: a bundle, made ready to run fast on its devices."""

import copy
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from src_models.config import CLASS_NAMES, check_precision
from src_models.errors import EvsegError, option
from src_models.evseg.atlas import Atlas
from src_models.evseg.bundle import STARTER, Bundle, open_bundle
from src_models.evseg.evidence.scoring import Scorer
from src_models.evseg.inference.eight_bits import (
    Calibration,
    has_eight_bits,
    read_calibration,
)
from src_models.evseg.inference.lean import FusedBlocks, FusedEncoder, LeanNetwork
from src_models.evseg.inference.predictor import Predictor, Replica
from src_models.evseg.network.segmenter import NetworkOutput, Segmenter
from src_models.evseg.weights import load_network, read_atlas
from src_models.outputs import FEATURE_SCALE, Outputs, coarse_probability
from src_models.spec import Prediction, Queries
from src_models.support.devices import (
    Lanes,
    choose_devices,
    cuda_half_precision,
    note_on,
)
from src_models.windows import Pixels

_MOST_CPU_LANES = 8  # More would queue for the interpreter's lock.
_LANES_A_GPU = 2  # One launches its batch while the other waits for its outputs.
_LARGEST_BATCH = 64
_BYTES_A_PIXEL = 2000  # A generous guess at the activations

Answer = TypeVar("Answer")


class Model(Predictor):
    """A trained model, ready to run. `napari_evseg.load_model` makes one.

    Attributes
    ----------
    window : int
        The side of the square of pixels that `predict` takes.
    stride : int
        The distance in pixels between neighbouring windows on a slide.
    mpp : float
        The microns per pixel at which the model expects its windows.
    spec : ModelSpec
        What the model takes and gives, as any model states it.
    bank : Bank
        The evidence statements, as `bank.positive` and `bank.negative`. Each has a `text`.
    """

    def __init__(
        self,
        bundle: Bundle,
        device: str | None = None,
        precision: str = "auto",
        compile: bool = False,
    ) -> None:
        self.devices, self.asked_precision = choose_devices(device), precision
        self.device_note = note_on(device)
        first, calibration = self.devices[0], read_calibration(bundle)
        precision = _choose_precision(precision, first, bundle, calibration, compile)
        network = _fused_network(bundle, calibration if precision == "int8" else None)
        self.bundle, self.bank, self.spec = bundle, bundle.bank, bundle.spec
        embeddings = network.positive.numpy(), network.negative.numpy()
        self.scorer = Scorer(self.bank, *embeddings, network.sizes.bank_temperature)
        self.encoder = cast(FusedEncoder, network.encoder)
        if precision == "int8" and isinstance(self.encoder.blocks, FusedBlocks):
            precision = "fp32"

        copies = [copy.deepcopy(network).to(other) for other in self.devices[1:]]
        super().__init__(network.to(first), bundle.config, precision)
        config, atlas = bundle.config, read_atlas(bundle)
        self.output_type, self.device_type = self.spec.output_type, first.type
        self._atlases = {
            place: Atlas(atlas, config.feature_side).to(place) for place in self.devices if atlas
        }
        forwards = [LeanNetwork(plain) for plain in (network, *copies)]
        replicas = [
            Replica(torch.compile(forward) if compile else forward, place)
            for forward, place in zip(forwards, self.devices, strict=True)
        ]
        self.replica, self.batch_size = replicas[0], self._fitting_batch()
        lanes = {"cpu": min(torch.get_num_threads(), _MOST_CPU_LANES), "cuda": _LANES_A_GPU}
        self._lanes = Lanes(replicas * lanes.get(first.type, 1))
        self.lanes = self._lanes.count

    def segment(self, windows: Pixels, detail: Pixels | None = None) -> Prediction:
        """What `infer` gives, in the form that all models share."""
        records, spec = self.infer(windows), self.spec
        tumor = coarse_probability(records)
        scores = ("unfamiliarity", "zoom") if spec.knows_familiarity else ()
        return Prediction(
            np.stack([1 - tumor, tumor], 1),
            records["features"] / np.float32(FEATURE_SCALE) if spec.features else None,
            queries=Queries(*(records[name] for name in Queries._fields)),
            **{name: records[name].astype(np.float32) for name in scores},
        )

    def on_a_lane(self, work: Callable[[], Answer]) -> Answer:
        """Run `work` on one of the model's own threads, and return what it returns.

        All use of the network goes through them: a second thread on an Apple GPU kills the process.
        """
        return self._lanes.map(lambda *_: work(), [None])[0]

    def _run_all(self, batches: Iterable[Tensor]) -> list[Outputs]:
        return self._lanes.map(self._run_halving, batches)

    def _output_fields(self, output: NetworkOutput, windows: Tensor) -> dict[str, Tensor]:
        atlas = self._atlases.get(windows.device)
        fields = super()._output_fields(output, windows)
        return fields | (atlas(output.tokens, windows) if atlas else {})

    def _fitting_batch(self) -> int:
        """The number of windows to run at once on this device."""
        if self.device.type == "cpu":
            return 1  # Its activations stay in the core's cache.
        if self.device.type != "cuda":
            return self.batch_size
        free = min(torch.cuda.mem_get_info(device)[0] for device in self.devices)
        fitting = free // (_LANES_A_GPU * _BYTES_A_PIXEL * self.window**2)
        return max(1, min(_LARGEST_BATCH, fitting))


def load_model(
    model: str | Path = STARTER, *, device: str | None = None, precision: str = "auto"
) -> Model:
    """Load a model that must be one of ours. `interface.load_model` loads any kind."""
    return Model(open_bundle(model), device, precision)


def _fused_network(bundle: Bundle, eight_bits: Calibration | None) -> Segmenter:
    """The network with a `FusedEncoder`, in 8 bits if a calibration is given."""
    if eight_bits:
        from src_models.evseg.inference.onnx_blocks import eight_bit_network

        spare_threads = max(0, torch.get_num_threads() - _MOST_CPU_LANES)
        return eight_bit_network(bundle, eight_bits, spare_threads)
    network = load_network(bundle)
    network.encoder = FusedEncoder.of(network.encoder, bundle.config.window)  # type: ignore[assignment]
    return network


def _choose_precision(
    name: str, device: torch.device, bundle: Bundle, calibration: Calibration | None, compile: bool
) -> str:
    """The precision that `name` stands for. `auto` is the fastest that the model allows."""
    check_precision(name)
    can_quantise = device.type == "cpu" and has_eight_bits() and not compile
    if name == "int8" and not (can_quantise and calibration):
        cause = (
            "has no calibration for int8"
            if can_quantise
            else "runs in int8 only on an x86 CPU with ONNX Runtime, and only if it is not compiled"
        )
        raise EvsegError(f"{bundle.folder}: {cause}. Choose another {option('precision')}.")
    if name != "auto":
        return name
    if device.type == "cuda":
        return cuda_half_precision()
    return "int8" if can_quantise and calibration and calibration.trial.passed else "fp32"


def describe_queries(model: Model, window: Pixels) -> list[dict[str, Any]]:
    """Each query's class, mask, vector and attention as plain data, the largest mask first."""
    return model.on_a_lane(lambda: _describe(model, window))


@torch.no_grad()
def _describe(model: Model, window: Pixels) -> list[dict[str, Any]]:
    with model.at_precision():
        output = model.network(torch.tensor(window[None], device=model.device))
    classes = output.prediction.classes[0].float().softmax(-1)
    masks = output.prediction.masks[0].float().sigmoid()
    drawn = classes[:, :-1].sum(-1) * masks.mean((1, 2))
    return [
        {
            "query": query,
            "class": CLASS_NAMES[classes[query].argmax()],
            "confidence": classes[query].max().item(),
            "mask": (masks[query] * 255).round().byte().tolist(),
            "vector": output.vectors[0, query].tolist(),  # Eq. 15
            "attention": None if output.attention is None else output.attention[0, query].tolist(),
        }
        for query in drawn.argsort(descending=True).tolist()
    ]
