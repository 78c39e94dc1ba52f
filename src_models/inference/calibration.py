"""A bundle's `calibration.safetensors`: the input ranges for 8 bits, and how well they did."""

import json
from dataclasses import dataclass

from src_models.bundles.bundle import CALIBRATION, REMEDY, Bundle
from src_models.bundles.tensor_files import checksum, read_unchecked, write_tensors
from src_models.errors import EvsegError, cause_of
from src_models.inference.eight_bits import Ranges
from src_models.support.stored import Document

LEAST_AGREEMENT, MOST_MIOU_LOSS = 99.0, 0.3


class Int8Trial(Document):
    """How the 8-bit form of a model compared with fp32.

    `agreement` is the percentage of equal pixels, and `miou_loss` is in points. Both are None if no
    comparison was made. `model` is the bundle's fingerprint, and `sha256` the ranges' checksum.
    """

    model: str
    sha256: str
    agreement: float | None = None
    miou_loss: float | None = None

    @property
    def passed(self) -> bool:
        """Whether 8 bits did well enough to be the default."""
        if self.agreement is None or self.miou_loss is None:
            return False
        return self.agreement >= LEAST_AGREEMENT and self.miou_loss <= MOST_MIOU_LOSS


@dataclass(frozen=True)
class Calibration:
    """The ranges from which the encoder is quantised, and the trial of the result."""

    ranges: Ranges
    trial: Int8Trial


def write_calibration(
    bundle: Bundle, ranges: Ranges, agreement: float | None = None, miou_loss: float | None = None
) -> Int8Trial:
    trial = Int8Trial(
        model=bundle.fingerprint, sha256=checksum(ranges), agreement=agreement, miou_loss=miou_loss
    )
    write_tensors(ranges, bundle.folder / CALIBRATION, {"trial": trial.model_dump_json()})
    return trial


def read_calibration(bundle: Bundle) -> Calibration | None:
    """The bundle's calibration, or None if it has none that was made for its present weights."""
    path = bundle.folder / CALIBRATION
    if not path.exists():
        return None
    ranges, notes = read_unchecked(path)
    try:
        trial = Int8Trial.parse(json.loads(notes["trial"]), path, REMEDY)
    except (KeyError, ValueError) as error:
        raise EvsegError(f"{path}: is damaged ({cause_of(error)}). {REMEDY}") from error
    if trial.sha256 != checksum(ranges):
        raise EvsegError(f"{path}: is damaged (its checksum does not match). {REMEDY}")
    return Calibration(ranges, trial) if trial.model == bundle.fingerprint else None
