"""Calibrated evidence for a test's result, without training for it."""

import json

import numpy as np

import napari_evseg as evseg
from napari_evseg.result import pyramids
from napari_evseg.result.store import layout
from src_models.evseg.evidence.bank import MIMIC_FIELD, Reading
from src_models.evseg.evidence.readings import surroundings
from src_models.windows import Box

SHEETS, REWORDED, GLANDS = "Cells form sheets.", "Sheets of cells are seen.", "Cells form glands."
STROMA, FAT = "Fibrous stroma holds <b>few</b> nuclei.", "Fat cells are empty."
FALSE_REGIONS = Box(220, 240, 250, 290), Box(40, 240, 70, 290)
"""Boxes of the mask that lie on stroma."""


def reading_of(weights, cut=0.5, meaning=0):
    return Reading(
        packed_weights=Reading.pack(np.asarray(weights)),
        cut=cut,
        reliability=0.9 if cut else 0.4,
        auroc=0.9,
        cases=9,
        meaning=meaning,
    )


def with_readings(path):
    """SHEETS and REWORDED fit the mask's tumor, and STROMA the other tissue.

    GLANDS fits the tumor too but is unreliable, and FAT fits nothing.
    """
    result = evseg.open_result(path)
    features = result.features
    values, present = features.read()
    step = round(features.cell_microns / result.mpp)
    probability = result.read(pyramids.PROBABILITY)
    padded = np.pad(probability, (0, 8 * step), "edge")[step // 2 :: step, step // 2 :: step]
    is_tumor = padded[: len(present), : present.shape[1]] > 127
    inputs = np.c_[surroundings(values, present)[present], np.ones(present.sum())]
    ridge = inputs.T @ inputs + np.eye(inputs.shape[1])
    tumor = np.linalg.solve(ridge, inputs.T @ np.where(is_tumor[present], 4, -4))
    never = np.r_[np.zeros(len(tumor) - 1), -6]

    bank = result.evidence.scorer().bank.model_dump(mode="json")
    for side, place, text, reading in (
        ("positive", 5, SHEETS, reading_of(tumor)),
        ("positive", 6, REWORDED, reading_of(0.9 * tumor)),
        ("positive", 7, GLANDS, reading_of(tumor, cut=None, meaning=1)),
        ("negative", 5, STROMA, reading_of(-tumor, meaning=2)),
        ("negative", 6, FAT, reading_of(never, meaning=3)),
    ):
        field = MIMIC_FIELD if side == "negative" else None
        bank[side][place] = {"text": text, "field": field, "reading": reading.model_dump()}
    (path / layout.BANK / ".zattrs").write_text(json.dumps(bank))
