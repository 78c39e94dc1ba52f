"""Finding the files of a result that are missing, cut short or changed."""

import json
import os
from contextlib import suppress

from napari_evseg.results.implied import implied_chunks
from napari_evseg.store import layout, ngff
from napari_evseg.store.faults import Damaged
from napari_evseg.store.inventory import is_chunk
from napari_evseg.store.store import Store
from src_models.support.stored import patiently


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
