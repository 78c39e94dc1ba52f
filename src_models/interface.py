"""The one way to a model: ours, other people's, or a user's own object. This needs no torch.

`request_model` turns the user's options into a `ModelRequest`, which is small and can be sent to
another process. A request describes its model without loading the network, or loads it.
"""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self, runtime_checkable

from src_models.adapters.adapter import Adapter, refusing
from src_models.adapters.bioimageio import BioimageioPackage
from src_models.adapters.checked import CheckedModel
from src_models.adapters.onnx import OnnxFile
from src_models.adapters.wsinfer import WSInferModel
from src_models.config import check_precision
from src_models.errors import EvsegError, option
from src_models.evseg.bundle import SHIPPED, STARTER, Bundle, not_a_segmenter, open_bundle
from src_models.features.encoders import Encoder, find_encoder, preset_named
from src_models.outputs import Outputs
from src_models.spec import ModelSource, ModelSpec, Prediction, SegmentationModel
from src_models.support.trust import ModelFile, check_trust
from src_models.windows import Floats, Pixels

if TYPE_CHECKING:
    from src_models.evseg.evidence.scoring import Scorer
    from src_models.features.cost import FeatureCost

__all__ = [
    "ADAPTERS",
    "LoadedModel",
    "ModelRequest",
    "ModelSource",
    "ModelSpec",
    "Prediction",
    "SegmentationModel",
    "load_model",
    "open_parent",
    "request_model",
]

ADAPTERS: list[type[Adapter]] = [OnnxFile, BioimageioPackage, WSInferModel]
"""The first that recognises a name or a path opens it. What none does is taken for our bundle."""


@runtime_checkable
class LoadedModel(Protocol):
    """A `SegmentationModel` that is ready for the engine. Any thread may call it at any time."""

    spec: ModelSpec
    batch_size: int
    """The windows that the device takes at once."""
    lanes: int
    """The batches that run side by side."""
    device_type: str
    device_note: str
    """What the user should know about the device, such as why the GPU is not used."""
    precision: str
    asked_precision: str

    @property
    def scorer(self) -> "Scorer | None":
        """The statements that the model's queries and features can be judged by, if any."""

    def segment(self, windows: Pixels, detail: Pixels | None = None) -> Prediction:
        """Segment windows. A spec with a `detail_side` needs their finer read as `detail`."""

    def infer(self, windows: Pixels, detail: Pixels | None = None) -> Outputs:
        """As `segment`, but as a record of `spec.output_type` for each window."""

    def predict(self, windows: Pixels) -> Floats:
        """The tumor probability of each pixel: (n, window, window)."""


class _Opened(NamedTuple):
    """A model whose files are at hand and whose network may not be loaded yet."""

    model: Bundle | SegmentationModel
    spec: ModelSpec
    files: list[ModelFile]


@dataclass(frozen=True)
class ModelRequest:
    """Which model to load, and how. Store only its `source`, since `trust` must not travel."""

    source: ModelSource
    device: str | None = None
    precision: str = "auto"
    compile: bool = False
    trust: bool = False
    """Whether the user allows the model's files to run code."""
    fingerprint: str = ""
    """If it is given, a model with another is refused."""
    given: SegmentationModel | None = field(default=None, compare=False)
    """The model itself, if the user gave an object and not a name."""

    def describe(self) -> ModelSpec:
        """The model's spec. This downloads what is missing, but loads and runs none of it."""
        return self._open()[2]

    def cost(self) -> "FeatureCost | None":
        """What the encoder for features will take, before it is downloaded. None without one."""
        if not self.source.features:
            return None
        encoder, spec = find_encoder(self.source.features), self._segmenter().spec
        from src_models.features.cost import estimate_cost

        return estimate_cost(encoder, spec, self.device, self.precision)

    def pinned(self) -> Self:
        """Return a copy for other processes, which can load only this very model.

        The user's trust is checked here and passed on, since a worker cannot ask for it.
        """
        segmenter, _, spec = self._open()
        check_trust(segmenter.files, self.trust)
        given = None if spec.source.location else self.given
        while isinstance(given, CheckedModel):  # Its thread cannot be pickled.
            given = given.model
        return replace(
            self, source=spec.source, trust=True, fingerprint=spec.fingerprint, given=given
        )

    def load(self) -> LoadedModel:
        """Load the model onto its device, and check that it does what its spec says."""
        segmenter, encoder, spec = self._open()
        check_trust(segmenter.files, self.trust)
        loaded = self._load_segmenter(segmenter)
        if encoder is None:
            return loaded
        from src_models.features.network import WithFeatures

        return WithFeatures(loaded, spec, encoder, self.device, self.precision, loaded.scorer)

    def _open(self) -> tuple[_Opened, Encoder | None, ModelSpec]:
        """The segmenter with all files that will be used, the encoder, and the spec of both."""
        check_precision(self.precision)
        # The encoder is looked up first, so that a wrong name costs no download.
        encoder = find_encoder(self.source.features) if self.source.features else None
        segmenter = self._segmenter()
        spec = segmenter.spec
        if encoder and spec.source.features:
            self._check_unchanged(spec, is_same=spec.source.features == encoder.source)
            encoder = None
        elif encoder:
            encoder.tiling(spec)  # A window that is too large is refused before the download.
            files = encoder.files()
            segmenter = segmenter._replace(files=[*segmenter.files, *files])
            spec = encoder.added_to(spec, files)
        if self.fingerprint not in ("", spec.fingerprint):
            raise EvsegError(
                f"{spec.source.location or spec.name}: is another model than the one that this "
                "work began with. Restore its files, and give every machine the same ones."
            )
        return segmenter, encoder, spec

    def _segmenter(self) -> _Opened:
        model = _find(self.source.location) if self.given is None else self.given
        tumor = model.spec.tumor_named(self.source.tumor_classes)
        if isinstance(model, Bundle | LoadedModel):
            self._check_unchanged(model.spec, is_same=tumor == model.spec.tumor_classes)
            return _Opened(model, model.spec, [])
        spec, is_adapter = model.spec, isinstance(model, Adapter)
        if self.compile or (self.precision not in ("auto", "fp32") and not self.source.features):
            setting = option("compile", True) if self.compile else option("precision")
            raise EvsegError(f"{spec.name}: runs as its makers stored it. Leave out {setting}.")
        with refusing(self.source.location):
            files = model.files() if isinstance(model, Adapter) else []
        # Named one by one, so that a field added later leaves old fingerprints as they are.
        deciding = spec.fingerprint, spec.classes, tumor, spec.mpp, spec.window, spec.output_side
        digest = hashlib.sha256(repr((deciding, [file.sha256 for file in files])).encode())
        source = ModelSource(
            location=spec.source.location if is_adapter else "", tumor_classes=tumor
        )
        changes = {"tumor_classes": tumor, "fingerprint": digest.hexdigest(), "source": source}
        return _Opened(model, spec.model_copy(update=changes), files)

    def _load_segmenter(self, opened: _Opened) -> LoadedModel:
        model = opened.model
        if isinstance(model, Bundle):
            from src_models.evseg.inference.model import Model

            return Model(model, self.device, self.precision, self.compile)
        if isinstance(model, LoadedModel):
            return model
        if isinstance(model, Adapter):
            with refusing(self.source.location):
                model.load(self.device)
        return CheckedModel(model, opened.spec).tried()

    @staticmethod
    def _check_unchanged(spec: ModelSpec, *, is_same: bool) -> None:
        if not is_same:
            raise EvsegError(
                f"{spec.name}: its tumor classes and features are settled. Leave out "
                f"{option('tumor_class')} and {option('features')}, or name the model anew."
            )


