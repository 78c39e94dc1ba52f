"""Opening a result's store, to read it or to write it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_evseg.result.damage import recover
from napari_evseg.result.errors import Damaged
from napari_evseg.result.library import read_provenance
from napari_evseg.result.store.files import ARRAYS, holding
from napari_evseg.result.store.store import Store
from src_models.errors import writing


def open_store(path: Path) -> Store:
    """Open a result of any release for reading."""
    return Store(path, read_provenance(path))


@contextmanager
def locked(path: Path, patience: float = 1) -> Iterator[Store]:
    """Open a result for writing, under its lock, or raise `Busy` after `patience` seconds.

    After an unforeseen failure its inventory stays unsettled, as after a crash.
    """
    read_provenance(path)  # The lock would leave files in a folder that is no result.
    with writing(path), holding(path, ARRAYS, patience):
        store = Store(path, read_provenance(path), writable=True)
        recover(store)
        try:
            yield store
        except (GeneratorExit, Damaged):  # No write was under way, so the checksums still hold.
            store.settle()
            raise
        store.settle()
