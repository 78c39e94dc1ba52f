"""Finding and checking a model bundle. Importing this needs no torch."""

import hashlib
import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from safetensors import SafetensorError, safe_open

from src_models.config import CLASS_NAMES, ENCODER_TYPES, MASK_STRIDE, NO_OBJECT, TUMOR, ModelConfig
from src_models.errors import EvsegError, cause_of, option
from src_models.evseg.evidence.bank import Bank
from src_models.spec import FeatureSpec, ModelSource, ModelSpec, QuerySpec

CONFIG, WEIGHTS, EVIDENCE, CARD = "config.json", "model.safetensors", "evidence.json", "README.md"
CALIBRATION, ATLAS, SPLIT = "calibration.safetensors", "atlas.safetensors", "split.json"
STARTER = "starter"
SHIPPED = {name: Path(__file__).parents[1] / name for name in (STARTER, "starter-2", "starter-1")}
"""The models that come with the program, newest first. `starter-N` was release N's `starter`."""
WORK_SUFFIX = ".work"
REMEDY = "Copy or download the model again, or choose another."


@dataclass(frozen=True)
class Bundle:
    """A model's folder, with its settings and its bank read but its weights not yet loaded."""

    name: str
    source: str
    """The name or absolute path that opens this bundle again, from any working folder."""
    folder: Path
    config: ModelConfig
    bank: Bank
    fingerprint: str
    """A digest of the weights, and of every setting that decides a window's output."""

    @cached_property
    def spec(self) -> ModelSpec:
        """What the model takes and gives, as any model states it."""
        config, side = self.config, self.config.feature_side
        return ModelSpec(
            name=self.name[:200],
            source=ModelSource(location=self.source),
            fingerprint=self.fingerprint,
            classes=CLASS_NAMES[:NO_OBJECT],
            tumor_classes=(CLASS_NAMES[TUMOR],),
            output_side=config.window // MASK_STRIDE,
            features=FeatureSpec(identity=self.fingerprint, side=side) if side else None,
            knows_familiarity=config.knows_familiarity,
            queries=QuerySpec(
                text_encoder=config.encoder.pinned_text,
                text_width=_text_width(self.folder / WEIGHTS),
                bank_temperature=config.architecture.bank_temperature,
                grounded=config.grounded,
                dense_share=config.architecture.dense_share,
            ),
            **config.model_dump(include={"mpp", "window", "stride", "threshold", "blending"}),
        )


def open_bundle(model: str | Path) -> Bundle:
    """Open a shipped model by its name, a bundle folder or a Hugging Face repository id."""
    folder = _locate(model)
    config = ModelConfig.read(folder / CONFIG, REMEDY)
    bank = Bank.read(folder / EVIDENCE, REMEDY)
    digest = hashlib.sha256()
    for path in (folder / WEIGHTS, folder / ATLAS) if config.feature_side else (folder / WEIGHTS,):
        try:
            digest.update(path.read_bytes())
        except OSError as error:
            raise EvsegError(f"{path}: cannot be read ({cause_of(error)}). {REMEDY}") from error
    # Named one by one, so that a setting added later leaves old fingerprints as they are.
    sizes = config.architecture
    deciding = (sizes.lora_alpha, sizes.heads, sizes.booster_top_k, sizes.recalibration_weight)
    digest.update(f"{config.encoder.sha256}{[float(value) for value in deciding]}".encode())
    if sizes.dense_share:
        digest.update(repr(float(sizes.dense_share)).encode())
    if sizes.encoder_zoom != 1:
        digest.update(f"zoom {float(sizes.encoder_zoom)}".encode())
    name = source = str(model)
    if folder == Path(model):
        name, source = folder.resolve().name, str(folder.resolve())
    return Bundle(name, source, folder, config, bank, digest.hexdigest())


def work_folder(model: Path) -> Path:
    """The folder beside a new model for what must not be shared with it, such as its patches."""
    model = Path(os.path.abspath(model))
    return model.with_name(model.name + WORK_SUFFIX)


def shipped_name(fingerprint: str) -> str | None:
    """The name by which a model that comes with the program is loaded. None for any other."""
    return next((name for name in SHIPPED if _fingerprint(SHIPPED[name]) == fingerprint), None)


def not_a_segmenter(name: str) -> EvsegError:
    """The error for an image encoder that was named as the model."""
    return EvsegError(
        f"{name}: is an image encoder, and no segmenter. To teach with its features beside a "
        f"model's mask, give it as {option('features', name)}."
    )


def _text_width(weights: Path) -> int:
    try:
        with safe_open(weights, "np") as file:
            return file.get_slice("text.positive").get_shape()[1]
    except (OSError, SafetensorError) as error:
        raise EvsegError(f"{weights}: is damaged ({cause_of(error)}). {REMEDY}") from error


@cache
def _fingerprint(shipped: Path) -> str:
    return open_bundle(shipped).fingerprint


def _locate(model: str | Path) -> Path:
    if isinstance(model, str) and model in SHIPPED:
        return SHIPPED[model]
    if (Path(model) / EVIDENCE).exists():
        return Path(model)
    from src_models.support.hub import fetch, fetch_config

    config = fetch_config(str(model))
    if config.get("model_type") in ENCODER_TYPES or "pretrained_cfg" in config:  # or of timm
        raise not_a_segmenter(str(model))
    if config and not isinstance(config.get("architecture"), dict):
        raise EvsegError(
            f"{model}: is not a model of napari-evseg. Choose another, or export it to ONNX and "
            "give that file."
        )
    needed = [CONFIG, WEIGHTS, EVIDENCE]
    return fetch(
        str(model),
        [[*needed, CALIBRATION, ATLAS, SPLIT]],
        lambda folder: all((folder / n).exists() for n in needed),
    )
