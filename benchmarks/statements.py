"""Fits a bundle's probes again, and sets their cuts on cases that the model never trained on.

    python benchmarks/statements.py BUNDLE --training DATA... --unseen DATA... --marks FILE...

`evseg train --records` does the same with its validation cases. The starter holds none out, since
its training data has so few cases, and takes the cases that it was chosen on instead.
"""

import argparse
from pathlib import Path

from src_models.evseg.bundle import EVIDENCE
from src_models.evseg.inference.model import load_model
from training.data.patches import load_patches
from training.evidence.claims import read_claims
from training.evidence.fitting import learn_probes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    for name in ("--training", "--unseen", "--marks"):
        parser.add_argument(name, type=Path, nargs="+", required=True)
    given = parser.parse_args()
    model = load_model(given.bundle)
    claims = [claim for path in given.marks for claim in read_claims(path, model.bank)]
    training, unseen = load_patches(given.training), load_patches(given.unseen)
    probes = learn_probes(model, claims, training, unseen, lambda _: None)
    model.bank.with_readings(probes).write(given.bundle / EVIDENCE)


if __name__ == "__main__":
    main()
