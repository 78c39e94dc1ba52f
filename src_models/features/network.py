"""Running an encoder of transformers or timm beside a model, whose mask is kept."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.adapters.checked import CheckedModel
from src_models.evseg.encoders.checkpoint import Checkpoint
from src_models.evseg.encoders.vision import load_vit, resizing_options
from src_models.evseg.evidence.scoring import Scorer
from src_models.features.encoders import Encoder
from src_models.features.projection import fit_projection, project
from src_models.spec import ModelSpec, Prediction, SegmentationModel, tumor_probability
from src_models.support.devices import (
    HALF_TYPES,
    choose_devices,
    cuda_half_precision,
    has_fast_bfloat16,
    note_on,
)
from src_models.windows import Floats, Pixels, upsample

_PIXELS_AT_ONCE = {"cpu": 4 * 224**2}
_ACCELERATOR_PIXELS_AT_ONCE = 48 * 224**2


def choose_precision(asked: str, device: torch.device) -> str:
    """The precision of an encoder. It has no 8-bit form, so `int8` is taken as `auto`."""
    if asked not in ("auto", "int8"):
        return asked
    if device.type == "cuda":
        return cuda_half_precision()
    return "bf16" if device.type == "cpu" and has_fast_bfloat16() else "fp32"


def tiles_at_once(side: int, device: torch.device) -> int:
    return max(1, _PIXELS_AT_ONCE.get(device.type, _ACCELERATOR_PIXELS_AT_ONCE) // side**2)


class TokenNetwork:
    """Turns uint8 tiles (n, side, side, 3) into unit tokens (n, side / patch, side / patch, width).

    They have unit length because a few tokens of a large ViT are many times longer than the rest.
    """

    def __init__(self, encoder: Encoder, device: torch.device, precision: str) -> None:
        checkpoint = Checkpoint.find(encoder.repository)
        with checkpoint.loading():
            load = _load_timm if encoder.timm else _load_transformers
            module, self._forward = load(encoder, checkpoint)
        self._half, self._device, self._patch = HALF_TYPES.get(precision), device, encoder.patch
        for layer in module.requires_grad_(False).eval().modules():
            if self._half and isinstance(layer, nn.Linear):  # The norms and the sums stay in fp32.
                layer.to(self._half)
        module.to(device)
        statistics = encoder.statistics or checkpoint.statistics
        self._mean, self._std = 255 * torch.tensor(statistics, device=device)

    @torch.no_grad()
    def __call__(self, tiles: Tensor) -> Tensor:
        side, parts = tiles.shape[1] // self._patch, []
        for batch in tiles.split(tiles_at_once(tiles.shape[1], self._device)):
            pixels = ((batch.to(self._device) - self._mean) / self._std).permute(0, 3, 1, 2)
            with torch.autocast(self._device.type, self._half) if self._half else nullcontext():
                tokens = self._forward(pixels)[:, -(side**2) :]  # Class and registers come first.
            parts.append(F.normalize(tokens.float(), dim=-1))
        return torch.cat(parts).unflatten(1, (side, side))


Loaded = tuple[nn.Module, Callable[[Tensor], Tensor]]
"""A network, and the function that gives all the tokens of its last layer."""


def _load_transformers(encoder: Encoder, checkpoint: Checkpoint) -> Loaded:
    vit = load_vit(checkpoint, encoder.tile)
    options = resizing_options(vit)
    return vit, lambda pixels: vit(pixel_values=pixels, **options).last_hidden_state


def build_timm(encoder: Encoder) -> Any:
    """An encoder of timm with no weights yet, which takes tiles of any size."""
    import timm

    arguments = dict(encoder.timm)
    if not timm.is_model(arguments["model_name"]):
        raise ValueError(f"timm has no {arguments['model_name']}")
    if arguments.pop("swiglu", False):
        arguments |= {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": nn.SiLU}
    if encoder.statistics:  # The presets' architectures are stated for other sizes.
        arguments["img_size"] = encoder.tile
    arguments |= {"num_classes": 0, "dynamic_img_size": True}
    with torch.device("meta"):  # Random weights for a billion parameters would take a minute.
        return timm.create_model(**arguments | {"pretrained": False, "checkpoint_path": None})


def _load_timm(encoder: Encoder, checkpoint: Checkpoint) -> Loaded:
    vit, stored = build_timm(encoder), checkpoint.tensors("")
    state = {name: value.float() for name, value in stored.items() if not name.startswith("head.")}
    if strangers := state.keys() ^ vit.state_dict().keys():
        raise ValueError(f"its weights and its architecture disagree about {min(strangers)}")
    vit.load_state_dict(state, assign=True)
    return vit, vit.forward_features


class WithFeatures(CheckedModel):
    """A loaded segmenter with an encoder. `spec` is that of `Encoder.added_to`.

    The segmenter's probabilities, familiarity and queries are passed on as they are. The probes of
    its statements are dropped, since they were fitted to its own features.
    """

    def __init__(
        self,
        segmenter: SegmentationModel,
        spec: ModelSpec,
        encoder: Encoder,
        device: str | None,
        precision: str,
        scorer: Scorer | None,
    ) -> None:
        super().__init__(segmenter, spec)
        place, self._tiling = choose_devices(device)[0], encoder.tiling(spec)
        self.device_type, self.device_note = place.type, self.device_note or note_on(device)
        self.precision, self.asked_precision = choose_precision(precision, place), precision
        self.batch_size = max(1, tiles_at_once(self._tiling.side, place) // self._tiling.across**2)
        self.scorer = scorer and replace(scorer, bank=scorer.bank.with_readings({}))
        self._tokens_of = TokenNetwork(encoder, place, self.precision)
        self._projection = fit_projection(encoder, self._tokens_of)

    def predict(self, windows: Pixels) -> Floats:
        """The segmenter's tumor probability of each pixel. The encoder is not run for this."""
        prediction = self._thread.submit(self.model.segment, windows).result()
        return upsample(tumor_probability(self.spec, prediction), self.window)

    def _run(self, reads: list[Pixels]) -> Prediction:
        assert self.spec.features
        (windows, detail), (across, side) = reads, self._tiling
        tiles = torch.tensor(detail).view(-1, across, side, across, side, 3).transpose(2, 3)
        tokens = self._tokens_of(tiles.flatten(0, 2)).unflatten(0, (-1, across, across))
        joined = tokens.transpose(2, 3).flatten(1, 2).flatten(2, 3)  # (windows, y, x, width)
        features = project(joined, self._projection, self.spec.features.side)
        return replace(self.model.segment(windows), features=features.numpy())
