"""The public functions. Each imports what it needs only when it is called."""

from __future__ import annotations

import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import src_models
from src_models.errors import EvsegError
from src_models.support.progress import Progress, Steps, outcome
from src_models.support.terminal import Bar, say

if TYPE_CHECKING:
    import shapely

    from napari_evseg.engine.cluster import Cluster
    from napari_evseg.results.result import Result
    from napari_evseg.slides.slide import Slide
    from src_models.inference.model import Model

PathLike = str | os.PathLike[str]
T = TypeVar("T")


def load_model(
    model: PathLike = "starter",
    *,
    device: str | None = None,
    precision: str = "auto",
    compile: bool = False,
) -> Model:
    """Load `starter`, `starter-1`, a bundle folder or a Hugging Face repository.

    `device` is a torch device name, several with commas, or `cuda:all`. By default it is CUDA,
    then MPS, then the CPU. `precision` is `auto`, `fp32`, `bf16`, `fp16` or `int8`.
    `compile` uses `torch.compile`.
    """
    from src_models.bundles.bundle import open_bundle

    bundle = open_bundle(os.fspath(model))
    from src_models.inference.model import Model

    loaded = Model(bundle, device, precision, compile)
    _warn([loaded.device_note])
    return loaded


def segment(
    slide: Slide | PathLike,
    out: PathLike,
    *,
    model: Model | PathLike | None = None,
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
    """Segment a slide into the result `out`, or go on with the one that is there.

    With no `model`, a result goes on with the model that made it, and a new one gets the starter.
    `mpp` overrides the slide's microns per pixel. `series` is the number or the name of a scene,
    in a file that has several. `region` limits the run to the windows that touch an annotation
    file's shapes, or a shapely geometry of x and y in level-0 pixels.
    `corrections` is another result of the slide, whose corrections are taken over.
    `scheduler` is the address of a dask cluster, whose workers then run the model.
    `progress` shows a bar on stderr.

    Each of `result.warnings` is also given as a Python warning.
    """
    from napari_evseg.cohorts.failures import clear_failure
    from napari_evseg.engine.preparation import check_output
    from napari_evseg.engine.run import run_engine
    from napari_evseg.results.result import open_result
    from napari_evseg.results.scene_choice import choose_scene
    from napari_evseg.shapes.annotations import read_region
    from napari_evseg.slides.location import locate
    from napari_evseg.slides.opening import open_slide
    from napari_evseg.slides.slide import Slide

    path = Path(out).expanduser().absolute()
    with ExitStack() as stack:
        if not isinstance(slide, Slide):
            series = choose_scene(locate(slide), path) if series is None else series
            slide = stack.enter_context(open_slide(slide, mpp=mpp, series=series))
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
        model, note = _model_for(path, model, overwrite)
        _warn([note])
        if isinstance(scheduler, str):
            from napari_evseg.engine.cluster import Cluster

            scheduler = stack.enter_context(Cluster(scheduler, precision=model.asked_precision))
        events = run_engine(
            slide,
            path,
            model,
            region=region,
            threshold=threshold,
            overwrite=overwrite,
            detect_tissue=detect_tissue,
            corrections=corrected,
            cluster=scheduler,
        )
        notes: list[str] = []
        follow(events, slide.path.name, shown=progress, tell=notes.append)
        clear_failure(path.parent, slide.path, slide.series)
    result = open_result(path)
    _warn([*notes, *(f"{path}: {warning}" for warning in result.warnings)])
    return result


def export(
    result: Result | PathLike,
    out: PathLike,
    *,
    threshold: float | None = None,
    min_area: float = 0,
    with_image: bool = False,
    ngff: str = "0.4",
    slide: Slide | PathLike | None = None,
    formats: Sequence[str] | None = None,
    progress: bool = False,
) -> Path:
    """Write a result as `.ome.zarr`, `.geojson`, `.csv` or `.html`, and return that path.

    `threshold` is by default the result's own, and `min_area` is in mm2. `with_image` and `ngff`
    apply to OME-Zarr. `slide` says where the slide is, if it has moved.

    For a folder of results, `out` is a folder, which gets each result in `formats` (of `geojson`,
    `csv`, `html` and `ome-zarr`) and a table of the slides. The table's path is returned.

    What the command prints as a warning, such as that a result is unfinished, is a Python warning.
    """
    from napari_evseg.cohorts.exporting import export_cohort, is_cohort
    from napari_evseg.exports.export import Options, export_result
    from napari_evseg.slides.slide import Slide

    path = Path(out).expanduser().absolute()
    slides = [slide.path if isinstance(slide, Slide) else slide] if slide else []
    options = Options(threshold, min_area, with_image, str(ngff), slides)
    if isinstance(result, str | os.PathLike) and is_cohort(folder := Path(result).expanduser()):
        errors: list[str] = []
        work = export_cohort(folder, path, formats, options, errors.append)
        cohort = follow(work, folder.name, shown=progress)
        _warn([*errors, *cohort.warnings])
        return cohort.table
    exported = follow(export_result(_result(result), path, options), path.name, shown=progress)
    _warn(f"{path}: {warning}" for warning in exported.warnings)
    return path


def train(
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    recipe: PathLike | None = None,
    parent: PathLike | None = None,
    bank: PathLike | None = None,
    records: PathLike | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    mpp: float | None = None,
    tumor_values: Iterable[int | str] | str | None = None,
    ignore_values: Iterable[int | str] | str | None = None,
    encoder: PathLike | None = None,
    seed: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Model:
    """Train a model on one patch folder or several, as `evseg train` does.

    `parent` is its `--from`. `ignore_values` are the masks' values for unlabelled pixels.
    """
    jobs = import_training("runs.job")
    job = jobs.Job(
        data=_folders(data),
        out=Path(out),
        recipe=recipe,
        parent=parent,
        bank=Path(bank) if bank else None,
        records=Path(records) if records else None,
        steps=steps,
        minutes=minutes,
        mpp=mpp,
        tumor_values=tumor_values,
        ignore_values=ignore_values,
        encoder=os.fspath(encoder) if encoder else None,
        seed=seed,
        device=device,
        overwrite=overwrite,
    )
    with ExitStack() as stack:
        jobs.run_job(job, stack.enter_context(Bar()).show if progress else lambda *_: None)
    return load_model(Path(out).absolute(), device=device)


def evaluate(
    data: PathLike | Sequence[PathLike],
    *,
    model: PathLike = "starter",
    mpp: float | None = None,
    tumor_values: Iterable[int | str] | str | None = None,
    ignore_values: Iterable[int | str] | str | None = None,
    evidence: bool = False,
    records: PathLike | None = None,
    device: str | None = None,
    precision: str = "auto",
) -> dict[str, Any]:
    """Score a model on patch folders. Returns what `evseg evaluate --json` prints."""
    summary: dict[str, Any] = import_training("scores.assessment").evaluate(
        _folders(data),
        model,
        mpp=mpp,
        tumor_values=tumor_values,
        ignore_values=ignore_values,
        evidence=evidence,
        records=Path(records) if records else None,
        device=device,
        precision=precision,
    )
    return summary


def follow(
    work: Steps[T], name: str, *, shown: bool = True, tell: Callable[[str], None] = say
) -> T:
    """Run slow work to its end, with a bar on stderr. `tell` gets its notes for the user."""
    with ExitStack() as stack:
        bar = stack.enter_context(Bar()) if shown else None

        def report(event: Progress) -> None:
            if event.note:
                tell(event.note)
            if bar:
                bar.show(event.of(name))

        return outcome(work, report)


def _model_for(result: Path, asked: Model | PathLike | None, overwrite: bool) -> tuple[Model, str]:
    """The model that makes `result` or goes on with it, and what the user should know of it."""
    from napari_evseg.results.model_choice import choose_model

    if asked is None or isinstance(asked, str | os.PathLike):
        chosen = choose_model(
            result, None if asked is None else os.fspath(asked), overwrite=overwrite
        )
        return load_model(chosen.source), chosen.note
    chosen = choose_model(result, asked.bundle.source, overwrite=overwrite)
    if chosen.source != asked.bundle.source:
        device = ",".join(map(str, asked.devices))
        asked = load_model(chosen.source, device=device, precision=asked.asked_precision)
    return asked, chosen.note


def _warn(messages: Iterable[str]) -> None:
    """As warnings about the user's own line, which lies outside this file."""
    frames = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next(level for level, file in enumerate(frames, 1) if file != __file__)
    for message in filter(None, messages):
        warnings.warn(message, stacklevel=level)


def _folders(data: PathLike | Iterable[PathLike]) -> Path | list[Path]:
    return Path(data) if isinstance(data, str | os.PathLike) else [Path(one) for one in data]


def _result(result: Result | PathLike) -> Result:
    from napari_evseg.results.result import Result, open_result

    return result if isinstance(result, Result) else open_result(result)


def import_training(module: str) -> ModuleType:
    """`training` is a common name. A namesake is found without running it."""
    loaded = sys.modules.get("training")
    spec = None if loaded else find_spec("training")
    origin = getattr(loaded, "__file__", None) if loaded else spec and spec.origin
    ours = Path(src_models.__file__).parents[1] / "training" / "__init__.py"
    if not origin or Path(origin).resolve() != ours.resolve():
        raise EvsegError(
            f"{origin or 'training'}: shadows the `training` package of napari-evseg. "
            "Rename it, uninstall the package that it belongs to, or work in another folder."
        )
    return import_module(f"training.{module}")
