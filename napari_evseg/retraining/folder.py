"""Writing labelled slides and results as a patch folder, which training reads."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from napari_evseg.annotations.contents import counted
from napari_evseg.result.pyramids import Cell
from napari_evseg.result.records.frames import MaskFrame
from napari_evseg.retraining import cutting
from napari_evseg.retraining.cutting import Cutter
from napari_evseg.retraining.finding import find_sources, means_slides
from napari_evseg.retraining.labels import LabelChoices, LabelSource, check_choices, read_source
from src_models.config import MAX_MPP, MIN_MPP
from src_models.errors import EvsegError, writing
from src_models.evseg.bundle import STARTER, work_folder
from src_models.interface import open_parent
from src_models.support.progress import Fractions, Steps, staged
from src_models.support.spreadsheet import as_cell
from src_models.support.stored import replacing_folder

if TYPE_CHECKING:
    from src_models.evseg.inference.model import Model

_TABLE, _MARKER = "patches.csv", ".evseg-patches"
_COLUMNS = ("image", "organ", "case", "mpp", "tissue", "area", "x", "y", "source", "weight")
_BORDER_WEIGHT = 4
"""A patch in which tumor meets other tissue teaches more than one that is all alike."""
_AREA_SIDE = 2
"""Patches along the side of an area. With few cases, validation gets whole areas."""
_MARGIN = 32  # Around a window, so that it can be cut from a patch in many ways.

Row = dict[str, object]


@dataclass(frozen=True)
class PatchLayout:
    """The patches' microns per pixel, their side in pixels, and the organ to file them under."""

    mpp: float
    side: int
    organ: str = "unknown"
    most: int = 300
    """How many patches are cut of a slide that is labelled as a whole."""
    model: str | Path = STARTER
    """The model whose mistakes are searched for, on slides that have no tumor."""


@dataclass
class PatchTotals:
    """What a patch folder holds. `damaged` counts the patches with unreadable parts."""

    patches: int = 0
    slides: int = 0
    tumor_mm2: float = 0
    background_mm2: float = 0
    damaged: int = 0
    read: list[str] = field(default_factory=list)
    """What each annotation file held."""
    warnings: list[str] = field(default_factory=list)

    def summary(self) -> str:
        return (
            f"{self.patches:,} patches of {counted(self.slides, 'slide{s}')}, with "
            f"{self.tumor_mm2:.3f} mm² labelled as tumor and "
            f"{self.background_mm2:.3f} mm² as not tumor."
        )


def write_patches(
    arguments: Sequence[str],
    out: Path,
    choices: LabelChoices,
    layout: PatchLayout,
    *,
    overwrite: bool,
) -> Steps[PatchTotals]:
    """Cut results, lists of slides, or slides with annotation files into the patch folder `out`."""
    if not MIN_MPP <= layout.mpp <= MAX_MPP:
        raise EvsegError(
            f"{out}: give the patches between {MIN_MPP} and {MAX_MPP} microns per pixel "
            "(--patch-mpp)."
        )
    with writing(out):
        is_taken = out.is_file() or (out.is_dir() and any(out.iterdir()))
        if is_taken and not (overwrite and (out / _MARKER).exists()):
            remedy = ", or replace it (--overwrite)" if (out / _MARKER).exists() else ""
            raise EvsegError(f"{out}: is not empty. Choose another folder (--out){remedy}.")
    totals = PatchTotals()
    sources = find_sources(arguments, totals.warnings.append)
    check_choices(sources, choices)

    @cache
    def load() -> "Model":
        from src_models.evseg.inference.model import Model  # Only benign slides need torch.

        return Model(open_parent(layout.model))

    rows, seen = list[Row](), set[str]()
    with writing(out), replacing_folder(out) as draft:
        folder = draft / _plain(layout.organ)
        for kind in ("image", "mask", "ignore"):
            (folder / kind).mkdir(parents=True)
        for source in sources:
            labelled = yield from read_source(source, choices)
            totals.read += labelled.read
            totals.warnings += labelled.warnings
            with labelled.slide as slide:
                if slide.fingerprint in seen:
                    raise EvsegError(
                        f"{source.path}: its slide, {slide.path.name}, is given twice. "
                        "Keep the source with the latest labels."
                    )
                seen.add(slide.fingerprint)
                name, stem = slide.path.name, f"{_plain(slide.path.stem)}-{slide.fingerprint[:6]}"
                cutter = Cutter(labelled, layout.mpp, layout.side)
                cells = yield from staged(f"Searching {name}", _choose(cutter, layout, load))
                own = yield from staged(
                    f"Cutting {name}", _write(cutter, cells, stem, folder, totals)
                )
            rows += [row | _groups(source, stem, layout) for row in own]
            totals.slides += bool(own)
        if not rows:
            raise EvsegError(
                f"{arguments[0]}: no tissue is labelled. Correct or review some first."
            )
        with (draft / _TABLE).open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.DictWriter(file, _COLUMNS)
            writer.writeheader()
            writer.writerows(rows)
        (draft / _MARKER).touch()
    return totals


