"""A result's nuclei: which fields of the slide are to be counted, and what was found in them.

They follow from the slide alone, so no edit or lesson changes them. `evseg/nuclei.json` holds the
plan, and names a folder with one file for each tile of fields. A tile says which of its fields
have been counted, so a lost or damaged one reads as not counted yet, and never as empty.
"""

import base64
import math
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import IntEnum
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from napari_evseg.result.errors import Busy, Damaged, reading
from napari_evseg.result.library import find_provenance
from napari_evseg.result.records.provenance import SlideIdentity
from napari_evseg.result.store.layout import KEY
from src_models.errors import EvsegError, writing
from src_models.support.stored import Document, Locked, file_lock, replacing
from src_models.windows import Box, Pixels

FIELD_MICRONS, TILE = 128, 16
"""The side of a field, and the fields along the side of a tile."""
NUCLEUS = np.dtype([("field", "<i4"), ("x", "<f4"), ("y", "<f4"), ("kind", "u1")])
"""Fields are numbered row by row over the slide. x and y are level-0 pixels."""
Nuclei = NDArray[np.void]
Weights = NDArray[np.int32]
"""For each field: how many it stands for, or `NOT_DRAWN`, or 0 if it holds no tissue."""
NOT_DRAWN = -1
NOT_COUNTED, COUNTED, UNREADABLE = range(3)
"""The states of a field."""
_PLAN, _FOLDER = f"{KEY}/nuclei.json", f"{KEY}/nuclei"
_AFRESH = "Count the cells again with `evseg cells --fresh`."


class Kind(IntEnum):
    """What a nucleus looks like, wherever it lies."""

    LYMPHOCYTE = 0
    EPITHELIAL = 1
    STROMAL = 2
    DOUBTFUL = 3
    """A lymphocyte, unless it lies in a tumor, where it is likelier to be epithelial."""


def _token() -> str:
    return uuid.uuid4().hex[:8]


class Plan(Document):
    """Where a result's nuclei come from, and the weight of each field."""

    detector: str = ""
    """The fingerprint of its weights. It is empty if the cells were imported."""
    imported: str = ""
    """The name of their file."""
    has_classes: bool = True
    """False if imported cells had none, so that nothing is known of lymphocytes."""
    warnings: tuple[str, ...] = ()
    sample: tuple[int, int] = (0, 0)
    """The number of fields and the seed of the last draw."""
    packed_weights: str = ""
    folder: str = Field(default_factory=_token, pattern="^[0-9a-f]{8}$")
    stamp: str = ""
    """New at each save, so that whatever was worked out from the nuclei is seen to be old."""

    def with_weights(self, weights: Weights) -> Self:
        packed = base64.b64encode(zlib.compress(weights.astype("<i4").tobytes()))
        return self.model_copy(update={"packed_weights": packed.decode()})


class NucleusStore:
    """Reads and writes the nuclei of one result. Get it from `Result.nuclei`."""

    def __init__(self, result: Path, slide: SlideIdentity) -> None:
        self._result = result
        self.side = FIELD_MICRONS / np.array([slide.mpp_x, slide.mpp_y])
        """A field's width and height in level-0 pixels."""
        columns, rows = map(math.ceil, (slide.width, slide.height) / self.side)
        self.grid = Box(0, 0, rows, columns)
        self.tiles = self.grid.cut(TILE, TILE)

    @property
    def version(self) -> str:
        """A text that changes whenever the plan is saved."""
        with suppress(OSError):
            return str(zlib.crc32((self._result / _PLAN).read_bytes()))
        return ""

    def read_plan(self) -> Plan | None:
        """Return None if no count was ever begun. A lost plan raises `Damaged`."""
        if not (self._result / _PLAN).exists() and not any(self._result.glob(f"{_FOLDER}/*/*")):
            return None
        try:
            return Plan.read(self._result / _PLAN, _AFRESH)
        except EvsegError as error:
            raise Damaged(str(error)) from error

    def weights(self, plan: Plan) -> Weights:
        with reading(self._result, _AFRESH, _PLAN):
            try:
                data = zlib.decompress(base64.b64decode(plan.packed_weights))
            except zlib.error as error:
                raise ValueError(error) from error
            return np.frombuffer(data, "<i4").reshape(self.grid.shape).copy()

    def read_tile(self, plan: Plan, tile: Box) -> tuple[Pixels, Nuclei]:
        """Return the states of a tile's fields, and their nuclei."""
        lost = OSError, ValueError, KeyError, EOFError, RuntimeError, BadZipFile, zlib.error
        with suppress(*lost), self._file(plan, tile).open("rb") as file, np.load(file) as stored:
            return stored["states"].reshape(tile.shape), stored["nuclei"]
        return np.zeros(tile.shape, np.uint8), np.empty(0, NUCLEUS)

    def states(self, plan: Plan) -> Pixels:
        states = np.zeros(self.grid.shape, np.uint8)
        for tile in self.tiles:
            states[tile.slices] = self.read_tile(plan, tile)[0]
        return states

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the nuclei for writing. The mask can be edited meanwhile."""
        with ExitStack() as held:
            try:
                with writing(self._result):
                    held.enter_context(file_lock(self._result / f"{_FOLDER}.lock", patience=1))
            except Locked as remedy:
                raise Busy(f"{self._result}: its cells are being counted. {remedy}") from None
            yield

    def write_tile(self, plan: Plan, tile: Box, states: Pixels, nuclei: Nuclei) -> None:
        path = self._file(plan, tile)
        with writing(self._result):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as draft, draft.open("wb") as file:
                np.savez_compressed(file, states=states, nuclei=nuclei)

    def write_plan(self, plan: Plan) -> None:
        """Save a plan, and delete the nuclei of any other."""
        with writing(self._result):
            plan.model_copy(update={"stamp": _token()}).write(self._result / _PLAN)
        for folder in self._result.glob(f"{_FOLDER}/*"):
            if folder.name != plan.folder:
                shutil.rmtree(folder, ignore_errors=True)

    def _file(self, plan: Plan, tile: Box) -> Path:
        # Named by a number, as chunks are, so that a cached table notices its loss.
        return self._result / _FOLDER / plan.folder / str(tile.top * self.grid.right + tile.left)


def copy_nuclei(source: Path, target: Path, slide: SlideIdentity) -> None:
    """Give a new result of `slide` the nuclei of the one that it replaces, if they fit."""
    old = made.slide if (made := find_provenance(source)) else None
    if old and old.is_same_slide(slide) and old.pixel_size == slide.pixel_size:
        with suppress(FileNotFoundError):
            shutil.copytree(source / _FOLDER, target / _FOLDER)
            shutil.copyfile(source / _PLAN, target / _PLAN)
