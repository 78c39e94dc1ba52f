"""The drawn example as a calibrated, pyramidal TIFF."""

from pathlib import Path

import numpy as np
import platformdirs
import tifffile

from napari_evseg.example.canvas import MPP
from napari_evseg.example.drawing import draw_example
from napari_evseg.example.mark import DESCRIPTION, TITLE, is_example
from src_models.errors import writing
from src_models.support.stored import replacing

_DOWNSAMPLES = 1, 2, 4, 8
_CACHE_FOLDER = "example-1"
"""Count it up when the drawing changes, or users keep seeing the old one."""


def write_example(path: Path) -> Path:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, draft.open("wb") as file, tifffile.TiffWriter(file) as tiff:
            picture = draw_example()
            for downsample in _DOWNSAMPLES:
                tiff.write(
                    np.asarray(picture.reduce(downsample)),
                    photometric="rgb",
                    tile=(256, 256),
                    compression="jpeg",
                    compressionargs={"level": 90},
                    subfiletype=int(downsample > 1),
                    resolution=(1e4 / MPP / downsample,) * 2,
                    resolutionunit="CENTIMETER",
                    description=DESCRIPTION,
                    metadata=None,
                )
    return path


def cached_example() -> Path:
    """The example's file in the user's cache folder. It is drawn the first time."""
    cache = platformdirs.user_cache_path("napari-evseg", appauthor=False)
    path = cache / _CACHE_FOLDER / f"{TITLE}.tif"
    return path if is_example(path) else write_example(path)
