"""A cohort's `index.html`: its gallery, a plot of its numbers and its methods."""

import base64
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import quote

from napari_evseg.cohort import gallery
from napari_evseg.cohort.comparison import comparison_summary
from napari_evseg.cohort.entries import Key
from napari_evseg.cohort.gallery import Card
from napari_evseg.cohort.summary import thumbnail_jpeg
from napari_evseg.cohort.suspects import cohort_methods
from napari_evseg.exports.page import render
from src_models.errors import EvsegError, writing
from src_models.support.progress import Fractions
from src_models.support.stored import replacing

# A cohort's texts for files that are passed on. Folders are often named for patients.

Cells = dict[str, str | float | None]
_WITHHELD = (
    "The message names folders, so it is left out here. `evseg export FOLDER --out table.csv` "
    "writes a table that has it."
)


def without_paths(message: str) -> str:
    """A message without the path that it starts with. One that has others is withheld whole."""
    versions = message, message.partition(": ")[2] or message
    return next((text for text in versions if not {"/", "\\"} & set(text)), _WITHHELD)


def for_sharing(table: Sequence[Mapping[str, str | float | None]]) -> list[Cells]:
    """A table of slides with each file's name in place of its path."""
    cuts = {"slide_path": _name, "message": without_paths, "suspect_reasons": without_paths}
    return [
        {
            name: cuts[name](str(cell)) if cell and name in cuts else cell
            for name, cell in row.items()
        }
        for row in table
    ]


def _name(path: str) -> str:
    return PureWindowsPath(path).name


# A cohort's `index.html`: its gallery, a plot of its numbers and its methods, in one file.

NAME, METHODS = "index.html", "methods.txt"


def write_report(
    cards: Sequence[Card],
    results_folder: Path,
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
    page = render(
        "cohort",
        written=date.today().isoformat(),
        tally=gallery.tally(cards),
        warnings=warnings,
        comparison=comparison_summary([card.comparison for card in cards if card.comparison]),
        slides=slides,
        filters=list(gallery.FILTERS),
        methods=methods,
        data=_data(cards, fields),
    )
    for name, text in ((NAME, page), (METHODS, methods + "\n")):
        with writing(out / name), replacing(out / name) as draft:
            draft.write_text(text, encoding="utf-8", errors="replace")


def _data(cards: Sequence[Card], fields: Sequence[gallery.Field]) -> dict[str, Any]:
    """What the page's script sorts and plots. Orders are worked out here, as for the panel."""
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
    }


def _picture(card: Card) -> str:
    row = card.row
    if row.result and not row.has_failed:
        with suppress(EvsegError):  # The next table tells what has happened to the result.
            return base64.b64encode(thumbnail_jpeg(row.result, row.mask_state)).decode()
    return ""
