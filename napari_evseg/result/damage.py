"""Finding the lost files of a result, and rebuilding those that follow from the others."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from napari_evseg.result import ngff
from napari_evseg.result.derive import refresh
from napari_evseg.result.errors import Damaged
from napari_evseg.result.features import FeatureMap
from napari_evseg.result.files import write_file
from napari_evseg.result.inventory import is_chunk
from napari_evseg.result.mask import Mask
from napari_evseg.result.painting import coverage_in, paint, probability_in
from napari_evseg.result.provenance import Derivation
from napari_evseg.result.scaling import REDUCTIONS, halve
from napari_evseg.result.store import layout
from napari_evseg.result.store.layout import BLOCK, State, has_outputs
from napari_evseg.result.store.store import Store, chunk_name
from napari_evseg.slides.tissue import TISSUE
from src_models.support.stored import patiently
from src_models.windows import Box, Pixels

# Which chunks a result must have, by its other records.
#
# This stands in for the inventory where there is none to trust: in a first-release result, during a
# run and after a crash.


def implied_chunks(store: Store, present: set[str]) -> set[str]:
    """The chunks that the result's records call for, but that are not `present`."""
    found = {f"{layout.POSITIVE}/0/0", f"{layout.NEGATIVE}/0/0"}
    for search in (_by_coverage, _by_states, _by_tissue, _by_cells, _painted, _derived):
        with suppress(Damaged):  # What this search needs is itself reported as lost.
            for name in search(store, present):
                found.add(name)
    return found - present


def _by_coverage(store: Store, present: set[str]) -> Iterator[str]:
    if store.derivation.whole and any(name.startswith(f"{ngff.COVERAGE}/") for name in present):
        yield f"{layout.STATES}/0/0"