ModelLike = str | os.PathLike[str] | ModelSource | SegmentationModel


def request_model(
    model: ModelLike = STARTER,
    *,
    tumor_class: str | Iterable[str] | None = None,
    features: str | os.PathLike[str] | None = None,
    trust: bool = False,
    device: str | None = None,
    precision: str = "auto",
    compile: bool = False,
) -> ModelRequest:
    """Turn the user's options into a request. Nothing is read or downloaded yet.

    `model` is a name, a path, a stored source, a loaded model or a user's own object.
    `tumor_class` is one class or several, and `features` names an encoder. Both take the place of
    what a source says.
    """
    given: SegmentationModel | None = None
    if isinstance(model, str | os.PathLike):
        source = ModelSource(location=os.fspath(model))
    elif isinstance(model, ModelSource):
        source = model
    elif isinstance(model, LoadedModel):
        given, source = model, model.spec.source
        precision = model.asked_precision if precision == "auto" else precision
    elif isinstance(getattr(model, "spec", None), ModelSpec) and hasattr(model, "segment"):
        given, source = model, ModelSource()
    else:
        raise EvsegError(
            f"{type(model).__name__}: is no model. Give a name, a path, or an object with a "
            "`spec` that is a ModelSpec and a method `segment`."
        )
    tumor = (tumor_class,) if isinstance(tumor_class, str) else tuple(tumor_class or ())
    source = ModelSource(
        location=source.location,
        tumor_classes=tumor or source.tumor_classes,
        features=os.fspath(features or source.features),
    )
    return ModelRequest(source, device, precision, compile, trust, given=given)


def load_model(
    model: ModelLike = STARTER,
    *,
    tumor_class: str | Iterable[str] | None = None,
    features: str | os.PathLike[str] | None = None,
    trust: bool = False,
    device: str | None = None,
    precision: str = "auto",
    compile: bool = False,
) -> LoadedModel:
    """Load a model of any kind, with the options of `request_model`."""
    return request_model(
        model,
        tumor_class=tumor_class,
        features=features,
        trust=trust,
        device=device,
        precision=precision,
        compile=compile,
    ).load()


def open_parent(model: str | os.PathLike[str]) -> Bundle:
    """Open the model that a training run starts from, and refuse any that is not ours."""
    location = os.fspath(model)
    with refusing(location):
        if location not in SHIPPED and any(adapter.recognises(location) for adapter in ADAPTERS):
            raise EvsegError(
                f"{location}: cannot be retrained, since it is not a model of napari-evseg, but "
                f"you can teach it with a few dabs if you segment with {option('features')}."
            )
    return open_bundle(model if isinstance(model, str) else Path(model))


def _find(location: str) -> Bundle | Adapter:
    if location in SHIPPED:
        return open_bundle(location)
    if not location:
        raise EvsegError("The model was a Python object. Give that object again, as `model`.")
    if preset_named(location) and not os.path.exists(location):
        raise not_a_segmenter(location)
    with refusing(location):
        for adapter in ADAPTERS:
            if adapter.recognises(location):
                return adapter(location)
    if os.path.isfile(location) or ("/" not in location and not Path(location).is_dir()):
        raise EvsegError(
            f"{location}: is neither a folder nor another kind of model. Give {STARTER}, a model's "
            "folder, a Hugging Face id (owner/name), a bioimage.io package (its zip, or "
            "bioimage.io/NAME), or an .onnx file."
        )
    return open_bundle(location)
