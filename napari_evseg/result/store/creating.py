"""Making an empty result."""

from pathlib import Path

import zarr

from napari_evseg.result import log, ngff
from napari_evseg.result.files import CheckedStore
from napari_evseg.result.inventory import Inventory
from napari_evseg.result.provenance import Derivation, Provenance
from napari_evseg.result.store import layout
from src_models.evseg.evidence.scoring import Scorer
from src_models.support.stored import replacing_folder
from src_models.windows import Floats, Pixels


def create_result(
    path: Path,
    provenance: Provenance,
    threshold: float,
    tissue: Pixels,
    cells: Pixels,
    scorer: Scorer,
    corrections: bytes,
    *,
    overwrite: bool,
) -> None:
    """Make a result in which nothing is segmented yet. It appears whole or not at all.

    `tissue` is each window's density of tissue, `cells` is the tissue map, and `corrections` is the
    content of the corrections log.
    """
    derivation = Derivation(threshold=threshold)
    with replacing_folder(path, only_empty=not overwrite) as draft:
        (draft / log.NAME).parent.mkdir(parents=True)
        (draft / log.NAME).write_bytes(corrections)
        log.Log(draft).count_settings()
        inventory = Inventory(draft, is_kept=True)
        inventory.start_over(set(), set())
        files = CheckedStore(draft, inventory, read_only=False)
        root = layout.create_layout(files, provenance, derivation)
        write_whole(root, layout.TISSUE, tissue)
        write_whole(root, layout.CELLS, cells)
        write_bank(root, scorer)
        inventory.settle(derivation)


def write_bank(root: zarr.Group, scorer: Scorer) -> None:
    """Store the model's statements with their embeddings, so that evidence needs no model."""
    root.create_group(layout.BANK, attributes=scorer.bank.model_dump(mode="json"), overwrite=True)
    write_whole(root, layout.POSITIVE, scorer.positive.astype("<f4"))
    write_whole(root, layout.NEGATIVE, scorer.negative.astype("<f4"))


def write_whole(root: zarr.Group, name: str, values: Pixels | Floats) -> None:
    """Create an array of one chunk. The chunk gets a file even if it holds only zeros."""
    array = ngff.create_array(root, name, values.shape, values.shape, values.dtype.str)
    array.with_config({"write_empty_chunks": True})[:] = values