def _by_states(store: Store, _: set[str]) -> Iterator[str]:
    states, model = store.read(store.states), store.provenance.model
    ran = np.argwhere(has_outputs(states))
    for row, column in np.unique(ran // BLOCK, axis=0).tolist():
        yield f"{layout.WINDOWS}/{row}/{column}/0"
    if len(ran):
        yield f"{layout.TISSUE}/0/0"
        yield from [f"{layout.FAMILIARITY}/0/0/0"] * model.knows_familiarity
        yield from FeatureMap(store).chunks(states) if model.feature_side else ()


def _by_tissue(store: Store, _: set[str]) -> Iterator[str]:
    # Without tissue detection glass has a density of 1, and what could not be surveyed has any.
    least = 0 if store.provenance.settings.detect_tissue else 1
    is_readable = store.read(store.states) != State.UNREADABLE
    if ((store.read(store.tissue) > least) & is_readable).any():
        yield f"{layout.CELLS}/0/0"


def _by_cells(store: Store, _: set[str]) -> Iterator[str]:
    if (store.cells == TISSUE).any():
        yield f"{layout.TISSUE}/0/0"


def _painted(store: Store, present: set[str]) -> Iterator[str]:
    """Chunks of level 0 that the states call for. States are saved after the pixels."""
    states = store.read(store.states)
    for name, box in _absent(store, present, ngff.COVERAGE, 0):
        is_begun = (states[store.grid.touching(box).slices] != State.PENDING).any()
        if is_begun and coverage_in(store, states, box).any():
            yield name
    for name, box in _absent(store, present, ngff.PROBABILITY, 0):
        if has_outputs(states[(windows := store.grid.touching(box)).slices]).any():
            records, coverage = store.read_windows(windows), coverage_in(store, states, box)
            # Another machine may round the faintest value to 0.
            if probability_in(store, states, box, records, coverage).max() > 1:
                yield name


def _derived(store: Store, present: set[str]) -> Iterator[str]:
    """Chunks of the mask and of coarse levels whose sources hold more than zeros."""
    derivation = store.derivation
    if not derivation.whole:
        return
    composer, lost = Mask(store, revision=derivation.corrections_revision).composer, []
    for pyramid in [ngff.TUMOR, *[ngff.TISSUE_CLASSES] * bool(derivation.legend)]:
        for name, box in _absent(store, present, pyramid, 0):
            has_source = name.removeprefix(f"{pyramid}/") in present or composer.may_hold_tissue(
                box
            )
            is_marked = composer.corrections.touches(box, store.frame.downsample)
            if (has_source or is_marked) and not derivation.awaits_lesson:  # Or all is drawn again.
                tumor, classes, _ = composer.compose(box, with_classes=pyramid != ngff.TUMOR)
                lost += [name] * bool((tumor if classes is None else classes).any())
    for pyramid in layout.pyramid_names(bool(derivation.legend)):
        for level in range(1, len(store.shapes)):
            for name, box in _absent(store, present, pyramid, level):
                finer = box.scaled(2) & Box(0, 0, *store.shapes[level - 1])
                cells = finer.coarsened(ngff.CHUNK).cells()
                sources = {chunk_name(pyramid, level - 1, *cell) for cell in cells}
                if sources & present:
                    values = store.read(store.pyramids[pyramid][level - 1], finer)
                    lost += [name] * bool(halve(values, REDUCTIONS[pyramid]).any())
    if store.derivation == derivation:  # Or a writer was at work, and is not done with them.
        yield from lost


def _absent(store: Store, present: set[str], pyramid: str, level: int) -> Iterator[tuple[str, Box]]:
    """The name and the box of each chunk of a level that has no file."""
    for box in Box(0, 0, *store.shapes[level]).cut(ngff.CHUNK, ngff.CHUNK):
        name = chunk_name(pyramid, level, box.top // ngff.CHUNK, box.left // ngff.CHUNK)
        if name not in present:
            yield name, box


# Finding the files of a result that are missing, cut short or changed.


def lost_files(store: Store, *, thorough: bool = False) -> set[str]:
    """The paths, within the result, of all files that are missing, cut short or changed.

    A `thorough` search reads every chunk. Otherwise their sizes are compared.
    """
    return lost_metadata(store) | lost_chunks(store, thorough=thorough)


def lost_metadata(store: Store) -> set[str]:
    """The files that describe groups and arrays, and are missing or not JSON."""
    made = store.provenance, store.has_classes
    needed = set(layout.metadata_names(*made))
    optional = {f"{array}/.zattrs" for array in layout.array_names(*made)}
    lost = set()
    for name in needed | optional:
        try:
            json.loads(patiently((store.path / name).read_bytes))
        except (OSError, ValueError) as error:
            if name in needed or not isinstance(error, FileNotFoundError):
                lost.add(name)
    return lost


def lost_chunks(store: Store, *, thorough: bool = False) -> set[str]:
    inventory = store.inventory
    inventory.reload()
    while True:
        inventory.implied, present = frozenset(), set()
        if not inventory.is_exact:
            present = chunks_on_disk(store)
            inventory.implied = frozenset(implied_chunks(store, present))
        names = present | inventory.names
        lost = {name for name in names if not inventory.accepts_file(name)}
        suspects = names if thorough else store.files.refused
        lost |= {name for name in suspects - lost if not _is_readable(store, name)}
        if not lost or not inventory.reload():  # Or another program has written meanwhile.
            return lost


def chunks_on_disk(store: Store) -> set[str]:
    names = set()
    for array in layout.array_names(store.provenance, has_classes=True):
        for folder, _, files in os.walk(store.path / array):
            inside = os.path.relpath(folder, store.path).replace(os.sep, "/")
            names |= {f"{inside}/{file}" for file in files if is_chunk(file)}
    return names


def _is_readable(store: Store, name: str) -> bool:
    with suppress(Damaged, OSError, RuntimeError, ValueError):
        if (data := store.files.checked(name)) and not store.inventory.is_exact:
            ngff.COMPRESSOR.decode(data)  # There is no checksum to go by.
        return True
    store.files.refused |= {name}
    return False


# Rebuilding the lost parts of a result that follow from its other parts.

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
