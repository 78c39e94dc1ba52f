"""The encoders that `--features` can name, and how one is laid over a model's window.

All of this is known before the weights are downloaded. Importing it needs no torch.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any, NamedTuple

from src_models.config import ENCODER_TYPES, MAX_MPP, MIN_MPP
from src_models.errors import EvsegError, cause_of, option
from src_models.evseg.encoders.checkpoint import CLIP, IMAGENET, Checkpoint, Statistics
from src_models.outputs import FEATURE_CELL_MICRONS
from src_models.spec import LARGEST_WINDOW, FeatureSpec, ModelSpec
from src_models.support.hub import fetch_config
from src_models.support.trust import ModelFile

_VERSION = 1  # Raise it when the same encoder comes to give other features.
_TIMM_SIZES = {  # The width and the depth, by the second word of an architecture's name
    "tiny": (192, 12),
    "small": (384, 12),
    "base": (768, 12),
    "large": (1024, 24),
    "huge": (1280, 32),
    "giant": (1536, 40),
}


class Tiling(NamedTuple):
    """A window's area, cut into `across` by `across` tiles of `side` pixels."""

    across: int
    side: int


@dataclass(frozen=True)
class Encoder:
    """A vision transformer, with the tile size and the resolution that it was trained at."""

    source: str
    """What `--features` takes to find it again."""
    repository: str
    """Its hub id or its folder."""
    width: int
    depth: int
    patch: int
    tile: int = 224
    mpp: float = 0.5
    statistics: Statistics | None = IMAGENET
    """The pixels' mean and spread. With None, the encoder's own files say."""
    timm: Mapping[str, Any] = field(default_factory=dict)
    """The arguments of `timm.create_model`, if that builds it. `swiglu` sets the gated MLP."""
    other_bytes: float = 0
    """What its download holds besides the vision tower."""

    @property
    def name(self) -> str:
        return os.path.basename(self.source)

    @property
    def download_bytes(self) -> int:
        """About what must still be downloaded."""
        if Checkpoint.is_at_hand(self.repository):
            return 0
        return round(4 * 12 * self.width**2 * self.depth + self.other_bytes)

    def files(self) -> list[ModelFile]:
        """Download the weights if need be, and list them. All but safetensors are pickles."""
        checkpoint = Checkpoint.find(self.repository)
        with checkpoint.loading():
            return [
                ModelFile.at(path, runs_code=path.suffix != ".safetensors")
                for path in checkpoint.weight_files
            ]

    def tiling(self, spec: ModelSpec) -> Tiling:
        """Tiles of about the usual size that fill a window, so that the resolution is kept."""
        pixels = spec.window * spec.mpp / self.mpp
        if pixels > LARGEST_WINDOW:
            least = spec.window * spec.mpp / LARGEST_WINDOW
            coarser = option("features", f"{self.source.partition('@')[0]}@{least + 0.05:.1f}")
            raise EvsegError(
                f"{spec.name}: its window would have {pixels:,.0f} pixels a side at the resolution "
                f"of {self.name}, and {LARGEST_WINDOW:,} is the most. Use {coarser}."
            )
        count = max(1, round(pixels / self.tile))
        return Tiling(count, self.patch * max(1, round(pixels / count / self.patch)))

    def added_to(self, spec: ModelSpec, files: list[ModelFile]) -> ModelSpec:
        """The spec of a model whose features come from this encoder, whose `files` are given."""
        count, side = self.tiling(spec)
        cells = round(spec.window * spec.mpp / FEATURE_CELL_MICRONS)
        statistics = self.statistics or Checkpoint.find(self.repository).statistics
        weights = [file.sha256 for file in files]
        identity = _digest(_VERSION, weights, statistics, float(self.mpp), self.tile)
        features = FeatureSpec(
            identity=identity, side=min(max(1, cells), count * side // self.patch)
        )
        changes = {
            "name": f"{spec.name[:120]} + {self.name[:60]}",
            # A lesson corrects one segmenter's logits by one encoder's features, so it needs both.
            "fingerprint": _digest(spec.fingerprint, identity),
            "segmenter_fingerprint": spec.fingerprint,
            "features": features,
            "detail_side": count * side,
            "source": spec.source.model_copy(update={"features": self.source}),
        }
        return spec.model_copy(update=changes)


# These are trained and used on tiles of 256 or 512 pixels at 0.5 microns, shrunk by an eighth.
_SHRUNK = 0.5 * 256 / 224
_H_OPTIMUS: dict[str, Any] = {
    "statistics": ([0.707223, 0.578729, 0.703617], [0.211883, 0.230117, 0.177517]),
    "timm": {"model_name": "vit_giant_patch14_reg4_dinov2", "init_values": 1e-5},
}
_UNI = {"model_name": "vit_large_patch16_224", "init_values": 1e-5}
_UNI2 = {
    "model_name": "vit_giant_patch14_224",
    "embed_dim": 1536,
    "depth": 24,
    "num_heads": 24,
    "mlp_ratio": 2.66667 * 2,
    "init_values": 1e-5,
    "reg_tokens": 8,
    "no_embed_class": True,
    "swiglu": True,
}
_VIRCHOW2 = {
    "model_name": "vit_huge_patch14_224",
    "mlp_ratio": 5.3375,
    "init_values": 1e-5,
    "reg_tokens": 4,
    "swiglu": True,
}
PRESETS = {
    encoder.source: encoder
    for encoder in (
        Encoder("phikon", "owkin/phikon", 768, 12, 16),
        Encoder("phikon-v2", "owkin/phikon-v2", 1024, 24, 16),
        Encoder("midnight", "kaiko-ai/midnight", 1536, 40, 14, statistics=([0.5] * 3, [0.5] * 3)),
        Encoder("conch", "MahmoodLab/CONCH", 768, 12, 16, 448, _SHRUNK, CLIP, other_bytes=462e6),
        Encoder("keep", "Astaxanthin/KEEP", 1024, 24, 16, mpp=_SHRUNK, other_bytes=440e6),
        Encoder("uni", "MahmoodLab/UNI", 1024, 24, 16, mpp=_SHRUNK, timm=_UNI),
        Encoder("uni2-h", "MahmoodLab/UNI2-h", 1536, 24, 14, mpp=_SHRUNK, timm=_UNI2),
        Encoder("virchow2", "paige-ai/Virchow2", 1280, 32, 14, timm=_VIRCHOW2),
        Encoder("h-optimus-0", "bioptimus/H-optimus-0", 1536, 40, 14, **_H_OPTIMUS),
        Encoder("h-optimus-1", "bioptimus/H-optimus-1", 1536, 40, 14, **_H_OPTIMUS),
    )
}


def preset_named(name: str) -> Encoder | None:
    """The preset that has this name or hub id, in any case."""
    wanted = name.casefold()
    return next(
        (e for e in PRESETS.values() if wanted in (e.source, e.repository.casefold())), None
    )


def find_encoder(asked: str) -> Encoder:
    """Find a preset, a hub id or a folder, which may end in @ and the microns per pixel to use."""
    name, mpp = asked, None
    if "@" in asked and not os.path.isdir(asked):
        with suppress(ValueError):
            mpp, name = float(asked.rpartition("@")[2]), asked.rpartition("@")[0]
    if mpp is not None and not MIN_MPP <= mpp <= MAX_MPP:
        raise EvsegError(f"{asked}: after the @, give microns per pixel of {MIN_MPP} to {MAX_MPP}.")
    encoder = preset_named(name) or _from_config(name)
    if encoder.timm and not find_spec("timm"):
        raise EvsegError(f'{name}: needs timm. Install it: pip install "napari-evseg[timm]".')
    if mpp is None or mpp == encoder.mpp:
        return encoder
    return replace(encoder, source=f"{encoder.source}@{mpp}", mpp=mpp)


def _from_config(name: str) -> Encoder:
    choices = f"Choose {', '.join(PRESETS)}, or the hub id or folder of a ViT, DINOv2 or CLIP."
    if not os.path.isdir(name) and "/" not in name:
        raise EvsegError(f"{name}: is not a known encoder. {choices}")
    config = fetch_config(name)
    source = os.path.abspath(name) if os.path.isdir(name) else name
    kind = str(config.get("model_type", config.get("architecture", ""))).lower()
    if not config or kind == "keep":  # CONCH has no config.json.
        return replace(PRESETS["keep" if config else "conch"], source=source, repository=source)
    try:
        # With an `auto_map`, the stock class of its type would leave out a part without a word.
        if kind in ENCODER_TYPES and "auto_map" not in config:
            sizes = config.get("vision_config", config)
            width, depth = sizes.get("hidden_size", 768), sizes.get("num_hidden_layers", 12)
            patch = sizes.get("patch_size", 32 if kind.startswith("clip") else 16)
            tile = min(224, sizes.get("image_size", 224))
            return Encoder(source, source, width, depth, int(patch), tile, statistics=None)
        if parts := re.match(rf"vit_({'|'.join(_TIMM_SIZES)})_patch(\d+)", kind):
            (width, depth), stated = _TIMM_SIZES[parts[1]], config.get("model_args", {})
            width, depth = stated.get("embed_dim", width), stated.get("depth", depth)
            patch = int(stated.get("patch_size", parts[2]))
            arguments = {"global_pool": config.get("global_pool"), **stated, "model_name": kind}
            return Encoder(source, source, width, depth, patch, statistics=None, timm=arguments)
    except (AttributeError, TypeError, ValueError) as error:
        raise EvsegError(
            f"{name}: has a faulty config.json ({cause_of(error)}). {choices}"
        ) from error
    raise EvsegError(f"{name}: is no vision transformer that runs without its own code. {choices}")


def _digest(*deciding: object) -> str:
    return hashlib.sha256(repr(deciding).encode()).hexdigest()
