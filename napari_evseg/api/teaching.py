"""Teaching results from marks and from saved lessons."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from napari_evseg.api.models import PathLike
from napari_evseg.api.reporting import warn_caller
from src_models.errors import EvsegError

if TYPE_CHECKING:
    from napari_evseg.cohort.cohort import Cohort
    from napari_evseg.result.result import Result


def teach(
    results: Result | Cohort | PathLike | Iterable[Result | PathLike],
    *,
    marks: PathLike | None = None,
    lesson: PathLike | None = None,
    save: PathLike | None = None,
    forget: bool = False,
    undo: bool = False,
    tumor_class: str | Sequence[str] = (),
    other_class: str | Sequence[str] = (),
    ignore_class: str | Sequence[str] = (),
) -> list[Result]:
    """Let marks change all tissue that looks like them, as `evseg teach` does.

    With no option, each result learns from the marks that it has. This needs neither the slide
    nor the model, and never alters the model's own probability.

    Parameters
    ----------
    results
        A result or a cohort, the path of either, or several results. Of several, those that have
        passed review are left as they are.
    marks
        An annotation file, whose polygons, points and lines are added to the result's marks by
        their class names.
    lesson
        A saved lesson to apply. With `marks` or `save`, the results' own marks add to it.
    save
        Where to save what all these results were taught, as one lesson. A lesson that is there
        already keeps what other slides taught it.
    forget
        Go back to the model's own mask. The marks stay.
    undo
        Take back what the last call taught any of these results, on all of them. Marks stay.
    tumor_class, other_class, ignore_class
        The classes of `marks` that are tumor, not tumor and to ignore. A class whose name does not
        plainly tell is refused until it is named here.

    Returns
    -------
    list of Result
        The results, whose `mask`, `classes` and `lesson` show what was taught.

    Raises
    ------
    EvsegError
        If a result has no feature map (see `features` of `segment`), the lesson is for another
        model, or there is nothing to learn from. Of several results, all that can be taught are
        taught first.

    Examples
    --------
    >>> evseg.teach("results/a.ome.zarr", marks="a.geojson", save="colon.lesson.json")
    >>> evseg.teach("results", lesson="colon.lesson.json")
    """
    from napari_evseg.annotations.class_names import ClassChoice
    from napari_evseg.cohort.cohort import Cohort
    from napari_evseg.cohort.reviews import passed_among
    from napari_evseg.result.result import Result
    from napari_evseg.teaching.job import TeachingJob

    given = [results.folder] if isinstance(results, Cohort) else results
    given = [given] if isinstance(given, Result | str | os.PathLike) else given
    paths = current_results(
        [place.path if isinstance(place, Result) else place for place in given], warn_caller
    )
    marks, lesson, save = (Path(path) if path else None for path in (marks, lesson, save))
    named = tumor_class, ignore_class, other_class
    classes = ClassChoice(*([names] if isinstance(names, str) else names for names in named))
    job = TeachingJob(
        paths,
        marks,
        lesson,
        save,
        forget=forget,
        undo=undo,
        classes=classes,
        passed=passed_among(paths),
    )
    outcomes = list(job.outcomes())
    warn_caller(warning for outcome in outcomes for warning in outcome.warnings)
    errors = [outcome.error for outcome in outcomes if outcome.error]
    if len(errors) < len(outcomes):
        job.finish()
    if errors:
        count = f" {len(errors)} of {len(outcomes)} results failed." if len(outcomes) > 1 else ""
        raise EvsegError(errors[0] + count)
    return [outcome.result for outcome in outcomes if outcome.result]


def current_results(places: Iterable[PathLike], warn: Callable[[list[str]], None]) -> list[Path]:
    """Return the results at these paths. Of a cohort, only each slide's current one is taken."""
    from napari_evseg.cohort.cohort import is_cohort
    from napari_evseg.cohort.entries import entries_in
    from napari_evseg.result.library import results_at

    found: list[Path] = []
    for place in (Path(given).expanduser() for given in places):
        entries = entries_in(place) if is_cohort(place) else []
        found += [entry.results[0] for entry in entries if entry.results] or [place]
        if older := sum(len(entry.results[1:]) for entry in entries):
            warn([f"{place}: passed over older results of its slides ({older})."])
    return results_at(found)
