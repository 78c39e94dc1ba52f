"""Segmenting one slide."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from napari_evseg.api.models import PathLike
from napari_evseg.api.reporting import run_with_bar, warn_caller

if TYPE_CHECKING:
    import shapely

    from napari_evseg.engine.cluster import Cluster
    from napari_evseg.result.result import Result
    from napari_evseg.slides.slide import Slide
    from src_models.interface import ModelLike


def segment(
    slide: Slide | PathLike,
    out: PathLike,
    *,
    model: ModelLike | None = None,
    tumor_class: str | Sequence[str] | None = None,
    features: PathLike | None = None,
    trust: bool = False,
    mpp: float | None = None,
    series: int | str | None = None,
    threshold: float | None = None,
    region: shapely.Geometry | PathLike | None = None,
    detect_tissue: bool = True,
    corrections: Result | PathLike | None = None,
    overwrite: bool = False,
    scheduler: str | Cluster | None = None,
    progress: bool = False,
) -> Result:
    """Segment a slide into a result, or go on with the result that is there.

    For many slides, use a `Cohort`.

    Parameters
    ----------
    slide
        An open slide, or its path or URL.
    out
        The result's folder, such as `case.ome.zarr`.
    model
        A loaded model, or anything that `load_model` takes. By default, a result goes on with the
        model that made it, and a new one gets the starter.
    tumor_class, features, trust
        As for `load_model`. A result remembers the first two with its model.
    mpp
        The slide's microns per pixel at level 0. It overrides what the file says. By default, a
        result that exists keeps its own.
    series
        In a file that has several scenes, the number (from 1) or the name of the one to segment.
    threshold
        The probability above which a pixel is tumor. The default is the result's own, or for a
        new result the model's.
    region
        Segment only this area: an annotation file, or a shapely geometry of x and y in level-0
        pixels. Every window that touches it is run.
    detect_tissue
        Whether to skip glass and ink.
    corrections
        Another result of the slide, whose corrections are taken over.
    overwrite
        Whether to replace the result in `out`. Its corrections are kept.
    scheduler
        The address of a dask cluster, whose workers then run the model.
    progress
        Whether to show a bar on stderr.

    Returns
    -------
    Result
        The result in `out`.

    Raises
    ------
    EvsegError
        If the slide cannot be read or has no known resolution, or if `out` cannot be written or
        was made with another slide, model or setting.

    Warns
    -----
    UserWarning
        For each of the result's `warnings`.
    """
    from napari_evseg.annotations.files import read_region
    from napari_evseg.cohort.folder import CohortFolder
    from napari_evseg.cohort.settings import ModelPool
    from napari_evseg.engine.choosing import default_scene, keep_resolution, model_for
    from napari_evseg.engine.preparation import check_output
    from napari_evseg.engine.run import run_engine
    from napari_evseg.result.result import open_result
    from napari_evseg.slides.location import locate
    from napari_evseg.slides.opening import open_slide
    from napari_evseg.slides.slide import Slide
    from src_models.interface import request_model

    named = "" if model is None else model
    request = request_model(named, tumor_class=tumor_class, features=features, trust=trust)
    path = Path(out).expanduser().absolute()
    with ExitStack() as stack:
        if not isinstance(slide, Slide):
            series = default_scene(locate(slide), path) if series is None else series
            slide = stack.enter_context(open_slide(slide, mpp=mpp, series=series))
            warn_caller([keep_resolution(slide, path)] if mpp is None else [])
        elif mpp is not None or series is not None:
            series = slide.series if series is None else series
            slide = stack.enter_context(open_slide(slide.path, mpp=mpp, series=series))
        slide.known_pixel_size()
        check_output(path)
        if isinstance(region, str | os.PathLike):
            region = read_region(region, slide)
        if isinstance(corrections, str | os.PathLike):
            corrected: Path | None = Path(corrections).expanduser().absolute()
        else:
            corrected = corrections.path if corrections else None
        request, note = model_for(request, path, overwrite=overwrite)
        warn_caller([note])
        pool = stack.enter_context(ModelPool(scheduler))
        loaded = run_with_bar(pool.get(request), slide.path.name, shown=progress)
        warn_caller([] if loaded is model else [loaded.device_note])
        events = run_engine(
            slide,
            path,
            loaded,
            region=region,
            threshold=threshold,
            overwrite=overwrite,
            detect_tissue=detect_tissue,
            corrections=corrected,
            cluster=pool.cluster,
        )
        notes: list[str] = []
        run_with_bar(events, slide.path.name, shown=progress, on_note=notes.append)
        CohortFolder(path.parent).clear_failure(slide.path, str(slide.series or ""))
    result = open_result(path)
    warn_caller([*notes, *(f"{path}: {warning}" for warning in result.warnings)])
    return result
