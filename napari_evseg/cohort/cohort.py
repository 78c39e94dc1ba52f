"""The public class for many slides and their results."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any

from napari_evseg.cohort.comparison import compare_all, comparison_table
from napari_evseg.cohort.entries import entries_in, stored_slides
from napari_evseg.cohort.finding import find_rows
from napari_evseg.cohort.folder import CohortFolder
from napari_evseg.cohort.listing import ListedSlide, list_slides
from napari_evseg.cohort.records import Verdict
from napari_evseg.cohort.report import cohort_methods
from napari_evseg.cohort.reviews import save_review
from napari_evseg.cohort.rows import CohortRow, read_row, rows_to_report
from napari_evseg.cohort.running import (
    Events,
    SlideFailed,
    SlideFinished,
    SlideProgress,
    segment_slides,
    share_of,
)
from napari_evseg.cohort.settings import RunSettings
from napari_evseg.cohort.suspects import with_suspicions
from napari_evseg.cohort.table import as_table
from napari_evseg.result.library import is_result
from src_models.errors import EvsegError
from src_models.evseg.bundle import STARTER
from src_models.interface import ModelLike, request_model
from src_models.support.progress import outcome

PathLike = str | os.PathLike[str]


class Cohort:
    """A list of slides with your own columns, and the folder that holds their results.

    The list is stored in the folder at once, so every slide has a row before it is segmented, and
    the folder alone is enough to open the cohort again.

    Parameters
    ----------
    folder
        The folder of results.
    slides
        A slide, a URL, a folder of slides, a pattern with `*`, or a list as CSV, TSV or `.xlsx`;
        or several of these. They are added to what the folder holds. Giving the same list or
        folder again replaces what was stored of it. Leave this out to open a cohort that exists.
    on_note
        Is called with a sentence on each file or row that names no slide, and so is passed over.
        By default, these are Python warnings.

    Attributes
    ----------
    folder : Path
        The folder of results.

    Raises
    ------
    EvsegError
        If a list cannot be read, if `slides` name no slide, or if they are left out and the
        folder holds no cohort.

    Examples
    --------
    >>> cohort = evseg.Cohort("results", slides="slides.csv")
    >>> for event in cohort.run():
    ...     if isinstance(event, evseg.SlideFailed):
    ...         print(event.message)
    >>> for row in evseg.Cohort("results").rows():
    ...     print(row.slide, row.columns["patient"], row.tumor_percent)
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        slides: PathLike | Iterable[PathLike] | None = None,
        on_note: Callable[[str], None] | None = None,
    ) -> None:
        self.folder = Path(folder).expanduser()
        self._stored = CohortFolder(self.folder)
        self._given: list[ListedSlide] = []
        if slides is None:
            if not is_cohort(self.folder):
                raise EvsegError(
                    f"{self.folder}: holds no cohort. Give the folder of results, and for a new "
                    "cohort its slides too, as in Cohort('results', slides='slides.csv')."
                )
            return
        if self.folder.suffix.lower() == ".zarr" or is_result(self.folder):
            raise EvsegError(f"{self.folder}: names one result. Give a folder for the results.")
        several = [slides] if isinstance(slides, str | os.PathLike) else slides
        sources = [os.fspath(source) for source in several]
        if not sources:
            raise EvsegError(f"{self.folder}: was given no slides. Give at least one.")
        notes: list[str] = []
        self._given = list_slides(sources, on_note or notes.append)
        first = self._given[0]
        is_missing = isinstance(first.place, Path) and not os.path.exists(first.place)
        if len(self._given) == 1 and is_missing and not first.origin:
            # Stored, a mistyped name would have a row for ever.
            raise EvsegError(f"{first.place}: does not exist. Check the path.")
        self._stored.store_list(sources, (slide.as_stored() for slide in self._given))
        for note in notes:
            warnings.warn(note, stacklevel=2)

    def run(
        self,
        *,
        model: ModelLike | None = None,
        tumor_class: str | Iterable[str] | None = None,
        features: PathLike | None = None,
        trust: bool = False,
        mpp: float | None = None,
        series: int | str | None = None,
        threshold: float | None = None,
        region: PathLike | None = None,
        detect_tissue: bool = True,
        corrections: PathLike | None = None,
        overwrite: bool = False,
        device: str | None = None,
        precision: str = "auto",
        compile: bool = False,
        scheduler: str | None = None,
        shard: tuple[int, int] | None = None,
        anew: bool = False,
    ) -> Generator[SlideProgress | SlideFinished | SlideFailed, None, None]:
        """Segment the slides one after another, as `evseg segment` does.

        The work is done while you loop over the events. Closing the generator stops it, and keeps
        what is done: a later run with the same options does only the rest. It covers the `slides`
        that were given, or all stored ones if the cohort was opened by its folder alone.

        Parameters
        ----------
        model
            A loaded model, or anything that `load_model` takes. By default, a result goes on with
            the model that made it, and a new one gets that of most other slides, or the starter.
            Where another model made a slide's result, that result is kept, and a new one takes its
            marks over. `comparison` then sets the two side by side.
        tumor_class, features, trust
            As for `load_model`. Each result remembers the first two with its model.
        mpp
            Microns per pixel at level 0. It overrides the files and the list. A slide that is given
            none keeps that of its result.
        series
            The one scene to take of each file, by its number (from 1) or its name. By default,
            each scene is a slide.
        threshold
            The probability above which a pixel is tumor.
        region
            An annotation file. Only the area of its shapes is segmented, on every slide.
        detect_tissue
            Whether to skip glass and ink.
        corrections
            For a single slide: another of its results, whose corrections are taken over.
        overwrite
            Whether to replace the results that exist. Their corrections are kept.
        device, precision, compile
            As for `load_model`. A model that is already loaded keeps its own.
        scheduler
            The address of a dask cluster, whose workers then run the model.
        shard
            `(i, n)` takes only every nth slide, so that n jobs can share the cohort. Count i from
            0 or from 1.
        anew
            The same as `model="starter"`.

        Yields
        ------
        SlideProgress or SlideFinished or SlideFailed
            Each slide gives any number of `SlideProgress`, and then one of the other two. A slide
            that fails does not stop the rest.

        Raises
        ------
        EvsegError
            If the folder has no stored list, or for a fault that would fail every slide, such as
            a model that cannot be loaded.
        """
        model = model or (STARTER if anew else None)
        request = request_model(
            "" if model is None else model,
            tumor_class=tumor_class,
            features=features,
            trust=trust,
            device=device,
            precision=precision,
            compile=compile,
        )
        settings = RunSettings(
            model=request,
            mpp=mpp,
            series=None if series is None else str(series),
            threshold=threshold,
            region=Path(region).expanduser() if region else None,
            detect_tissue=detect_tissue,
            corrections=Path(corrections) if corrections else None,
            overwrite=overwrite,
            scheduler=scheduler,
        )
        return self._run(settings, shard)

    def _run(self, settings: RunSettings, shard: tuple[int, int] | None) -> Events:
        slides = share_of(self._given or stored_slides(self._stored), shard)
        return segment_slides(slides, self.folder, settings, as_cohort=True)

    def rows(self, *, with_failed: bool = False) -> list[CohortRow]:
        """Return each slide's row as it is now, in the order of the slides' names.

        It needs no model. A result is measured again only if it has changed since the last time.

        Parameters
        ----------
        with_failed
            Whether the slides that failed review keep their numbers.

        Returns
        -------
        list of CohortRow
            One for each slide, also for those that have failed or have not been begun.
        """
        rows = [outcome(read_row(entry))[0] for entry in entries_in(self.folder)]
        return rows_to_report(with_suspicions(rows), with_failed=with_failed)

    def table(self, *, with_failed: bool = False) -> list[dict[str, str | float | None]]:
        """Return the rows with the columns of `cohort.csv`, ready for `pandas.DataFrame`.

        To write that file, use `export(cohort, "cohort.csv")`.

        Parameters
        ----------
        with_failed
            Whether the slides that failed review keep their numbers.

        Returns
        -------
        list of dict
            All have the same keys. A number that is not known is None, and your columns are text.
        """
        return as_table(self.rows(with_failed=with_failed))

    def find(self, phrase: str) -> list[dict[str, Any]]:
        """Find tissue by words on each slide, as `evseg evidence FOLDER --find` does.

        Parameters
        ----------
        phrase
            What to find, in English. Synonyms and small typos do not matter.

        Returns
        -------
        list of dict
            For each slide, its name as `slide` and what `find` gives. `percent` is None, and never
            0, for one that has no result, has failed or failed review. `message` says why.
        """
        return outcome(find_rows(self.folder, phrase))

    def review(
        self, slide: CohortRow | str, verdict: Verdict | None = None, *, note: str | None = None
    ) -> None:
        """Save a verdict or a note on a slide, as the keys of the Cohort step do.

        Parameters
        ----------
        slide
            One of `rows`, or its `slide` or `slide_path`. The verdict is on the mask that the row
            describes, and says `(changed since)` once the mask is another.
        verdict
            `"pass"`, `"fail"`, or `""` to take it back. By default, it stays as it is.
        note
            Any text, which replaces the slide's note. By default, that stays as it is.

        Raises
        ------
        EvsegError
            If the name is not that of just one slide, if a slide with no mask is passed, or if the
            folder cannot be written.
        """
        if isinstance(slide, str):
            named = [row for row in self.rows() if slide in (row.slide, row.slide_path)]
            if len(named) != 1:
                raise EvsegError(
                    f"{slide}: names {len(named)} slides of {self.folder}. Give one of its rows."
                )
            slide = named[0]
        save_review(self.folder, slide, verdict, note, slide.mask_state)

    def comparison(self) -> list[dict[str, str | float | None]]:
        """Return old against new: each slide's result beside its last one by another model.

        Returns
        -------
        list of dict
            The rows of `comparison.csv`. A slide that only one model has segmented has none.
        """
        return comparison_table(outcome(compare_all(self.rows())))

    def methods(self, *, with_failed: bool = False) -> str:
        """Write a methods paragraph from what the results and the reviews record.

        Parameters
        ----------
        with_failed
            Whether it describes a table in which the slides that failed review have numbers.

        Returns
        -------
        str
        """
        return cohort_methods(self.rows(with_failed=with_failed))

    def __repr__(self) -> str:
        return f"<Cohort {self.folder}>"


def is_cohort(folder: Path) -> bool:
    """Whether a folder holds a stored list, a result, or the record of a slide that failed."""
    return CohortFolder(folder).has_slides
