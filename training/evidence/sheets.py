"""Contact sheets: each patch beside its translucent mask overlay."""

import hashlib
import json
import shutil
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import chain, cycle, islice, zip_longest
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from src_models.config import TUMOR
from src_models.errors import EvsegError, writing
from training.data.augmentation import FAULTS, add_artifact
from training.data.patch import Patch, resampled, resized_labels
from training.evidence.records import record_schema

PER_SHEET = 4
SIDE, CAPTION, GAP = 384, 24, 6
ARTIFACT_MPP = 1.4
_TINT = np.array([0, 255, 60])

T = TypeVar("T")


def write_sheets(patches: list[Patch], out: Path, *, count: int, artifacts: int) -> int:
    """Write sheets of `count` patches with tumor, then of `artifacts` altered copies.

    Returns the number of sheets.
    """
    if out.is_dir() and any(out.iterdir()):
        raise EvsegError(f"{out}: holds other files. Give --out a new or empty folder.")
    chosen = varied_order(patches)[:count]
    entries = [(patch, "") for patch in chosen]
    entries += islice(zip(cycle(chosen), cycle(FAULTS)), artifacts)
    starts = range(0, len(entries), PER_SHEET)
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        for number, start in enumerate(starts, 1):
            _sheet(entries[start : start + PER_SHEET], start).save(out / f"sheet-{number:03}.png")
        shutil.copyfile(Path(__file__).with_name("instruction.md"), out / "instruction.md")
        (out / "schema.json").write_text(json.dumps(record_schema(), indent=1), encoding="utf-8")
    return len(starts)


def varied_order(patches: list[Patch]) -> list[Patch]:
    """Order the patches with tumor so that organs and sources take turns, and cases in them."""
    with_tumor = [patch for patch in patches if patch.holds_tumor]
    with_tumor.sort(key=lambda patch: hashlib.sha256(patch.name.encode()).digest())
    by_case = take_turns(with_tumor, lambda patch: patch.unit)
    return take_turns(by_case, lambda patch: (patch.organ, patch.source))


def take_turns(items: Iterable[T], group_of: Callable[[T], Hashable]) -> list[T]:
    """Interleave the groups of items. Groups, and the items in each, keep their order."""
    groups = defaultdict(list)
    for item in items:
        groups[group_of(item)].append(item)
    return [item for item in chain(*zip_longest(*groups.values())) if item is not None]


def _sheet(entries: list[tuple[Patch, str]], first: int) -> Image.Image:
    cell = 2 * SIDE + 3 * GAP, SIDE + CAPTION + GAP
    sheet = Image.new("RGB", (2 * cell[0], -(-len(entries) // 2) * cell[1]), "white")
    for place, (patch, artifact) in enumerate(entries):
        left, top = place % 2 * cell[0], place // 2 * cell[1]
        # The id does not tell which artifact was added.
        name = f"{patch.name}#{first + place + 1}" if artifact else patch.name
        ImageDraw.Draw(sheet).text((left, top + 2), name, "black", ImageFont.load_default(18))
        for column, picture in enumerate(_pictures(patch, artifact, first + place)):
            sheet.paste(picture, (left + column * (SIDE + GAP), top + CAPTION))
    return sheet


def _pictures(patch: Patch, artifact: str, seed: int) -> tuple[Image.Image, Image.Image]:
    image, labels = patch.read()
    if artifact:
        pixels = np.asarray(resampled(image, patch.mpp / ARTIFACT_MPP))
        image = Image.fromarray(add_artifact(pixels, artifact, np.random.default_rng(seed))[0])
    image = resampled(image, SIDE / max(image.size))
    tumor = resized_labels(labels, image.size) == TUMOR
    overlay = np.array(image)
    overlay[tumor] = 0.78 * overlay[tumor] + 0.22 * _TINT
    overlay[tumor & ~ndimage.binary_erosion(tumor, border_value=1)] = _TINT
    return image, Image.fromarray(overlay)
