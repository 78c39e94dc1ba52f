"""What an adapter must do, and the parts that several adapters share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np
from scipy import special

from src_models.errors import EvsegError, cause_of
from src_models.spec import ModelSource, ModelSpec, Prediction
from src_models.support.trust import ModelFile
from src_models.windows import Floats, Pixels

Activation = Literal["softmax", "sigmoid", "none"]


class Adapter(ABC):
    """One kind of model, as a `SegmentationModel`. `interface.ADAPTERS` lists the kinds.

    It is opened, asked for its files and loaded, in that order, so that a model is refused as early
    as it can be. The interface chooses the tumor classes, asks for the user's trust and checks
    every output. It also turns any error in these steps into one line for the user.
    """

    spec: ModelSpec
    """Its fingerprint need hold only the settings. The interface adds the digests of the files."""
    device_type, device_note, batch_size = "cpu", "", 1

    @staticmethod
    @abstractmethod
    def recognises(location: str) -> bool:
        """Whether a name or a path is meant as a model of this kind."""

    @abstractmethod
    def __init__(self, location: str) -> None:
        """Set `spec` from the model's settings, with no large download."""

    @abstractmethod
    def files(self) -> list[ModelFile]:
        """Download the weights and any code if need be, and list them."""

    @abstractmethod
    def load(self, device: str | None) -> None:
        """Load the network. This is the first step that may run the model's code."""

    @abstractmethod
    def segment(self, windows: Pixels, /) -> Prediction:
        """Segment up to `batch_size` windows."""

    def choose_onnx_provider(self, device: str | None) -> str:
        """ONNX Runtime's provider for a device. It falls back on the CPU, with a note."""
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # In case another plugin imported it before we were.
        has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
        if has_cuda and device in (None, "auto", "cuda", "cuda:0"):
            self.device_type = "cuda"
            return "CUDAExecutionProvider"
        if device not in (None, "auto", "cpu"):
            self.device_note = (
                f"{self.spec.name} runs on the CPU, and not on {device}. An ONNX model can use "
                "only the first NVIDIA GPU, with onnxruntime-gpu in place of onnxruntime."
            )
        return "CPUExecutionProvider"


@contextmanager
def refusing(location: str) -> Iterator[None]:
    """Turn any failure to open or load a model into an error that names it."""
    try:
        yield
    except EvsegError:
        raise
    except Exception as error:  # Each format's library has error types of its own.
        raise EvsegError(
            f"{location}: cannot be used ({cause_of(error)[:300]}). "
            "Correct it or download it again, or choose another model."
        ) from error


def named(location: str) -> tuple[str, ModelSource]:
    """A model's short name, and its source, which opens it from any working folder."""
    if not os.path.exists(location):
        return location, ModelSource(location=location)
    path = Path(os.path.abspath(location))
    return path.name if path.is_dir() else path.stem, ModelSource(location=str(path))


def require(location: str, module: str, package: str) -> None:
    """Refuse a model whose kind needs a library that is not installed."""
    if not find_spec(module):
        raise EvsegError(f'{location}: needs {module}. Install it: pip install "{package}".')


def activated(values: Floats, activation: Activation) -> Floats:
    """Turn a network's (n, classes) or (n, classes, y, x) into a grid of probabilities."""
    values = np.asarray(values, np.float32)
    if activation != "none":
        values = special.softmax(values, 1) if activation == "softmax" else special.expit(values)
    return values[..., None, None] if values.ndim == 2 else values