def _choose(
    cutter: Cutter, layout: PatchLayout, load: Callable[[], "Model"]
) -> Fractions[dict[Cell, float | None]]:
    """Choose the cells to cut, each with the model's error there if the choice went by that."""
    source, cells, side_microns = cutter.source, cutter.labelled_cells(), layout.side * layout.mpp
    if not source.is_wholly_labelled:
        return dict.fromkeys(cells)
    if source.result:
        return {**cutting.choose_in_result(source.result, cells, side_microns, layout.most)}
    found = yield from cutting.choose_in_benign_slide(
        source, load(), cells, side_microns, layout.most
    )
    return {**found}


def _write(
    cutter: Cutter, cells: dict[Cell, float | None], stem: str, folder: Path, totals: PatchTotals
) -> Fractions[list[Row]]:
    """Save the patches of one slide, and return their rows of the table."""
    frame, rows = MaskFrame(cutter.mpp, cutter.image.downsample), list[Row]()
    for done, ((row, column), error) in enumerate(sorted(cells.items()), 1):
        patch = cutter.cut((row, column))
        if patch and not patch.ignored.all():
            name, background = f"{stem}_{row}_{column}.png", ~patch.tumor & ~patch.ignored
            for kind, values in (
                ("image", patch.pixels),
                ("mask", patch.tumor),
                ("ignore", patch.ignored),
            ):
                stored = values if kind == "image" else values.view("u1") * 255
                Image.fromarray(stored).save(folder / kind / name, compress_level=1)
            x, y = map(round, frame.to_slide((row * cutter.side, column * cutter.side)).tolist())
            weight = _BORDER_WEIGHT if patch.tumor.any() and background.any() else 1
            rows.append(
                {
                    "image": f"{folder.name}/image/{name}",
                    "mpp": cutter.mpp,
                    "tissue": "tumor" if patch.tumor.any() else "background",
                    "area": f"{row // _AREA_SIDE}_{column // _AREA_SIDE}",
                    "x": x,
                    "y": y,
                    "weight": weight if error is None else cutting.weight_of(error),
                }
            )
            totals.patches += 1
            totals.tumor_mm2 += int(patch.tumor.sum()) * frame.pixel_area_mm2
            totals.background_mm2 += int(background.sum()) * frame.pixel_area_mm2
        totals.damaged += bool(patch and patch.has_holes)
        yield done / len(cells)
    return rows


def _groups(source: LabelSource, stem: str, layout: PatchLayout) -> Row:
    """Return the columns of the table that all patches of a slide share."""
    return {
        "organ": _plain(source.organ or layout.organ),
        "case": as_cell(source.case) or stem,
        "source": as_cell(source.group),
    }


def _plain(name: str) -> str:
    """Return a name without the characters that are unfit for a file name or a CSV cell."""
    return re.sub(r"[^\w -]+", "_", name).strip(" -_")[:48] or "unnamed"


def patch_folders(
    data: Sequence[Path], out: Path, parent: str | Path | None, slides: Sequence[str] = ()
) -> Steps[tuple[list[Path], PatchTotals | None]]:
    """Replace the lists, cohorts and results in `data` by one patch folder beside the model `out`.

    `slides` says where the results' slides are, if they have moved.
    """
    sources = [path for path in data if means_slides(path)]
    if not sources:
        return list(data), None
    config, folder = open_parent(parent or STARTER).config, work_folder(out) / "patches"
    layout = PatchLayout(config.mpp, config.window + _MARGIN, model=parent or STARTER)
    totals = yield from write_patches(
        list(map(str, sources)), folder, LabelChoices(slides=slides), layout, overwrite=True
    )
    return [*(path for path in data if path not in sources), folder], totals
