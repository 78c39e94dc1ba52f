"""The functions that need a model. They import torch only when they are called."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack, closing
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import src_models
from src_models.errors import EvsegError
from src_models.terminal import Bar

if TYPE_CHECKING:
    import shapely

    from napari_evseg.results.result import Result
    from napari_evseg.slides.slide import Slide
    from src_models.predictor import Model

PathLike = str | os.PathLike[str]


def load_model(model: PathLike = "starter", *, device: str | None = None) -> Model:
    """Load `starter`, a bundle folder or a Hugging Face repository.

    `device` is a torch device name. By default it is CUDA, then MPS, then the CPU.
    """
    from src_models.bundle import open_bundle

    bundle = open_bundle(os.fspath(model))
    from src_models.predictor import Model

    return Model(bundle, device)


def segment(
    slide: Slide | PathLike,
    out: PathLike,
    *,
    model: Model | PathLike = "starter",
    mpp: float | None = None,
    threshold: float | None = None,
    region: shapely.Geometry | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Result:
    """Segment a slide into the result `out`, or go on with the one that is there.

    `mpp` overrides the slide's microns per pixel. `region` limits the run to the windows that
    touch a shapely geometry, given as x and y in level-0 pixels. `progress` shows a bar on stderr.
    """
    from napari_evseg.engine.preparation import check_output
    from napari_evseg.engine.run import run_engine
    from napari_evseg.results.result import open_result
    from napari_evseg.slides.opening import open_slide
    from napari_evseg.slides.slide import Slide

    path = Path(out).expanduser().absolute()
    with ExitStack() as stack:
        if not isinstance(slide, Slide) or mpp is not None:
            source = slide.path if isinstance(slide, Slide) else slide
            slide = stack.enter_context(open_slide(source, mpp=mpp))
        slide.known_pixel_size()
        check_output(path)
        if isinstance(model, str | os.PathLike):
            model = load_model(model)
        bar = stack.enter_context(Bar()) if progress else None
        events = run_engine(
            slide, path, model, region=region, threshold=threshold, overwrite=overwrite
        )
        for event in stack.enter_context(closing(events)):
            if bar:
                bar.show(f"{slide.path.name}: {event.stage}", event.fraction, event.seconds_left)
    return open_result(path)


def train(
    data: PathLike,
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
    encoder: PathLike | None = None,
    seed: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Model:
    """Train a model on a patch folder, as `evseg train` does. `parent` is its `--from`."""
    jobs = import_training("job")
    job = jobs.Job(
        data=Path(data),
        out=Path(out),
        recipe=recipe,
        parent=parent,
        bank=Path(bank) if bank else None,
        records=Path(records) if records else None,
        steps=steps,
        minutes=minutes,
        mpp=mpp,
        tumor_values=tumor_values,
        encoder=os.fspath(encoder) if encoder else None,
        seed=seed,
        device=device,
        overwrite=overwrite,
    )
    with ExitStack() as stack:
        jobs.run_job(job, stack.enter_context(Bar()).show if progress else lambda *_: None)
    return load_model(Path(out).absolute(), device=device)


def evaluate(
    data: PathLike,
    *,
    model: PathLike = "starter",
    mpp: float | None = None,
    tumor_values: Iterable[int | str] | str | None = None,
    evidence: bool = False,
    records: PathLike | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Score a model on a patch folder. Returns what `evseg evaluate --json` prints."""
    summary: dict[str, Any] = import_training("assessment").evaluate(
        Path(data),
        model,
        mpp=mpp,
        tumor_values=tumor_values,
        evidence=evidence,
        records=Path(records) if records else None,
        device=device,
    )
    return summary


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
