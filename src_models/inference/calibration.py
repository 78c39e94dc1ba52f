"""A bundle's `calibration.safetensors`: the scales of the 8-bit path, and how it fared."""

import json
from dataclasses import dataclass

from src_models.bundles.bundle import CALIBRATION, REMEDY, Bundle
from src_models.bundles.tensor_files import checksum, read_unchecked, write_tensors
from src_models.errors import EvsegError, cause_of
from src_models.inference.eight_bits import Ranges
from src_models.support.stored import Document

LEAST_AGREEMENT, MOST_MIOU_LOSS = 99.0, 0.3


class Int8Trial(Document):
    """8 bits against fp32, in percent. None if they have not been compared."""

    model: str
    sha256: str
    agreement: float | None = None
    miou_loss: float | None = None

    @property
    def passed(self) -> bool:
        if self.agreement is None or self.miou_loss is None:
            return False
        return self.agreement >= LEAST_AGREEMENT and self.miou_loss <= MOST_MIOU_LOSS


@dataclass(frozen=True)
class Calibration:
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
    """None if the bundle has none, or one that was made for other weights."""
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
