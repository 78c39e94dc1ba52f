"""Loading, training and scoring a model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from napari_evseg.api.reporting import run_with_bar, warn_caller
from napari_evseg.retraining.training_access import import_training
from src_models.errors import EvsegError
from src_models.support.terminal import Bar, say

if TYPE_CHECKING:
    from napari_evseg.cohort.cohort import Cohort
    from napari_evseg.result.result import Result
    from src_models.interface import LoadedModel, ModelLike

PathLike = str | os.PathLike[str]


def load_model(
    model: ModelLike = "starter",
    *,
    tumor_class: str | Sequence[str] | None = None,
    features: PathLike | None = None,
    trust: bool = False,
    device: str | None = None,
    precision: str = "auto",
    compile: bool = False,
) -> LoadedModel:
    """Load a model, to use it on several slides or on your own pixels.

    Parameters
    ----------
    model
        `starter`, `starter-2`, `starter-1`, or the folder or Hugging Face id of a model of ours or
        of WSInfer. Or a bioimage.io package (its zip, its folder or `bioimage.io/NAME`), an ONNX
        file, or your own object with a `ModelSpec` as `spec` and a method `segment`.
    tumor_class
        Which of the model's classes count as tumor. By default, the one that is named tumor.
    features
        An encoder, such as `phikon`, or its Hugging Face id or folder. The mask stays the model's,
        but teaching and Find similar use this encoder's features. What they will cost in time and
        download is first printed on stderr.
    trust
        Whether the model's files may run code. It is remembered until they change.
    device
        A torch device name, several with commas, or `cuda:all`. The default is the first that
        works of CUDA, MPS and the CPU.
    precision
        `auto`, `fp32`, `bf16`, `fp16` or `int8`. `auto` is the fastest that the model allows.
    compile
        Whether to use `torch.compile`, which takes minutes to start.

    Returns
    -------
    LoadedModel
        It sees square windows of `window` pixels, `stride` pixels apart, at `mpp` microns per
        pixel. `predict(windows)` turns uint8 (n, window, window, 3) into the tumor probability
        (n, window, window). `spec` names its classes. A model of ours has its evidence statements
        in `bank`.

    Raises
    ------
    EvsegError
        If the model cannot be found or read, has no tumor class, or holds code that is not
        trusted, or if the device or the precision cannot be used.
    """
    from napari_evseg.cohort.settings import cost_note
    from src_models.interface import request_model

    request = request_model(
        model,
        tumor_class=tumor_class,
        features=features,
        trust=trust,
        device=device,
        precision=precision,
        compile=compile,
    )
    if cost := cost_note(request):
        say(cost)
    loaded = request.load()
    warn_caller([loaded.device_note])
    return loaded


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
    organ: str | None = None,
    mpp: float | None = None,
    tumor_values: Iterable[int | str] | str | None = None,
    ignore_values: Iterable[int | str] | str | None = None,
    encoder: PathLike | None = None,
    seed: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> LoadedModel:
    """Train a model on labelled patches, as `evseg train` does.

    After a stop, the same call goes on from the last checkpoint.

    Parameters
    ----------
    data
        A folder of patches, a list of labelled slides, a cohort or a result; or several of these.
    out
        The folder for the new model.
    recipe
        The name of a built-in recipe, or a TOML file. The default is `starter`, or with a `parent`
        `finetune`.
    parent
        The model to start from, which must be one of ours. The command calls it `--from`.
    bank
        A file of evidence statements, like a model's `evidence.json`.
    records
        A file of marks that say which statements are true of which patches.
    steps
        Fit the recipe's schedule into this many updates.
    minutes
        Fit the recipe's schedule into this time. It warns if that buys too few steps.
    organ
        The organ of all the patches. It overrides `patches.csv`.
    mpp
        The patches' microns per pixel. It overrides `patches.csv`.
    tumor_values
        The mask values that mean tumor, such as `[1, 2]` or `"#ff0000"`.
    ignore_values
        The mask values that mean unlabelled, such as `[255]`.
    encoder
        The image encoder's name, Hugging Face id or folder. It overrides the recipe's.
    seed
        The random seed. It overrides the recipe's.
    device
        A torch device name. The default is the first that works of CUDA, MPS and the CPU.
    overwrite
        Whether to replace a model, or another unfinished run, in `out`.
    progress
        Whether to show a bar on stderr.

    Returns
    -------
    LoadedModel
        The new model, as `load_model(out)` gives it.

    Raises
    ------
    EvsegError
        If the patches or the recipe cannot be used, or `out` is taken.
    """
    from napari_evseg.retraining.folder import patch_folders

    training, start = import_training(), _name_or_path(parent) if parent else None
    cutting = patch_folders(_folders(data), Path(out), start)
    folders, totals = run_with_bar(cutting, Path(out).name, shown=progress)
    warn_caller(totals.warnings if totals else [])
    job = training.Job(
        data=folders,
        out=Path(out),
        recipe=_name_or_path(recipe) if recipe else None,
        parent=start,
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
        organ=organ,
    )
    with Bar() if progress else nullcontext() as bar:
        outcome = training.run_job(job, bar.show if bar else lambda _: None)
    if outcome and minutes:
        warn_caller([outcome.shortfall])
    return load_model(Path(out).absolute(), device=device)


def evaluate(
    data: Result | Cohort | PathLike | Sequence[PathLike],
    *,
    outlines: PathLike | None = None,
    other_class: str | Sequence[str] | None = None,
    ignore_class: str | Sequence[str] | None = None,
    unannotated: Literal["ignore", "background"] = "ignore",
    save: bool = True,
    plot: PathLike | None = None,
    overwrite: bool = False,
    model: ModelLike = "starter",
    tumor_class: str | Sequence[str] | None = None,
    trust: bool = False,
    mpp: float | None = None,
    tumor_values: Iterable[int | str] | str | None = None,
    ignore_values: Iterable[int | str] | str | None = None,
    evidence: bool = False,
    records: PathLike | None = None,
    device: str | None = None,
    precision: str = "auto",
) -> dict[str, Any]:
    """Score results against outlines, or a model on labelled patches, as `evseg evaluate` does.

    Parameters
    ----------
    data
        A result or a cohort, or the path of either, which needs no model. Or a folder of patches,
        or several, to which the parameters from `model` on apply.
    outlines
        For results: an annotation file, or a folder of them that are named after the slides. By
        default, those that were given last.
    other_class, ignore_class
        The classes of the outlines that are not tumor, and those in which nothing is scored.
    unannotated
        What the tissue outside all outlines is: not scored, or free of tumor.
    save
        Whether to keep the outlines in the results, so that tables and reports have the score.
    plot, overwrite
        An `.svg` file for the agreement plot, and whether it may replace a file of your own.
    model, tumor_class, trust
        As for `load_model`. For results, `tumor_class` names the outlines' classes that are tumor.
    mpp
        The patches' microns per pixel. It overrides `patches.csv`.
    tumor_values
        The mask values that mean tumor, such as `[1, 2]` or `"#ff0000"`.
    ignore_values
        The mask values that mean unlabelled, such as `[255]`.
    evidence
        Whether to measure the evidence statements too, which only a model of ours has.
    records
        A file of marks that say which statements are true of which patches.
    device
        A torch device name. The default is the first that works of CUDA, MPS and the CPU.
    precision
        `auto`, `fp32`, `bf16`, `fp16` or `int8`.

    Returns
    -------
    dict
        What `evseg evaluate --json` prints: scores in percent under `overall`. Results also have
        `uncorrected` and `slides`, and patches `organs`, `seen` and `unseen`.

    Raises
    ------
    EvsegError
        If no slide can be scored, or the patches or the model cannot be used.

    Warns
    -----
    UserWarning
        For each slide that gives no score, and for what may bias the scores of results.
    """
    from napari_evseg.annotations.class_names import ClassChoice
    from napari_evseg.cohort import evaluating
    from napari_evseg.cohort.cohort import Cohort
    from napari_evseg.result.result import Result

    paths = _folders(
        data.path if isinstance(data, Result) else data.folder if isinstance(data, Cohort) else data
    )
    if outlines is not None or any(evaluating.holds_results(path.expanduser()) for path in paths):
        if len(paths) != 1 or unannotated not in ("ignore", "background"):
            raise EvsegError(
                'Give one result or cohort, with unannotated "ignore" or "background".'
            )
        chosen = tumor_class, ignore_class, other_class
        classes = ClassChoice(*([own] if isinstance(own, str) else own or () for own in chosen))
        file, out = (Path(own).expanduser() if own else None for own in (outlines, plot))
        request = evaluating.OutlineRequest(file, classes, unannotated == "background", save)
        work = evaluating.evaluate(paths[0].expanduser(), request, out, overwrite)
        done = run_with_bar(work, paths[0].name, shown=False)
        warn_caller([*done.failures, *done.warnings])
        return done.as_json()
    return import_training().evaluate(
        paths,
        model,
        tumor_class=tumor_class,
        trust=trust,
        mpp=mpp,
        tumor_values=tumor_values,
        ignore_values=ignore_values,
        evidence=evidence,
        records=Path(records) if records else None,
        device=device,
        precision=precision,
    )


def _folders(data: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(data)] if isinstance(data, str | os.PathLike) else list(map(Path, data))


def _name_or_path(value: PathLike) -> str | Path:
    return value if isinstance(value, str) else Path(value)
