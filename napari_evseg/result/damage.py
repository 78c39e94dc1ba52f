"""Finding the lost files of a result, and deriving again those that follow from the others.

A file is lost if it is missing, cut short or changed. Primary files come from the slide or the
model, and a result that has lost one must be segmented again. All others but the log are derived.
"""

import json
import os
from collections.abc import Collection
from contextlib import suppress

from napari_evseg.result import legacy, ngff, pyramids
from napari_evseg.result.drawing.deriving import mark_unfinished, refresh
from napari_evseg.result.drawing.painting import paint
from napari_evseg.result.errors import RESTORE, Damaged
from napari_evseg.result.records.provenance import Derivation
from napari_evseg.result.store import layout
from napari_evseg.result.store.inventory import is_chunk
from napari_evseg.result.store.store import Store
from src_models.support.stored import patiently
from src_models.windows import Box

_PRIMARY_ARRAYS = layout.WINDOWS, layout.FEATURES, layout.TISSUE, layout.CELLS, layout.BANK
_PRIMARY_METADATA = f"{layout.BANK}/.zattrs", *(f"{name}/.zarray" for name in layout.SURVEYED)


def is_primary(name: str) -> bool:
    """Whether it takes the slide or the model to make a file again."""
    return name.startswith(_PRIMARY_ARRAYS) if is_chunk(name) else name in _PRIMARY_METADATA


def can_mend(lost: Collection[str]) -> bool:
    """Whether `mend` would bring any of these files back."""
    has_sources = not any(map(is_primary, lost))
    return any(has_sources or not (is_chunk(name) or is_primary(name)) for name in lost)


def lost_files(store: Store, *, thorough: bool = False) -> set[str]:
    """Return the paths, within the result, of all lost files.

    A `thorough` search reads every chunk. Otherwise their sizes are compared.
    """
    return _lost_metadata(store) | _lost_chunks(store, thorough=thorough)


def recover(store: Store) -> None:
    """List a locked result's chunks afresh, if its inventory is unsettled or missing."""
    if store.inventory.is_exact:
        return
    _rewrite_metadata(store)
    _ = store.derivation
    lost = _lost_chunks(store, thorough=True)
    # Such a loss may hide others, which a list that is saved now would never name.
    if not store.inventory.is_complete and (primary := sorted(filter(is_primary, lost))):
        raise Damaged(f"{store.path}: is damaged (its file {primary[0]} is lost). {RESTORE}")
    for draft in store.path.rglob("*.partial"):  # A kill leaves them.
        draft.unlink()
    store.inventory.start_over(_chunks_on_disk(store) - lost, lost)


def mend(store: Store) -> set[str]:
    """Derive the lost files of a locked result again, and return the chunks that stay lost.

    While a primary file is lost, no chunk is touched.
    """
    _rewrite_metadata(store)
    lost = _lost_chunks(store, thorough=True)
    if not lost or any(map(is_primary, lost | _lost_metadata(store))):
        return lost
    store.log.read()  # Fail now, since a chunk that has been discarded is no longer missed.
    states = store.recorded_states() if layout.STATES_CHUNK in lost else store.read_states()
    boxes = pyramids.by_chunk(box for name in lost if (box := _to_paint(store, name)))
    mark_unfinished(store)
    for name in lost:
        store.discard(name)
    if boxes:
        paint(store, states, boxes, states)
    refresh(store)
    return set()


def _to_paint(store: Store, chunk: str) -> Box | None:
    """Return the pixels to paint for a lost chunk. None if it follows from level 0."""
    if chunk.startswith((layout.STATES, layout.FAMILIARITY)):
        return store.grid.image
    array, row, column = chunk.rsplit("/", 2)
    painted = (layout.level_name(name, 0) for name in layout.painted_names(store.provenance))
    box = Box.cell(int(row), int(column)).scaled(pyramids.CHUNK) & store.grid.image
    return box if array in painted else None


def _lost_metadata(store: Store) -> set[str]:
    """Return the files that describe groups and arrays, and are missing or not JSON."""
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


def _rewrite_metadata(store: Store) -> None:
    names = {name for name in _lost_metadata(store) if not is_primary(name)}
    derivation = store.inventory.derivation
    if derivation is None:  # The threshold, and which edits the mask shows, are then not known.
        names.discard(layout.DERIVATION)
    if not names:
        return
    with suppress(Damaged):
        derivation = derivation or store.derivation
    files = layout.metadata_files(store.provenance, derivation or Derivation(threshold=0.5))
    for name in names:
        ngff.write_file(store.path / name, files.get(name, b"{}"))


def _lost_chunks(store: Store, *, thorough: bool) -> set[str]:
    inventory = store.inventory
    inventory.reload()
    while True:
        present = set() if inventory.is_exact else _chunks_on_disk(store)
        if not inventory.is_complete:
            legacy.infer_inventory(store, present)
        names = present | inventory.names
        lost = {name for name in names if not inventory.accepts_file(name)}
        suspects = names if thorough else store.files.refused
        lost |= {name for name in suspects - lost if not _is_readable(store, name)}
        if not lost or not inventory.reload():  # Or another program has written meanwhile.
            return lost


def _chunks_on_disk(store: Store) -> set[str]:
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
