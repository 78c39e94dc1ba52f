"""What we rely on in dask and zarr beyond their documented names. An upgrade may break these."""

import numpy as np
import pytest
import zarr

from napari_evseg.result import ngff
from napari_evseg.result.errors import Damaged
from napari_evseg.result.store.files import CheckedStore
from napari_evseg.result.store.inventory import Inventory
from napari_evseg.slides.readers.ome_zarr import chunk_key
from napari_evseg.slides.tiles import TiledArray, owner_of


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_chunk_key_names_the_chunks_file(tmp_path, zarr_format):
    options = {"shape": (4, 6), "chunks": (2, 2), "dtype": "u1", "zarr_format": zarr_format}
    array = zarr.create_array(tmp_path, **options)
    array[2:, 4:] = 1
    assert (tmp_path / chunk_key(array, (1, 2))).is_file()
    assert not (tmp_path / chunk_key(array, (0, 2))).exists()


def test_zarr_reads_and_writes_every_chunk_through_our_store(tmp_path):
    (tmp_path / "evseg").mkdir()
    inventory = Inventory(tmp_path)
    root = zarr.create_group(CheckedStore(tmp_path, inventory, read_only=False), zarr_format=2)
    array = ngff.create_array(root, "a", (2, 2), (2, 2))
    array[:] = 1
    assert inventory.names == {"a/0/0"}
    (tmp_path / "a/0/0").unlink()
    with pytest.raises(Damaged, match="a/0/0 is missing"):
        array[:]
    with pytest.raises(ValueError, match="only for reading"):
        CheckedStore(tmp_path, inventory, read_only=True).put("a/0/0", b"")


def test_a_dask_array_keeps_its_source_and_so_its_owner():
    array = TiledArray((4, 4), 4, lambda *_: np.ones((4, 4), np.uint8), "a slide").as_dask()
    assert owner_of(array) == "a slide"
    assert [owner_of(other) for other in (array + 1, array.compute(), None)] == [None] * 3
