"""The training patches, decoded once into a temporary file, so that a crop reads only itself."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from src_models.errors import writing
from src_models.windows import Pixels
from training.data.augmentation import FieldColours, colours_of
from training.data.patch import Patch, resampled, resized_labels

_AT_ONCE = 16
_PLANES = 4  # red, green, blue and the labels


class CachedPatch(NamedTuple):
    """A decoded patch. Its arrays are views of the cache's file."""

    image: Pixels
    labels: Pixels
    mpp: float
    colours: FieldColours


class PatchCache:
    """Holds each patch at about `finest_mpp` or coarser. Its file is deleted with it."""

    def __init__(self, patches: list[Patch], finest_mpp: float, folder: Path | None = None) -> None:
        self.patches = patches
        entries = []
        where = folder or Path(tempfile.gettempdir())
        with writing(where), tempfile.TemporaryFile(dir=where) as file:
            for image, labels, mpp in _decoded(patches, finest_mpp):
                entries.append((file.tell(), labels.shape, mpp, colours_of(image)))
                file.write(image.tobytes() + labels.tobytes())
            file.flush()
            stored = np.asarray(np.memmap(file, np.uint8, "r"))
        self._fields: dict[str, CachedPatch] = {}
        for patch, (start, shape, mpp, colours) in zip(patches, entries, strict=True):
            planes = stored[start : start + _PLANES * shape[0] * shape[1]].reshape(_PLANES, *shape)
            self._fields[patch.name] = CachedPatch(
                planes[:3].reshape(*shape, 3), planes[3], mpp, colours
            )

    def __getitem__(self, patch: Patch) -> CachedPatch:
        return self._fields[patch.name]


def _decoded(patches: list[Patch], finest_mpp: float) -> Iterator[tuple[Pixels, Pixels, float]]:
    def decode(patch: Patch) -> tuple[Pixels, Pixels, float]:
        picture, labels = patch.read()
        # A slight reduction would only blur it, as each crop is resampled again.
        if patch.mpp > finest_mpp / 1.5:
            return np.asarray(picture), labels, patch.mpp
        picture = resampled(picture, patch.mpp / finest_mpp)
        return np.asarray(picture), resized_labels(labels, picture.size), finest_mpp

    with ThreadPoolExecutor(4) as pool:
        for start in range(0, len(patches), _AT_ONCE):
            yield from pool.map(decode, patches[start : start + _AT_ONCE])
