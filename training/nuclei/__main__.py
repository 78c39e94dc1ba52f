"""Trains the nucleus detector, and prints its scores on the validation split."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from safetensors.torch import save_file

from src_models.nuclei.detector import Detector
from src_models.support.progress import outcome, staged
from src_models.support.terminal import Bar
from training.nuclei.fields import read_split
from training.nuclei.fitting import fit
from training.nuclei.scoring import score


def main(
    data: Annotated[Path, typer.Argument(help="A clone of TopoXLab/Dataset-BRCA-M2C.")],
    out: Annotated[Path, typer.Option(help="The .safetensors file to write.")],
    steps: int = 7000,
    seed: int = 0,
) -> None:
    """Train the nucleus detector on the training split of BRCA-M2C."""
    fields, validation = read_split(data, "train"), read_split(data, "val")
    with Bar() as bar:
        network = outcome(staged("Training", fit(fields, steps, seed)), bar.show)
    save_file({name: one.half().contiguous() for name, one in network.state_dict().items()}, out)
    detector = Detector(network, "cpu")
    for threshold in 0.15, 0.2, 0.25, 0.3, 0.35:
        found = [detector.find(np.asarray(field.image), threshold) for field in validation]
        print(f"Threshold {threshold}: {score(found, [field.dots for field in validation])}")


typer.run(main)
