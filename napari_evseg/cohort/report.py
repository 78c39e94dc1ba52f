"""A cohort's `index.html`: its gallery, a plot of its numbers and its methods."""

import base64
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import quote

from napari_evseg.annotations.contents import counted
from napari_evseg.cohort import gallery
from napari_evseg.cohort.comparison import comparison_summary
from napari_evseg.cohort.evaluating import patient_in
from napari_evseg.cohort.gallery import Card
from napari_evseg.cohort.records import Key
from napari_evseg.cohort.rows import CohortRow
from napari_evseg.cohort.table import without_paths
from napari_evseg.cohort.thumbnails import thumbnail_jpeg
from napari_evseg.exports.methods import methods_of
from napari_evseg.exports.page import render
from napari_evseg.measurements.agreement import Agreement, ScoredSlide
from napari_evseg.measurements.plots import as_svg
from napari_evseg.result.records.status import Status
from src_models.errors import EvsegError, writing
from src_models.support.progress import Fractions
from src_models.support.stored import replacing

NAME, METHODS = "index.html", "methods.txt"


def write_report(
    cards: Sequence[Card],
    out: Path,
    pages: Mapping[Key, str],
    warnings: Sequence[str],
) -> Fractions[None]:
    """Write the report into the folder `out`. `pages` names the slides' own pages there."""
    cards, fields, slides = gallery.ordered(cards), gallery.fields_of(cards), []
    for done, card in enumerate(cards):
        yield done / len(cards)
        row = card.row
        slides.append(
            {
                "card": card,
                "picture": _picture(card),
                "page": quote(os.fsencode(pages[row.key])) if row.key in pages else "",
                "remarks": without_paths(card.remarks),
            }
        )
    methods = cohort_methods([card.row for card in cards])
    agreement = _agreement([card.row for card in cards])
    page = render(
        "cohort",
        written=date.today().isoformat(),
        tally=gallery.tally(cards),
        warnings=warnings,
        comparison=comparison_summary([card.comparison for card in cards if card.comparison]),
        slides=slides,
        filters=list(gallery.FILTERS),
        methods=methods,
        agreement=agreement,
        agreement_plots=agreement.slides and as_svg(agreement.plots()),
        data=_data(cards, fields),
    )
    for name, text in ((NAME, page), (METHODS, methods + "\n")):
        with writing(out / name), replacing(out / name) as draft:
            draft.write_text(text, encoding="utf-8", errors="replace")


def cohort_methods(rows: Sequence[CohortRow]) -> str:
    """Write the methods paragraph, which also accounts for each slide that gave no number."""
    measured = [row for row in rows if row.numbers and row.numbers.cells["tissue_area_mm2"]]
    missing = {
        "could not be segmented": sum(row.has_failed for row in rows),
        "showed no tissue": sum(row.status is Status.NO_TISSUE for row in rows),
    }
    missing["had not been segmented"] = len(rows) - len(measured) - sum(missing.values())
    sentences = []
    if len(measured) < len(rows):
        causes = ", ".join(f"{count:,} {cause}" for cause, count in missing.items() if count)
        sentences.append(f"Of {counted(len(rows), 'slide{s}')}, {causes}.")
    if measured:
        sentences.append(_review_sentence(measured))
    if left_out := sum(row.tissue_area_mm2 is None for row in measured):
        sentences.append(
            f"The numbers leave out the {counted(left_out, 'slide{s}')} that failed review."
        )
    sentences += _agreement(measured).method_sentences()
    return methods_of([row.numbers.methods for row in measured if row.numbers], sentences)


def _agreement(rows: Sequence[CohortRow]) -> Agreement:
    """Gather the scores of the slides that have outlines, and whose numbers are not withheld."""
    return Agreement(
        [
            ScoredSlide(row.slide, patient_in(row.columns), row.numbers.score)
            for row in rows
            if row.numbers and row.numbers.score and row.tissue_area_mm2 is not None
        ]
    )


def _review_sentence(rows: Sequence[CohortRow]) -> str:
    verdicts, changed = Counter(row.verdict for row in rows), sum(row.has_changed for row in rows)
    passed, failed = verdicts["pass"], verdicts["fail"]
    later = f" {counted(changed, 'mask{s}')} changed after review." if changed else ""
    if not passed + failed:
        return later.strip() or "No visual review of the masks was recorded."
    return (
        f"The masks of {passed + failed:,} of the {counted(len(rows), 'segmented slide{s}')} were "
        f"reviewed visually: {passed:,} passed and {failed:,} failed.{later}"
    )


def _data(cards: Sequence[Card], fields: Sequence[gallery.Field]) -> dict[str, Any]:
    """Return what the page's script sorts and plots. The orders are those of the panel."""
    places = {id(card): place for place, card in enumerate(cards)}
    return {
        "fields": [
            {
                "title": field.title,
                "isNumber": bool(field.pattern),
                "isOwn": field.is_own,
                "values": [field.value(card) for card in cards],
                "texts": [field.text(card) for card in cards],
                "order": [places[id(card)] for card in gallery.ordered(cards, field)],
            }
            for field in fields
        ],
        "filters": [list(map(keeps, cards)) for keeps in gallery.FILTERS.values()],
        "words": [card.words for card in cards],
        "failedReview": [card.row.has_failed_review for card in cards],
    }


def _picture(card: Card) -> str:
    row = card.row
    if row.result and not row.has_failed:
        with suppress(EvsegError):  # The next table tells what has happened to the result.
            return base64.b64encode(thumbnail_jpeg(row.result, row.mask_state)).decode()
    return ""
