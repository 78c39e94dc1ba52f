"""Making an empty result, and storing what a run gives. This is the engine's way to the store."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from napari_evseg.result import ngff
from napari_evseg.result.carrying import TargetModel, log_to_start_with, new_log
from napari_evseg.result.drawing.deriving import refresh
from napari_evseg.result.drawing.painting import paint
from napari_evseg.result.errors import Busy
from napari_evseg.result.features import FeatureMap
from napari_evseg.result.library import is_result
from napari_evseg.result.nuclei import copy_nuclei
from napari_evseg.result.opening import locked
from napari_evseg.result.pyramids import Map
from napari_evseg.result.records.corrections import Corrections
from napari_evseg.result.records.provenance import Derivation, Provenance
from napari_evseg.result.records.windows import WindowRecords, has_outputs
from napari_evseg.result.store import layout
from napari_evseg.result.store.files import CheckedStore, replacing_result
from napari_evseg.result.store.inventory import Inventory
from napari_evseg.result.store.log import Log
from napari_evseg.result.store.store import Store
from napari_evseg.slides.slide import Slide
from src_models.errors import writing
from src_models.evseg.evidence.scoring import Scorer
from src_models.support.stored import replacing_folder
from src_models.windows import Box, Floats, Pixels


@dataclass(frozen=True)
class EmptyResult:
    """All that a result holds before its first window is run."""

    provenance: Provenance
    threshold: float
    """The model's own."""
    densities: Pixels
    """Each window's density of tissue."""
    cells: Pixels
    """The tissue map."""
    scorer: Scorer | None
    """The model's statements with their embeddings, so that evidence needs no model."""


def start_result(
    path: Path, empty: EmptyResult, slide: Slide, carried: Corrections | None, *, overwrite: bool
) -> str:
    """Make an empty result with the log of the one that it replaces, or else with `carried`.

    Returns a sentence for the user if the replaced log could not be taken over whole.
    """
    model, note = TargetModel(empty.provenance.model, empty.threshold), ""
    if (replaces := is_result(path)) and not overwrite:
        raise Busy(f"{path}: another program has just begun it. Run again when that ends.")
    with writing(path), replacing_result(path) if replaces else nullcontext():
        if replaces:
            log, note = log_to_start_with(path, slide, model)
        else:
            log = new_log(carried, slide, model) if carried else b""
        create_result(path, empty, log, overwrite=replaces)
    return note


def create_result(
    path: Path, empty: EmptyResult, log: bytes = b"", *, overwrite: bool = False
) -> None:
    """Write an empty result whose log has this content. It appears whole or not at all."""
    derivation, scorer = Derivation(threshold=empty.threshold), empty.scorer
    with replacing_folder(path, only_empty=not overwrite) as draft:
        Log(draft).replace(log)
        inventory = Inventory(draft)
        files = CheckedStore(draft, inventory, read_only=False)
        root = layout.create_layout(files, empty.provenance, derivation)
        _write_whole(root, layout.STATES, np.zeros_like(empty.densities))
        _write_whole(root, layout.TISSUE, empty.densities)
        _write_whole(root, layout.CELLS, empty.cells)
        if scorer:
            bank = scorer.bank.model_dump(mode="json")
            root.create_group(layout.BANK, attributes=bank, overwrite=True)
            _write_whole(root, layout.POSITIVE, scorer.positive.astype("<f4"))
            _write_whole(root, layout.NEGATIVE, scorer.negative.astype("<f4"))
        inventory.settle(derivation)
        copy_nuclei(path, draft, empty.provenance.slide)


def _write_whole(root: zarr.Group, name: str, values: Pixels | Floats) -> None:
    """Create an array of one chunk. The chunk gets a file even if it holds only zeros."""
    array = ngff.create_array(root, name, values.shape, values.shape, values.dtype.str)
    array.with_config({"write_empty_chunks": True})[:] = values


class Writer:
    """Stores the windows of a run in a locked result, and paints them. See `open_writer`.

    Any number of threads may store blocks, while one other paints.
    """

    def __init__(self, store: Store) -> None:
        self._store, self.grid = store, store.grid
        self._features = FeatureMap(store) if store.provenance.model.feature_side else None

    def read_states(self) -> Pixels:
        """Read each window's `State`, as it was last painted."""
        return self._store.read_states()

    def read_densities(self) -> Pixels:
        """Read each window's density of tissue, which is 0 if it touches none."""
        return self._store.read(layout.TISSUE)

    def stored_states(self, block: Box) -> Pixels:
        """Read the `State` in each record of a block, which may not have been painted yet."""
        return self._store.stored_states(block)

    def record_run(self, details: dict[str, Any]) -> None:
        """Add a run's start, device, precision and batch size to the result's history."""
        runs: Any = [*self._store.read_runs(), details]
        self._store.group(layout.KEY).update_attributes({"runs": runs})

    def write_block(self, windows: Box, records: WindowRecords, features: NDArray[np.int8]) -> None:
        """Store the records and the features of those windows of a block that have been run."""
        if not has_outputs(records["state"]).any():
            return
        if self._features:  # First, since a window counts as run once its record is stored.
            self._features.write(windows, records, features)
        self._store.write_windows(windows, records)

    def paint(self, states: Pixels, boxes: list[Box], saved: Pixels, each: Map) -> None:
        """Draw all pyramids in these boxes, one a chunk, and then store the states in `saved`."""
        paint(self._store, states, boxes, saved, each)

    def refresh(self, threshold: float | None = None) -> None:
        """Log a new threshold if one is given, and let the mask show all that the log holds."""
        refresh(self._store, threshold)


@contextmanager
def open_writer(path: Path) -> Iterator[Writer]:
    """Lock a result for a run, or raise `Busy` if another program is writing it."""
    with locked(path) as store:
        yield Writer(store)
