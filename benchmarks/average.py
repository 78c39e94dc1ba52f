"""The weighted mean of models that were trained from one another, as a parent for more training.

python benchmarks/average.py OUT MODEL:WEIGHT...

Only the adapters and the dense head are averaged. The rest is the first model's, so the queries
and the feature map must be trained again.
"""

import argparse
import shutil
from pathlib import Path

from src_models.bundles.bundle import WEIGHTS, open_bundle
from src_models.bundles.tensor_files import read_tensors, write_tensors
from training.runs.assembly import part_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    named = (model.rsplit(":", 1) for model in arguments.models)
    weights = {open_bundle(name).folder: float(weight) for name, weight in named}
    shutil.copytree(next(iter(weights)), arguments.out)
    mean, notes = read_tensors(arguments.out / WEIGHTS)
    tensors = {folder: read_tensors(folder / WEIGHTS)[0] for folder in weights}
    for name in (name for name in mean if part_of(name) == "encoder"):
        total = sum(weight * tensors[folder][name].float() for folder, weight in weights.items())
        mean[name] = (total / sum(weights.values())).to(mean[name].dtype)
    write_tensors(mean, arguments.out / WEIGHTS, notes)


if __name__ == "__main__":
    main()
