"""Running the shipped nucleus detector."""

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from src_models.nuclei import WEIGHTS
from src_models.nuclei.network import MULTIPLE, NucleusNet, peaks
from src_models.support.devices import choose_device, has_fast_bfloat16
from src_models.windows import Floats, Pixels

THRESHOLD = 0.25
"""Chosen on the validation split."""
MOST_DOUBT = 1.0
"""Within a tumor, a nucleus with less doubt than this is epithelial. Chosen likewise."""
GLASS = 240


class Detector:
    """Finds nuclei in pictures of 0.5 microns per pixel. Threads may share one."""

    def __init__(self, network: NucleusNet | None = None, device: str | None = None) -> None:
        if network is None:
            network = NucleusNet()
            network.load_state_dict(load_file(WEIGHTS))
        for layer in list(network.eval().modules()):
            if isinstance(layer, nn.Sequential) and isinstance(layer[0], nn.Conv2d):
                layer[0] = fuse_conv_bn_eval(layer[0], layer.pop(1))  # type: ignore[arg-type]
        self.device = choose_device(device)
        self._is_half = self.device.type == "cpu" and has_fast_bfloat16()
        self._network = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def find(self, pixels: Pixels, threshold: float = THRESHOLD) -> Floats:
        """Return rows of x, y, kind (0 lymphocyte, 1 epithelial, 2 stromal) and doubt."""
        height, width, _ = pixels.shape
        spare = (0, -height % MULTIPLE), (0, -width % MULTIPLE), (0, 0)
        batch = torch.from_numpy(np.pad(pixels, spare, constant_values=GLASS))[None]
        with torch.inference_mode():
            with torch.autocast("cpu", enabled=self._is_half):
                logits = self._network(batch.to(self.device))[0]
            found = peaks(logits, threshold)
        return found[(found[:, :2] < (width, height)).all(1)]
