"""A bioimage.io package, run by `bioimageio.core`, which the extra `bioimageio` installs."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from src_models.adapters.adapter import Activation, Adapter, activated, named, require
from src_models.adapters.bioimageio_axes import Geometry, planes_of
from src_models.adapters.bioimageio_files import DESCRIPTIONS, ZOO, PackageFiles
from src_models.errors import EvsegError
from src_models.spec import ModelSpec, Prediction
from src_models.support.trust import ModelFile
from src_models.windows import Pixels

_FORMATS = "onnx", "torchscript", "pytorch_state_dict"  # The one that runs no code comes first.
# Wider than the library's own, which a GPU's rounding may exceed. A probability is kept in a byte.
_TOLERANCE, _MOST_MISMATCHED = 0.01, 1e-3


class BioimageioPackage(Adapter):
    """A zip, a folder, an `rdf.yaml` or `bioimage.io/NAME`. Its first output holds the classes."""

    @staticmethod
    def recognises(location: str) -> bool:
        is_folder = any(Path(location, name).is_file() for name in DESCRIPTIONS)
        return is_folder or location.startswith(ZOO) or location.lower().endswith((".zip", ".yaml"))

    def __init__(self, location: str) -> None:
        require(location, "bioimageio", "napari-evseg[bioimageio]")
        name, source = named(location)
        self._package = package = PackageFiles(source.location)
        self._input, self._output = package.description.inputs[0], package.description.outputs[0]
        self._geometry = geometry = Geometry.of(location, package.description)
        self._format = next((f for f in _FORMATS if getattr(package.description.weights, f)), "")
        if not self._format:
            raise ValueError("it has no weights for ONNX or PyTorch")
        deciding = [package.content[key] for key in ("inputs", "outputs")]
        self.spec = ModelSpec(
            name=package.description.name if location.lower().endswith(".yaml") else name,
            kind="bioimage.io",
            source=source,
            fingerprint=json.dumps(deciding, sort_keys=True, default=str),
            exclusive=all(step.id != "sigmoid" for step in self._output.postprocessing),
            classes=geometry.classes,
            mpp=geometry.mpp,
            window=geometry.window,
            stride=geometry.stride,
            output_side=geometry.output_side,
        )

    def files(self) -> list[ModelFile]:
        package, outputs = self._package, self._package.description.outputs
        weights = getattr(package.description.weights, self._format)
        data = getattr(weights, "external_data", None), self._input.test_tensor
        files = [package.fetch(entry) for entry in (*data, self._output.test_tensor) if entry]
        files.append(package.fetch(weights, runs_code=self._format != "onnx"))
        calls = [step for out in outputs for step in out.postprocessing if step.id == "custom"]
        calls += [weights.architecture] if self._format == "pytorch_state_dict" else []
        files += [package.fetch(call, runs_code=True) for call in calls if hasattr(call, "source")]
        return [*files, package.own_file] if calls else files

    def load(self, device: str | None) -> None:
        from bioimageio.core import create_model_adapter

        if self._format == "onnx":
            place = self.choose_onnx_provider(device)
        else:
            from src_models.support.devices import choose_devices, note_on

            chosen, self.device_note = choose_devices(device)[0], note_on(device)
            place, self.device_type = str(chosen), chosen.type
        self._network = create_model_adapter(
            self._package.description,
            devices=[place],
            weight_format_priority_order=[self._format],  # type: ignore[list-item]
        )
        given, wanted = _test_tensor(self._input), _test_tensor(self._output)
        if given is not None and wanted is not None:
            self._check(self._run(given), wanted)
        # Packages seldom state the range of their pixels, or whether they give logits.
        stated_white = (getattr(self._input.data, "range", None) or (None, None))[1]
        if given is not None and (given.min() < 0 or given.max() > 255):
            raise ValueError("its test input is not a picture of 0 to 1, or of 0 to 255")
        self._takes_fractions = stated_white == 1 if given is None else 0 < given.max() <= 1
        self._activation: Activation = "none"
        if wanted is not None and wanted.min() < -_TOLERANCE:
            self._activation = "softmax" if len(self.spec.classes) > 1 else "sigmoid"

    def segment(self, windows: Pixels, /) -> Prediction:
        (window,) = windows
        pixels = self._geometry.input_of(window, self._input)
        values = self._run(pixels / np.float32(255) if self._takes_fractions else pixels)
        return Prediction(activated(planes_of(values, self._output), self._activation))

    def _run(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """The first output, with the package's own processing before and after the network."""
        from bioimageio import core

        axes = [axis.id for axis in self._input.axes]
        members = {self._input.id: core.Tensor.from_numpy(pixels, dims=axes)}
        sample = core.Sample(members=members, stat={}, id="window")
        # A pipeline gathers statistics over all that it has seen, so each window gets a new one.
        pipeline = core.create_prediction_pipeline(
            self._package.description,
            model_adapter=self._network,
            dataset_for_initial_statistics=[sample],
        )
        outputs = pipeline.predict_sample_without_blocking(
            sample, skip_input_padding=True, skip_output_cropping=True
        )
        return outputs.members[self._output.id].to_numpy()

    def _check(self, got: NDArray[Any], wanted: NDArray[Any]) -> None:
        """Refuse a package that does not give its own test output, with or without the halo."""
        if got.shape != wanted.shape:
            halos = (getattr(axis, "halo", 0) for axis in self._output.axes)
            got = got[tuple(slice(halo, -halo or None) for halo in halos)]
        cause = f"the shape is {got.shape} and not {wanted.shape}"
        if got.shape == wanted.shape:
            is_close = np.isclose(got, wanted, rtol=_TOLERANCE, atol=_TOLERANCE)
            if (share := 1 - is_close.mean()) <= _MOST_MISMATCHED:
                return
            cause = f"{share:.1%} of the values differ"
        raise EvsegError(
            f"{self._package.location}: gives other outputs than its own test tensors ({cause}). "
            "Download it again, or tell its makers."
        )


def _test_tensor(tensor: Any) -> NDArray[Any] | None:
    if tensor.test_tensor is None:
        return None
    with tensor.test_tensor.source.absolute().open("rb") as file:
        return np.load(file, allow_pickle=False)
