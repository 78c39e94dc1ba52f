"""A model of the WSInfer zoo: a TorchScript classifier that gives one answer for each patch."""

import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, PositiveFloat, PositiveInt

from src_models.adapters.adapter import Activation, Adapter, activated, named
from src_models.errors import EvsegError
from src_models.spec import ModelSpec, Prediction
from src_models.support.hub import fetch, fetch_config
from src_models.support.stored import Record
from src_models.support.trust import ModelFile
from src_models.windows import RESAMPLING, Pixels

WEIGHTS = "torchscript_model.pt"
_GPU_BATCH = 32


class _Step(BaseModel):
    name: Literal["Resize", "ToTensor", "Normalize"]
    arguments: dict[str, Any] | None = None


class _Config(BaseModel):
    """The part of `config.json` that decides the outputs."""

    class_names: tuple[str, ...]
    patch_size_pixels: PositiveInt
    spacing_um_px: PositiveFloat
    transform: list[_Step]


class _Resize(Record):
    size: PositiveInt | tuple[PositiveInt, PositiveInt]


class _Normalize(Record):
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1, 1, 1)


class WSInferModel(Adapter):
    """A folder or a hub repository with `config.json` and `torchscript_model.pt`."""

    @staticmethod
    def recognises(location: str) -> bool:
        may_be_one = os.path.isdir(location) or ("/" in location and not os.path.exists(location))
        return may_be_one and "class_names" in fetch_config(location)

    def __init__(self, location: str) -> None:
        content = fetch_config(location)
        if not content.get("spacing_um_px"):
            raise EvsegError(f"{location}: states no resolution. Give config.json a spacing_um_px.")
        config = _Config.model_validate(content)
        steps = {step.name: step.arguments or {} for step in config.transform}
        usual = [name for name in ("Resize", "ToTensor", "Normalize") if name in steps]
        if [step.name for step in config.transform] != usual or "ToTensor" not in steps:
            raise ValueError("its transform is not Resize, ToTensor and Normalize, in that order")
        patch = config.patch_size_pixels
        size = _Resize.model_validate(steps.get("Resize", {"size": patch})).size
        self._size = (size, size) if isinstance(size, int) else size
        self._normalize = _Normalize.model_validate(steps.get("Normalize", {}))
        # A patch that would only be shrunk is read at that size at once, as WSInfer does.
        window = min(patch, max(self._size))
        name, source = named(location)
        self.spec = ModelSpec(
            name=name,
            kind="WSInfer",
            source=source,
            fingerprint=repr((self._size, self._normalize.mean, self._normalize.std)),
            classes=config.class_names,
            mpp=config.spacing_um_px * patch / window,
            window=window,
            stride=window,
            output_side=1,
            blending="mean",
        )

    def files(self) -> list[ModelFile]:
        return [ModelFile.at(self._weights(), runs_code=True)]

    def load(self, device: str | None) -> None:
        import torch

        from src_models.support.devices import choose_devices, note_on

        self._device, self.device_note = choose_devices(device)[0], note_on(device)
        self.device_type = self._device.type
        self.batch_size = 1 if self.device_type == "cpu" else _GPU_BATCH
        with self._weights().open("rb") as file:
            self._network = torch.jit.load(file, map_location="cpu").eval().to(self._device)

    def segment(self, windows: Pixels, /) -> Prediction:
        import torch

        resized = [
            Image.fromarray(pixels).resize(self._size[::-1], RESAMPLING) for pixels in windows
        ]
        pixels = torch.from_numpy(np.array(resized)).to(self._device) / 255
        mean, std = pixels.new_tensor([self._normalize.mean, self._normalize.std])
        with torch.no_grad():
            logits = self._network(((pixels - mean) / std).permute(0, 3, 1, 2).contiguous())
        activation: Activation = "softmax" if len(self.spec.classes) > 1 else "sigmoid"
        return Prediction(activated(logits.reshape(len(windows), -1).cpu().numpy(), activation))

    def _weights(self) -> Path:
        location = self.spec.source.location
        folder = fetch(location, [["config.json", WEIGHTS]], lambda at: (at / WEIGHTS).exists())
        if not (folder / WEIGHTS).exists():
            raise EvsegError(f"{folder / WEIGHTS}: is missing. Copy or download the model again.")
        return folder / WEIGHTS
