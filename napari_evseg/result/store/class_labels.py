"""Adding `labels/classes` to a result, and taking it away again."""

import shutil

from napari_evseg.result import ngff
from napari_evseg.result.classes import Legend
from napari_evseg.result.provenance import Derivation
from napari_evseg.result.store import layout
from napari_evseg.result.store.store import Store

_LIST_OF_LABELS = "labels/.zattrs"


def describe_classes(store: Store, legend: Legend) -> None:
    """Write the metadata of the classes, and list them among the labels if there are any."""
    files = layout.metadata_files(store.provenance, Derivation(threshold=0.5, legend=legend))
    for name in (
        *(name for name in files if name.startswith(ngff.TISSUE_CLASSES)),
        _LIST_OF_LABELS,
    ):
        store.files.put(name, files[name])


def remove_classes(store: Store) -> None:
    """Delete the classes, if the result has any. Call this once its derivation names none."""
    if not (folder := store.path / ngff.TISSUE_CLASSES).exists():
        return
    describe_classes(store, ())
    for name in store.inventory.names:
        if name.startswith(ngff.TISSUE_CLASSES):
            store.inventory.forget(name)
    store.settle()  # First, or a reader would take the chunks for lost.
    shutil.rmtree(folder, ignore_errors=True)  # What Windows holds open goes the next time.
