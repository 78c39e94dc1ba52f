"""A bare ONNX file. It states no resolution, classes or normalisation, so a file beside it does."""

import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt, model_validator

from src_models.adapters.adapter import Activation, Adapter, activated, named, refusing, require
from src_models.errors import EvsegError
from src_models.spec import ModelSpec, Prediction
from src_models.support.stored import Record
from src_models.support.trust import ModelFile
from src_models.windows import Floats, Pixels

EXAMPLE = (
    "mpp = 0.5",
    "window = 256",
    'classes = ["background", "tumor"]',
    "mean = [0.485, 0.456, 0.406]",
    "std = [0.229, 0.224, 0.225]",
    'activation = "softmax"',
)


class OnnxSettings(Record):
    """The content of NAME.toml, which lies beside NAME.onnx."""

    mpp: PositiveFloat
    classes: tuple[str, ...]
    activation: Activation
    """What turns the network's first output into probabilities."""
    window: PositiveInt | None = None
    """It may be left out if the network takes only one size."""
    stride: PositiveInt | None = None
    output_side: PositiveInt | None = None
    """It is needed only if the output is coarser than the window, and the file does not say so."""
    tumor_classes: tuple[str, ...] = ()
    threshold: float = 0.5
    white: PositiveFloat = 1
    """Pixels run from 0 to this before `mean` is taken off and they are divided by `std`."""
    mean: tuple[float, float, float] | None = None
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    prepare: str | None = None
    """A Python file whose `prepare(window)` turns uint8 (y, x, 3) into (y, x, channels)."""

    @model_validator(mode="after")
    def _states_one_normalisation(self) -> Self:
        if {self.mean is None, self.std is None} != {self.prepare is not None}:
            raise ValueError("give either mean and std, or prepare")
        return self


class OnnxFile(Adapter):
    """A network with one image as its input, with the channels first or last."""

    @staticmethod
    def recognises(location: str) -> bool:
        return location.lower().endswith(".onnx")

    def __init__(self, location: str) -> None:
        require(location, "onnx", "onnx")
        require(location, "onnxruntime", "onnxruntime")
        import onnx

        name, source = named(location)
        self._path = path = Path(source.location)
        graph = onnx.load(path, "protobuf", load_external_data=False).graph
        self._settings = settings = _read_settings(path.with_suffix(".toml"))
        places = (entry for tensor in graph.initializer for entry in tensor.external_data)
        self._data = sorted({entry.value for entry in places if entry.key == "location"})
        constants = {tensor.name for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in constants]
        if len(inputs) != 1 or len(taken := _sizes(inputs[0])) != 4:
            raise ValueError("it must take one input, which is a batch of images")
        self._input, given = inputs[0].name, _sizes(graph.output[0])
        self._type = onnx.helper.tensor_dtype_to_np_dtype(inputs[0].type.tensor_type.elem_type)
        self._has_channels_last = 0 < taken[3] <= 4
        # Axis 2 runs across the image, wherever the channels are.
        if not (window := settings.window or taken[2]):
            raise EvsegError(f"{path.with_suffix('.toml')}: states no size. Add {EXAMPLE[1]}.")
        side = 1 if len(given) == 2 else given[2] if len(given) == 4 else 0
        with refusing(str(path.with_suffix(".toml"))):
            self.spec = ModelSpec(
                name=name,
                kind="ONNX",
                source=source,
                fingerprint=repr(
                    (settings.activation, settings.white, settings.mean, settings.std)
                ),
                exclusive=settings.activation != "sigmoid",
                window=window,
                stride=settings.stride or (window if side == 1 else 0),
                output_side=settings.output_side or side,
                **settings.model_dump(include={"mpp", "classes", "tumor_classes", "threshold"}),
            )

    def files(self) -> list[ModelFile]:
        folder, code = self._path.parent, self._settings.prepare
        paths = [self._path, *(folder / name for name in (*self._data, code) if name)]
        if missing := [path for path in paths if not path.is_file()]:
            raise EvsegError(f"{missing[0]}: is missing. Keep it beside {self._path.name}.")
        return [
            ModelFile.at(path, runs_code=bool(code and path == folder / code)) for path in paths
        ]

    def load(self, device: str | None) -> None:
        import onnxruntime

        providers, options = [self.choose_onnx_provider(device)], onnxruntime.SessionOptions()
        if hasattr(os, "sched_getaffinity"):  # By default it also takes cores that are not ours.
            options.intra_op_num_threads = len(os.sched_getaffinity(0))
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(str(self._path), options, providers)
        code = self._settings.prepare
        self._prepare = _function_in(self._path.parent / code) if code else self._normalised

    def segment(self, windows: Pixels, /) -> Prediction:
        pixels = np.stack([self._prepare(window) for window in windows])
        pixels = np.rint(pixels) if np.issubdtype(self._type, np.integer) else pixels
        pixels = pixels if self._has_channels_last else np.moveaxis(pixels, 3, 1)
        values = self._session.run(None, {self._input: np.ascontiguousarray(pixels, self._type)})[0]
        values = np.moveaxis(values, -1, 1) if self._has_channels_last else values
        return Prediction(activated(values, self._settings.activation))

    def _normalised(self, window: Pixels) -> Floats:
        mean, std = np.array([self._settings.mean, self._settings.std], np.float32)
        return (window * np.float32(self._settings.white / 255) - mean) / std


def _read_settings(path: Path) -> OnnxSettings:
    if not path.exists():
        raise EvsegError(
            f"{path}: is missing, and an ONNX file does not say how it is used. Write it with the "
            f"model's own values, each on a line: {'; '.join(EXAMPLE)}"
        )
    with refusing(str(path)):
        settings = OnnxSettings.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
        if settings.activation == "softmax" and len(settings.classes) == 1:
            raise ValueError('a softmax of one class is always 1, so it needs "sigmoid"')
        return settings


def _sizes(value: Any) -> list[int]:
    """The shape of a graph's input or output, with 0 for a size that is free."""
    return [max(0, axis.dim_value) for axis in value.type.tensor_type.shape.dim]


def _function_in(path: Path) -> Callable[[Pixels], Floats]:
    names: dict[str, Any] = {"__name__": path.stem, "__file__": str(path)}
    with refusing(str(path)):
        exec(compile(path.read_bytes(), path, "exec"), names)
        if "prepare" not in names:
            raise ValueError("it defines no function prepare(window)")
    return names["prepare"]
