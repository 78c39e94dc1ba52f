"""Writing a patch folder."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from napari_evseg.patches.cutting import cut_patches
from napari_evseg.patches.sources import (
    Choices,
    LabelledSlide,
    check_choices,
    find_sources,
    read_source,
)
from napari_evseg.shapes.account import counted
from napari_evseg.slides.resampling import ResampledSlide
from napari_evseg.store.frames import MaskFrame
from src_models.config import MAX_MPP, MIN_MPP
from src_models.errors import EvsegError, writing
from src_models.support.progress import Fractions, Steps, staged
from src_models.support.stored import replacing_folder

_TABLE, _MARKER = "patches.csv", ".evseg-patches"
_COLUMNS = ("image", "organ", "case", "mpp", "tissue", "area", "x", "y")
_AREA_SIDE = 2
"""Patches along the side of an area. With few cases, validation gets whole areas."""


@dataclass(frozen=True)
class Layout:
    """The patches' microns per pixel, their side in pixels, and the organ to file them under."""

    mpp: float
    side: int
    organ: str = "unknown"


@dataclass
class PatchTotals:
    """What a patch folder holds. `damaged` counts the patches with unreadable parts."""

    patches: int = 0
    cases: int = 0
    tumor_mm2: float = 0
    background_mm2: float = 0
    damaged: int = 0
    read: list[str] = field(default_factory=list)
    """What each annotation file held."""
    warnings: list[str] = field(default_factory=list)

    def summary(self) -> str:
        return (
            f"{self.patches:,} patches of {counted(self.cases, 'slide{s}')}, with "
            f"{self.tumor_mm2:.3f} mm² labelled as tumor and "
            f"{self.background_mm2:.3f} mm² as not tumor."
        )


def write_patches(
    arguments: Sequence[str], out: Path, choices: Choices, layout: Layout, *, overwrite: bool
) -> Steps[PatchTotals]:
    """Cut corrected results, or slides with annotation files, into the patch folder `out`."""
    if not MIN_MPP <= layout.mpp <= MAX_MPP:
        raise EvsegError(
            f"{out}: give the patches between {MIN_MPP} and {MAX_MPP} microns per pixel "
            "(--patch-mpp)."
        )
    with writing(out):
        is_taken = out.is_file() or (out.is_dir() and any(out.iterdir()))
        if is_taken and not (overwrite and (out / _MARKER).exists()):
            remedy = ", or replace it (--overwrite)" * (out / _MARKER).exists()
            raise EvsegError(f"{out}: is not empty. Choose another folder (--out){remedy}.")
    sources = find_sources(arguments)
    check_choices(sources, choices)
    totals, organ = PatchTotals(), _plain(layout.organ)
    rows: dict[str, list[object]] = {}
    cases: dict[str, str] = {}
    with writing(out), replacing_folder(out) as draft:
        for kind in ("image", "mask", "ignore"):
            (draft / organ / kind).mkdir(parents=True)
        for source in sources:
            labelled = yield from read_source(source, choices)
            totals.read += labelled.read
            totals.warnings += labelled.warnings
            with labelled.slide as slide:
                if slide.fingerprint in cases:
                    raise EvsegError(
                        f"{source.path}: its slide, {slide.path.name}, is given twice. "
                        "Keep the source with the latest labels."
                    )
                case = cases[slide.fingerprint] = (
                    f"{_plain(slide.path.stem)}-{slide.fingerprint[:6]}"
                )
                work = _write(labelled, case, draft / organ, layout, totals, rows)
                yield from staged(f"Cutting {slide.path.name}", work)
        if not rows:
            raise EvsegError(
                f"{arguments[0]}: no tissue is labelled. Correct or review some first."
            )
        with (draft / _TABLE).open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows([_COLUMNS, *rows.values()])
        (draft / _MARKER).touch()
    totals.cases = len({row[_COLUMNS.index("case")] for row in rows.values()})
    return totals


def _write(
    source: LabelledSlide,
    case: str,
    folder: Path,
    layout: Layout,
    totals: PatchTotals,
    rows: dict[str, list[object]],
) -> Fractions[None]:
    frame = MaskFrame(layout.mpp, ResampledSlide(source.slide, layout.mpp).downsample)
    for share, patch in cut_patches(source, layout.mpp, layout.side):
        if patch and not patch.ignored.all():
            row, column = patch.cell
            name = f"{case}_{row}_{column}.png"
            for kind, values in (
                ("image", patch.pixels),
                ("mask", patch.tumor),
                ("ignore", patch.ignored),
            ):
                stored = values if kind == "image" else values.view("u1") * 255
                Image.fromarray(stored).save(folder / kind / name, compress_level=2)
            rows[name] = [
                *(f"{folder.name}/image/{name}", folder.name, case, layout.mpp),
                "tumor" if patch.tumor.any() else "background",
                f"{row // _AREA_SIDE}_{column // _AREA_SIDE}",
                *map(round, frame.to_slide((row * layout.side, column * layout.side)).tolist()),
            ]
            totals.patches += 1
            totals.tumor_mm2 += int(patch.tumor.sum()) * frame.pixel_area_mm2
            totals.background_mm2 += (
                int((~patch.tumor & ~patch.ignored).sum()) * frame.pixel_area_mm2
            )
        totals.damaged += bool(patch and patch.has_holes)
        yield share


def _plain(name: str) -> str:
    """A name without the characters that are unfit for a file name or a CSV cell."""
    return re.sub(r"[^\w -]+", "_", name).strip(" -_")[:48] or "unnamed"
