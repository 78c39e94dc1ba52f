"""Results that hold a known mask, made with neither a model nor a slide."""

import math

import numpy as np
import shapely

import napari_evseg as evseg
from napari_evseg.annotations.geometry import rasterise
from napari_evseg.measurements.bed import find_bed, mask_of, read_choices, save_choices
from napari_evseg.measurements.measuring import measure_mask
from napari_evseg.result import pyramids
from napari_evseg.result.drawing.deriving import deriving
from napari_evseg.result.opening import locked
from napari_evseg.result.records.provenance import (
    ModelIdentity,
    Provenance,
    Settings,
    SlideIdentity,
)
from napari_evseg.result.records.windows import State
from napari_evseg.result.writing import EmptyResult, create_result
from napari_evseg.slides.survey import CELL_MICRONS
from src_models.evseg.bundle import EVIDENCE, SHIPPED
from src_models.evseg.evidence.bank import Bank
from src_models.evseg.evidence.scoring import Scorer
from src_models.support.progress import outcome
from src_models.windows import Box


def known_result(
    path, size_um, tumor, tissue=None, *, mpp=2.0, pixel=(1.0, 1.0), pending=None, slide=None
):
    """Shapes are x and y in microns, as is `size_um`. `pixel` is the slide's, along x and y.

    `tumor` may be a function that draws a box of the mask. By default all is tissue. `slide` may
    give the `path` and the `fingerprint` of a real one.
    """
    width, height = (math.ceil(side / mpp) for side in size_um)
    columns, rows = (round(side / one) for side, one in zip(size_um, pixel, strict=True))
    identity = {"path": "case.svs", "fingerprint": "0" * 32} | (slide or {})
    identity |= {"width": columns, "height": rows, "mpp_x": pixel[0], "mpp_y": pixel[1]}
    model = dict.fromkeys(("name", "source", "fingerprint", "text_encoder"), "none")
    provenance = Provenance(
        slide=SlideIdentity(**identity),
        model=ModelIdentity(**model, output_side=64, text_width=2, bank_temperature=1),
        settings=Settings(mpp=mpp, window=256, stride=256, blending="ramp"),
        height=height,
        width=width,
        created="2026-01-01T00:00:00+00:00",
        software="",
    )
    grid = Box(0, 0, *(math.ceil(side / CELL_MICRONS) for side in size_um[::-1]))
    cells = np.ones(grid.shape, np.uint8)
    if tissue is not None:
        cells = rasterise(tissue, grid, (CELL_MICRONS, CELL_MICRONS)).view(np.uint8)
    bank = Bank.read(SHIPPED["starter"] / EVIDENCE, "")
    scorer = Scorer(bank, np.ones((len(bank.positive), 2)), np.ones((len(bank.negative), 2)), 1)
    density = np.ones(provenance.grid.windows.shape, np.uint8)
    create_result(path, EmptyResult(provenance, 0.5, density, cells, scorer))
    with locked(path) as store, deriving(store) as deriver:
        for box in store.grid.image.cut(pyramids.CHUNK, pyramids.CHUNK):
            mask = tumor(box) if callable(tumor) else rasterise(tumor, box, (mpp, mpp))
            done = ~rasterise(pending, box, (mpp, mpp)) if pending else np.ones(box.shape, bool)
            deriver.write(pyramids.PROBABILITY, box, (mask & done).view(np.uint8) * 200)
            deriver.write(pyramids.COVERAGE, box, done.view(np.uint8))
        states = np.full(density.shape, State.GLASS, np.uint8)
        states[0, 0] = State.PENDING if pending else State.GLASS
        store.write_states(states)
    return evseg.open_result(path)


def draw_probability(path, values, box=None):
    """Put these values in place of the model's, in a box or on the whole slide."""
    with locked(path) as store, deriving(store) as deriver:
        deriver.write(pyramids.PROBABILITY, box or store.grid.image, values)


def change_bed(path, **changes):
    """Store what `BedChoices.changed` makes of a result's choices."""
    result = evseg.open_result(path)
    save_choices(result, read_choices(result).changed(path, **changes))


def bed_of(result):
    return outcome(find_bed(result, mask_of(result)))


def measure_result(result, threshold=None):
    result.verify()
    mask = result.mask_at(threshold)
    return outcome(measure_mask(result, mask, outcome(find_bed(result, mask))))


def disc(x, y, radius):
    return shapely.Point(x, y).buffer(radius, quad_segs=64)


def blob(rng, x, y, radius):
    """A lobed shape around a point."""
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    waves = sum(rng.uniform(0, 0.2) * np.sin(n * angles + rng.uniform(0, 7)) for n in (2, 3, 5))
    reach = radius * (1 + waves)
    return shapely.Polygon(np.c_[x + reach * np.cos(angles), y + reach * np.sin(angles)])
