import yaozarrs
import zarr
from ome_zarr_models.v04.image import Image
from ome_zarr_models.v04.image_label import ImageLabel


def assert_valid_ome_zarr(path):
    """Each validator misses faults that the other finds."""
    root = zarr.open_group(path, mode="r")
    names = Image.from_zarr(root).labels.attributes.labels
    assert names == ["tumor", "coverage", *(["classes"] if "labels/classes" in root else [])]
    for name in names:
        assert ImageLabel.from_zarr(root["labels"][name]).attributes.image_label
    yaozarrs.validate_zarr_store(str(path))
