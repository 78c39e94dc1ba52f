"""Rebuilding the lost parts of a result that follow from its other parts."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from napari_evseg.maps.derive import refresh
from napari_evseg.maps.painting import paint
from napari_evseg.results.audit import chunks_on_disk, lost_chunks, lost_files, lost_metadata
from napari_evseg.store import layout, ngff
from napari_evseg.store.faults import Damaged
from napari_evseg.store.files import write_file
from napari_evseg.store.provenance import Derivation
from napari_evseg.store.store import Store
from napari_evseg.store.window_records import BLOCK, State, has_outputs
from src_models.windows import Box, Pixels

STATES_CHUNK, TISSUE_CHUNK = f"{layout.STATES}/0/0", f"{layout.TISSUE}/0/0"
_DERIVATION = f"{ngff.TUMOR}/.zattrs"
_PERMANENT = layout.WINDOWS, layout.FEATURES, layout.CELLS, layout.BANK


@dataclass(frozen=True)
class Repairs:
    """The files that `mend` rebuilt and those that stay lost, by their paths in the result."""

    rebuilt: frozenset[str] = frozenset()
    lost: frozenset[str] = frozenset()


def may_be_rebuilt(name: str) -> bool:
    """Whether a lost file follows from the others, with no need of the slide or the model."""
    is_layout = name.endswith((".zgroup", ".zattrs")) and name != f"{layout.BANK}/.zattrs"
    is_layout |= name in (f"{layout.WINDOWS}/.zarray", f"{layout.FEATURES}/.zarray")
    return is_layout or not name.startswith(_PERMANENT)


def mend(store: Store, *, thorough: bool = False) -> Repairs:
    """Rebuild the lost files that follow from others. `store` must be locked.

    A damaged file is deleted only if it can be made again.
    """
    metadata = lost_metadata(store)
    _restore_metadata(store, set(filter(may_be_rebuilt, metadata)))
    chunks = lost_chunks(store, thorough=thorough)
    if store.inventory.is_kept and not store.inventory.is_exact:
        for draft in store.path.rglob("*.partial"):  # A kill leaves them.
            draft.unlink()
        store.inventory.start_over(chunks_on_disk(store) - chunks, chunks)
    if not metadata and not chunks:
        return Repairs()
    for rebuild in (_rebuild_tissue, _repaint):
        with suppress(Damaged):  # It needs a part that is lost for good.
            rebuild(store, chunks)
    lost = lost_files(store)
    return Repairs(frozenset((metadata | chunks) - lost), frozenset(lost))


def states_by_records(store: Store) -> Pixels:
    """Work out each window's state again, from its stored record and its tissue."""
    states = np.where(store.read(store.tissue) > 0, State.PENDING, State.GLASS).astype(np.uint8)
    for windows in store.grid.windows.cut(BLOCK, BLOCK):
        if store.has_chunk(f"{layout.WINDOWS}/{windows.top // BLOCK}/{windows.left // BLOCK}/0"):
            recorded = store.read_windows(windows)["state"]
            np.copyto(states[windows.slices], recorded, where=has_outputs(recorded))
    return states


def _restore_metadata(store: Store, names: set[str]) -> None:
    derivation = store.inventory.derivation
    if derivation is None:  # The threshold, and which edits the mask shows, are then not known.
        names = names - {_DERIVATION}
    if not names:
        return
    with suppress(Damaged):
        derivation = derivation or store.derivation
    files = layout.metadata_files(store.provenance, derivation or Derivation(threshold=0.5))
    for name in names:
        write_file(store.path / name, files.get(name, b"{}"))


def _rebuild_tissue(store: Store, lost: set[str]) -> None:
    """Restore which windows have tissue, if the result is finished.

    Their densities are lost, but those only put the work in order.
    """
    if TISSUE_CHUNK in lost and STATES_CHUNK not in lost:
        states = store.read(store.states)
        if not (states == State.PENDING).any():
            store.tissue[:] = has_outputs(states).view(np.uint8)


def _repaint(store: Store, lost: set[str]) -> None:
    """Level 0 is painted from the windows' records, and all else is derived from level 0."""
    grid, lost = store.grid, {name for name in lost - {TISSUE_CHUNK} if may_be_rebuilt(name)}
    if not lost:
        return
    states = states_by_records(store) if STATES_CHUNK in lost else store.read(store.states)
    changed = [grid.windows] if any(name.startswith("evseg/") for name in lost) else []
    for name in lost:
        array, row, column = name.rsplit("/", 2)
        if array in (layout.level_name(ngff.PROBABILITY, 0), layout.level_name(ngff.COVERAGE, 0)):
            changed.append(grid.touching(Box.cell(int(row), int(column)).scaled(ngff.CHUNK)))
    _check_sources(store, changed)
    store.derivation = store.derivation.model_copy(update={"whole": False})
    for name in lost:
        store.discard(name)
    if changed:
        paint(store, states, changed)
    refresh(store)


def _check_sources(store: Store, changed: list[Box]) -> None:
    """Raise now if painting would, since a chunk that was discarded is no longer missed."""
    store.log.read()
    for windows in changed:
        _ = store.cells
        around = store.grid.touching(store.grid.extent(windows))
        for part in around.cut(4 * BLOCK, 4 * BLOCK):
            store.read_windows(part)
