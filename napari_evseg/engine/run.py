"""The engine: a generator of progress events. Closing it stops the run and keeps what is done."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import shapely

from napari_evseg.engine.blocks import Threads, bound_caches
from napari_evseg.engine.choosing import choose_result
from napari_evseg.engine.dispatching import Dispatcher, View
from napari_evseg.engine.planning import windows_in
from napari_evseg.engine.preparation import check_output, prepare_result
from napari_evseg.result import carrying
from napari_evseg.result.carrying import TargetModel
from napari_evseg.result.library import is_result_of
from napari_evseg.result.result import check_threshold
from napari_evseg.result.writing import open_writer
from napari_evseg.slides.slide import ResampledSlide, Slide
from src_models.errors import EvsegError
from src_models.interface import LoadedModel
from src_models.support.progress import Progress
from src_models.windows import Box

if TYPE_CHECKING:
    from napari_evseg.engine.cluster import Cluster


def run_engine(
    slide: Slide,
    out: Path,
    model: LoadedModel,
    *,
    region: shapely.Geometry | None = None,
    threshold: float | None = None,
    overwrite: bool = False,
    detect_tissue: bool = True,
    corrections: Path | None = None,
    view: View | None = None,
    readers: int | None = None,
    cluster: Cluster | None = None,
) -> Generator[Progress, None, None]:
    """Segment a slide into the result `out`, or go on with the one that is there.

    `region` is x and y in level-0 pixels, and limits the run to the windows that touch it.
    `corrections` is a result or a log whose decisions are taken over. The blocks in `view`,
    which gives level-0 pixels, go first. They run on `readers` threads, or on the `cluster`.
    """
    check_threshold(slide.path, threshold)
    check_output(out)
    choice = choose_result(
        slide,
        model,
        out.parent,
        [out],
        detect_tissue=detect_tissue,
        overwrite=overwrite,
        corrections=corrections,
    )
    slide, target = choice.slide, TargetModel(choice.provenance.model, model.spec.threshold)
    bound_caches(slide)
    if region is not None and not region.intersects(shapely.box(0, 0, slide.width, slide.height)):
        raise EvsegError(f"{slide.path}: the chosen area lies outside the slide. Choose another.")
    carried = carrying.corrections_for(slide, corrections, target) if corrections else None
    if corrections and carried and corrections.is_file() and not carried.slide:
        unchecked = f"{corrections}: does not say which slide it is of. Check that its marks fit."
        yield Progress("Starting", note=unchecked)
    source = out if overwrite and is_result_of(out, slide) else corrections
    earlier = None if threshold else carrying.threshold_of(source)
    image = ResampledSlide(slide, model.spec.mpp)

    def in_view() -> Box | None:
        return image.from_level0(seen) if view and (seen := view()) else None

    # Before anything is replaced, since the workers may be unable to get this model.
    runner = (
        cluster.runner(image, model)
        if cluster
        else Threads(image, model, readers, is_watched=bool(view))
    )
    yield from prepare_result(choice, model, carried, overwrite=overwrite)
    if carried:
        carrying.carry_over(carried, out, target)
    with open_writer(out) as writer:
        writer.refresh(threshold)
        note = " ".join(carrying.left_behind(out, carried, earlier))
        wanted = windows_in(region, writer.grid, image.downsample)
        dispatcher = Dispatcher(writer, wanted, runner, in_view if view else None)
        yield Progress("Segmenting", dispatcher.fraction, mask_changed=True, note=note)
        try:
            yield from dispatcher.events()
        except GeneratorExit:
            writer.refresh()
            raise
        writer.refresh()  # A lesson waits for the end, and edits may have come in meanwhile.
