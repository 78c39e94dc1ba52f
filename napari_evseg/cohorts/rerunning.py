"""Which result a slide of a cohort goes on with. Another model gets one beside the old one."""

from __future__ import annotations

import glob
import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from napari_evseg.cohorts.roster import SlideRecord
from napari_evseg.engine.preparation import provenance_for
from napari_evseg.results.library import SUFFIX, is_result_of, path_by_settings
from napari_evseg.results.result import Result
from napari_evseg.slides.resampling import ResampledSlide
from napari_evseg.slides.slide import Slide
from napari_evseg.store.log import log_of
from napari_evseg.store.store import read_provenance
from src_models.errors import EvsegError, option

if TYPE_CHECKING:
    from src_models.inference.model import Model

_HASH = "-[0-9a-f]{8}"


class Placement(NamedTuple):
    """The result to write, and the one whose marks it takes over."""

    out: Path
    marked: Path | None = None
    note: str = ""


def results_by_age(by_name: Path, slide: Slide, record: SlideRecord | None) -> list[Path]:
    """Return the slide's results that are named after it, with its current one first."""
    stem = by_name.name.removesuffix(SUFFIX).removesuffix(f"-{slide.fingerprint[:8]}")
    stem = stem.removesuffix(f"-scene{slide.series}")
    named = re.compile(rf"{re.escape(stem)}(-scene\d+)?({_HASH})?{re.escape(SUFFIX)}")
    beside = by_name.parent.glob(f"{glob.escape(stem)}*{SUFFIX}")
    found = [path for path in beside if named.fullmatch(path.name) and is_result_of(path, slide)]

    def age(path: Path) -> tuple[str, int]:
        last_run = record.at if record and path.name in record.results.values() else ""
        return max(last_run, read_provenance(path).created), path.stat().st_mtime_ns

    return sorted(found, key=age, reverse=True)


def place_result(known: list[Path], slide: Slide, model: Model, detect_tissue: bool) -> Placement:
    """Go on with the current result if this model made it. Otherwise keep it, and use another."""
    current, made = known[0], read_provenance(known[0])
    if made.model.fingerprint == model.bundle.fingerprint:
        # A stop may have come between making the result and giving it the marks.
        is_bare = known[1:] and not log_of(current).content() and not _is_finished(current)
        return Placement(current, known[1] if is_bare else None)
    slide = made.slide.in_own_frame(slide)
    if made.slide.pixel_size != slide.pixel_size:
        raise EvsegError(
            f"{current}: was made at another slide resolution ({made.slide.mpp:g} microns per "
            f"pixel), so a result by another model could not be compared with it. Give "
            f"{option('mpp')}, or replace it with {option('overwrite', True)}."
        )
    wanted = provenance_for(ResampledSlide(slide, model.mpp), model, detect_tissue)
    fitting = (path for path in known if not read_provenance(path).difference(wanted))
    note = (
        f"The results by {made.model.name} are kept. Those by {model.bundle.name} take their "
        "marks over, and are the ones in the table from now on."
    )
    out = next(fitting, None) or path_by_settings(current.parent, slide, wanted)
    return Placement(out, current, note)


def _is_finished(path: Path) -> bool:
    return "unfinished" not in Result(path).status
